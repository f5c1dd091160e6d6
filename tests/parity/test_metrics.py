"""`eval` against sysone and scikit-learn, on seeded random data."""

import numpy as np
import pytest
import sysone
from sklearn.metrics import f1_score, precision_recall_fscore_support, roc_auc_score

import clef_cli
from tests.support.cases import choice, noul, single_question
from tests.support.peers import sysone_report
from tests.support.running import assert_holds
from tests.support.workloads import QUESTIONS, evaluation_rows

SEEDS = range(25)


def random_rows(seed):
    """From a few records to a few hundred, with some questions whose number of options varies."""
    rng = np.random.default_rng(seed)

    def questions(_):
        levels = [f"level {i}" for i in range(rng.choice([2, 12]))]
        varying = {"type": str(rng.choice(["choice", "score"])), "instructions": "How?", "criteria": levels}
        return QUESTIONS | {f"{varying['type']}{rng.integers(2)}": varying}

    return [list(rows) for rows in zip(*evaluation_rows(int(rng.choice([2, 20, 300])), rng, questions), strict=True)]


@pytest.mark.parametrize("abstain", [None, 0.5, 0.9])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_report(seed, abstain):
    rows = random_rows(seed)
    assert_holds(clef_cli.evaluate(*rows, abstain=abstain), sysone_report(*rows, abstain=abstain))


@pytest.mark.parametrize("seed", SEEDS)
def test_both_baselines(seed):
    (predictions, labels), (_, train) = random_rows(seed), random_rows(seed + 100)
    assert_holds(clef_cli.evaluate(predictions, labels, train=train)["baselines"], sysone.baselines(labels, train))


def test_a_catalog():
    predictions, labels = zip(*evaluation_rows(200, np.random.default_rng(0)), strict=True)
    listed = [row | {"questions": list(QUESTIONS)} for row in labels]
    assert_holds(
        clef_cli.evaluate(predictions, listed, questions=QUESTIONS), sysone_report(predictions, listed, QUESTIONS)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_macro_f1_and_auc(seed):
    rng, options = np.random.default_rng(seed), np.array(list("abcdefg"))
    p, truth = rng.dirichlet(np.arange(1, 8), 30), rng.choice(options[1:], 30).tolist()
    pairs = [
        (choice(**dict(zip(options.tolist(), row, strict=True))), t) for row, t in zip(p.tolist(), truth, strict=True)
    ]
    found = clef_cli.evaluate(*single_question(*pairs))["by_question"]["q"]["macro_f1"]
    assert found == pytest.approx(f1_score(truth, options[p.argmax(1)], average="macro"), abs=1e-9)

    p, truth = rng.random(200).round(1), rng.random(200) < 0.4
    found = clef_cli.evaluate(*single_question(*zip(map(noul, p.tolist()), truth.tolist(), strict=True)))["overall"]
    assert found["auc"] == pytest.approx(roc_auc_score(truth, p), abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_by_option(seed):
    rng, options = np.random.default_rng(seed), np.array(list("abcdefg"))
    p, truth = rng.dirichlet(np.arange(1, 8), 30), rng.choice(options[1:], 30).tolist()
    pairs = [(choice(**dict(zip("abcdefg", row, strict=True))), t) for row, t in zip(p.tolist(), truth, strict=True)]
    found, predicted = clef_cli.evaluate(*single_question(*pairs))["by_option"]["q"], options[p.argmax(1)].tolist()
    assert list(found) == sorted({*truth, *predicted})
    ours = [[group.get(name, np.nan) for group in found.values()] for name in ("precision", "recall", "f1", "n")]
    np.testing.assert_allclose(ours, precision_recall_fscore_support(truth, predicted, zero_division=np.nan), atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_auc_within_questions(seed):
    rng = np.random.default_rng(seed)
    p, truth = rng.random((60, 3)).round(1), rng.random((60, 3)) < [0.2, 0.5, 0.7]
    predictions = [
        {"id": i, "answers": dict(zip("abc", map(noul, row), strict=True))} for i, row in enumerate(p.tolist())
    ]
    labels = [{"id": i, "expected": dict(zip("abc", row, strict=True))} for i, row in enumerate(truth.tolist())]
    [gate] = clef_cli.evaluate(predictions, labels, minimum={"auc_within_questions": 0})["gates"]
    each = [roc_auc_score(truth[:, i], p[:, i]) for i in range(3)]
    assert gate["value"] == pytest.approx(np.average(each, weights=truth.sum(0) * (~truth).sum(0)), abs=1e-9)
