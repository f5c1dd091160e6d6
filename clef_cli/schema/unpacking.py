"""The rows inside a document: a list, or an object keyed by id, under the role `rows`."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from clef_cli.errors import ClefError, show
from clef_cli.files.rows import Chunk, Parser, Source, chunked, read_chunks
from clef_cli.schema.frames import Frame, Values
from clef_cli.schema.roles import ROLES, Roles

WHOLE_DOCUMENT = "."  # the name of `rows` in a document that is itself keyed by id

_FIELDS_OF_A_ROW = {"answers", "probabilities", "questions", "state", "label", *ROLES["label"]}


def unpacked_chunks(source: Source, role: str, roles: Roles, parser: Parser, size: int) -> Iterator[Chunk]:
    """`read_chunks`, with the rows inside a document in place of the document."""
    numbers = count(1)
    source = [source] if isinstance(source, Mapping) and "rows" in roles.named else source
    for chunk in read_chunks(source, role, parser, size=size, piped_tables=True):
        # Under its usual name, the role is looked for only in a lone document, and not when rows are read one by one.
        may_hold_rows = "rows" in roles.named or (size > 1 and list(chunk.numbers[:2]) == [1])
        collections = _rows_in(chunk, roles, parser) if may_hold_rows else None
        if collections is None:
            yield chunk
        for rows in collections or ():
            parts = (rows.values(), map(str, rows)) if isinstance(rows, Mapping) else (rows,)
            yield from chunked(chunk.source, "item", ((next(numbers), *row) for row in zip(*parts, strict=True)), size)


def holds_rows(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value
    return isinstance(value, list | Mapping) and bool(items) and all(isinstance(item, dict | Mapping) for item in items)


def _rows_in(chunk: Chunk, roles: Roles, parser: Parser) -> Values | None:
    """The rows that each of some documents holds; None if these are rows themselves."""
    frame = Frame(chunk.fields(parser), lambda i: list(chunk.rows())[i].place)
    if WHOLE_DOCUMENT in roles.named.get("rows", ()) and len(frame) == 1 and holds_rows(frame.rows[0]):
        roles.chosen["rows"] = WHOLE_DOCUMENT
        return list(frame.rows)
    found = roles.find(frame, "rows")
    if found is None or "rows" in roles.chosen:
        return found and frame.each(_checked, found)
    return found if len(frame) == 1 and holds_rows(found[0]) and not frame.names & _FIELDS_OF_A_ROW else None


def _checked(value: Any) -> Any:
    if not isinstance(value, list | Mapping):
        raise ClefError(f"the rows must be a list, or an object keyed by id; found {show(value)}.")
    return value
