import json
import random

import numpy as np
import pytest

import clef_cli
from clef_cli.evaluation.metrics.definitions import METRICS
from tests.support.cases import choice, noul, single_question
from tests.support.running import GOLDEN, assert_holds, clef_json, read_lines
from tests.support.workloads import evaluation_rows

PREDICTIONS, LABELS = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
GROUPINGS = ("by_type", "by_category", "by_question")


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
def test_known_values(files, pairs, expected):
    overall = clef_json("eval", *files(*single_question(*pairs)))["overall"]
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


@pytest.mark.parametrize("metric", METRICS.values(), ids=lambda metric: metric.name)
def test_doubling_the_data_doubles_counts_and_changes_no_rate(metric):
    once = [read_lines(path) for path in (PREDICTIONS, LABELS)]
    twice = [rows + [row | {"id": row["id"] + "'"} for row in rows] for rows in once]
    before, after = (clef_cli.evaluate(*rows, abstain=0.5)["by_question"] for rows in (once, twice))
    expected = {
        name: group[metric.name] * (1 + metric.is_count) for name, group in before.items() if metric.name in group
    }
    assert expected
    assert {name: after[name][metric.name] for name in expected} == pytest.approx(expected)


def test_the_average_answer_goes_by_option_id_and_category():
    predictions, labels = single_question((choice(a=0.5, z=0.5), "z"), (choice(a=0.5, z=0.5), "z"))
    labels[1]["category"] = "unseen"
    train = [
        {"questions": {"q": {"type": "choice", "criteria": order}}, "expected": {"q": label}}
        for order, label in ((["z", "a"], "z"), (["a", "z"], "z"), (["a", "z"], "z"), (["z", "a"], "a"))
    ]
    guess = clef_cli.evaluate(predictions, labels, train=train)["baselines"]["average answer"]["by_question"]
    assert (guess["q"]["distance"], guess["unseen/q"]["distance"]) == pytest.approx((0.25, 0.5))


def test_intervals_resample_records_not_questions():
    def interval(questions):
        names = [f"q{i}" for i in range(questions)]
        predictions = [{"id": i, "answers": dict.fromkeys(names, noul(0.8))} for i in range(400)]
        labels = [{"id": i, "expected": dict.fromkeys(names, i % 5 > 0)} for i in range(400)]
        return clef_cli.evaluate(predictions, labels, intervals=True)["intervals"]["overall"]["accuracy"]

    assert interval(10) == interval(1) == pytest.approx([0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02], abs=0.006)


def test_the_ece_floor_is_what_chance_gives():
    overall = clef_cli.evaluate(*single_question(*[(noul(0.8), True)] * 400), intervals=True)["overall"]
    assert overall["ece_floor"] == pytest.approx(0.02 * np.sqrt(2 / np.pi), rel=0.15)


def test_details():
    rows = single_question((choice(a=0.9, b=0.1), "b"), (choice(a=0.7, b=0.3), "a"), (choice(a=0.5, b=0.5), "a"))
    details = clef_cli.evaluate(*rows, details=True)["details"]
    assert details["confusion"]["q"] == {"options": ["a", "b"], "counts": {"a": {"a": 1.5, "b": 0.5}, "b": {"a": 1}}}
    assert [(m["id"], m["predicted"], m["label"]) for m in details["mistakes"]] == [("r1", "a", "b"), ("r3", "b", "a")]
    assert [(b["confidence"], b["accuracy"]) for b in details["reliability"]] == [(0.5, 0.5), (0.7, 1), (0.9, 0)]
    assert [point["accuracy"] for point in details["accuracy_by_coverage"]] == [0, 0.5, 0.5]


def test_a_perfect_small_group_still_has_a_wide_interval():
    report = clef_cli.evaluate(*single_question(*[(noul(0.8), True)] * 8), intervals=True)
    assert report["intervals"]["overall"]["accuracy"] == pytest.approx([0.6306, 1], abs=1e-4)  # Clopper-Pearson


def test_a_threshold_treats_true_and_false_alike_and_is_in_the_signature():
    report = clef_cli.evaluate(*single_question((noul(0.93), True), (noul(0.07), False)), abstain=0.93)
    assert (report["overall"]["coverage"], report["signature"]["abstain"]) == (1, 0.93)
