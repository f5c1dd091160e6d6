import json
import random

import numpy as np
import pytest

import clef_cli
from clef_cli.evaluation.metrics import METRICS, OPTION_METRICS
from tests.support.cases import choice, noul, single_question
from tests.support.running import GOLDEN, assert_holds, clef, clef_json, read_lines
from tests.support.workloads import evaluation_rows

PREDICTIONS, LABELS = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
EVERY_METRIC = pytest.mark.parametrize(
    "metric",
    [*METRICS.values(), *(metric for metric in OPTION_METRICS.values() if metric.name != "n")],
    ids=lambda metric: metric.name,
)


def test_the_report_is_sysones():
    assert_holds(clef_json("eval", PREDICTIONS, LABELS), json.loads((GOLDEN / "eval/sysone_report.json").read_text()))


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([(choice(a=0.62, b=0.25, c=0.12), "a")], {"log_loss": 0.478036}),
        ([(choice(a=0.75, b=0.25) | {"confidence": 0.75}, "a")], {"ece": 0.25}),
        ([(choice(a=0.75, b=0.25) | {"confidence": 0.5}, "a")], {"ece": 0.25, "brier": 0.125, "distance": 0.25}),
        ([(noul(0.96), True), (noul(1.0), False)], {"ece": 0.48}),
        ([(noul(0.4), False), (noul(0.7), True), (noul(0.4), True), (noul(0.1), False)], {"auc": 0.875}),
        ([(noul(0.1), False), (noul(0.4), True), (noul(0.7), True), (noul(0.4), False)], {"auc": 0.875}),
        ([(choice(a=0.4, b=0.4, c=0.2), "b")], {"accuracy": 0.5}),
        (
            [({"type": "score", "probabilities": {k: float(k == "10") for k in sorted(map(str, range(11)))}}, 7.5)],
            {"score_error": 2.5},
        ),
    ],
)
def test_known_values(pairs, expected):
    overall = clef_cli.evaluate(*single_question(*pairs))["overall"]
    assert {name: overall[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_the_floor_of_log_loss_is_counted():
    report = clef_cli.evaluate(*single_question((noul(1.0), False), (noul(1.0), True)))
    assert (report["log_loss_floored"], report["overall"]["log_loss"]) == (1, pytest.approx(-np.log(1e-12) / 2))


def test_bins_change_ece_and_are_in_the_signature():
    rows = single_question((noul(0.61), True), (noul(0.69), False))
    assert clef_cli.evaluate(*rows)["overall"]["ece"] == pytest.approx((0.39 + 0.69) / 2)
    coarse = clef_cli.evaluate(*rows, bins=10)
    assert (coarse["overall"]["ece"], coarse["signature"]["bins"]) == (pytest.approx(0.15), 10)


def test_abstaining_by_threshold_or_as_stored():
    rows = single_question((noul(0.9, abstained=True), True), (noul(0.75), False), (noul(0.6, abstained=False), True))
    for abstain, expected in ((None, (2, 2 / 3, 0.5)), (0.75, (2, 2 / 3, 0.5)), (0.8, (1, 1 / 3, 1))):
        overall = clef_cli.evaluate(*rows, abstain=abstain)["overall"]
        assert (overall["n"], overall["coverage"], overall["accuracy"]) == pytest.approx(expected)
    assert clef_cli.evaluate(*rows, abstain=1, details=True, intervals=True)["overall"] == {"n": 0, "coverage": 0}


def test_macro_f1_is_per_question_and_on_hard_labels():
    a, b = choice(a=0.8, b=0.1, c=0.1), choice(a=0.1, b=0.8, c=0.1)
    report = clef_cli.evaluate(*single_question((a, "a"), (a, "b"), (b, "b"), (b, "b"), (a, {"b": 1, "c": 2})))
    assert report["by_question"]["q"]["macro_f1"] == pytest.approx((2 / 3 + 4 / 5) / 2)
    assert "macro_f1" not in report["overall"]


@pytest.mark.parametrize("seed", range(3))
def test_no_result_depends_on_the_order_of_lines_questions_or_options(seed):
    predictions, labels = map(list, zip(*evaluation_rows(60, np.random.default_rng(seed)), strict=True))
    rng = random.Random(seed)

    def shuffled(value):
        if isinstance(value, dict):
            return {key: shuffled(value[key]) for key in rng.sample(list(value), len(value))}
        return value

    again = ([shuffled(row) for row in rng.sample(rows, len(rows))] for rows in (predictions, labels))
    everything = {"intervals": True, "details": True, "baselines": True, "abstain": 0.5}
    assert clef_cli.evaluate(*again, **everything) == clef_cli.evaluate(predictions, labels, **everything)


def test_the_average_answer_goes_by_option_id_and_category():
    predictions, labels = single_question((choice(a=0.5, z=0.5), "z"), (choice(a=0.5, z=0.5), "z"))
    labels[1]["category"] = "unseen"
    train = [
        {"questions": {"q": {"type": "choice", "criteria": order}}, "expected": {"q": label}}
        for order, label in ((["z", "a"], "z"), (["a", "z"], "z"), (["a", "z"], "z"), (["z", "a"], "a"))
    ]
    guess = clef_cli.evaluate(predictions, labels, train=train)["baselines"]["average answer"]["by_question"]
    assert (guess["q"]["distance"], guess["unseen/q"]["distance"]) == pytest.approx((0.25, 0.5))


def test_details():
    rows = single_question((choice(a=0.9, b=0.1), "b"), (choice(a=0.7, b=0.3), "a"), (choice(a=0.5, b=0.5), "a"))
    details = clef_cli.evaluate(*rows, details=True)["details"]
    assert details["confusion"]["q"] == {"options": ["a", "b"], "counts": {"a": {"a": 1.5, "b": 0.5}, "b": {"a": 1}}}
    assert [(m["id"], m["predicted"], m["label"]) for m in details["mistakes"]] == [("r1", "a", "b"), ("r3", "b", "a")]
    assert [(b["confidence"], b["accuracy"]) for b in details["reliability"]] == [(0.5, 0.5), (0.7, 1), (0.9, 0)]
    assert [point["accuracy"] for point in details["accuracy_by_coverage"]] == [0, 0.5, 0.5]


def test_a_threshold_treats_true_and_false_alike_and_is_in_the_signature():
    report = clef_cli.evaluate(*single_question((noul(0.93), True), (noul(0.07), False)), abstain=0.93)
    assert (report["overall"]["coverage"], report["signature"]["abstain"]) == (1, 0.93)


def measured(metric, rows, **keywords):
    """A metric in each question or option, through gates, which reach those that no report shows."""
    scope = "question/*" if metric.name in METRICS else "option/*"
    gates = clef_cli.evaluate(*rows, maximum={f"{scope}:{metric.name}": 0}, **{"abstain": 0.6} | keywords)["gates"]
    return [gate["value"] for gate in gates]


def graded_rows(quality, name=str):
    """A noul, a score and a choice in each record. The higher the quality, the likelier the label's option."""
    rng, predictions, labels = np.random.default_rng(0), [], []
    asked = {"noul": ["true", "false"], "score": ["0", "1", "2"], "choice": [name(option) for option in "abc"]}
    for i in range(40):
        truth = {kind: rng.integers(len(options)) for kind, options in asked.items()}
        answers = {}
        for kind, options in asked.items():
            logits = 2 * rng.standard_normal(len(options)) + quality * (np.arange(len(options)) == truth[kind])
            answers[kind] = {"type": kind, "logits": dict(zip(options, logits.tolist(), strict=True))}
        predictions.append({"id": name(i), "answers": answers})
        labels.append({"id": name(i), "expected": {kind: asked[kind][place] for kind, place in truth.items()}})
    return predictions, labels


POOR, GOOD = graded_rows(0), graded_rows(10)


@EVERY_METRIC
def test_a_metric_stays_in_its_range_and_a_better_run_is_better_by_it(metric):
    poor, good = (measured(metric, rows) for rows in (POOR, GOOD))
    assert all(0 <= value <= metric.most for value in poor + good)
    assert ("higher" if np.mean(good) > np.mean(poor) else "lower") == metric.better


@EVERY_METRIC
def test_doubling_the_data_doubles_counts_and_changes_no_rate(metric):
    twice = [rows + [row | {"id": row["id"] + "'"} for row in rows] for rows in POOR]
    before, after = np.array(measured(metric, POOR)), measured(metric, twice)
    if metric.name == "ece_floor":
        assert after == pytest.approx(before / np.sqrt(2), rel=0.2)
    else:
        assert after == pytest.approx(before * (1 + metric.is_count))


@EVERY_METRIC
def test_renaming_records_and_options_changes_no_metric(metric):
    renamed = graded_rows(0, lambda name: f"x{1000 - sum(str(name).encode())}-{name}")
    simulated = metric.name == "ece_floor"
    expected = pytest.approx(sorted(measured(metric, POOR)), rel=0.2 if simulated else 1e-9)
    assert sorted(measured(metric, renamed)) == expected


@EVERY_METRIC
def test_one_record_gives_a_value_or_a_reason(metric):
    scope = "question/*" if metric.name in METRICS else "option/*"
    for gate in clef_cli.evaluate(POOR[0][:1], POOR[1][:1], minimum={f"{scope}:{metric.name}": 0})["gates"]:
        assert gate["passed"] == (gate["value"] is not None) != (metric.defined in gate.get("reason", ""))


@EVERY_METRIC
def test_a_top_choice_is_enough_for_just_the_metrics_that_say_so(metric):
    full = {"type": "choice", "probabilities": {"a": 0.7, "b": 0.2, "c": 0.1}}
    top = {"type": "choice", "choice": "a", "confidence": 0.7}
    other = choice(a=0.1, b=0.8, c=0.1)
    expected, found = (measured(metric, single_question((one, "a"), (one, "b"), (other, "b"))) for one in (full, top))
    assert found == ([None] if metric.needs_probabilities else pytest.approx(expected))


def test_a_missing_prediction_costs_accuracy_and_recall_and_nothing_else():
    predictions, labels = single_question((noul(0.9), True), (noul(0.2), False), (noul(0.9), True))
    failed = [*predictions[:2], {"id": "r3", "answers": None, "error": "timeout"}]
    report = clef_cli.evaluate(failed, labels, missing="wrong", abstain=0.7, details=True, baselines=True)
    rest = clef_cli.evaluate(predictions[:2], labels[:2], abstain=0.7, details=True)
    assert report["overall"] == pytest.approx(rest["overall"] | {"n": 3, "accuracy": 2 / 3})
    assert report["by_option"]["q"]["true"] == pytest.approx({"n": 2, "precision": 1, "recall": 0.5, "f1": 2 / 3})
    assert (report["failed"], report["details"]["reliability"]) == (1, rest["details"]["reliability"])
    assert report["baselines"]["random guess"]["overall"]["accuracy"] == 0.5


def test_a_decision_counts_for_accuracy_precision_and_recall_but_not_for_ece():
    pairs = (0.2, True, True), (0.05, False, False), (0.3, True, False), (0.4, True, True)
    decided = single_question(*((noul(p, decision=d), t) for p, d, t in pairs))
    report = clef_cli.evaluate(*decided, field={"decision": "decision"}, details=True)
    plain = clef_cli.evaluate(*single_question(*((noul(p), t) for p, _, t in pairs)))
    assert report["overall"] == pytest.approx(plain["overall"] | {"accuracy": 0.75})
    assert report["by_option"]["q"]["true"] == pytest.approx({"n": 2, "precision": 2 / 3, "recall": 1, "f1": 0.8})
    assert [(m["id"], m["predicted"]) for m in report["details"]["mistakes"]] == [("r3", "true")]


def test_repeats_of_a_record_narrow_no_interval():
    predictions, labels = single_question(*[(noul(0.8), i > 2) for i in range(20)])
    repeated = [row | {"try": i} for row in predictions for i in range(5)]
    once = clef_cli.evaluate(predictions, labels, intervals=True)
    five = clef_cli.evaluate(repeated, labels, intervals=True, field={"repeat": "try"})
    assert five["overall"]["n"] == 100
    assert five["intervals"]["overall"]["accuracy"] == pytest.approx(once["intervals"]["overall"]["accuracy"])


def test_truncated_records_are_counted_in_every_report(files):
    predictions, labels = read_lines(PREDICTIONS), read_lines(LABELS)
    predictions[0]["truncated"] = predictions[1]["truncated"] = True
    assert clef_cli.evaluate(predictions, labels)["truncated"] == 2
    cut, labelled = files(predictions, labels)
    for command in (["eval", cut, labelled], ["compare", PREDICTIONS, cut]):
        assert "2 records had a truncated state" in clef(*command).stdout
