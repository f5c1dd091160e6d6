"""The shortcut for flat logs gives just what the usual stages give, errors included."""

import csv
import random

import pytest

import clef_cli
from clef_cli.logs import load
from tests.support.running import write_lines

ODD_VALUES = [None, "", " ", "x", "0,5", "50%", True, 1, 1.0, 2, -1, float("nan"), "é", "a\0", [], {"a": 1}]


def flat_log(rng):
    """A log of 150 records in one of the flat shapes, and the keywords that read it."""
    form = rng.choice(["object", "list", "columns", "noul", "top", "wide"])
    questions = [None] if form == "wide" else rng.choice([[None], ["q"], ["q", "r"]])
    make_id = rng.choice([int, "t{}".format, "ticket-größe-{}".format, *([None] if questions == [None] else [])])
    rows = []
    for record in rng.sample(range(1000), 150):
        for question in questions:
            p, label = rng.random(), rng.choice(["yes", "no"] if record % 20 else [None])
            row = {"id": make_id(record)} if make_id else {}
            row |= {"question": question} if question else {}
            row |= {"category": "xy"[record % 2], "note": str(p), "label": label}
            row |= {
                "object": {"probabilities": {"yes": p, "no": 1 - p}, "logits": {"no": 1 - p, "yes": p}},
                "list": {"option_ids": ["no", "yes"], "probs": [1 - p, p]},
                "columns": {"probs.no": 1 - p, "probs.yes": p},
                "noul": {"noul": p},
                "top": {"choice": rng.choice(["yes", "no"]), "confidence": max(p, 1 - p)},
                "wide": {"q_p": p, "r_p": p / 2, "q_true": label, "r_true": "no"},
            }[form]
            rows.append(row)
    rng.shuffle(rows)
    field = {"probabilities": "{question}_p", "label": "{question}_true"} if form == "wide" else None
    return rows, {"field": field, "by": rng.choice([[], [], ["category"], ["note"], ["id"]])}


def save(rows, path):
    if path.suffix == ".jsonl":
        return write_lines(path, rows)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(rows)
    return path


def outcome(path, keywords):
    try:
        return clef_cli.evaluate(path, details=True, **keywords)
    except clef_cli.ClefError as error:
        return str(error)


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
def test_the_shortcut_changes_no_result(tmp_path, monkeypatch, name):
    shortcut, taken = load.join_flat_log, []

    def noting(*arguments):
        joined = shortcut(*arguments)
        taken.append(joined is not None)
        return joined

    for seed in range(150):
        rng = random.Random(seed)
        rows, keywords = flat_log(rng)
        if seed % 2:
            row = rng.choice(rows)
            key = rng.choice([*row, "error", "repeat", "type", "abstained"])
            row[key] = rng.choice([*ODD_VALUES, rng.choice(rows).get(key)])
        path = save(rows, tmp_path / name)
        monkeypatch.setattr(load, "join_flat_log", noting)
        quick = outcome(path, keywords)
        monkeypatch.setattr(load, "join_flat_log", lambda *_: None)
        assert quick == outcome(path, keywords), seed
    assert 30 < sum(taken) < 150
