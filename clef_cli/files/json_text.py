"""Parsing JSON. A key that is given twice is an error. NaN, as Python and pandas write it, is read as a float."""

import json
import mmap
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from clef_cli.errors import ClefError, show

Parser = Callable[[bytes], Any]

LFS_POINTER = b"version https://git-lfs"
NOT_UTF8 = "the text is not UTF-8; it may be UTF-16, Windows-1252, compressed or binary. Save it as plain UTF-8."

_SMALL_BYTES = 1 << 20
_ROOM_PER_BYTE = 48  # the most memory that orjson needs for a byte of text


def parse(text: bytes) -> Any:
    """One JSON value."""
    values = parse_quickly([text])
    return parse_exactly(text) if values is None else values[0]


def parse_quickly(texts: Sequence[bytes]) -> list[Any] | None:
    """Each text's value, through orjson; None if any of them needs `parse_exactly`."""
    joined = b"".join(texts)
    if len(joined) > _SMALL_BYTES and not _has_room(len(joined) * _ROOM_PER_BYTE):
        return None
    try:
        values = list(map(orjson.loads, texts))
        colons = orjson.dumps(values).count(b":")
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    # orjson drops the first of two equal keys, and a colon with it. An escaped colon would make up for the loss.
    escaped = joined.count(b"\\u003a") + joined.count(b"\\u003A") if b"\\" in joined else 0
    return values if colons == joined.count(b":") + escaped else None


def parse_exactly(text: bytes) -> Any:
    """`parse` through Python's own `json`, which keeps big integers and words its errors better."""
    try:
        value = json.loads(text.decode(), object_pairs_hook=_distinct_keys)
        if b"\\ud" in text or b"\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        raise ClefError(NOT_UTF8) from None
    except UnicodeEncodeError:
        raise ClefError("a string holds half of a surrogate pair, which is not valid Unicode.") from None
    except json.JSONDecodeError as error:
        raise ClefError(_syntax_problem(text, error)) from None
    except ValueError:
        raise ClefError("a number is too large to be read.") from None
    except RecursionError:
        raise ClefError("the JSON is nested too deeply.") from None
    except MemoryError:
        raise ClefError("there is not enough memory to parse this much JSON at once.") from None
    return value


def check_writable(value: Any, what: str) -> None:
    """Refuse a value that is not plain JSON."""
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise ClefError(f"{what} holds half of a surrogate pair, which is not valid Unicode.") from None
    except ValueError:
        raise ClefError(f"{what} holds NaN, Infinity or a number too large to be read, which is not JSON.") from None
    except (TypeError, RecursionError) as error:
        raise ClefError(f"{what} cannot be written as JSON: {error}.") from None


def _has_room(size: int) -> bool:
    """Whether `size` bytes can be allocated.

    orjson crashes the process when it is refused memory, so this is asked first.
    """
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object for `json.loads`, refusing a key that is given twice."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ClefError(f"the key {show(key)} is given twice in one object.")
    return fields


def _syntax_problem(text: bytes, error: json.JSONDecodeError) -> str:
    """Word a JSON syntax error, naming the likely cause where there is a usual one."""
    if b"\0" in text:
        return NOT_UTF8
    if text.startswith(LFS_POINTER):
        return "this is a Git LFS pointer, not the file itself. Run `git lfs pull`."
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the JSON ends too soon. Was the file cut off, or does an object run over several lines?"
    where = f"line {error.lineno}, column {error.colno}" if b"\n" in text else f"column {error.colno}"
    if error.msg == "Extra data":
        return (
            f"a second JSON value starts at {where}. JSON Lines has one a line, with lines ending in LF or CRLF; "
            "`jq -c .` writes that."
        )
    found = error.doc[error.pos : error.pos + 20]
    return f"invalid JSON at {where}: {error.msg.removesuffix(' at').lower()}, found {show(found)}."
