"""Thresholds and cuts. tests/parity/test_calibration.py has the larger simulations."""

from functools import partial

import numpy as np
import pytest

import clef_cli
from clef_cli.calibration.guarantees import Ranking
from clef_cli.evaluation.calibrated_answers import calibrated_answers
from clef_cli.logs.load import read_labelled
from clef_cli.logs.settings import ReadSettings
from clef_cli.schema.calibration import read_calibration
from tests.support.cases import noul, single_question
from tests.support.running import assert_mentions, clef, refusal
from tests.support.simulations import Scenario, distorted, flat, logged, plateau, rare, simulate

calibrate = partial(clef_cli.calibrate, distinct=True)  # copies that have a text or a hash are found all the same


def alternating(count, mistakes=0):
    """Nouls at 0.9, as often true as false. The first few are wrong."""
    return single_question(*[(noul(0.1 if i % 2 else 0.9), (i % 2 == 0) != (i < mistakes)) for i in range(count)])


def threshold_fit(rows, target, **keywords):
    return calibrate(*rows, target_accuracy=target, **keywords)["thresholds"]["q"]


def copied(rows, times):
    return [[row | {"id": f"{row['id']}-{k}"} for k in range(times) for row in part] for part in rows]


@pytest.mark.parametrize(
    ("scenario", "least_given"),
    [
        (Scenario(distorted(2), 300, "accuracy", 0.85), 0.9),
        (Scenario(distorted(4, 3, np.linspace(-1.5, 1.5, 4)), 200, "accuracy", 0.7), 0.9),
        (Scenario(flat(2, 0.899), 150, "accuracy", 0.9), 0),
        (Scenario(flat(2, 0.899), 60, "accuracy", 0.9, copies=5), 0),
        (Scenario(flat(2, 0.899), 60, "accuracy", 0.9, copies=5, decimals=2), 0),
        (Scenario(flat(2, 0.899), 60, "accuracy", 0.9, repeats=5), 0),
        (Scenario(rare(0.2, 2.5), 200, "recall", 0.8), 1),
        (Scenario(rare(0.2, 2.5), 100, "recall", 0.8, copies=3), 0.9),
        (Scenario(plateau(0.799), 100, "precision", 0.8, copies=3), 0),
        (Scenario(rare(0.3, 3), 200, "precision", 0.7), 0.9),
    ],
    ids=lambda value: "-".join(map(str, value[1:])) if isinstance(value, Scenario) else "",
)
def test_guarantees_are_seldom_false_and_often_given(scenario, least_given):
    outcome = simulate(scenario, 200, at_once=200, population=3000)
    assert outcome.false <= 0.05
    assert outcome.given >= least_given


def test_biases_are_not_judged_by_the_labels_that_fitted_them():
    """Twelve biases from 120 labels flatter the model enough to use up all of the 5%."""
    scenario = Scenario(distorted(12, 1, np.linspace(-3, 3, 12), spread=1), 120, "accuracy", 0.29)
    outcome = simulate(scenario, 200, at_once=200, population=3000)
    assert (outcome.with_biases > 0.9, outcome.given > 0.05, outcome.false < 0.02) == (True, True, True)


def test_thresholds_are_for_the_scaled_probabilities():
    model = distorted(2, temperature=3)
    rows = logged(1500, q=model)
    result = calibrate(*rows, target_accuracy=0.9)
    fit, applied = result["thresholds"]["q"], clef_cli.evaluate(*rows, calibration=result["calibration"])["overall"]
    assert (applied["coverage"], applied["accuracy"]) == pytest.approx((fit["coverage"], fit["accuracy"]))
    fresh = clef_cli.evaluate(*logged(4000, seed=1, q=model), calibration=result["calibration"])["overall"]
    assert (0.9 < fresh["accuracy"] < 0.94, fresh["coverage"] > 0.6) == (True, True)


def test_99_percent_takes_299_answers_that_are_wholly_right():
    assert threshold_fit(alternating(299), 0.99)["coverage"] == 1
    assert threshold_fit(alternating(299, mistakes=1), 0.99)["threshold"] is None
    short = threshold_fit(alternating(298), 0.99)
    assert (short["threshold"], short["labels_needed"], short["best_target"]) == (None, 299, 0.98)


def test_one_early_mistake_does_not_end_the_search():
    ranking = Ranking(np.zeros(200, int), np.linspace(0.999, 0.9, 200), np.arange(200) != 50)
    assert ranking.lowest_certified(np.array([0]), np.array([0.95])).tolist() == [199]


