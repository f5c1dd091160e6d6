"""The golden files are what the peers give."""

import json

import pytest

from tests.support import peers
from tests.support.running import GOLDEN, assert_holds, read_lines


def assert_same_logits(found, stored):
    for one, other in zip(found, stored, strict=True):
        assert one == {question: pytest.approx(logits, abs=1e-9) for question, logits in other.items()}


def test_head():
    found = peers.release_logits(GOLDEN / "head/model", GOLDEN / "head/records.jsonl")
    assert_same_logits(found, [row["logits"] for row in read_lines(GOLDEN / "head/release_float64.jsonl")])


def test_compact():
    found = peers.compact_logits(GOLDEN / "compact", GOLDEN / "compact/records.jsonl", "float64")
    assert_same_logits(found, read_lines(GOLDEN / "compact/sysone_float64.jsonl"))


def test_eval():
    found = peers.sysone_report(*(read_lines(GOLDEN / f"eval/{name}.jsonl") for name in ("preds", "labels")))
    assert_holds(found, json.loads((GOLDEN / "eval/sysone_report.json").read_text()))
