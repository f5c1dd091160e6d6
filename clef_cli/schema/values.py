"""A user's values as text, numbers, truth or objects. In a table every value is text, written a spreadsheet's way."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import orjson

from clef_cli.errors import ClefError, show
from clef_cli.ragged import Doubles
from clef_cli.schema.fields import checked_text, decoded, is_blank, loose, plain
from clef_cli.schema.questions import NOUL_WORDS

_WHOLE = re.compile(r"-?[0-9]+\.0+")
_JSON = json.JSONEncoder(ensure_ascii=False, default=str)


def as_text(value: Any) -> str | None:
    """A value as it is compared and shown; None for null and NaN."""
    value = plain(value)
    if isinstance(value, str):
        return checked_text(value, "a value")
    if is_blank(value):
        return None
    try:
        is_json = isinstance(value, bool | list | Mapping)
        text = _JSON.encode(value) if is_json else without_point(str(value))
    except (TypeError, ValueError, RecursionError):
        raise ClefError(f"a {type(value).__name__} cannot be written as text.") from None
    return checked_text(text, "a value")


def are_texts(values: list[Any]) -> bool:
    """Whether each value is valid text or None."""
    try:
        "".join([value for value in values if value is not None]).encode()
    except (TypeError, UnicodeEncodeError):
        return False
    return True


def without_point(text: str) -> str:
    """3 for 3.0, which is how a data frame writes the integers of a column that has gaps."""
    return text.partition(".")[0] if _WHOLE.fullmatch(text) else text


def as_number(value: Any, what: str, is_cell: bool) -> float:
    """True and false are not numbers. A spreadsheet may write 0.9 as 0,9 or 90%."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and is_cell and "_" not in value:
            text = value.strip().replace(",", ".") or "nan"
            return float(text[:-1].strip() + "e-2") if text.endswith("%") else float(text)
        if isinstance(value, float | Real) and not isinstance(value, bool):
            return float(value)
    found = "null, which some writers make of NaN" if value is None else show(value)
    raise ClefError(f"'{what}' must be numbers, found {found}.")


def plain_numbers(values: list[Any], are_cells: bool) -> Doubles | None:
    """`as_number` of all the values at once; None if any of them needs a closer look."""
    with suppress(TypeError, OverflowError, orjson.JSONDecodeError):
        # orjson reads long decimals four times as fast as `float`.
        numbers = orjson.loads(f"[{','.join(values)}]") if are_cells else values
        if len(numbers) == len(values) and set(map(type, numbers)) <= {float, int}:
            return np.fromiter(numbers, np.float64, len(numbers))
    return None


def as_truth(value: Any, is_cell: bool) -> bool | None:
    """None for anything but true and false."""
    if isinstance(value, bool | np.bool):
        return bool(value)
    word = NOUL_WORDS.get(loose(value)) if is_cell and isinstance(value, str) else None
    return None if word is None else word == "true"


def as_object(value: Any, is_cell: bool) -> Any:
    """An object or an array that is written as text, decoded. Other text, such as the label [other], stays text."""
    try:
        return decoded(plain(value))
    except ClefError:
        if is_cell:  # pandas writes a dict in a cell as Python would
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return ast.literal_eval(value.strip())
        if value.lstrip().startswith("{"):
            raise
        return value
