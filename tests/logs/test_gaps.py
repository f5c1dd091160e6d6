"""Logs with gaps, stray spellings and fields that look like others give the clean log's result, or an error."""

import gc
import math
import shlex
from datetime import date

import pytest

import clef_cli
from tests.support.running import refusal, write_lines

SURE = {"probabilities": {"a": 0.8, "b": 0.2}}


def table(tmp_path, *lines):
    path = tmp_path / "table.csv"
    path.write_text("\n".join(lines))
    return path


def accuracy(*files, **keywords):
    return clef_cli.evaluate(*files, **keywords)["overall"]["accuracy"]


def test_a_filter_does_not_hide_a_failure_that_lacks_its_field():
    log = [{"id": 1, "model": "x", **SURE}, {"id": 2, "error": "timeout"}, {"id": 3, "model": "y", "error": "timeout"}]
    labels = [{"id": i, "label": "a"} for i in (1, 2, 3)]
    with pytest.raises(clef_cli.ClefError, match="record '2': it failed with 'timeout'"):
        accuracy(log, labels, where={"model": "x"})
    assert accuracy(log, labels, where={"model": "x"}, missing="wrong") == 0.5


def test_a_label_called_decision_is_not_the_models_decision():
    assert accuracy([{"noul": 0.1, "decision": True}], field={"label": "decision"}) == 0


def test_a_decision_survives_being_flattened_into_a_table(tmp_path):
    header = "calibration,answers.q.noul,answers.q.decision,expected.q"
    assert accuracy(table(tmp_path, header, "sha256:0,0.1,True,True")) == 1
    assert accuracy(table(tmp_path, header, ",0.1,True,True")) == 0


def test_a_label_under_another_case_is_not_lost():
    with pytest.raises(clef_cli.ClefError, match="question 'r': it has 'Label' for 'label'"):
        accuracy([{"id": 1, "answers": {"q": SURE | {"label": "a"}, "r": SURE | {"Label": "b"}}}])
    log = [{"id": i, "answers": {"q": SURE, "r": SURE}} for i in (1, 2)]
    with pytest.raises(clef_cli.ClefError, match="record '2': it has 'R' for 'r'"):
        accuracy(log, [{"id": 1, "q": "a", "r": "a"}, {"id": 2, "q": "a", "R": "b"}])


def test_the_labels_of_a_question_called_category_are_no_categories(tmp_path):
    report = clef_cli.evaluate([{"id": 1, "answers": {"category": SURE}}], table(tmp_path, "id,Category", "1,a"))
    assert (report["by_category"], list(report["by_question"])) == ({}, ["category"])


def test_nan_stands_for_any_field_that_a_row_lacks():
    gaps = dict.fromkeys(("noul", "legend", "probabilities", "answers", "expected"), math.nan)
    log = [gaps | {"id": 1, "answers": {"q": SURE | {"noul": math.nan, "legend": math.nan}, "r": {"noul": 0.2}}}]
    labels = [{"id": 1, "expected": {"q": "a", "r": True}}, {"id": 2, "expected": math.nan}]
    assert accuracy([*log, gaps | {"id": 2}], labels, missing="skip") == 0.5


def test_flattened_answers_are_read_outside_a_table_too():
    row = {"answers.q.type": "choice", "answers.q.probabilities.a": 0.8, "answers.q.probabilities.b": 0.2}
    assert accuracy([row | {"answers.r.noul": 0.2, "expected.q": "a", "expected.r": True}]) == 0.5


def test_a_callers_generator_keeps_its_garbage_collection():
    assert accuracy(SURE | {"label": "a" if gc.isenabled() else "b"} for _ in range(2)) == 1


def test_a_date_is_sliced_by_as_it_is_written():
    report = clef_cli.evaluate([SURE | {"label": "a", "day": date(2026, 1, 2)}], by="day")
    assert list(report["by_field"]["day"]) == ["2026-01-02"]


@pytest.mark.parametrize(("true", "false"), [("yes", "no"), ("1", "0"), ("spam", "ham")])
def test_the_probability_of_true_is_not_taken_for_a_confidence(tmp_path, true, false):
    rows = ["label,choice,confidence", f"{true},{true},0.9", f"{false},{false},0.1"]
    assert "probability of true" in refusal("eval", table(tmp_path, *rows))
    assert "too low" in refusal("eval", table(tmp_path, *rows, f"{false},{false},0.9"))
    assert accuracy(table(tmp_path, *rows, "other,other,0.4")) == 1


def test_a_marker_for_no_label_is_not_counted_as_a_mistake(tmp_path):
    rows = ["label,choice,confidence", "EU,EU,0.9", "NA,EU,0.9"]
    assert "'NA' may be an option, or stand for no label" in refusal("eval", table(tmp_path, *rows))
    assert accuracy(table(tmp_path, *rows, "NA,NA,0.9", "NA,NA,0.9")) == 0.75


def test_a_tables_state_shows_copies_unless_it_is_switched_off(tmp_path):
    path = table(tmp_path, "state,noul,label", *(f"{('Texas', 'Ohio')[i % 2]},0.6,{i % 2}" for i in range(40)))
    assert [clef_cli.calibrate(path, field=field)["copies"] for field in (None, "state=")] == [38, 0]


def test_top_choices_are_not_read_partly_as_texts_and_partly_as_numbers():
    log = [{"legend": ["1", "2", "3"], "choice": text, "confidence": 0.9, "label": int(text) - 1} for text in "123"]
    with pytest.raises(clef_cli.ClefError, match="'3', is a level's text"):
        accuracy(log)


@pytest.mark.parametrize(("field", "file"), [("\ud800", "rows.csv"), ("\ud800", "rows.jsonl"), ("a", "\ud800.csv")])
def test_half_of_a_surrogate_pair_in_the_rows(tmp_path, field, file):
    with pytest.raises(clef_cli.ClefError):
        accuracy([SURE | {"label": "a", field: 1}], rows=tmp_path / file)


@pytest.mark.parametrize(
    "row",
    [
        {"expected": {"q": "a", "r": "b"}, "response": {"answers": {"q": SURE, "r": SURE}}},
        {"y_true": {"q": "a", "r": "b"}, "answers": {"q": SURE, "r": SURE}},
        [{"label": label, "output": SURE} for label in "ab"],
        [{"Ground Truth": label, **SURE} for label in "ab"],
    ],
)
def test_a_flag_is_proposed_where_a_name_alone_says_it(tmp_path, row):
    log = write_lines(tmp_path / "log.jsonl", row if isinstance(row, list) else [{"id": 1} | row])
    flags = shlex.split(refusal("eval", log).partition("Try: ")[2])
    assert accuracy(log, field=flags[1::2]) == 0.5


@pytest.mark.parametrize(
    "row",
    [
        {"predicted": "a", "correct": True, **SURE},
        {"output": {"label": "a"}, **SURE},
        {"label": True, "y_prob": 0.8},
        {"label": True, "top": {"probs": 0.8}},
        {"label": "a", "first": SURE, "second": SURE},
    ],
)
def test_otherwise_the_fields_are_listed_with_their_values(tmp_path, row):
    message = refusal("eval", write_lines(tmp_path / "log.jsonl", [row]))
    assert "Try:" not in message
    assert "=NAME" in message
    assert "(0.8)" in message


def test_soft_labels_survive_being_flattened_beside_hard_ones(tmp_path):
    path = table(tmp_path, "probs.a,probs.b,label,label.a,label.b", "0.8,0.2,a,,", "0.8,0.2,,1,3")
    assert clef_cli.evaluate(path)["overall"]["distance"] == pytest.approx((0.2 + 0.55) / 2)
