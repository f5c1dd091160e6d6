"""A document as plain text."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.style import Style as RichStyle

from clef_cli.errors import printable
from clef_cli.reports.columns import Columns
from clef_cli.reports.document import Document, Line, Note, Style, Table

_STYLES = {
    "strong": RichStyle(bold=True),
    "faint": RichStyle(dim=True),
    "section": RichStyle(color="cyan"),
    "good": RichStyle(color="green"),
    "bad": RichStyle(color="red", bold=True),
}
_WIDEST_PADDING = 72  # one very long id would otherwise push every row's numbers far to the right

_Styled = tuple[str, Style]


def render(document: Document, width: int | None = None, colour: bool = False) -> str:
    """`width` is the terminal's, or None for a pipe, where every row stays on one line."""
    out: list[_Styled] = []
    after_note = True
    for block in document.blocks:
        if out and not (after_note and isinstance(block, Note)):
            out.append(("", "plain"))
        if isinstance(block, Note):
            out += [(line, block.style) for line in _fold(printable(block.text), width or sys.maxsize)]
        elif isinstance(block, Table):
            out += _table(block, width)
        after_note = isinstance(block, Note)
    return "".join(f"{_STYLES[style].render(text) if colour and style in _STYLES else text}\n" for text, style in out)


def _table(table: Table, width: int | None) -> Iterator[_Styled]:
    lines = [
        line._replace(cells=[printable("  " * line.nested + line.cells[0]), *map(printable, line.cells[1:])])
        for line in table.lines
    ]
    rows, indices = [line.cells for line in lines if line.style != "section"], range(len(table.columns))
    needs = [max((cell_len(row[i]) for row in rows), default=0) for i in indices]
    needs[: table.text_columns] = [min(need, _WIDEST_PADDING) for need in needs[: table.text_columns]]
    whole = Columns(indices, [[printable(name)] for name in table.columns], needs, table.text_columns)
    if table.title:
        yield printable(table.title), "strong"
    for number, columns in enumerate([whole] if width is None else whole.fit(width)):
        if number:
            yield "", "plain"
        if any(table.columns):
            stacked = list(zip_longest(*map(reversed, columns.headers), fillvalue=""))
            yield from ((_join(cells, columns), "faint") for cells in reversed(stacked))
        for line in _with_numbers(lines, columns) if number else lines:
            yield from ((text, line.style) for text in _row(line, columns, fold=width is not None))


def _with_numbers(lines: Sequence[Line], columns: Columns) -> Iterator[Line]:
    """The lines that have anything in these columns, each under its section."""
    section: list[Line] = []
    for line in lines:
        if line.style == "section":
            section = [line]
        elif any(line.cells[i] for i in columns.indices[columns.texts :]):
            yield from (*section, line)
            section = []


def _row(line: Line, columns: Columns, *, fold: bool) -> Iterator[str]:
    if line.style == "section":
        yield line.cells[0]
        return
    cells, sizes = [line.cells[i] for i in columns.indices], columns.sizes
    if fold and columns.texts == 1 and cell_len(cells[0]) > sizes[0]:  # a long name gets a line of its own
        yield from chop_cells(cells[0], columns.width)
        cells[0] = ""
    folded = [_fold(cell, size) if fold else [cell] for cell, size in zip(cells, sizes, strict=True)]
    yield from (_join(pieces, columns) for pieces in zip_longest(*folded, fillvalue=""))


def _join(cells: Sequence[str], columns: Columns) -> str:
    padding = [" " * (size - cell_len(cell)) for cell, size in zip(cells, columns.sizes, strict=True)]
    pairs = enumerate(zip(cells, padding, strict=True))
    return (
        (" " * columns.gap).join(cell + pad if i < columns.texts else pad + cell for i, (cell, pad) in pairs).rstrip()
    )


def _fold(text: str, size: int) -> list[str]:
    if cell_len(text) <= size:
        return [text]
    lines = textwrap.wrap(text, size, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, size)]
