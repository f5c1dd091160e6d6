"""CSV and TSV, as spreadsheets and data frames save them."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

from clef_cli.errors import ClefError, count, show, show_all
from clef_cli.files.json_text import NOT_UTF8
from clef_cli.files.sources import MAX_BYTES, Fields, Piece

SUFFIXES = (".csv", ".tsv")
DELIMITERS = "\t;,|"  # a tie goes to the one least likely to be part of a column's name


class SpreadsheetRows(Sequence[Fields]):
    """Some rows of a spreadsheet, kept as columns. An empty cell is None."""

    def __init__(self, header: list[str], columns: Sequence[list[Any]]) -> None:
        self._size = len(columns[0])
        self.columns: dict[str, list[str | None]] = {
            name.strip(): cells if all(cells) else [cell or None for cell in cells]
            for name, cells in zip(header, columns, strict=True)
            if name.strip()  # a data frame's index has no name
        }

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        return {name: cells[index] for name, cells in self.columns.items()}

    def __iter__(self) -> Iterator[Fields]:
        rows = zip(*self.columns.values(), strict=True)
        return map(dict, map(zip, repeat(list(self.columns)), rows))


def read_cells(pieces: Iterator[Piece], size: int) -> Iterator[tuple[Sequence[int], SpreadsheetRows]]:
    """`size` rows at a time, with the numbers that a spreadsheet shows for them."""
    csv.field_size_limit(MAX_BYTES)
    lines = chain.from_iterable(map(_lines, pieces))
    done, first = next(((number, line) for number, line in enumerate(lines) if line.strip()), (0, ""))
    declared = first.startswith("sep=") and first[4:5] in tuple(DELIMITERS)  # Excel's way to name the delimiter
    lines = lines if declared else chain([first], lines)
    rows: list[list[str]] = []
    try:
        delimiter = first[4] if declared else max(DELIMITERS, key=lambda mark: _width(first, mark))
        reader = csv.reader(lines, delimiter=delimiter, strict=True)
        done, header = next(((n, cells) for n, cells in enumerate(reader, done + 1) if _has_text(cells)), (0, []))
        _check_header(header, done)
        spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])  # typed as "id, text, label"
        while some := list(islice(lines, size)):
            if not spaced and (columns := _plain_columns(some, header, delimiter)):
                yield range(done + 1, done + 1 + len(some)), SpreadsheetRows(header, columns)
                done += len(some)
                continue
            # A quoted cell may run on into further lines.
            reader = csv.reader(chain(some, lines), delimiter=delimiter, strict=True, skipinitialspace=spaced)
            rows += islice(reader, len(some))
            numbers, kept = _data_rows(header, rows, done + 1)
            done, rows = done + len(rows), []
            if kept:
                yield numbers, SpreadsheetRows(header, [*map(list, zip(*kept, strict=True))])
    except csv.Error as error:  # `rows` holds those before it
        raise ClefError(f"invalid CSV: {error}. Is a quote out of place?", f"row {done + len(rows) + 1}") from None


def _plain_columns(lines: list[str], header: list[str], delimiter: str) -> list[list[str]] | None:
    """The columns of lines that are all full rows with no quotes. One split is several times as fast as `csv`."""
    text = delimiter.join(map(str.rstrip, lines, repeat("\r\n")))
    if '"' in text or set(map(str.count, lines, repeat(delimiter))) != {len(header) - 1}:
        return None
    cells = text.split(delimiter)
    columns = [cells[start :: len(header)] for start in range(len(header))]
    return columns if header[0] not in columns[0] and all(map(str.strip, columns[0])) else None


def _lines(piece: Piece) -> Iterator[str]:
    """Decode a piece of the file as UTF-8, and split it into lines."""
    number, text = piece
    try:
        if b"\0" not in text:
            return io.StringIO(text.decode().replace("\ufeff", ""), newline="")
    except UnicodeDecodeError as error:
        number += text.count(b"\n", 0, error.start)
    raise ClefError(NOT_UTF8, f"line {number}")


def _width(line: str, delimiter: str) -> int:
    """The number of cells that a line has under a delimiter."""
    return len(next(csv.reader([line], delimiter=delimiter)))


def _has_text(cells: list[str]) -> bool:
    return bool("".join(cells).strip())


def _check_header(header: list[str], number: int) -> None:
    """Refuse a header that repeats a name, or that is really a title above the table."""
    names = Counter(filter(None, map(str.strip, header)))
    if twice := [name for name, times in names.items() if times > 1]:
        raise ClefError(f"two columns are named {show(twice[0])}.", f"row {number}")
    if len(names) == 1 and len(header) > 2:
        raise ClefError(f"the first row must name the columns, but holds only {show_all(names)}.", f"row {number}")


def _data_rows(header: list[str], rows: list[list[str]], first: int) -> tuple[Sequence[int], list[list[str]]]:
    """The numbers and cells of the rows that hold data, each checked to be as wide as the header.

    Empty rows are dropped, and so are repeats of the header, which concatenated files have.
    """
    if set(map(len, rows)) == {len(header)} and header not in rows and all(map(str.strip, map(itemgetter(0), rows))):
        return range(first, first + len(rows)), rows
    kept = {number: cells for number, cells in enumerate(rows, first) if _has_text(cells) and cells != header}
    for number, cells in kept.items():
        if len(cells) != len(header):
            raise ClefError(
                f"it has {count(len(cells), 'cell')}, but the header has {len(header)}: {show_all(header)}. "
                "The first row must name the columns, and a cell that holds a delimiter needs quotes.",
                f"row {number}",
            )
    return list(kept), list(kept.values())
