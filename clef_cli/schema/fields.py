"""Reading single fields of a row."""

import math
import unicodedata
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from clef_cli.errors import ClefError, show
from clef_cli.files.json_text import Parser, parse
from clef_cli.files.rows import Row
from clef_cli.files.sources import Fields

RecordId = str | int

LABEL_FIELDS = ("expected", "labels", "gold")  # the usual names of a row's labels by question


def pick(fields: Fields, *spellings: str) -> Any:
    """The value of a field that has several spellings, or None. Two that disagree are an error."""
    found, spelt = None, ""
    for spelling in spellings:
        if (value := fields.get(spelling)) is not None:
            value = plain(value)
            if found is not None and value != found:
                raise ClefError(
                    f"'{spelt}' and '{spelling}' are one field, but disagree: {show(found)}, {show(value)}."
                )
            found, spelt = value, spelling
    return found


def plain(value: Any) -> Any:
    """An array or a tuple from a Python caller as a list."""
    if isinstance(value, tuple):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def record_id(fields: Fields) -> RecordId | None:
    """A row's id, under either of its spellings; None if it has none."""
    value = fields.get("id")
    if "record_id" in fields:  # 17 and "17" agree
        pick({key: str(fields[key]) for key in ("id", "record_id") if fields.get(key) is not None}, "id", "record_id")
        value = fields["record_id"] if value is None else value
    return None if value is None else checked_id(value)


def checked_id(value: Any) -> RecordId:
    """An id, if it is text or an integer that JSON can hold."""
    if isinstance(value, str):
        return checked_text(value, "'id'")
    if isinstance(value, Integral) and not isinstance(value, bool) and -(1 << 63) <= int(value) < 1 << 64:
        return int(value)
    raise ClefError(f"'id' must be a string or a 64-bit integer, found {show(value)}.")


def checked_text(text: str, what: str) -> str:
    """Refuse a lone surrogate, which a Python string can hold but a UTF-8 file cannot."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ClefError(f"{what} holds half of a surrogate pair, which is not valid Unicode.") from None
    return text


class SeenIds:
    """Keeps record ids unique. 17 and "17" are one id."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def add(self, identifier: RecordId, row: Row) -> None:
        first = self._numbers.setdefault(str(identifier), row.number)
        if first != row.number:
            raise ClefError(f"duplicate id; it is also on {row.unit} {first}. Ids must be unique.")


def record_place(row: Row, identifier: RecordId | None) -> tuple[str, ...]:
    """Where a row is, for an error: its file and line, and its record's id if that is known."""
    return row.place if identifier is None else (*row.place, f"record {show(identifier)}")


def decoded(value: Any, parser: Parser = parse) -> Any:
    """Parse a field that holds an object or an array as JSON text, as published data sets do.

    Other values pass unchanged.
    """
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return parser(value.encode(errors="replace"))
    return value


def normalise_text(text: str) -> str:
    """Text without regard to case, outer spaces, or how its accents are encoded."""
    return unicodedata.normalize("NFC", text).strip().casefold()


def mapping(value: Any, what: str) -> Fields:
    """The value, if it is an object. `what` names it in the error."""
    if isinstance(value, dict | Mapping):
        return value
    raise ClefError(f"{what} must be an object, found {show(value)}.")


def is_number(value: Any) -> bool:
    """Whether `value` is a finite number. True and false are not."""
    if isinstance(value, int):
        return not isinstance(value, bool) and value.bit_length() < 1024
    return isinstance(value, float | Real) and math.isfinite(value)


def is_blank(value: Any) -> bool:
    """Whether `value` is one of the ways in which files and data frames write "nothing"."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str) and value.strip() in ("", "NaN", "nan"))


def is_whole(value: Any) -> bool:
    """Whether `value` is a whole number of a sane size. Data frames write 3 as 3.0."""
    return is_number(value) and abs(value) < 1 << 53 and value == int(value)
