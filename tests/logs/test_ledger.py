"""Damage to one row of a passing log gives an error, the same report, or a count that shows it."""

import csv
import json
import random
import tracemalloc

import pytest

import clef_cli
from clef_cli.logs import join

OPTIONS = {"team": ("sales", "legal", "ops"), "urgent": ("true", "false")}
FAILURES = [{"error": "timeout"}, {"error": 500}, {"status": "error"}, {"errors": [{"code": 7}]}, {"success": False}]
NAMES = ("id", "question", "phase", "plan")


def passing_log(rng, nested, inline):
    """The predictions and the labels of six records, with a warm-up row before each timed one."""
    predictions, labels = [], []
    for record in range(6):
        expected = {question: rng.choice(options) for question, options in OPTIONS.items()}
        labels.append({"id": record, "expected": expected})
        for phase in ("warm", "timed"):
            answers = {}
            for question, options in OPTIONS.items():
                weights = [rng.random() + 0.1 for _ in options]
                answers[question] = {"probs": {o: w / sum(weights) for o, w in zip(options, weights, strict=True)}}
            row = {"id": record, "phase": phase, "plan": ("free", "paid")[record % 2]}
            if nested:
                predictions.append(row | {"answers": answers} | ({"expected": expected} if inline else {}))
            else:
                for question, answer in answers.items():
                    predictions.append(
                        row | {"question": question} | answer | ({"label": expected[question]} if inline else {})
                    )
    return predictions, None if inline else labels


def fail(rows, index, rng):
    keeps_a_fallback = rng.random() < 0.5
    kept = [name for name in (*NAMES, "label", "expected") if name == "id" or rng.random() < 0.7]
    rows[index] = {key: value for key, value in rows[index].items() if keeps_a_fallback or key in kept}
    rows[index] |= rng.choice(FAILURES)


def drop(rows, index, _):
    del rows[index]


def duplicate(rows, index, rng):
    rows.insert(rng.randrange(len(rows)), rows[index])


def respell(rows, index, rng):
    key = rng.choice(list(rows[index]))
    spelling = rng.choice([key.title(), key + "_", {"id": "record_id", "probs": "probabilities"}.get(key, key[:-1])])
    rows[index] = {spelling if name == key else name: value for name, value in rows[index].items()}


def flattened(row, prefix=""):
    for key, value in row.items():
        yield from flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def saved(rows, shape, path):
    if shape == "json":
        return rows
    rows = [dict(flattened(row)) for row in rows] if shape == "flattened csv" else rows
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(
            {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows
        )
    return path


@pytest.mark.parametrize("where", [None, "phase=timed", "plan=free"])
@pytest.mark.parametrize("shape", ["json", "csv", "flattened csv"])
@pytest.mark.parametrize("inline", [True, False], ids=["labels inside", "a file of labels"])
@pytest.mark.parametrize("nested", [True, False], ids=["nested", "flat"])
def test_no_damage_goes_unseen(tmp_path, nested, inline, shape, where):
    for seed in range(40):
        rng = random.Random(seed)
        rows, labels = passing_log(rng, nested, inline)
        if where != "phase=timed":
            rows = [row for row in rows if row["phase"] == "timed"]
        missing = rng.choice(["error", "error", "skip", "wrong"])
        clean = clef_cli.evaluate(saved(rows, shape, tmp_path / "log.csv"), labels, where=where, missing=missing)
        index, damage = rng.randrange(len(rows)), (fail, drop, duplicate, respell)[seed % 4]
        was_counted = where is None or where in (f"{name}={value}" for name, value in rows[index].items())
        damage(rows, index, rng)
        try:
            report = clef_cli.evaluate(saved(rows, shape, tmp_path / "log.csv"), labels, where=where, missing=missing)
        except clef_cli.ClefError:
            continue
        answers, was = report["ledger"]["answers"], clean["ledger"]["answers"]
        if damage is fail and was_counted:
            assert missing != "error", seed
            assert answers["failed"], seed
        elif report["overall"] != clean["overall"]:
            # A dropped row that carried the only copy of its labels leaves nothing behind but a smaller count.
            is_gone = damage is drop and inline and answers["read"] < was["read"]
            assert report["skipped"] or report["failed"] or answers["filtered"] > was["filtered"] or is_gone, seed


def test_each_place_is_counted():
    log = [
        {"id": 0, "plan": "free", "error": "timeout", "label": True},
        {"id": 0, "plan": "free", "noul": 0.9, "label": True},
        {"id": 1, "plan": "free", "noul": 0.9, "label": None},
        {"id": 2, "plan": "free", "error": "timeout", "label": True},
        {"id": 3, "plan": "paid", "noul": 0.9, "label": True},
    ]
    assert clef_cli.evaluate(log, where="plan=free", missing="skip")["ledger"] == {
        "answers": {"read": 5, "counted": 1, "filtered": 1, "unlabeled": 1, "failed": 1, "replaced": 1, "unmatched": 0},
        "labels": {"read": 4, "counted": 1, "filtered": 1, "missing": 1, "repeated": 1, "unmatched": 0},
    }


def test_an_answer_that_goes_astray_is_a_bug(monkeypatch):
    answers = join.Run.answers
    monkeypatch.setattr(join.Run, "answers", lambda run: answers(run)[1:])
    with pytest.raises(AssertionError, match="do not add up"):
        clef_cli.evaluate([{"id": i, "noul": 0.9, "label": True} for i in range(3)])


LOPSIDED = {
    "one id with many repeats, and many labelled records": (
        [{"id": 0, "repeat": i, "noul": 0.9} for i in range(3000)],
        [{"id": i, "label": True} for i in range(3000)],
    ),
    "one id with many repeats and many questions": (
        [{"id": 0, "repeat": i, "question": "q0", "noul": 0.9} for i in range(3000)],
        [{"id": 0, "question": f"q{i}", "label": True} for i in range(3000)],
    ),
    "a question for each row": (
        [{"id": i, "answers": {f"q{i}": {"noul": 0.9}}} for i in range(3000)],
        [{"id": i, f"q{i}": True} for i in range(3000)],
    ),
}


@pytest.mark.parametrize("shape", LOPSIDED)
def test_a_lopsided_log_takes_memory_by_its_size(shape):
    tracemalloc.start()
    report = clef_cli.evaluate(*LOPSIDED[shape], missing="skip")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report["overall"]["n"] == 3000
    assert peak < 30e6  # a number for each pair of rows would take 72 MB
    if report["skipped"]:
        assert report["skipped"] == {"unpredicted": 3000 * 2999}
        with pytest.raises(clef_cli.ClefError, match="over the limit"):
            clef_cli.evaluate(*LOPSIDED[shape], missing="wrong")
