"""Choosing and fitting the scalings."""

import json

import numpy as np
import pytest

import clef_cli
from clef_cli.calibration.calibration_set import CalibrationSet
from clef_cli.calibration.fit_inputs import FitInputs
from clef_cli.calibration.method_selection import MethodSelection
from tests.support.cases import choice, noul, single_question
from tests.support.running import assert_mentions, clef
from tests.support.simulations import Scenario, distorted, draw_evidence, logged, softmax

SKEW = np.array([-1.5, 0, 1.5])


def measured(rows, calibration=None):
    return clef_cli.evaluate(*rows, calibration=calibration)["overall"]


def methods(result):
    return {name: fit["method"] for name, fit in result["questions"].items()}


def test_the_temperature_minimises_log_loss_and_gains_on_held_out_records():
    rows = logged(2000, q=distorted(2, temperature=3))
    result = clef_cli.calibrate(*rows)
    best = result["calibration"]["temperatures"]["noul"]
    assert best == pytest.approx(3, rel=0.1)
    assert result["temperatures"] == {"noul": {"n": 2000, "temperature": best, "note": None}}
    losses = [
        measured(rows, result["calibration"] | {"temperatures": {"noul": t}})["log_loss"]
        for t in (best, best * 0.9999, best * 1.0001)
    ]
    assert losses[0] < min(losses[1:])
    assert losses[0] < result["after"]["overall"]["log_loss"] < result["before"]["overall"]["log_loss"]


def test_each_question_gets_the_simplest_method_that_suits_it():
    questions = {
        "hot": distorted(3, temperature=3),
        "cold": distorted(3, temperature=0.5),
        "skewed": distorted(3, temperature=2, biases=SKEW),
        "sound": distorted(3),
        "noul_1": distorted(2, temperature=2),
        "noul_2": distorted(2, temperature=2),
    }
    rows = logged(2000, **questions)
    result = clef_cli.calibrate(*rows)
    assert methods(result) == {
        "hot": "temperature",
        "cold": "temperature",
        "skewed": "biases",
        "sound": "none",
        "noul_1": "type",
        "noul_2": "type",
    }
    file = result["calibration"]
    assert file["temperatures"] == pytest.approx({"noul": 2}, rel=0.1)
    own = {name: scaling["temperature"] for name, scaling in file["questions"].items()}
    assert own == pytest.approx({"hot": 3, "cold": 0.5, "skewed": 2}, rel=0.15)
    assert list(file["questions"]["skewed"]["biases"].values()) == pytest.approx(SKEW, abs=0.25)
    applied = clef_cli.evaluate(*rows, calibration=file)["by_question_id"]
    for name, held_out in result["after"]["by_question_id"].items():
        assert held_out["log_loss"] == pytest.approx(applied[name]["log_loss"], abs=0.01)
    assert applied["sound"] == result["before"]["by_question_id"]["sound"]


def test_a_question_that_needs_nothing_does_not_get_its_types_temperature():
    rows = logged(300, sound=distorted(2), **{f"hot_{i}": distorted(2, temperature=4) for i in range(6)})
    file = clef_cli.calibrate(*rows)["calibration"]
    assert (file["questions"]["sound"], list(file["temperatures"])) == (None, ["noul"])
    before, after = (clef_cli.evaluate(*rows, calibration=one)["by_question_id"]["sound"] for one in (None, file))
    assert before == after


def test_questions_with_few_labels_share_their_types_temperature():
    result = clef_cli.calibrate(*logged(30, **{f"q{i}": distorted(3, temperature=3) for i in range(40)}))
    assert (result["questions"], result["calibration"]["questions"]) == ({}, {})
    assert result["calibration"]["temperatures"] == pytest.approx({"choice": 3}, rel=0.15)


@pytest.mark.parametrize(("records", "with_biases"), [(79, False), (80, True)])
def test_biases_take_ten_labels_an_option(records, with_biases):
    rows = logged(records, q=distorted(8, biases=np.linspace(-6, 6, 8)))
    assert (methods(clef_cli.calibrate(*rows))["q"] == "biases") == with_biases