def test_a_questions_risk_is_not_handed_on_to_the_next():
    """4 mistakes in 100 have a chance of 0.024: too much for a share of the risk, but not for more than all of it."""
    right = np.append(np.ones(100, bool), np.arange(100) >= 4)
    ranking = Ranking(np.arange(200) // 100, np.linspace(0.99, 0.6, 200), right)
    assert ranking.lowest_certified(np.array([0, 1]), np.array([0.9, 0.9])).tolist() == [99, -1]


def test_the_best_target_can_be_shown_and_the_next_cannot():
    rows = logged(300, q=flat(3, 0.8))
    fit = threshold_fit(rows, 0.95)
    assert (fit["threshold"], fit["labels_needed"]) == (None, None)
    assert threshold_fit(rows, fit["best_target"])["threshold"] is not None
    assert threshold_fit(rows, fit["best_target"] + 0.01)["threshold"] is None


def test_the_labels_needed_are_about_enough():
    needed = threshold_fit(alternating(100, mistakes=6), 0.9)["labels_needed"]
    assert threshold_fit(alternating(needed, round(0.06 * needed)), 0.9)["threshold"] is not None
    assert threshold_fit(alternating(needed // 4, round(0.06 * needed / 4)), 0.9)["threshold"] is None


def test_ties_certify_nothing():
    even_labels = single_question(*[(noul(p), {"true": 0.5, "false": 0.5}) for p in np.linspace(0.01, 0.99, 500)])
    result = calibrate(*even_labels, target_accuracy=0.95, target_precision={"q": 0.6})
    assert (result["calibration"]["thresholds"], result["calibration"]["cuts"]) == ({"q": None}, {})
    assert calibrate(*even_labels, target_recall={"q": 0.6})["calibration"]["cuts"] == {}
    even_answers = single_question(*[(noul(0.5), i % 2 == 0) for i in range(500)])
    assert threshold_fit(even_answers, 0.9)["threshold"] is None


@pytest.mark.parametrize("decimals", [None, 2])
@pytest.mark.parametrize("times", [2, 5])
def test_copies_under_other_ids_count_once(times, decimals):
    rows = logged(120, decimals=decimals, q=distorted(2, spread=3))
    once, several = (calibrate(*each, target_accuracy=0.95) for each in (rows, copied(rows, times)))
    assert (once["copies"], several["copies"]) == (0, 120 * (times - 1))
    assert several["thresholds"]["q"] == once["thresholds"]["q"] | {"n": 120 * times}


def test_copies_are_found_through_a_chain_of_texts_and_hashes():
    predictions, labels = alternating(5)
    hashed = [row | {"state_hash": name} for row, name in zip(predictions, "aabbc", strict=True)]
    texts = [row | {"state": name} for row, name in zip(labels, "vwwxy", strict=True)]
    assert calibrate(hashed, texts)["copies"] == 3


def test_a_copy_is_still_evidence_for_a_question_that_only_it_answers():
    log = [
        {
            "id": f"{question}{i}",
            "state": f"ticket {i}",
            "question": question,
            "noul": 0.1 + 0.8 * (i % 2),
            "label": i % 2,
        }
        for question in "qr"
        for i in range(40)
    ]
    result = calibrate(log, target_accuracy=0.9)
    assert (result["copies"], [fit["coverage"] for fit in result["thresholds"].values()]) == (40, [1, 1])


def test_copies_change_neither_the_fit_nor_its_held_out_gain():
    rows = logged(100, q=distorted(3, temperature=4, biases=np.array([-2, 0, 2])))
    once, several = (calibrate(*each) for each in (rows, copied(rows, 5)))
    fitted, again = (result["calibration"]["questions"]["q"] for result in (once, several))
    assert again["biases"] == pytest.approx(fitted["biases"])
    assert several["after"]["overall"]["log_loss"] == pytest.approx(once["after"]["overall"]["log_loss"])


def test_copies_that_were_labelled_afresh_are_copies_too():
    predictions, labels = copied(logged(50, q=distorted(5)), 2)
    for row in labels[50:]:
        row["expected"] = {"q": "a"}
    assert calibrate(predictions, labels)["copies"] == 50


def test_copies_of_rounded_answers_are_known_by_their_state():
    predictions, labels = alternating(60)
    for states, copies in ((lambda i: f"ticket {i % 20}", 40), (lambda i: f"ticket {i}", 0), (lambda i: "", 0)):
        result = calibrate(predictions, [row | {"state": states(i)} for i, row in enumerate(labels)])
        assert result["copies"] == copies


def test_repeats_of_one_id_count_once_and_may_carry_their_labels():
    rows = [
        {"id": i, "repeat": repeat, "question": "q", "noul": 0.9 if i % 2 else 0.1, "label": bool(i % 2)}
        for i in range(20)
        for repeat in range(5)
    ]
    result = calibrate(rows, target_accuracy=0.9, target_recall={"q": 0.9})
    assert (result["thresholds"]["q"]["threshold"], result["thresholds"]["q"]["labels_needed"]) == (None, 29)
    assert result["cuts"]["q"]["targets"]["recall"]["labels_needed"] == 58


def test_missing_predictions_count_against_a_guarantee_and_are_not_fitted():
    predictions, labels = logged(1000, q=distorted(2, temperature=3, spread=4))
    skipped, wrong = (
        calibrate(predictions[:800], labels, missing=missing, target_recall={"q": 0.9}, target_accuracy=0.65)
        for missing in ("skip", "wrong")
    )
    assert wrong["calibration"]["temperatures"] == pytest.approx(skipped["calibration"]["temperatures"])
    assert (list(skipped["calibration"]["cuts"]), wrong["calibration"]["cuts"]) == (["q"], {})
    assert wrong["cuts"]["q"]["targets"]["recall"]["best_target"] < 0.8
    applied = clef_cli.evaluate(predictions[:800], labels, missing="wrong", calibration=wrong["calibration"])["overall"]
    fit = wrong["thresholds"]["q"]
    assert (applied["coverage"], applied["accuracy"]) == pytest.approx((fit["coverage"], fit["accuracy"]))


def test_a_missing_prediction_is_never_decided_true():
    predictions, labels = single_question(*[(noul(0.2), True)] * 100)
    result = calibrate(predictions[:99], labels, missing="wrong", target_recall={"q": 0.9})
    file = result["calibration"] | {"cuts": {"q": 0}}
    answers, _ = read_labelled(predictions[:99], labels, ReadSettings(missing="wrong"))
    decided = calibrated_answers(answers, read_calibration(file))
    assert (decided.decision == -1).tolist() == answers.failed.tolist()
    assert result["cuts"]["q"]["recall"] == 0.99


def test_a_top_choice_alone_gets_a_threshold_but_no_scaling():
    predictions, labels = logged(600, decimals=6, q=distorted(3, temperature=3))
    rows = [
        {"id": row["id"], "question": "q", "choice": max(p, key=p.get), "confidence": max(p.values())}
        for row in predictions
        for p in [row["answers"]["q"]["probabilities"]]
    ]
    result = calibrate(rows, labels, target_accuracy=0.8)
    assert "with every option's probability" in result["temperatures"]["choice"]["note"]
    fit, applied = (
        result["thresholds"]["q"],
        clef_cli.evaluate(rows, labels, calibration=result["calibration"])["overall"],
    )
    assert (applied["coverage"], applied["accuracy"]) == pytest.approx((fit["coverage"], fit["accuracy"]))
    with pytest.raises(clef_cli.ClefError, match="has only the top one"):
        clef_cli.evaluate(rows, labels, calibration=calibrate(predictions, labels)["calibration"])


def test_a_mistake_that_recurs_counts_as_often_as_it_does():
    predictions, labels = logged(200, q=flat(3, 1.0))
    assert threshold_fit((predictions, labels), 0.9)["coverage"] == 1
    predictions += [
        {"id": i, "answers": {"q": {"type": "choice", "logits": {"a": 9.87654, "b": 0.1, "c": 0}}}} for i in range(60)
    ]
    labels += [{"id": i, "expected": {"q": "b"}} for i in range(60)]
    assert threshold_fit((predictions, labels), 0.9)["threshold"] is None


@pytest.mark.parametrize(("measure", "mistake"), [("recall", (noul(0.01), True)), ("precision", (noul(0.99), False))])
def test_a_cut_counts_every_repeat_of_a_mistake(measure, mistake):
    predictions, labels = single_question(mistake, *[(noul(0.9), True), (noul(0.1), False)] * 200)
    repeated = [predictions[0] | {"repeat": i} for i in range(100)] + [row | {"repeat": 0} for row in predictions[1:]]
    for rows, is_usual in ((predictions, True), (repeated, False)):
        fit = calibrate(rows, labels, **{f"target_{measure}": {"q": 0.9}})["cuts"]["q"]
        assert fit["cut"] is None or fit[measure] >= 0.9
        assert (fit["precision"] is not None and fit["precision"] > 0.9) == is_usual


def test_no_threshold_where_the_commonest_label_does_as_well():
    fit = threshold_fit(logged(2400, q=rare(0.03, 1)), 0.95)
    assert (fit["threshold"], fit["coverage"]) == (None, 0)
    assert_mentions(fit["note"], "always answering 'false'", "target_recall={'q': 0.9}")
    assert threshold_fit(logged(2400, q=rare(0.03, 4)), 0.95)["coverage"] == 1


def test_catching_three_frauds_of_71_may_be_luck():
    rows = single_question(*[(noul(0.03), False)] * 2329, *[(noul(0.03), True)] * 68, *[(noul(0.9), True)] * 3)
    assert "always answering 'false'" in threshold_fit(rows, 0.95)["note"]


@pytest.mark.parametrize("measure", ["recall", "precision"])
def test_eval_counts_the_decisions_of_a_cut(measure):
    rows = logged(2400, q=rare(0.05, 3.5, temperature=3))
    result = calibrate(*rows, **{f"target_{measure}": {"q": 0.85}})
    cut, fit = result["calibration"]["cuts"]["q"], result["cuts"]["q"]
    assert (cut < 0.5) == (measure == "recall")
    report = clef_cli.evaluate(*rows, calibration=result["calibration"])
    found = report["by_option"]["q"]["true"]
    assert (found["recall"], found["precision"]) == pytest.approx((fit["recall"], fit["precision"]))
    assert 0.85 < found[measure] < 0.97
    assert report["overall"]["accuracy"] != result["before"]["overall"]["accuracy"]


def test_the_cut_for_a_recall_misses_as_many_as_the_binomial_test_allows():
    """Of 100 true labels, at most 4 misses have a chance of 0.024 at a recall of 0.9, and at most 5 one of 0.058."""
    rows = single_question(*[(noul(p), True) for p in np.arange(100) / 100])
    assert calibrate(*rows, target_recall=["q=0.9"])["cuts"]["q"]["recall"] == 0.96


def test_a_recall_that_cannot_be_shown_says_what_can():
    rows = single_question(*[(noul(0.8), True)] * 20, *[(noul(0.1), False)] * 180)
    result = calibrate(*rows, target_recall={"q": 0.95})
    assert result["calibration"]["cuts"] == {}
    assert result["cuts"]["q"]["targets"] == {
        "recall": {"target": 0.95, "shown": False, "best_target": 0.86, "labels_needed": 590}
    }


def test_one_cut_serves_both_targets_or_there_is_none():
    rows = logged(1000, q=rare(0.3, 2.5))
    both = calibrate(*rows, target_recall={"q": 0.7}, target_precision={"q": 0.7})["cuts"]["q"]
    assert both["cut"] == calibrate(*rows, target_precision={"q": 0.7})["cuts"]["q"]["cut"] is not None
    neither = calibrate(*rows, target_recall={"q": 0.95}, target_precision={"q": 0.9})["cuts"]["q"]
    assert (neither["cut"], "the recall needs a cut of at most" in neither["note"]) == (None, True)


def test_a_question_with_a_cut_never_abstains(files, tmp_path):
    rows, output = logged(600, q=distorted(2), other=distorted(2)), tmp_path / "c.json"
    flags = "--target-accuracy", 0.9, "--target-recall", "q=0.9", "--target-precision", "other=0.999"
    table = clef("calibrate", *files(*rows), "-o", output, *flags).stdout
    assert_mentions(table, "Cuts on P(true)", "recall 0.9", "No decision is made for other", "best target")
    coverage = [one["coverage"] for one in clef_cli.evaluate(*rows, calibration=output)["by_question_id"].values()]
    assert 0 < coverage[0] < coverage[1] == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target_accuracy": 95}, "above 0 and below 1"),
        ({"target_recall": {"urgent": 1}}, "above 0 and below 1"),
        ({"target_recall": {"urgnt": 0.9}}, "Did you mean 'urgent'"),
        ({"target_precision": {"team": 0.9}}, "target_precision= takes a noul"),
        ({"target_recall": 0.9}, "a question and a number"),
        ({"target_recall": "urgent=high"}, "a question and a number"),
        ({"target_recall": ["urgent=0.9", "urgent=0.8"]}, "twice"),
    ],
)
def test_a_bad_target(keywords, message):
    with pytest.raises(clef_cli.ClefError, match=message):
        calibrate(*logged(5, urgent=distorted(2), team=distorted(3)), **keywords)


def test_the_command_names_flags(files, tmp_path):
    message = refusal("calibrate", *files(*alternating(4)), "-o", tmp_path / "c.json", "--target-recall", "0.9")
    assert "--target-recall fraud=0.9" in message
    assert not (tmp_path / "c.json").exists()
