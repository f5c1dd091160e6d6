"""A document as plain text. Nothing is ever cut: on a narrow terminal, names fold and tables are split."""

import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.style import Style as RichStyle

from clef_cli.errors import printable
from clef_cli.reports.document import Document, Line, Note, Style, Table

_STYLES = {
    "strong": RichStyle(bold=True),
    "faint": RichStyle(dim=True),
    "section": RichStyle(color="cyan"),
    "good": RichStyle(color="green"),
    "bad": RichStyle(color="red", bold=True),
}
_NARROWEST_TEXT = 12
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
    rows, texts = [line.cells for line in lines if line.style != "section"], table.text_columns
    body = [max((cell_len(row[i]) for row in rows), default=0) for i in range(len(table.columns))]
    body[:texts] = [min(size, _WIDEST_PADDING) for size in body[:texts]]
    headers = [[printable(name)] for name in table.columns]
    gap, parts = 2, [list(range(len(body)))]

    def widths() -> list[int]:
        return [max(size, *map(cell_len, header)) for size, header in zip(body, headers, strict=True)]

    def excess() -> int:
        return 0 if width is None else sum(widths()) + gap * (len(body) - 1) - width

    if excess() > 0:
        headers = [_break_header(header[0], size) for header, size in zip(headers, body, strict=True)]
    if excess() > 0:
        gap = 1
    while excess() > 0 and max(body[:texts]) > _NARROWEST_TEXT:
        body[body.index(max(body[:texts]))] -= 1
    if width is not None and excess() > 0:
        parts = _split(widths(), texts, width)

    if table.title:
        yield printable(table.title), "strong"
    for number, columns in enumerate(parts):
        sizes = [widths()[i] for i in columns]
        if number:
            yield "", "plain"
        if any(table.columns):
            stacked = list(zip_longest(*(reversed(headers[i]) for i in columns), fillvalue=""))
            yield from ((_join(cells, sizes, texts, gap), "faint") for cells in reversed(stacked))
        for line in lines:
            yield from ((text, line.style) for text in _row(line, columns, sizes, texts, gap, fold=width is not None))


def _row(line: Line, columns: list[int], sizes: list[int], texts: int, gap: int, *, fold: bool) -> Iterator[str]:
    if line.style == "section":
        yield line.cells[0]
        return
    cells = [line.cells[i] for i in columns]
    if fold and texts == 1 and cell_len(cells[0]) > sizes[0]:  # a long name gets a line of its own
        yield from chop_cells(cells[0], sum(sizes) + gap * (len(sizes) - 1))
        cells[0] = ""
    folded = [_fold(cell, size) if fold else [cell] for cell, size in zip(cells, sizes, strict=True)]
    yield from (_join(pieces, sizes, texts, gap) for pieces in zip_longest(*folded, fillvalue=""))


def _join(cells: Sequence[str], sizes: Sequence[int], texts: int, gap: int) -> str:
    padding = [" " * (size - cell_len(cell)) for cell, size in zip(cells, sizes, strict=True)]
    padded = (cell + pad if i < texts else pad + cell for i, (cell, pad) in enumerate(zip(cells, padding, strict=True)))
    return (" " * gap).join(padded).rstrip()


def _fold(text: str, size: int) -> list[str]:
    if cell_len(text) <= size:
        return [text]
    lines = textwrap.wrap(text, size, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, size)]


def _break_header(name: str, size: int) -> list[str]:
    words = re.findall(r"[^_ ]+[_ ]*|[_ ]+", name) if cell_len(name) > size else [name]
    return [piece for word in words for piece in chop_cells(word.rstrip(), max(size, _NARROWEST_TEXT))] or [""]


def _split(widths: list[int], texts: int, width: int) -> list[list[int]]:
    """Sets of columns that fit, each with the text columns and at least one more."""
    parts = [list(range(texts))]
    for column in range(texts, len(widths)):
        if len(parts[-1]) > texts and sum(widths[i] + 1 for i in parts[-1]) + widths[column] > width:
            parts.append(list(range(texts)))
        parts[-1].append(column)
    return parts
