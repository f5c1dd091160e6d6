"""Files that clef 0.1.0 wrote still give the numbers that it gave."""

import json

import pytest

import clef_cli
from tests.support.running import GOLDEN, read_lines

RELEASED = GOLDEN / "released"


def assert_same_numbers(now, then, tolerance):
    """All that 0.1.0 said is still said, though more may be."""
    if not isinstance(then, dict):
        assert now == pytest.approx(then, abs=tolerance)
        return
    for key in then.keys() - {"version"}:
        assert_same_numbers(now[key], then[key], tolerance)


def test_its_records_and_calibration_give_its_predictions():
    [now] = clef_cli.score(
        RELEASED / "records.jsonl", GOLDEN / "shipped/release", calibration=RELEASED / "calibration.json"
    )
    [then] = read_lines(RELEASED / "predictions.jsonl")
    assert_same_numbers(now, then, 2e-5)  # float32 differs between processors


def test_its_predictions_and_records_give_its_report():
    now = clef_cli.evaluate(RELEASED / "predictions.jsonl", RELEASED / "records.jsonl", abstain=0)
    assert_same_numbers(now, json.loads((RELEASED / "report.json").read_text()), 1e-12)


def test_its_calibration_gives_its_report():
    now = clef_cli.evaluate(
        GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl", calibration=RELEASED / "calibration.json"
    )
    assert_same_numbers(now, json.loads((RELEASED / "calibrated_report.json").read_text()), 1e-12)
