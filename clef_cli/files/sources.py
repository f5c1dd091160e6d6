"""Where rows come from: a path, standard input, or Python objects."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from clef_cli.errors import ClefError, printable, show

PathLike = str | os.PathLike[str]
Fields = Mapping[str, Any]
Source = PathLike | Iterable[Fields]
Piece = tuple[int, bytes]  # the number of a line, and whole lines from that one on

STDIN = "-"
MAX_BYTES = 64 << 20  # of a line or a document, since either is parsed whole
OVER_THE_LIMIT = f"is over the limit of {MAX_BYTES >> 20} MiB"
AS_LINES = "Save it as JSON Lines, one object a line; for an array, `jq -c '.[]'` does that."

_PIECE_BYTES = 1 << 14  # small enough that its rows stay in the processor's cache while their fields are read


def check_path(path: Any, what: str) -> PathLike:
    """The path, if the system could open it. `what` names it in the error."""
    with suppress(TypeError, UnicodeEncodeError):
        if isinstance(path, str | os.PathLike) and b"\0" not in os.fsencode(path):
            return path
    raise ClefError(f"expected the path of {what}, found {show(path)}.")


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


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and source != STDIN and os.path.isdir(source)  # noqa: PTH112


def can_be_read_again(source: object) -> bool:
    """Whether a source is a file, a folder or a Python collection, and not a pipe or a generator."""
    return bool(regular_file(source)) or is_folder(source) or isinstance(source, list | tuple | dict)


def names_descriptor(path: PathLike) -> bool:
    """Whether `path` stands for something that the shell has opened."""
    return os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))


def open_source(path: PathLike) -> AbstractContextManager[BufferedReader]:
    """Open a file, or standard input for "-", as bytes."""
    if path != STDIN:
        return cast(BufferedReader, Path(check_path(path, "a file")).open("rb", buffering=1 << 16))
    if sys.stdin is None:
        raise ClefError("standard input is closed.")
    return nullcontext(cast(BufferedReader, sys.stdin.buffer))


def read_pieces(file: BufferedReader) -> Iterator[Piece]:
    """A file's lines, many at a time. A pipe's lines come as soon as they arrive."""
    number, rest = 1, b""
    while more := file.read1(_PIECE_BYTES):
        text = rest + more + (b"" if b"\n" in more else file.readline(MAX_BYTES))
        if len(text) > MAX_BYTES and len(text.rstrip(b"\r\n")) > MAX_BYTES:
            raise ClefError(f"the line {OVER_THE_LIMIT}. {AS_LINES}", f"line {number}")
        end = text.rfind(b"\n") + 1
        lines, rest = text[:end], text[end:]
        if lines:
            yield number, lines
            number += lines.count(b"\n")
    if rest:
        yield number, rest
