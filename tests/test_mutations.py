"""Damaged input gives a sound result or a `ClefError`: never another exception, a warning, or NaN."""

import copy
import csv
import json
import random
import re

import numpy as np
import pytest

import clef_cli
from clef_cli.extraction.requests import RequestReader
from tests.support.running import GOLDEN, SAMPLE, logits_of, read_lines

pytestmark = pytest.mark.filterwarnings("error")

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2.5,
    1e308,
    -1e308,
    10**30,
    "",
    "a",
    "{",
    "[1]",
    "\0",
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]
PREDICTIONS = read_lines(GOLDEN / "eval/preds.jsonl")[:6]
LABELS = [row for row in read_lines(GOLDEN / "eval/labels.jsonl") if row["id"] in {one["id"] for one in PREDICTIONS}]


def mutated(value, rng):
    """A copy with one part, at any depth, replaced, renamed or removed."""
    value = part = copy.deepcopy(value)
    while True:
        key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if not (isinstance(part[key], dict | list) and part[key] and rng.random() < 0.85):
            break
        part = part[key]
    old = part.pop(key) if rng.random() < 0.3 else part.__setitem__(key, rng.choice(ODD_VALUES))
    if old is not None and isinstance(part, dict) and rng.random() < 0.5:
        part[rng.choice(["id", "type", "label", "logits", "gold", "result", "probs", "noul", "lexical", "0"])] = old
    return value


def damaged(data, header_size, rng):
    data, at = bytearray(data), rng.randrange(header_size)
    data[at : at + rng.choice([0, 1, 1, 1, 2])] = rng.choice(
        [b"", b"0", b"9", b"-", b"\xff", b"\0", b",", b"(", b">", b"V"]
    )
    return bytes(data)


def outcomes(attempt, count):
    """The results of the attempts that were not refused. Some must be refused and some not."""
    results = []
    for seed in range(count):
        try:
            results.append(attempt(random.Random(seed)))
        except clef_cli.ClefError as error:
            assert not re.search(r"[\x00-\x1f\x7f-\x9f]", str(error))
    assert 0 < len(results) < count
    json.dumps(results, allow_nan=False)
    return results


def test_records(case):
    model = clef_cli.load_model(case.model)
    outcomes(lambda rng: list(clef_cli.score(case.write(mutated(case.record, rng)), model)), 400)


@pytest.mark.parametrize("which", [0, 1], ids=["predictions", "labels"])
def test_evaluation(which):
    def attempt(rng):
        rows = [mutated(part, rng) if i == which else part for i, part in enumerate((PREDICTIONS, LABELS))]
        if rng.random() < 0.1:
            return clef_cli.compare(PREDICTIONS, rows[0], labels=rows[1], missing="skip")
        return clef_cli.evaluate(*rows, details=True, train=rows[1])

    outcomes(attempt, 500)


LOG = [
    {
        "id": 1,
        "repeat": 0,
        "question": "q",
        "type": "choice",
        "choice": "a",
        "probs": {"a": 0.6, "b": 0.4},
        "label": "a",
    },
    {"id": 1, "repeat": 1, "question": "q", "options": ["a", "b"], "logits": [1, 2], "label": "a"},
    {"id": 2, "question": "q", "choice": "b", "confidence": 0.7, "label": "b", "usage": {"input_tokens": 5}},
    {"id": 3, "error": "timeout", "expected": {"q": "a", "n": {"noul": 0.8}}, "plan": "free"},
    {"id": 4, "result": {"answers": {"n": {"type": "boolean", "probability": 0.9}}}, "expected": {"n": True}},
    {"id": 5, "answers": [{"id": "s", "legend": ["x", "y"], "probs": {"0": 0, "1": 1}}], "labels": {"s": "y"}},
]


def test_logs(tmp_path):
    def attempt(rng):
        log = mutated(LOG, rng)
        field = rng.choice([None, None, {"answer": "result"}, {"label": "expected.{question}"}, {"id": "usage.id"}])
        keywords = {"missing": rng.choice(["skip", "wrong"]), "field": field}
        if rng.random() < 0.3:
            return clef_cli.compare(LOG, log, **keywords)
        if rng.random() < 0.4:
            rows = [row for row in log if isinstance(row, dict)]
            with (log := tmp_path / "log.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
                writer.writeheader()
                writer.writerows(rows)
        return clef_cli.evaluate(log, rng.choice([None, None, log]), by=["plan"], baselines=True, **keywords)

    outcomes(attempt, 250)


def test_requests():
    requests = read_lines(SAMPLE / "requests.jsonl")[:2]

    def attempt(rng):
        reader = RequestReader(mutated(requests, rng), rng.choice([None, requests[0]]))
        return [reader.read(row).carried for row in reader.rows()]

    outcomes(attempt, 300)


@pytest.mark.parametrize("save", [np.save, lambda file, h: np.savez_compressed(file, hidden=h)], ids=["npy", "npz"])
def test_array_headers(case, save):
    with case.states.open("wb") as file:
        save(file, case.hidden)
    model, data, records = clef_cli.load_model(case.model), case.states.read_bytes(), case.write()

    def attempt(rng):
        case.states.write_bytes(damaged(data, 128, rng) if rng.random() < 0.7 else damaged(data[::-1], 100, rng)[::-1])
        return list(clef_cli.score(records, model))

    outcomes(attempt, 300)


@pytest.mark.parametrize("name", ["joint_head.safetensors", "model-00001-of-00001.safetensors"])
def test_safetensors_headers(case, name):
    data, records = (case.model / name).read_bytes(), case.write()
    header_size, clean = 8 + int.from_bytes(data[:8], "little"), logits_of(clef_cli.score(records))

    def attempt(rng):
        (case.model / name).write_bytes(damaged(data, header_size, rng))
        return list(clef_cli.score(records))

    for predictions in outcomes(attempt, 150):
        assert np.array_equal(logits_of(predictions), clean)


@pytest.mark.parametrize("family", ["head/model/joint_head_config.json", "compact/config.json"])
def test_configs(tmp_path, family):
    config, records = json.loads((GOLDEN / family).read_text()), GOLDEN / family.split("/")[0] / "records.jsonl"

    def attempt(rng):
        (tmp_path / "config.json").write_text(json.dumps(mutated(config | {"dropout": 0}, rng)))
        return next(
            clef_cli.score(records, clef_cli.load_model((GOLDEN / family).parent, config=tmp_path / "config.json"))
        )

    outcomes(attempt, 60)
