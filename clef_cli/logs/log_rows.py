"""The rows of a log, and what each says besides its answers and labels: where it stands, and whose it is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice, repeat
from typing import Any

from clef_cli.errors import ClefError, at, show
from clef_cli.files.json_text import Parser
from clef_cli.files.rows import SPREADSHEET_ROW, Batch, Row, read_batches
from clef_cli.files.sources import Fields, Source, source_name
from clef_cli.logs.names import FieldNames, Named
from clef_cli.logs.paths import value_at
from clef_cli.logs.values import as_text
from clef_cli.schema.fields import LABEL_FIELDS, RecordId, checked_id, is_blank

WHOLE_DOCUMENT = "."  # the name of `rows` in a document that is itself keyed by id

_BATCH_ROWS = 256  # few enough that their cells stay in the processor's cache
_FIELDS_OF_A_ROW = frozenset({"answers", "probabilities", "questions", "state", "label", *LABEL_FIELDS})

RecordKey = str | int  # a record's id, or its position if the files are paired by their order


@dataclass(slots=True)
class LogRow:
    """A row of predictions or of labels. Its answers and labels point to it."""

    source: str
    unit: str = ""  # what `number` counts; empty for the row that a missing prediction would have had
    number: int = 0
    id: str | None = None
    question: str | None = None  # the question that a flat row names
    repeat: str | None = None
    record: RecordKey | None = None  # set once all the files are read
    category: str | None = None
    own: dict[str, str] | None = None  # those of the user's own fields that were asked for
    truncated: bool = False
    input_tokens: int = -1
    state_hash: str | None = None
    fitted_on: str | None = None  # what `score --calibration` knew of the record

    def place(self, question: str | None = None) -> tuple[str, ...]:
        """Where the row, or one of its questions, stands, for a message."""
        parts = [self.source]
        if self.unit:
            parts.append(f"{self.unit} {self.number}")
        if self.id is not None:
            parts.append(f"record {show(self.id)}")
        if question is not None:
            parts.append(f"question {show(question)}")
        return tuple(parts)


def read_id(named: Named, key: str | None, names: FieldNames) -> RecordId | None:
    """A file's stem or a document's key wins over an `id` inside the row, which is often a response's own."""
    return id_of(named.get("id"), names.is_spreadsheet) if key is None or names.is_given("id") else key


def id_of(value: Any, is_cell: bool) -> RecordId | None:
    if isinstance(value, str):
        return as_text(value, is_cell)
    return None if is_blank(value) else checked_id(value)


def read_category(value: Any, is_cell: bool) -> str | None:
    if isinstance(value, str) or is_blank(value):
        return as_text(value, is_cell)
    if isinstance(value, Mapping | list):
        raise ClefError(f"'category' must be a string, found {show(value)}.")
    return str(value) if isinstance(value, int | float) else as_text(value)


class LogSource:
    """A file or a list of rows. A document among them is replaced by the rows inside it, under the role `rows`.

    Attributes:
        rows_names_used: The names of --field under which such rows have been found.
    """

    def __init__(self, source: Source, role: str, given_names: Mapping[str, list[str]]) -> None:
        """`role` is what messages call a source that has no name."""
        self.name = source_name(source, role)
        self._given_names = given_names.get("rows", [])
        self._source = [source] if isinstance(source, Mapping) and self._given_names else source
        self._numbers = count(1)  # of the rows inside documents
        self.rows_names_used: set[str] = set()

    def batches(self) -> Iterator[Batch]:
        """The rows, parsed, many at a time."""
        for batch in read_batches(self._source, self.name, size=_BATCH_ROWS, piped_spreadsheets=True):
            yield from self._unpacked(batch.parsed())

    def rows(self, parser: Parser) -> Iterator[Row]:
        """The rows one by one. One that cannot be parsed is handed on as it is, so that a job can go on past it."""
        self._numbers = count(1)  # the source may be read more than once
        for batch in read_batches(self._source, self.name, parser, piped_spreadsheets=True):
            for row in batch.rows():
                try:
                    parsed = row.parsed(parser)
                except ClefError:
                    yield row
                else:
                    yield from self._rows_in(parsed) or [parsed]

    def _unpacked(self, batch: Batch) -> Iterator[Batch]:
        """The same rows, with each document replaced by the rows inside it."""
        if batch.unit == SPREADSHEET_ROW or not (
            self._given_names or any("rows" in fields for fields in batch.contents)
        ):
            yield batch
            return
        for row in batch.rows():
            rows = map(Row.parsed, self._rows_in(row) or [row])
            while some := list(islice(rows, _BATCH_ROWS)):
                _, units, numbers, contents, keys = zip(*some, strict=True)
                yield Batch(self.name, units[0], numbers, contents, None if keys[0] is None else keys)

    def _rows_in(self, row: Row) -> Iterator[Row] | None:
        """The rows inside a parsed row; None if it is no such document."""
        with at(*row.place):
            inside = self._find(row.content)
        if inside is None:
            return None
        keys = map(str, inside) if isinstance(inside, Mapping) else repeat(None)
        items = inside.values() if isinstance(inside, Mapping) else inside
        return (Row(self.name, "item", next(self._numbers), item, key) for item, key in zip(items, keys, strict=False))

    def _find(self, fields: Fields) -> Any:
        """The rows inside a document; None if `fields` is a row itself.

        They are under `rows`, or under the name that `--field rows=` gives.
        """
        for name in self._given_names:
            if name == "":
                return None
            found, value = (
                (_holds_rows(fields), fields)
                if name == WHOLE_DOCUMENT
                else value_at(fields, name, is_spreadsheet=False)
            )
            if found:
                if not isinstance(value, list | Mapping):
                    raise ClefError(f"the rows must be a list, or an object keyed by id; found {show(value)}.")
                self.rows_names_used.add(name)
                return value
        is_document = _FIELDS_OF_A_ROW.isdisjoint(fields) and _holds_rows(fields.get("rows"))
        return fields["rows"] if is_document else None


def _holds_rows(value: Any) -> bool:
    if not isinstance(value, list | Mapping) or not value:
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return all(isinstance(item, Mapping) for item in items)
