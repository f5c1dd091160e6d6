"""The rows of any source: JSON Lines, one JSON document, a folder of documents, a spreadsheet, or Python objects."""

import codecs
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, count, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, at, os_errors, printable, show
from clef_cli.files import spreadsheets
from clef_cli.files.json_text import Parser, check_writable, parse, parse_quickly
from clef_cli.files.sources import (
    AS_LINES,
    MAX_BYTES,
    OVER_THE_LIMIT,
    Fields,
    PathLike,
    Piece,
    Source,
    is_folder,
    open_source,
    read_pieces,
    source_name,
)

SPREADSHEET_ROW = "row"  # the unit of a spreadsheet, in which every value is text


class Row(NamedTuple):
    """One row of a source. It is parsed on request, so that a bad line can be skipped."""

    source: str
    unit: str  # what `number` counts
    number: int
    content: Any  # a line's or a file's bytes, or a value that is already parsed
    key: str | None = None  # the id that a folder, or an object keyed by id, gives it

    @property
    def is_spreadsheet(self) -> bool:
        """Whether it is a spreadsheet's row, in which every value is text."""
        return self.unit == SPREADSHEET_ROW

    @property
    def place(self) -> tuple[str, str]:
        """Where the row is, for an error."""
        return self.source, f"file {self.key}.json" if self.unit == "file" else f"{self.unit} {self.number}"

    def fields(self, parser: Parser = parse) -> Fields:
        """Parse the row, which must be a JSON object."""
        value = parser(self.content) if isinstance(self.content, bytes) else self.content
        if isinstance(value, dict | Mapping):
            return value
        raise ClefError(f"expected a JSON object, found {show(value)}.")

    def parsed(self, parser: Parser = parse) -> "Row":
        """The same row with its fields as its content."""
        try:
            return Row(self.source, self.unit, self.number, self.fields(parser), self.key)
        except ClefError as error:
            raise error.at(*self.place) from None


class Batch(NamedTuple):
    """Consecutive rows, which are parsed together for speed."""

    source: str
    unit: str
    numbers: Sequence[int]
    contents: Sequence[Any]
    keys: Sequence[str] | None = None

    def rows(self) -> Iterator[Row]:
        return map(Row, repeat(self.source), repeat(self.unit), self.numbers, self.contents, self.keys or repeat(None))

    def parsed(self) -> "Batch":
        """The same rows with their fields as their contents."""
        if self.unit == SPREADSHEET_ROW:
            return self
        values = parse_quickly(self.contents) if self.unit == "line" else self.contents
        if values is None or set(map(type, values)) != {dict}:
            values = [row.parsed().content for row in self.rows()]
        return self._replace(contents=values)


def read_rows(source: Source, role: str, parser: Parser = parse) -> Iterator[Row]:
    """The rows one by one, each as soon as it arrives. `role` names a source that has no name."""
    for batch in read_batches(source, role, parser):
        yield from batch.rows()


def read_batches(
    source: Source, role: str, parser: Parser = parse, *, size: int = 1, piped_spreadsheets: bool = False
) -> Iterator[Batch]:
    """The rows, `size` at a time; lines come as many as have arrived.

    A spreadsheet is known by its suffix or, with `piped_spreadsheets`, by a first line that is not JSON.
    """
    name = source_name(source, role)
    if isinstance(source, spreadsheets.SpreadsheetRows):
        yield Batch(name, SPREADSHEET_ROW, range(1, len(source) + 1), source)
    elif not isinstance(source, str | os.PathLike):
        if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
            raise ClefError(f"expected a path or a list of dicts, found a {type(source).__name__}.", name)
        items = _records(source) if hasattr(source, "iloc") and hasattr(source, "columns") else source
        yield from _batched(name, "item", zip(count(1), items), size)
    elif is_folder(source):
        with os_errors("read", name):
            yield from _folder(Path(source), name, size)
    else:
        with os_errors("read", name), open_source(source) as file, at(name):
            yield from _file(read_pieces(file), name, Path(source).suffix.lower(), parser, size, piped_spreadsheets)


