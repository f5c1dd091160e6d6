"""One set of answers, saved in each shape that people keep, gives one report."""

import csv
import json
import math

import numpy as np
import pytest

import clef_cli
from clef_cli.files import sources
from clef_cli.logs import log_rows
from tests.support.running import write_lines

OPTIONS = {"team": ["sales", "legal", "a.b"], "urgent": ["yes", "no"]}
RNG = np.random.default_rng(0)
ANSWERS = [
    {"id": f"r{record}", "question": question, "plan": "free" if record % 3 else "paid"}
    | {
        "label": str(RNG.choice(options)),
        "p": dict(zip(options, RNG.dirichlet([2] * len(options)).tolist(), strict=True)),
    }
    for record in RNG.permutation(30)
    for question, options in OPTIONS.items()
]
RECORDS = [ANSWERS[i : i + 2] for i in range(0, len(ANSWERS), 2)]


def flat(**more):
    return [
        {key: a[key] for key in ("id", "question", "plan", "label")} | {key: make(a) for key, make in more.items()}
        for a in ANSWERS
    ]


def by_record(make):
    """A row for each record, with the fields that `make` gives for each of its answers."""
    return [{"id": two[0]["id"], "plan": two[0]["plan"]} | make(two[0]) | make(two[1]) for two in RECORDS]


def nested(answer=lambda a: {"probabilities": a["p"]}):
    return [
        {"id": two[0]["id"], "plan": two[0]["plan"], "answers": {a["question"]: answer(a) for a in two}}
        | {"expected": {a["question"]: a["label"] for a in two}}
        for two in RECORDS
    ]


def without(key, rows):
    return [{name: value for name, value in row.items() if name != key} for row in rows]


def lines(rows):
    return lambda path: write_lines(path / "log.jsonl", rows)


def document(value):
    def write(path):
        (path / "log.json").write_text(json.dumps(value, indent=2))
        return path / "log.json"

    return write


def folder(rows):
    def write(path):
        (path / "log").mkdir()
        for row in rows:
            (path / "log" / f"{row['id']}.json").write_text(json.dumps(row | {"id": "the response's own"}, indent=1))
        return path / "log"

    return write


def table(rows, name="log.csv", cell=lambda value: value, **dialect):
    def write(path):
        with (path / name).open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row), **dialect)
            writer.writeheader()
            writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
        return path / name

    return write


def spread(prefix, a):
    return {prefix + option: p for option, p in a["p"].items()}


FLAT = flat(probabilities=lambda a: a["p"])
SHAPES = {
    "flat rows": (lines(FLAT), {}),
    "lists": (lines(flat(options=lambda a: list(a["p"]), probs=lambda a: list(a["p"].values()))), {}),
    "logits": (lines(flat(z=lambda a: {k: math.log(p) - 7 for k, p in a["p"].items()})), {"logits": "z"}),
    "an answer in a field": (lines(flat(out=lambda a: [{"probs": a["p"]}])), {"answer": "out.0"}),
    "a prediction called label": (
        lines(flat(truth=lambda a: a["label"], label=lambda a: max(a["p"], key=a["p"].get), probs=lambda a: a["p"])),
        {"label": "truth", "choice": "label"},
    ),
    "gold in an object": (
        lines(without("label", flat(gold=lambda a: {"label": a["label"]}, probs=lambda a: a["p"]))),
        {},
    ),
    "labels inside answers": (lines(without("expected", nested(lambda a: {"probs": a["p"], "label": a["label"]}))), {}),
    "a list of answers": (
        lines([r | {"answers": [{"id": q, **a} for q, a in r["answers"].items()]} for r in nested()]),
        {},
    ),
    "bare distributions": (lines(nested(lambda a: a["p"])), {"probabilities": "answers.{question}"}),
    "a doubled result": (
        lines([row | {"answers": None, "result": {"result": {"answers": row["answers"]}}} for row in nested()]),
        {},
    ),
    "an array": (document(FLAT), {}),
    "a document's rows": (document({"n": 3, "rows": FLAT}), {}),
    "a list deep in a document": (document({"run": {"items": FLAT}}), {"rows": "run.items"}),
    "a document keyed by id": (document({row.pop("id"): row for row in nested()}), {"rows": "."}),
    "a folder": (folder(nested()), {}),
    "JSON in cells": (table(FLAT, cell=lambda value: json.dumps(value) if isinstance(value, dict) else value), {}),
    "Python's dicts in cells": (table(nested()), {}),
    "flattened columns": (
        table([row | spread("probabilities.", a) for row, a in zip(flat(), ANSWERS, strict=True)]),
        {},
    ),
    "decimal commas": (
        table(
            [row | spread("p_", a) for row, a in zip(flat(), ANSWERS, strict=True)],
            cell=lambda value: repr(value).replace(".", ",") if isinstance(value, float) else value,
            delimiter=";",
        ),
        {"probabilities": "p_{option}"},
    ),
    "flattened answers": (
        table(
            by_record(lambda a: spread(f"answers.{a['question']}.probs.", a) | {f"gold.{a['question']}": a["label"]}),
            "log.tsv",
            delimiter="\t",
        ),
        {},
    ),
    "a family of columns": (
        table(by_record(lambda a: spread(f"{a['question']}: ", a) | {f"true {a['question']}": a["label"]})),
        {"probabilities": "{question}: {option}", "label": "true {question}"},
    ),
}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "_PIECE_BYTES", 1500)
    monkeypatch.setattr(log_rows, "_BATCH_ROWS", 7)


def check(report):
    """Against the answers themselves, and the labels' hash against that of the usual shape."""
    for question in OPTIONS:
        asked = [a for a in ANSWERS if a["question"] == question]
        found = report["by_question_id"][question]
        assert found["accuracy"] == pytest.approx(np.mean([max(a["p"], key=a["p"].get) == a["label"] for a in asked]))
        assert found["log_loss"] == pytest.approx(np.mean([-math.log(a["p"][a["label"]]) for a in asked]))
    assert {type_: group["n"] for type_, group in report["by_type"].items()} == {"choice": 30, "noul": 30}
    assert report["by_field"]["plan"]["paid"]["n"] == 20
    assert report["signature"]["labels"] == clef_cli.evaluate(nested())["signature"]["labels"]


@pytest.mark.parametrize("shape", SHAPES)
def test_logs(tmp_path, shape):
    write, field = SHAPES[shape]
    check(clef_cli.evaluate(write(tmp_path), field=field, by=["plan"]))


LABELS = {
    "a column for each question": (table(by_record(lambda a: {a["question"].upper(): a["label"]})), {}),
    "the same as JSON": (lines(by_record(lambda a: {a["question"]: a["label"]})), {}),
    "a row for each label": (table(flat()), {}),
    "another id": (lines([{"case": {"n": row.pop("id")}} | row for row in flat()]), {"id": ["key", "case.n"]}),
    "a folder": (folder(without("answers", nested())), {}),
}


@pytest.mark.parametrize("shape", LABELS)
def test_labels(tmp_path, shape):
    write, field = LABELS[shape]
    predictions = [{"key" if field else "id": row["id"], "answers": row["answers"]} for row in nested()]
    check(clef_cli.evaluate(predictions, write(tmp_path), field=field, by=["plan"]))
