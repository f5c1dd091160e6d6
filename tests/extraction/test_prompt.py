"""The prompt against Cloudflare's, as saved in golden/prompt.json. tests/parity checks that file against its source."""

import json

import pytest

from clef_cli import ClefError
from clef_cli.extraction.prompt import build_prompt
from clef_cli.extraction.requests import RequestReader
from tests.support.prompts import REQUEST, one_token_a_piece
from tests.support.running import GOLDEN

EXPECTED = json.loads((GOLDEN / "prompt.json").read_text(encoding="utf-8"))


def prompt_of(request, tokenise, max_length=10_000):
    reader = RequestReader([request])
    return build_prompt(reader.read(next(reader.rows())), tokenise, max_length)


def test_the_pieces_and_spans_are_the_releases():
    prompt = prompt_of(REQUEST, one_token_a_piece)
    assert prompt.input_ids == EXPECTED["input_ids"]
    for ours, theirs in zip(json.loads(json.dumps(prompt.questions)), EXPECTED["questions"], strict=True):
        ours.pop("criteria", None)
        assert ours == theirs | {"question_type": ("noul", "choice", "score")[theirs["question_type"]]}


def test_a_score_keeps_its_levels_texts():
    criteria = [question.get("criteria") for question in prompt_of(REQUEST, list).questions]
    assert criteria == [None, None, REQUEST["questions"]["anger"]["criteria"]]


def test_only_the_end_of_the_state_is_cut():
    request = REQUEST | {"state": "0123456789"}
    whole = prompt_of(request, list)
    length = len(whole.input_ids)
    assert not prompt_of(request, list, length).truncated
    cut = prompt_of(request, list, length - 3)
    assert cut.truncated
    assert "".join(cut.input_ids) == "".join(whole.input_ids).replace("0123456789", "0123456")
    spans = [span for question in cut.questions for span in question["option_spans"]]
    assert tuple(tuple(cut.input_ids[start:end]) for start, end in spans) == whole.option_tokens
    assert "STATE:\n\n\nSCHEMA" in "".join(prompt_of(request, list, length - 10).input_ids)
    with pytest.raises(ClefError, match=f"the questions alone take {length - 10:,} tokens"):
        prompt_of(request, list, length - 11)
