"""Checking a record's token ids and its attention mask."""

import re
from array import array
from typing import Any

import numpy as np

from clef_cli.errors import ClefError, show
from clef_cli.files.sources import Fields
from clef_cli.forward.inputs import Ints
from clef_cli.schema.fields import is_whole, pick, plain
from clef_cli.schema.questions import MAX_TOKENS, check_limit
from clef_cli.scoring.spans import Schema

_INPUT_IDS = re.compile(rb'"(?:input_)?ids"\s*:\s*\[')


def refuse_too_many_ids(line: bytes) -> None:
    """Count a very long line's ids in its text, since parsing millions of them takes seconds."""
    if len(line) > 16 * MAX_TOKENS and (ids := _INPUT_IDS.search(line)):
        check_limit(line.count(b",", ids.end(), line.find(b"]", ids.end())) + 1, MAX_TOKENS, "tokens")


def read_token_ids(fields: Fields) -> Ints:
    ids = _unbatched(pick(fields, "input_ids", "ids"))
    if not isinstance(ids, list) or not ids:
        raise ClefError(f"'input_ids' must be a list with a token id for each hidden row, found {show(ids)}.")
    check_limit(len(ids), MAX_TOKENS, "tokens")
    try:
        if set(map(type, ids)) == {int}:
            return np.frombuffer(array("q", ids), np.int64)
    except OverflowError:
        pass
    if wrong := [value for value in ids if not is_whole(value)]:
        raise ClefError(f"'input_ids' must hold whole numbers, found {show(wrong[0])}.")
    return np.array(ids, np.int64)


def unpadded_length(given: Any, ids: int, rows: int) -> int:
    """How many tokens an `attention_mask` keeps, for a record with so many input ids and hidden rows."""
    mask = _unbatched(plain(given))
    kept = mask.count(1) if isinstance(mask, list) else 0
    if not kept or mask != [1] * kept + [0] * (len(mask) - kept):
        raise ClefError(
            "'attention_mask' must be ones and then zeros, as padding on the right gives. Save the states of the "
            f"tokens alone, with spans that count from the first. Found {show(mask)}."
        )
    if ids not in (kept, len(mask)) or rows not in (kept, len(mask)):
        raise ClefError(
            f"'attention_mask' keeps {kept} of {len(mask)} tokens, but there are {ids} input ids and {rows} rows."
        )
    return kept


def check_option_tokens(token_ids: Ints, schema: Schema, vocabulary: int | None) -> None:
    """Only the ids in option spans are looked up, so placeholders elsewhere do no harm."""
    outside = token_ids.view(np.uint64) >= (vocabulary or 1 << 63)  # as unsigned, a negative id is huge
    if not np.count_nonzero(outside):
        return
    options = ((question.id, option) for question in schema.questions for option in question.options)
    for (question, option), (start, end) in zip(options, schema.option_spans, strict=True):
        if outside[start:end].any():
            allowed = "negative" if vocabulary is None else f"outside the table's rows, 0 to {vocabulary - 1}"
            raise ClefError(
                f"the token id {token_ids[start + outside[start:end].argmax()]} is {allowed}.",
                f"question {show(question)}",
                f"option {show(option)}",
            )


def _unbatched(values: Any) -> Any:
    return values[0] if isinstance(values, list) and len(values) == 1 and isinstance(values[0], list) else values
