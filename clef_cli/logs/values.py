"""A field's value as text, a number, true or false, or an object.

In a spreadsheet every value is text, so these functions take `is_cell` and then read it as a spreadsheet writes it.
"""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from clef_cli.errors import ClefError, show
from clef_cli.schema.fields import checked_text, decoded, is_blank, normalise_text, plain
from clef_cli.schema.questions import NOUL_WORDS

_WHOLE_NUMBER = re.compile(r"-?[0-9]+\.0+")
_JSON = json.JSONEncoder(ensure_ascii=False, default=str)


def as_text(value: Any, is_cell: bool = False) -> str | None:
    """A value as it is compared and shown; None for null, NaN and an empty cell."""
    if isinstance(value, str):
        if is_cell:
            return value.strip() or None
        return value if value.isascii() else checked_text(value, "a value")
    value = plain(value)
    if is_blank(value):
        return None
    try:
        is_json = isinstance(value, bool | list | Mapping)
        text = _JSON.encode(value) if is_json else without_point(str(value))
    except (TypeError, ValueError, RecursionError):
        raise ClefError(f"a {type(value).__name__} cannot be written as text.") from None
    return checked_text(text, "a value")


def without_point(text: str) -> str:
    """3 for 3.0, which is how a data frame writes the integers of a column that has gaps."""
    return text.partition(".")[0] if _WHOLE_NUMBER.fullmatch(text) else text


def as_number(value: Any, what: str, is_cell: bool) -> float:
    """True and false are not numbers. A spreadsheet may write 0.9 as 0,9 or 90%."""
    try:
        if isinstance(value, str):
            if is_cell and "_" not in value:  # float() would read 0_1 as 1
                text = value.strip().replace(",", ".") or "nan"
                return float(text[:-1].strip() + "e-2") if text.endswith("%") else float(text)
        elif isinstance(value, float | int | Real) and not isinstance(value, bool):
            return float(value)
    except (ValueError, OverflowError):
        pass
    found = "null, which some writers make of NaN" if value is None else show(value)
    raise ClefError(f"'{what}' must be numbers, found {found}.")


def as_truth(value: Any, is_cell: bool) -> bool | None:
    """None for anything but true and false."""
    if isinstance(value, bool | np.bool):
        return bool(value)
    if is_cell and isinstance(value, str) and (word := NOUL_WORDS.get(normalise_text(value))):
        return word == "true"
    return None


def as_object(value: Any, is_cell: bool) -> Any:
    """Decode an object or a list that is written as text. Other text, such as the label [other], stays text."""
    if type(value) is dict or value is None:
        return value
    try:
        return decoded(plain(value))
    except ClefError:
        if is_cell:  # pandas writes a dict in a cell as Python would
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return ast.literal_eval(value.strip())
        if value.lstrip().startswith("{"):
            raise
        return value
