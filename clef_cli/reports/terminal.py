"""A document as plain text. Nothing is cut to fit the terminal: headers break, names fold, and tables are split.

rich's tables won't do (measured on rich 15). In 80 columns they cut eval's 0.245 to 0.24, and they take 30 times as
long a row, which is 12 s for the 50,000 rows that `--all` may list.
"""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, zip_longest

from rich.cells import cell_len, chop_cells

from clef_cli.errors import printable
from clef_cli.reports.ci_logs import log_safe
from clef_cli.reports.document import Document, Line, Note, Style, Table

_NARROWEST_TEXT = 12

_ANSI = {"strong": "1", "faint": "2", "section": "36", "good": "32", "bad": "1;31"}
_WIDEST_PADDING = 72  # one very long id would otherwise push every row's numbers far to the right

_Styled = tuple[str, Style]


@dataclass(frozen=True)
class ColumnLayout:
    """Some of a table's columns, as they are laid out. The first `texts` hold text, and the rest numbers."""

    indices: Sequence[int]
    headers: Sequence[Sequence[str]]  # each as its lines
    needs: Sequence[int]  # the width of each one's body
    texts: int
    gap: int = 2

    @cached_property
    def sizes(self) -> list[int]:
        return [max(need, *map(cell_len, header)) for need, header in zip(self.needs, self.headers, strict=True)]

    @property
    def width(self) -> int:
        return sum(self.sizes) + self.gap * (len(self.indices) - 1)

    def fit(self, width: int) -> list["ColumnLayout"]:
        """The first of several ever more cramped layouts that fits; else several tables, one below another."""
        broken = replace(
            self, headers=[_broken(name, need) for [name], need in zip(self.headers, self.needs, strict=True)]
        )
        for layout in (self, broken, replace(broken, gap=1)._narrowed(width)):
            if layout.width <= width:
                return [layout]
        return [broken._only(part)._narrowed(width) for part in broken._split(width)]

    def _split(self, width: int) -> list[list[int]]:
        """The columns of each of several tables: all the text, and as many numbers as fit beside it."""
        texts = list(range(self.texts))
        parts = [texts]
        for column in range(self.texts, len(self.indices)):
            wider = [*parts[-1], column]
            if parts[-1] == texts or self._only(wider)._narrowed(width, least=width // 3).width <= width:
                parts[-1] = wider
            else:
                parts.append([*texts, column])
        return parts

    def _only(self, columns: list[int]) -> "ColumnLayout":
        """A layout of just some of these columns."""
        return ColumnLayout(columns, [self.headers[i] for i in columns], [self.needs[i] for i in columns], self.texts)

    def _narrowed(self, width: int, least: int = _NARROWEST_TEXT) -> "ColumnLayout":
        """With the text columns narrower, the widest first, as far as `width` asks and `least` allows."""
        needs = list(self.needs)
        for _ in range(self.width - width):
            if (widest := max(needs[: self.texts])) > max(least, _NARROWEST_TEXT):
                needs[needs.index(widest)] -= 1
        return replace(self, needs=needs)


def _broken(header: str, need: int) -> list[str]:
    """A header that is wider than its column's body, as a line for each word."""
    words = re.findall(r"[^_ ]+[_ ]*|[_ ]+", header) if cell_len(header) > need else [header]
    return [piece for word in words for piece in chop_cells(word.rstrip(), max(need, _NARROWEST_TEXT))] or [""]


def render(document: Document, width: int | None = None, colour: bool = False) -> str:
    """Render a document. `width` is the terminal's, or None for a pipe, where every row stays on one line."""
    lines: list[_Styled] = []
    for previous, block in pairwise([None, *document.blocks]):
        if lines and not (isinstance(previous, Note) and isinstance(block, Note)):
            lines.append(("", "plain"))
        if isinstance(block, Note):
            lines += [(line, block.style) for line in _fold(_literal(block.text), width or sys.maxsize)]
        elif isinstance(block, Table):
            lines += _table(block, width)
    safe = ((log_safe(text), style) for text, style in lines)  # again, as folding makes new starts of lines
    return "".join(f"{_coloured(text, style) if colour else text}\n" for text, style in safe)


def _literal(text: str) -> str:
    """Make a user's text safe to print, with no control characters or CI commands in it."""
    return log_safe(printable(text))


def _coloured(text: str, style: Style) -> str:
    return f"\x1b[{_ANSI[style]}m{text}\x1b[0m" if style in _ANSI else text


def _table(table: Table, width: int | None) -> Iterator[_Styled]:
    """A table's lines. One that is too wide for the terminal becomes several tables."""
    lines = [
        Line(["  " * line.nested + _literal(line.cells[0]), *map(_literal, line.cells[1:])], line.style)
        for line in table.lines
    ]
    rows, indices = [line.cells for line in lines if line.style != "section"], range(len(table.columns))
    needs = [max((cell_len(row[i]) for row in rows), default=0) for i in indices]
    needs[: table.text_columns] = [min(need, _WIDEST_PADDING) for need in needs[: table.text_columns]]
    whole = ColumnLayout(indices, [[_literal(name)] for name in table.columns], needs, table.text_columns)
    first, *rest = [whole] if width is None else whole.fit(width)
    if table.title:
        yield from ((line, "strong") for line in _fold(_literal(table.title), width or sys.maxsize))
    yield from _part(lines, first, fold=width is not None)
    for columns in rest:
        yield "", "plain"
        yield from _part(_with_numbers(lines, columns), columns, fold=True)


def _part(lines: Iterable[Line], columns: ColumnLayout, *, fold: bool) -> Iterator[_Styled]:
    """Some of a table's columns, under their headers."""
    if any(map(any, columns.headers)):
        from_the_bottom = list(zip_longest(*map(reversed, columns.headers), fillvalue=""))
        yield from ((_join(cells, columns), "faint") for cells in reversed(from_the_bottom))
    for line in lines:
        yield from ((text, line.style) for text in _row(line, columns, fold=fold))


def _with_numbers(lines: Sequence[Line], columns: ColumnLayout) -> Iterator[Line]:
    """The lines that have anything in these columns, each under its section."""
    section: list[Line] = []
    for line in lines:
        if line.style == "section":
            section = [line]
        elif any(line.cells[i] for i in columns.indices[columns.texts :]):
            yield from (*section, line)
            section = []


def _row(line: Line, columns: ColumnLayout, *, fold: bool) -> Iterator[str]:
    """One row's lines. With `fold`, a cell that is wider than its column runs on to further lines."""
    if line.style == "section":
        yield line.cells[0]
        return
    cells, sizes = [line.cells[i] for i in columns.indices], columns.sizes
    if fold and columns.texts == 1 and cell_len(cells[0]) > sizes[0]:  # a long name gets a line of its own
        yield from chop_cells(cells[0], columns.width)
        cells[0] = ""
    folded = [_fold(cell, size) if fold else [cell] for cell, size in zip(cells, sizes, strict=True)]
    yield from (_join(pieces, columns) for pieces in zip_longest(*folded, fillvalue=""))


def _join(cells: Sequence[str], columns: ColumnLayout) -> str:
    """Pad the cells to their columns, with text on the left and numbers on the right."""
    padded = []
    for i, (cell, size) in enumerate(zip(cells, columns.sizes, strict=True)):
        padding = " " * (size - cell_len(cell))
        padded.append(cell + padding if i < columns.texts else padding + cell)
    return (" " * columns.gap).join(padded).rstrip()


def _fold(text: str, size: int) -> list[str]:
    """Wrap text to lines of at most `size` terminal cells."""
    if cell_len(text) <= size:
        return [text]
    lines = textwrap.wrap(text, size, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, size)]