def test_a_question_whose_options_vary_gets_no_biases():
    predictions, labels = logged(400, q=distorted(3, biases=SKEW))
    predictions[0]["answers"]["q"]["logits"]["d"] = 0
    assert methods(clef_cli.calibrate(predictions, labels))["q"] != "biases"


@pytest.mark.parametrize("options", [2, 5])
def test_rounded_probabilities_get_a_floor_and_improve(options):
    model = distorted(options, temperature=1.5, spread=3)
    file = clef_cli.calibrate(*logged(2500, decimals=2, q=model))["calibration"]
    [temperature], [floor] = file["temperatures"].values(), file["floors"].values()
    assert temperature == pytest.approx(1.5, rel=0.15)
    assert 1e-4 < floor < 0.005
    fresh = logged(4000, decimals=2, seed=1, q=model)
    before, after = measured(fresh), measured(fresh, file)
    assert [after[metric] < before[metric] for metric in ("ece", "brier", "log_loss")] == [True] * 3


def test_the_floor_gives_zeros_the_share_of_labels_that_they_have():
    """A temperature of 2 takes 0.9 to 0.75. The prior on the floor costs the zeros a fraction of one label."""
    pairs = [(noul(0.9), i % 4 > 0) for i in range(400)] + [(noul(1), i % 20 > 0) for i in range(1000)]
    pairs += [(noul(1 - answer["noul"]), not label) for answer, label in pairs]
    pairs.append((noul(0.5), True))  # or they would pass for 50 copies of fewer records
    file = clef_cli.calibrate(*single_question(*pairs))["calibration"]
    temperature = file["temperatures"]["noul"]
    odds = file["floors"]["noul"] ** (1 / temperature)
    assert temperature == pytest.approx(2, rel=0.01)
    assert 2000 * odds / (1 + odds) == pytest.approx(100, abs=0.5)


def test_an_id_with_two_types_is_scaled_only_if_both_gain():
    predictions, labels = logged(600, hot=distorted(2, temperature=4), sound=distorted(3))
    for i, (prediction, row) in enumerate(zip(predictions, labels, strict=True)):
        kept = "hot" if i >= 300 else "sound"
        prediction["answers"], row["expected"] = {"q": prediction["answers"][kept]}, {"q": row["expected"][kept]}
    for rows in (
        (predictions, labels),
        [[row | {"id": 1000 + i} for i, row in enumerate(one)] for one in (predictions, labels)],
    ):
        result = clef_cli.calibrate(*rows)
        assert (result["calibration"]["temperatures"], result["after"]) == ({}, result["before"])


def test_a_fit_that_is_worse_on_held_out_records_is_never_written():
    """These need nothing, so any gain is luck. It must seldom be taken up, and never show as more than luck."""
    names = [f"q{i}" for i in range(150)]
    result = clef_cli.calibrate(*logged(60, **dict.fromkeys(names, distorted(3))))
    fitted = [name for name, method in methods(result).items() if method != "none"]
    assert len(fitted) <= 0.07 * len(names)
    assert list(result["calibration"]["questions"]) == fitted
    for name in names:
        before, after = (result[when]["by_question_id"][name] for when in ("before", "after"))
        if name in fitted:
            assert (after["log_loss"] < before["log_loss"], after["brier"] < before["brier"]) == (True, True)
        else:
            assert after == before
    assert result["before"]["overall"]["log_loss"] - result["after"]["overall"]["log_loss"] < 0.002


def test_a_fit_that_trades_the_brier_score_for_log_loss_is_not_written():
    """A few wild answers ask for a high temperature, which would spoil all the others."""
    predictions, labels = logged(400, q=distorted(2))
    for prediction, label in zip(predictions[:10], labels, strict=False):
        prediction["answers"]["q"]["logits"], label["expected"]["q"] = {"true": 27, "false": 0}, "false"
    result = clef_cli.calibrate(predictions, labels)
    assert (methods(result), result["calibration"]["temperatures"]) == ({"q": "none"}, {})
    assert "no fit did better" in result["temperatures"]["noul"]["note"]


