"""Files that earlier releases wrote still give the numbers that those gave."""

import json

import pytest

import clef_cli
from tests.support.running import GOLDEN, read_lines

RELEASED = GOLDEN / "released"  # by 0.1.0
SECOND = GOLDEN / "released_0.2.0"


def assert_same_numbers(now, then, tolerance):
    """All that the release said is still said, though more may be."""
    if isinstance(then, list):
        assert now == then
        return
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


def test_the_files_of_the_second_release_give_its_numbers():
    """Its records have provenance and no hashes, and its calibration is version 2."""
    records, calibration = SECOND / "records.jsonl", SECOND / "calibration.json"
    for name, keywords in (("predictions", {}), ("decided", {"calibration": calibration})):
        scored = clef_cli.score(records, GOLDEN / "shipped/release", **keywords)
        for now, then in zip(scored, read_lines(SECOND / f"{name}.jsonl"), strict=True):
            assert_same_numbers(now, then, 2e-5)
    now = clef_cli.evaluate(SECOND / "decided.jsonl", records, abstain=0)
    assert_same_numbers(now, json.loads((SECOND / "report.json").read_text()), 1e-12)
    both = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
    now = clef_cli.evaluate(*both, calibration=SECOND / "fitted_calibration.json")
    assert_same_numbers(now, json.loads((SECOND / "fitted_report.json").read_text()), 1e-12)
    assert now["fitted_labels"]
