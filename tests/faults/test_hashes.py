"""Guarantees rest on hashes of the states and of the questions' wording, from the request on."""

import copy
import json

import numpy as np
import pytest

import clef_cli
from clef_cli import ClefError
from tests.client.conftest import _no_key_no_proxy_and_short_waits, serve  # noqa: F401
from tests.support.mock_server import requests
from tests.support.running import SAMPLE, assert_mentions, clef, read_lines, write_lines

# ruff: noqa: F811 (the fixture `serve` is imported, and then named by each test that uses it)

LABELS = read_lines(SAMPLE / "labels.jsonl")


def eight_records_copied(**fields):
    """Thirty copies of each, with noise that hides them from any look at the numbers."""
    rng = np.random.default_rng(0)
    return [
        {"id": i, "noul": (0.03, 0.96)[i % 2] + i % 8 / 300 + rng.normal(0, 1e-7), "label": i % 2}
        | dict.fromkeys(fields, f"ticket {i % 8}")
        for i in range(240)
    ]


def test_a_target_needs_the_texts_or_the_users_word():
    with pytest.raises(ClefError) as caught:
        clef_cli.calibrate(eight_records_copied(), target_accuracy=0.95)
    assert_mentions(caught.value, "field={'state': 'NAME'}", "distinct=True")
    assert clef_cli.calibrate(eight_records_copied())["copies"] == 0
    promised = clef_cli.calibrate(eight_records_copied(), target_accuracy=0.95, distinct=True)
    assert promised["thresholds"]["answer"]["coverage"] == 1


@pytest.mark.parametrize("name", ["state", "state_hash", "body"])
def test_copies_give_no_guarantee(name):
    field = {"state": name} if name == "body" else None
    result = clef_cli.calibrate(eight_records_copied(**{name: True}), target_accuracy=0.95, field=field)
    assert (result["copies"], result["thresholds"]["answer"]["threshold"]) == (232, None)


def test_score_hashes_the_tokens_of_a_record_that_has_no_hash():
    records = read_lines(SAMPLE / "records.jsonl")[:3]
    records += [records[0] | {"id": "copy"}, records[1] | {"id": "own", "state_hash": "text:mine"}]
    *different, again, own = (
        line["state_hash"] for line in clef_cli.score(records, SAMPLE / "model", hidden_dir=SAMPLE)
    )
    assert (len(set(different)), again, own) == (3, different[0], "text:mine")


def reworded(rows, **changes):
    rows = copy.deepcopy(rows)
    for row in rows:
        row["questions"]["team"] |= changes
    return rows


@pytest.mark.parametrize(
    ("changes", "is_the_same"),
    [
        ({"criteria": {"billing": None, "sales": None}}, True),
        ({"instructions": "Whose is it?"}, False),
        ({"criteria": {"sales": "New customers", "billing": None}}, False),
    ],
)
def test_a_calibration_is_for_one_wording(serve, changes, is_the_same):
    url = serve().url
    file = json.loads(
        json.dumps(clef_cli.calibrate(clef_cli.predict(requests(4), url=url), requests(4))["calibration"])
    )
    later = list(clef_cli.predict(reworded(requests(4), **changes), url=url))
    if is_the_same:
        assert clef_cli.evaluate(later, requests(4), calibration=file)["overall"]["n"] == 12
    else:
        with pytest.raises(ClefError, match="question 'team': its instructions or criteria were reworded"):
            clef_cli.evaluate(later, requests(4), calibration=file)


def test_score_refuses_a_reworded_question_too():
    def scored(wording, **keywords):
        records = read_lines(SAMPLE / "records.jsonl")
        for record in records:
            record["questions"][0]["question_hash"] = wording
        return list(clef_cli.score(records, SAMPLE / "model", hidden_dir=SAMPLE, **keywords))

    file = clef_cli.calibrate(scored("first"), LABELS)["calibration"]
    assert scored("first", calibration=file)
    with pytest.raises(ClefError, match="were reworded"):
        scored("second", calibration=file)


def test_a_question_that_is_worded_for_each_record_keeps_no_wording():
    log = [{"id": i, "noul": 0.9, "label": True, "question_hash": str(i)} for i in range(10)]
    assert clef_cli.calibrate(log)["calibration"]["wordings"] == {}


def test_compare_says_what_was_asked_differently(serve, tmp_path):
    url, other_text = serve().url, [requests(3)[0] | {"state": "a longer text"}, *requests(3)[1:]]
    base, *runs = (
        write_lines(tmp_path / f"{number}.jsonl", clef_cli.predict(rows, url=url))
        for number, rows in enumerate(
            [requests(3), reworded(requests(3), instructions="Whose is it, then?"), other_text]
        )
    )
    for run, said in zip(runs, ("The questions were reworded", "The texts differ"), strict=True):
        report = clef("compare", base, run).stdout
        assert (said in report, "tokenizer" in report) == (True, False)


@pytest.mark.parametrize("by", ["score", "eval"])
@pytest.mark.parametrize(("has_hashes", "kept"), [(True, 1), (True, 19), (False, 19)])
def test_a_gate_on_some_of_the_fitted_labels_is_refused(by, has_hashes, kept):
    raw = list(clef_cli.score(SAMPLE / "records.jsonl"))
    fitted = raw if has_hashes else [line | {"state_hash": None} for line in raw]
    file = clef_cli.calibrate(fitted, LABELS[:20])["calibration"]
    predictions = list(clef_cli.score(SAMPLE / "records.jsonl", calibration=file)) if by == "score" else raw
    keywords = {"minimum": {"accuracy": 0.1}, "calibration": file if by == "eval" else None}
    with pytest.raises(ClefError, match="these labels fitted the calibration"):
        clef_cli.evaluate(predictions, LABELS[:kept], **keywords)
    assert clef_cli.evaluate(predictions, LABELS[20:], **keywords)["passed"]
