"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from clef_cli.errors import printable
from clef_cli.reports.document import Document, Line, Note, Style, Table

# GitHub turns these into mentions, references, emoji and links even when they are escaped, but not inside code:
# @team and a@b.com; #12, GH-12 and a commit's hash; :smile:; an address.
_LINKED = r"@\w|#\w|\bgh-\d|(?<![\w:.])[0-9a-f]{7,40}\b|:[\w+-]{1,64}:|://|www\."
_IN_A_WORD = r"[\w.+/:@#-]"
_LINKED_WORD = rf"(?<!{_IN_A_WORD}){_IN_A_WORD}*?(?:{_LINKED}){_IN_A_WORD}*"
_MARKUP = r"[\\`*\[\]|~$&<>#]|(?<![^\W_])_|_(?![^\W_])"  # an underscore within a word is no markup
_SPECIAL = re.compile(rf"(?P<linked>{_LINKED_WORD})|{_MARKUP}", re.IGNORECASE)
_BEFORE_A_LINES_MARK = re.compile(r"^(?=[-+:])|^\d+(?=[.)](?: |$))")  # of a list, a rule or a CI command
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKS = {"strong": "**", "section": "**", "bad": "**", "faint": "*"}


def render(document: Document) -> str:
    paragraphs = [f"### clef {document.command}"]
    for block in document.verdict_first:
        if isinstance(block, Note):
            paragraphs.append(_BEFORE_A_LINES_MARK.sub(r"\g<0>\\", _styled(block.text, block.style)))
        elif isinstance(block, Table):
            if block.title:
                paragraphs.append(f"#### {_escape(block.title)}")
            paragraphs.append(_table(block))
    return "\n\n".join(paragraphs) + "\n"


def _escape(text: str) -> str:
    """Escape a user's text, so that GitHub shows it literally and makes no link or mention of it."""
    return _SPECIAL.sub(lambda m: f"`{m[0]}`" if m["linked"] else _ENTITIES.get(m[0], "\\" + m[0]), printable(text))


def _table(table: Table) -> str:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def body(line: Line) -> str:
        blanks = [""] * (len(table.columns) - len(line.cells))
        return row([*(_styled(cell, line.style) for cell in line.cells), *blanks])

    rule = row(":--" if i < table.text_columns else "--:" for i in range(len(table.columns)))
    return "\n".join([row(map(_escape, table.columns)), rule, *map(body, table.lines)])


def _styled(text: str, style: Style) -> str:
    """Escape text, and mark it as bold or italic."""
    escaped, mark = _escape(text).strip(), _MARKS.get(style, "")
    return f"{mark}{escaped}{mark}" if escaped else ""
