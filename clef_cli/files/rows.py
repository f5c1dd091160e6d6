"""Reading JSON and JSON Lines, from a file, a pipe or Python objects."""

import codecs
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

import orjson

from clef_cli.errors import ClefError, at, os_errors, printable, show

PathLike = str | os.PathLike[str]
Fields = Mapping[str, Any]
Source = PathLike | Iterable[Fields]
Parser = Callable[[bytes], Any]

STDIN = "-"
MAX_LINE_BYTES = 64 << 20
LFS_POINTER = b"version https://git-lfs"

_LONG_LINE_BYTES = 8 << 20  # orjson reserves many times a text's size, and crashes if that is refused


def parse(text: bytes) -> Any:
    """One JSON value. A key that is given twice is an error."""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        value = orjson.loads(text)
        if orjson.dumps(value).count(b":") == text.count(b":"):  # a dropped key takes its colon with it
            return value
    return parse_exactly(text)


def parse_exactly(text: bytes) -> Any:
    """`parse` through Python's own `json`, which keeps big integers and words its errors better."""
    try:
        decoded = text.decode()
        value = json.loads(decoded, object_pairs_hook=_distinct_keys, parse_constant=_refuse_constant)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeDecodeError:
        raise ClefError("the text is not UTF-8; it may be UTF-16, or compressed. Save it as plain UTF-8.") from None
    except UnicodeEncodeError:
        raise ClefError("a string holds half of a surrogate pair, which is not valid Unicode.") from None
    except json.JSONDecodeError as error:
        raise ClefError(_syntax_problem(text, error)) from None
    except ValueError:
        raise ClefError("a number is too large to be read.") from None
    except RecursionError:
        raise ClefError("the JSON is nested too deeply.") from None
    return value


class Row(NamedTuple):
    """One record's worth of a source. It is parsed on request, so that a bad line can be skipped."""

    source: str
    unit: str  # what `number` counts
    number: int
    content: Any  # a line's bytes, or a value that is already parsed
    key: str | None = None  # the id that a folder, or an object keyed by id, gives it

    @property
    def place(self) -> tuple[str, str]:
        return self.source, f"{self.unit} {self.number}"

    def fields(self, parser: Parser = parse) -> Fields:
        value = self.content
        if self.unit == "line":
            value = parser(value) if len(value) < _LONG_LINE_BYTES else parse_exactly(value)
        if isinstance(value, dict | Mapping):
            return value
        raise ClefError(f"expected a JSON object, found {show(value)}.")


def read_rows(source: Source, role: str, parser: Parser = parse) -> Iterator[Row]:
    """The rows of JSON Lines, of a file that holds one JSON array, or of an iterable of dicts."""
    name = source_name(source, role)
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise ClefError(f"expected a path or a list of dicts, found a {type(source).__name__}.", name)
        yield from (Row(name, "item", number, value) for number, value in enumerate(source, 1))
        return
    with os_errors("read", name), _open(source) as file:
        lines = _lines(file, name)
        first = next(lines, None)
        if first is not None and first.content.startswith(b"["):
            with at(name):
                items = parser(b"\n" * (first.number - 1) + first.content + b"\n" + file.read())
            yield from (Row(name, "item", number, value) for number, value in enumerate(items, 1))
        elif first is not None:
            yield first
            yield from lines


def read_object(source: PathLike | Fields, role: str, parser: Parser = parse) -> Fields:
    """A file that holds one JSON object, or a dict."""
    if isinstance(source, Mapping):
        return source
    name = source_name(source, role)
    with os_errors("read", name), _open(source) as file:
        text = file.read(MAX_LINE_BYTES + 1).removeprefix(codecs.BOM_UTF8)
    with at(name):
        if len(text) > MAX_LINE_BYTES:
            raise ClefError(f"the file is over the limit of {MAX_LINE_BYTES >> 20} MiB for {role}.")
        return Row(name, "line", 1, text).fields(parser)


def check_path(path: Any, what: str) -> PathLike:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise ClefError(f"expected the path of {what}, found {show(path)}.")
    return path


def source_name(source: object, role: str) -> str:
    """What messages call a source."""
    if not isinstance(source, str | os.PathLike):
        return role
    return "standard input" if source == STDIN else printable(os.fspath(source))


def regular_file(source: object) -> Path | None:
    """The path of a source that can be read twice and has a folder: not a pipe, and not /dev/stdin."""
    if not isinstance(source, str | os.PathLike) or source == STDIN or names_descriptor(source):
        return None
    return Path(source) if os.path.isfile(source) else None  # noqa: PTH113 (Path.is_file raises on a long name)


def names_descriptor(path: PathLike) -> bool:
    """Whether `path` stands for something that the shell has opened."""
    return os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))


def _open(path: PathLike) -> AbstractContextManager[BinaryIO]:
    if path != STDIN:
        return Path(check_path(path, "a file")).open("rb", buffering=1 << 16)
    if sys.stdin is None:
        raise ClefError("standard input is closed.")
    return nullcontext(sys.stdin.buffer)


def _lines(file: BinaryIO, name: str) -> Iterator[Row]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 2), b""), 1):
        if len(line) > MAX_LINE_BYTES and len(line.rstrip(b"\r\n")) > MAX_LINE_BYTES:
            raise ClefError(f"the line is over the limit of {MAX_LINE_BYTES >> 20} MiB.", name, f"line {number}")
        if text := line.removeprefix(codecs.BOM_UTF8).strip():  # on every line, as files get concatenated
            yield Row(name, "line", number, text)


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ClefError(f"the key {show(key)} is given twice in one object.")
    return fields


def _refuse_constant(name: str) -> NoReturn:
    raise ClefError(f"found {name}, which is not a finite number and not JSON.")


def _syntax_problem(text: bytes, error: json.JSONDecodeError) -> str:
    if b"\0" in text:
        return "the text is not UTF-8; it may be UTF-16, or binary. Save it as plain UTF-8."
    if text.startswith(LFS_POINTER):
        return "this is a Git LFS pointer, not the file itself. Run `git lfs pull`."
    if text == b"{":
        return "an object runs over several lines. JSON Lines needs one object a line; `jq -c .` writes that."
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the JSON ends too soon. Was the file cut off, or does an object run over several lines?"
    where = f"line {error.lineno}, column {error.colno}" if b"\n" in text else f"column {error.colno}"
    if error.msg == "Extra data":
        return f"a second JSON value starts at {where}. JSON Lines has one a line, with lines ending in LF or CRLF."
    found = error.doc[error.pos : error.pos + 20]
    return f"invalid JSON at {where}: {error.msg.removesuffix(' at').lower()}, found {show(found)}."
