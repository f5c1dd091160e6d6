import numpy as np
import pytest

import clef_cli
from clef_cli.evaluation.metrics import METRICS, OPTION_METRICS
from tests.support.cases import noul, single_question
from tests.support.coverage import coverage, simulate, truth
from tests.support.running import GOLDEN

BOTH = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"


def accuracy_interval(rights):
    """`rights` has a list for each record."""
    predictions = [{"id": i, "answers": {f"q{j}": noul(0.8) for j in range(len(row))}} for i, row in enumerate(rights)]
    labels = [{"id": i, "expected": {f"q{j}": right for j, right in enumerate(row)}} for i, row in enumerate(rights)]
    return clef_cli.evaluate(predictions, labels, intervals=True)["intervals"]["overall"]["accuracy"]


@pytest.mark.parametrize(
    ("right", "n", "expected"),
    [(8, 8, [0.6306, 1]), (0, 1, [0, 0.975]), (1, 2, [0.0126, 0.9874]), (90, 100, [0.8238, 0.9510])],
)
def test_with_one_answer_a_record_it_is_clopper_pearsons(right, n, expected):
    assert accuracy_interval([[i < right] for i in range(n)]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("records", [1, 8, 100])
def test_answers_that_go_together_count_as_one(records):
    rights = [i % 5 > 0 for i in range(records)]
    once, ten_times = (accuracy_interval([[right] * size for right in rights]) for size in (1, 10))
    assert ten_times == pytest.approx(once, abs=1e-6)


def test_independent_answers_count_nearly_in_full():
    rights = np.random.default_rng(0).random((100, 4)) < 0.9
    together, apart = (np.diff(accuracy_interval(rows.tolist())) for rows in (rights, rights.reshape(-1, 1)))
    assert apart <= together <= 1.2 * apart


@pytest.mark.parametrize(
    ("accuracy", "records", "size", "correlation"), [(0.95, 24, 1, 0), (0.95, 24, 4, 1), (0.6, 24, 4, 0.5)]
)
def test_coverage(accuracy, records, size, correlation):
    shares = coverage(simulate(400, records, size, correlation, accuracy, seed=1), truth(accuracy, 100_000))
    assert min(shares.values()) >= 0.93, shares


def test_each_metric_has_an_interval_around_its_value_or_a_reason():
    report = clef_cli.evaluate(*BOTH, intervals=True, abstain=0.5)
    found, question = report["intervals"], report["by_question_id"]["urgent"]
    for metrics, values, intervals in (
        (METRICS, question | report["overall"], found["by_question_id"]["urgent"] | found["overall"]),
        (OPTION_METRICS, report["by_option"]["team"]["Sales"], found["by_option"]["team"]["Sales"]),
    ):
        rates = {name for name, metric in metrics.items() if metric.reported == "always" and not metric.is_count}
        assert intervals.keys() == rates - report["no_interval"].keys()
        assert all(0 <= low < values[name] < high <= metrics[name].most for name, (low, high) in intervals.items())
    assert list(report["no_interval"]) == ["ece", "macro_f1"]


def test_only_proportions_have_an_interval_in_a_tiny_group():
    found = clef_cli.evaluate(*single_question((noul(0.8), True), (noul(0.3), False)), intervals=True)["intervals"]
    assert list(found["overall"]) == ["accuracy"]
    assert list(found["by_option"]["q"]["true"]) == ["precision", "recall"]


def test_a_change_is_paired_and_allows_for_flips_that_were_not_seen():
    base, labels = single_question(*[(noul(0.8), i % 2 == 0) for i in range(200)])
    [same] = clef_cli.compare(base, base, labels=labels)["runs"]
    low, high = same["intervals"]["overall"]["accuracy"]
    assert low == pytest.approx(-high)
    assert 1 - 0.07 ** (1 / 200) < high < 0.02  # unpaired, it would be 0.1

    better, _ = single_question(*[(noul(0.2 if i % 2 and i < 40 else 0.8), None) for i in range(200)])
    low, high = clef_cli.compare(base, better, labels=labels)["runs"][0]["intervals"]["overall"]["accuracy"]
    assert 0.05 < low < 0.1 < high < 0.16


def test_the_ece_floor_is_what_chance_gives_and_follows_the_seed():
    rows = single_question(*[(noul(0.8), True)] * 400)
    floors = [clef_cli.evaluate(*rows, intervals=True, seed=seed)["overall"]["ece_floor"] for seed in (0, 0, 1)]
    assert floors == pytest.approx([0.02 * np.sqrt(2 / np.pi)] * 3, rel=0.15)
    assert floors[0] == floors[1] != floors[2]