def read_object(source: PathLike | Fields, role: str, parser: Parser = parse) -> Fields:
    """A file that holds one JSON object, or a dict."""
    if isinstance(source, Mapping):
        return source
    name = source_name(source, role)
    with os_errors("read", name):
        text = _whole(source, name)
    with at(name):
        fields = Row(name, "line", 1, text).fields(parser)
        check_writable(fields, "the file")
    return fields


def _batched(name: str, unit: str, rows: Iterator[tuple[Any, ...]], size: int) -> Iterator[Batch]:
    """Batches from rows that are a number and a content, and maybe a key."""
    while some := list(islice(rows, size)):
        numbers, contents, *keys = zip(*some, strict=True)
        yield Batch(name, unit, numbers, contents, *keys)


def _records(frame: Any) -> Iterable[Fields]:
    """A pandas data frame's rows, with None for each gap. An index that has a name is a field too."""
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    records: Iterable[Fields] = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return records


def _folder(folder: Path, name: str, size: int) -> Iterator[Batch]:
    """The rows of a folder that has a JSON file for each record."""
    paths = [path for path in folder.iterdir() if path.suffix == ".json" and not path.name.startswith(".")]
    if not paths:
        raise ClefError("it is a folder with no .json file. Name a file in it, or a folder with a file a record.", name)
    paths.sort(key=lambda path: (len(path.name), path.name))  # 2.json comes before 10.json
    texts = (_whole(path, printable(str(path))) for path in paths)
    return _batched(name, "file", zip(count(1), texts, (printable(path.stem) for path in paths)), size)


def _whole(path: PathLike, name: str) -> bytes:
    """Read a whole file, up to the limit, without any byte order mark."""
    with open_source(path) as file:
        text = file.read(1 << 16)
        text += file.read(MAX_BYTES) if len(text) == 1 << 16 else b""  # `read` reserves all that it is asked for
    if len(text) > MAX_BYTES:
        raise ClefError(f"the file {OVER_THE_LIMIT}.", name)
    return text.removeprefix(codecs.BOM_UTF8)


def _file(
    pieces: Iterator[Piece], name: str, suffix: str, parser: Parser, size: int, piped_spreadsheets: bool
) -> Iterator[Batch]:
    """The rows of a file, which its suffix and first line show to be a spreadsheet, one JSON document or JSON Lines."""
    start = next(((number, text) for number, text in pieces if text.removeprefix(codecs.BOM_UTF8).strip()), None)
    if start is None:
        return
    first = start[1].removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")[0].rstrip()
    pieces = chain([start], pieces)
    unnamed = piped_spreadsheets and not suffix.startswith(".json")
    if suffix in spreadsheets.SUFFIXES or (unnamed and _is_header(first)):
        yield from (Batch(name, SPREADSHEET_ROW, *rows) for rows in spreadsheets.read_cells(pieces, size))
    elif first.startswith(b"[") or first == b"{" or (suffix == ".json" and first.endswith((b",", b"[", b"{"))):
        value = parser(_document(pieces, start[0]))
        yield from _batched(name, "item", enumerate(value if isinstance(value, list) else [value], 1), size)
    else:
        yield from filter(lambda batch: batch.contents, (_lines(name, *piece) for piece in pieces))


def _is_header(line: bytes) -> bool:
    """Whether a first line is a spreadsheet's header: it has a delimiter, and does not start JSON."""
    return not line.startswith((b"{", b"[")) and any(mark in line for mark in spreadsheets.DELIMITERS.encode())


def _document(pieces: Iterator[Piece], first_line: int) -> bytes:
    """Join a JSON document from its lines, up to the limit."""
    text = bytearray(b"\n" * (first_line - 1))  # so that errors name the right line
    for _, lines in pieces:
        text += lines.removeprefix(codecs.BOM_UTF8)
        if len(text) > MAX_BYTES:
            raise ClefError(f"the JSON document {OVER_THE_LIMIT}. {AS_LINES}")
    return bytes(text)


def _lines(name: str, first: int, text: bytes) -> Batch:
    """Split JSON Lines into a batch of its non-empty lines. `first` is the number of the first line."""
    lines = text.split(b"\n")
    if not text.isascii():  # any line may start with a mark, as files get concatenated
        lines = [line.removeprefix(codecs.BOM_UTF8) for line in lines]
    lines = list(map(bytes.strip, lines))
    return Batch(name, "line", list(compress(count(first), lines)), list(filter(None, lines)))
