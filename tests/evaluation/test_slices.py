"""Finding the failures: by field, by question, by option, and row by row."""

import csv

import pytest

import clef_cli
from tests.support.cases import choice, noul, single_question
from tests.support.running import GOLDEN, clef, read_lines, write_lines

BOTH = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
KEEP, DROP = choice(keep=0.9, drop=0.1, ask=0), choice(keep=0.3, drop=0.7, ask=0)


def tickets(*plans):
    predictions, labels = single_question((KEEP, "keep"), (DROP, "keep"), (DROP, "drop"), (DROP, "drop"))
    return predictions, [row | {"plan": plan} for row, plan in zip(labels, plans, strict=True)]


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_by_field_with_a_group_for_the_records_that_lack_it():
    slices = clef_cli.evaluate(*tickets("free", "free", "paid", None), by="plan")["by_field"]["plan"]
    assert {name: (group["n"], group["accuracy"]) for name, group in slices.items()} == {
        "(none)": (1, 1),
        "free": (2, 0.5),
        "paid": (1, 1),
    }


def test_a_gate_on_a_field_needs_no_by():
    gates = clef_cli.evaluate(*tickets("a/b", None, "paid", "paid"), minimum={"field/plan/*:accuracy": 0.6})["gates"]
    verdicts = {gate["scope"]: gate["passed"] for gate in gates}
    assert verdicts == {"field/plan/(none)": False, "field/plan/a/b": True, "field/plan/paid": True}
    assert clef_cli.evaluate(*tickets("a/b", None, "paid", "paid"), minimum={"field/plan/a/b:accuracy": 1})["passed"]


def test_compare_by_field():
    base, labels = tickets("free", "free", "paid", "paid")
    new, _ = single_question(*[(KEEP, None)] * 4)
    result = clef_cli.compare(base, new, labels=labels, by=["plan"], max_regression={"field/plan/*:accuracy": 0})
    [run] = result["runs"]
    assert [(gate["value"], gate["passed"]) for gate in run["gates"]] == [(-0.5, True), (1, False)]
    assert {name: group["flips"] for name, group in run["shifts"]["by_field"]["plan"].items()} == {"free": 1, "paid": 2}
    assert "accuracy" in run["intervals"]["by_field"]["plan"]["paid"]


def test_by_question_id_pools_the_categories_and_comes_first_in_the_table():
    predictions, labels = map(read_lines, BOTH)
    without = clef_cli.evaluate(predictions, [row | {"category": None} for row in labels])
    assert clef_cli.evaluate(*BOTH)["by_question_id"] == without["by_question"]
    sections = [line for line in clef("eval", *BOTH).stdout.splitlines() if line.startswith("by ")]
    assert sections == ["by type", "by category", "by question", "by category and question", "by option"]


def test_by_option_lists_those_that_are_predicted_or_labelled():
    assert clef_cli.evaluate(*tickets(*"abcd"))["by_option"]["q"] == {
        "drop": pytest.approx({"n": 2, "precision": 2 / 3, "recall": 1, "f1": 0.8}),
        "keep": pytest.approx({"n": 2, "precision": 1, "recall": 0.5, "f1": 2 / 3}),
    }


def test_a_soft_label_counts_as_its_top_option_and_a_tied_prediction_is_shared():
    rows = single_question(
        (noul(0.5), {"true": 3, "false": 1}), (noul(0.9), False), (noul(0.9), {"true": 1, "false": 1})
    )
    found = clef_cli.evaluate(*rows)["by_option"]["q"]["true"]
    assert found == pytest.approx({"n": 1, "precision": 1 / 3, "recall": 0.5, "f1": 0.4})


def test_the_commonest_label_is_each_questions_own():
    predictions = [{"id": i, "answers": {"a": noul(0.5), "b": noul(0.5)}} for i in range(10)]
    labels = [{"id": i, "expected": {"a": i < 9, "b": i < 3}} for i in range(10)]
    guess = clef_cli.evaluate(predictions, labels, baselines=True)["baselines"]["commonest label"]["by_question"]
    assert (guess["a"]["accuracy"], guess["b"]["accuracy"]) == (0.9, 0.7)


def test_rows(tmp_path):
    for name in ("rows.jsonl", "rows.csv"):
        clef_cli.evaluate(*tickets("free", 'é, "x"\ny', None, "paid"), rows=tmp_path / name)
    rows = read_lines(tmp_path / "rows.jsonl")
    assert rows[1] == {
        "id": "r2",
        "question": "q",
        "label": "keep",
        "prediction": "drop",
        "confidence": 0.7,
        "accuracy": 0,
        "loss": pytest.approx(1.203973),
        "plan": 'é, "x"\ny',
    }
    as_text = [{name: "" if cell is None else str(cell) for name, cell in row.items()} for row in rows]
    assert read_csv(tmp_path / "rows.csv") == as_text


def test_a_cell_never_becomes_a_formula(tmp_path):
    predictions, labels = tickets("=1+1", "-2+3", "@SUM(A1)", "-2.5")
    predictions[0]["id"] = labels[0]["id"] = "+cmd"
    labels[1] |= {"=x": "y", "loss": "mine"}
    clef_cli.evaluate(predictions, labels, rows=tmp_path / "rows.csv")
    rows = read_csv(tmp_path / "rows.csv")
    assert [row["plan"] for row in rows] == ["'=1+1", "'-2+3", "'@SUM(A1)", "-2.5"]
    assert (rows[0]["id"], rows[1]["'=x"], rows[1]["field/loss"]) == ("'+cmd", "y", "mine")


def test_rows_of_a_comparison_have_each_runs_answer(tmp_path):
    base, labels = tickets(*"abcd")
    new, _ = single_question(*[(KEEP, None)] * 4)
    clef_cli.compare(base, new, base, labels=labels[1:], rows=tmp_path / "rows.jsonl")
    names = (
        "label",
        "base_prediction",
        "base_accuracy",
        "new1_prediction",
        "new1_accuracy",
        "new1_flipped",
        "new2_flipped",
    )
    assert [tuple(row[name] for name in names) for row in read_lines(tmp_path / "rows.jsonl")][:3] == [
        (None, "keep", None, "keep", None, False, False),
        ("keep", "drop", 0, "keep", 1, True, False),
        ("drop", "drop", 1, "keep", 0, True, False),
    ]


def test_rows_never_replace_an_input(tmp_path):
    predictions, labels = tickets(*"abcd")
    path = write_lines(tmp_path / "labels.jsonl", labels)
    with pytest.raises(clef_cli.ClefError, match="also an input"):
        clef_cli.evaluate(predictions, path, rows=path)
    with pytest.raises(clef_cli.ClefError, match=r"\.csv or \.jsonl"):
        clef_cli.evaluate(predictions, path, rows=tmp_path / "rows.xlsx")
