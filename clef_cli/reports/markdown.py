"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from clef_cli.errors import printable
from clef_cli.reports.document import Document, Line, Note, Style, Table

# GitHub turns these into emoji, mentions and links even when they are escaped, but not inside code.
_ACTIVE = r"(?P<active>(?::[\w+-]{1,64}:|(?<!\w)[@#]\w[\w/-]*|(?:https?://|www\.)[\w./-]+)+)"
_SPECIAL = re.compile(_ACTIVE + r"|[\\`*\[\]|~$&<>]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKS = {"strong": "**", "section": "**", "bad": "**", "faint": "*"}


def render(document: Document) -> str:
    paragraphs = [f"### clef {document.command}"]
    for block in document.verdict_first:
        if isinstance(block, Note):
            paragraphs.append(_styled(block.text, block.style))
        elif isinstance(block, Table):
            paragraphs += [f"#### {escape(block.title)}"] if block.title else []
            paragraphs.append(_table(block))
    return "\n\n".join(paragraphs) + "\n"


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda m: f"`{m[0]}`" if m["active"] else _ENTITIES.get(m[0], "\\" + m[0]), printable(text))


def _table(table: Table) -> str:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def body(line: Line) -> str:
        blanks = [""] * (len(table.columns) - len(line.cells))
        return row([*(_styled(cell, line.style) for cell in line.cells), *blanks])

    rule = row(":--" if i < table.text_columns else "--:" for i in range(len(table.columns)))
    return "\n".join([row(map(escape, table.columns)), rule, *map(body, table.lines)])


def _styled(text: str, style: Style) -> str:
    escaped, mark = escape(text).strip(), _MARKS.get(style, "")
    return f"{mark}{escaped}{mark}" if escaped else ""