def test_a_fit_that_trades_log_loss_for_the_brier_score_is_not_written():
    scenario = Scenario(distorted(2, temperature=0.6), 60, "accuracy", 0.9)
    evidence = draw_evidence(scenario, np.random.default_rng(0), 300)
    choice = MethodSelection(evidence, FitInputs(evidence))
    before, after = (
        np.bincount(evidence.question.repeat(2), -evidence.targets * np.log(answers.probabilities))
        for answers in (evidence.answers, choice.held_out)
    )
    assert ((after < before) == (choice.methods > 0)).all()


def test_a_records_label_has_no_part_in_its_own_held_out_answer():
    """Not through the fit, and not through the choice either: biases only just pay here."""
    scenario = Scenario(distorted(3, temperature=5, biases=SKEW / 3), 100, "accuracy", 0.9)
    evidence = draw_evidence(scenario, np.random.default_rng(0), 20)
    changed = evidence.fold == 0
    targets = evidence.targets.reshape(-1, 3).copy()
    targets[changed] = softmax(evidence.answers.logits.reshape(-1, 3)[changed] / 5)
    other = CalibrationSet.of(evidence.answers, targets.ravel(), seed=0)
    one, two = (MethodSelection(each, FitInputs(each)) for each in (evidence, other))
    assert (one.methods != two.methods).any()
    first, second = (choice.held_out.probabilities.reshape(-1, 3)[changed] for choice in (one, two))
    np.testing.assert_allclose(first, second, atol=2e-3)


def test_the_seed_deals_the_folds_and_the_order_of_lines_does_not():
    predictions, labels = logged(200, q=distorted(2, temperature=3))
    first = clef_cli.calibrate(predictions, labels)
    assert clef_cli.calibrate(predictions[::-1], labels[::-1]) == first
    assert clef_cli.calibrate(predictions, labels, seed=1)["after"] != first["after"]


def test_too_few_labels_still_give_a_valid_file(files, tmp_path):
    rows, output = logged(49, q=distorted(2, temperature=3)), tmp_path / "c.json"
    table = clef("calibrate", *files(*rows), "-o", output, "--target-accuracy", 0.99).stdout
    assert_mentions(" ".join(table.split()), "needs 50 labelled questions", "at least 299 accepted answers")
    saved = json.loads(output.read_text())
    assert (saved["temperatures"], saved["thresholds"]) == ({}, {"q": None})
    assert measured(rows, saved | {"thresholds": None}) == measured(rows)


@pytest.mark.parametrize(("right", "bound"), [(True, 0.05), (False, 50)])
def test_a_temperature_at_its_bound_is_reported(right, bound):
    rows = single_question(*[(noul(0.6), right), (noul(0.4), not right)] * 30)
    fit = clef_cli.calibrate(*rows)["temperatures"]["noul"]
    assert (fit["temperature"], "bound" in fit["note"]) == (bound, True)


@pytest.mark.parametrize(
    "answer",
    [
        {"type": "choice", "logits": {"a": 1e300, "b": -1e300}},
        {"type": "choice", "logits": {"a": 0, "b": 0}},
        choice(a=1, b=0),
        choice(a=1),
    ],
)
@pytest.mark.filterwarnings("error")
def test_extreme_answers_give_a_usable_file(answer):
    options = list(answer.get("logits") or answer["probabilities"])
    rows = single_question(*[(answer, options[i % 10 == 0 and -1]) for i in range(100)])
    result = clef_cli.calibrate(*rows, target_accuracy=0.8, distinct=True)
    saved = json.loads(json.dumps(result["calibration"] | {"thresholds": None}, allow_nan=False))
    assert measured(rows, saved)["log_loss"] <= measured(rows)["log_loss"]
