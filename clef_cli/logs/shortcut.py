"""A shortcut for large logs of flat rows that carry their labels. It has no rule and no message of its own.

Most records of such a log differ only in their ids and numbers, and no rule looks at those until the final checks
on the arrays. So one example of each kind of record goes through the usual stages, and what comes of it is copied to
all of its kind. In the examples, each number is replaced by its index in the file, which shows where the real ones
belong.

Whatever is odd, including any error, is left to the usual stages, which then read the whole file.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, repeat
from typing import Any

import numpy as np
import orjson

from clef_cli.errors import ClefError
from clef_cli.files.rows import Batch
from clef_cli.files.sources import Source, can_be_read_again
from clef_cli.files.spreadsheets import SpreadsheetRows
from clef_cli.logs.identity import position_name
from clef_cli.logs.labels import KnownNames
from clef_cli.logs.ledger import Ledger
from clef_cli.logs.log_rows import LogSource, id_of
from clef_cli.logs.names import RESERVED
from clef_cli.logs.pipeline import Joined, join_labelled
from clef_cli.logs.predictions import NUMBER_ROLES
from clef_cli.logs.reader import read_predictions
from clef_cli.logs.settings import OwnFields, ReadSettings
from clef_cli.ragged import Doubles, Ints, Ragged
from clef_cli.schema.answers import Categories
from clef_cli.schema.fields import normalise_text

_FEWEST_PER_KIND = 4  # records, on average, for the shortcut to pay
_KINDS_ALWAYS_ALLOWED = 256
_LONGEST_ID = 128  # bytes; ids are padded to one length for sorting


class _NoShortcutError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoShortcutError


def join_flat_log(source: Source, settings: ReadSettings, own: OwnFields) -> Joined | None:
    """What `join_labelled` gives for a log that carries its labels; None if the shortcut does not apply."""
    try:
        _require(can_be_read_again(source) and not settings.conditions and not own.every)
        rows = _FlatRows(LogSource(source, "predictions", settings.given_names), settings, own)
        records = _Records(rows)
        examples = join_labelled(rows.examples(records), None, settings, own)
        return _copied_to_all(examples, rows, records)
    except (_NoShortcutError, ClefError):
        return None


class _FlatRows:
    """A file's rows, each reduced to its id, its numbers, and its kind: all the rest of it that is read."""

    def __init__(self, source: LogSource, settings: ReadSettings, own: OwnFields) -> None:
        self.name = source.name
        batches = source.batches()
        first = next(batches, None)
        _require(first is not None)
        assert first is not None
        self._is_spreadsheet, self._keys = isinstance(first.contents, SpreadsheetRows), list(first.contents[0])
        self._choose_columns(first, settings, own)
        self._kinds: dict[tuple[Any, ...], int] = defaultdict(count().__next__)
        self._first_rows: list[dict[str, Any]] = []  # of each kind
        ids, kinds, numbers, size = [], [], [], 0
        for batch in chain([first], batches):
            columns = self._columns(batch)
            kinds.append(self._read_kinds(columns))
            numbers.append(self._read_numbers(columns))
            if self._id_key:
                ids.append(self._read_ids(columns[self._id_key]))
            size += len(batch.contents)
            _require(len(self._kinds) <= max(_KINDS_ALWAYS_ALLOWED, size // _FEWEST_PER_KIND))
        self.kind: Ints = np.concatenate(kinds)
        self.numbers: Doubles = np.concatenate(numbers)
        self.ids = np.concatenate(ids) if self._id_key else None
        sizes = [len(self._numbers_of(row)) for row in self._first_rows]
        self.layout = Ragged(np.array(sizes)[self.kind])  # of the numbers, by row

    def _choose_columns(self, first: Batch, settings: ReadSettings, own: OwnFields) -> None:
        """Read the first row in the usual way, and see which role each of its fields is given."""
        row = self._as_source([first.contents[0]])
        log = read_predictions(LogSource(row, self.name, {}), settings, KnownNames(), own, with_labels=True)
        roles, given = log.names.columns, list(chain.from_iterable(settings.given_names.values()))
        _require(len(set(given)) == len(given) and "rows" not in settings.given_names)
        _require(roles.keys() <= set(self._keys) and {"answers", "answer"}.isdisjoint(roles.values()))
        id_keys = [key for key in self._keys if roles.get(key) == "id"]
        self._id_key = id_keys[0] if id_keys else None
        self._number_keys = [key for key in self._keys if roles.get(key) in NUMBER_ROLES]
        _require(len(id_keys) <= 1 and self._number_keys)

        def is_asked_for(key: Any) -> bool:
            """Whether --by or --field may read the key, as a whole or as the start of a path."""
            text, names = normalise_text(str(key)), [*own.names, *log.names.paths]
            return any(
                normalise_text(name).startswith(text) or text.startswith(normalise_text(name)) or "{" in name
                for name in names
            )

        varying = {*id_keys, *self._number_keys}
        _require(not own.names or not any(map(is_asked_for, varying)))
        read = [key for key in self._keys if key in roles or key in RESERVED or is_asked_for(key)]
        self._kind_keys = [key for key in read if key not in varying]

    def _columns(self, batch: Batch) -> dict[str, list[Any]]:
        _require(batch.keys is None)
        if isinstance(batch.contents, SpreadsheetRows):
            return batch.contents.columns
        _require(set(map(tuple, batch.contents)) == {tuple(self._keys)})
        return dict(zip(self._keys, map(list, zip(*map(dict.values, batch.contents), strict=True)), strict=True))

    def _read_kinds(self, columns: dict[str, list[Any]]) -> Ints:
        """Give each row the number of its kind, and keep the first row of each kind.

        Rows are of one kind if they differ only in their ids and numbers.
        """
        parts: list[Iterable[Any]] = [repeat(None, len(columns[self._keys[0]]))]
        for key in self._kind_keys:  # 1, 1.0 and true are equal in Python, but not as labels
            is_text = self._is_spreadsheet or set(map(type, columns[key])) == {str}
            parts.append(columns[key] if is_text else map(repr, columns[key]))
        for key in () if self._is_spreadsheet else self._number_keys:
            parts.append(map(_shape_and_numbers(columns[key])[0], columns[key]))
        kinds = np.fromiter(map(self._kinds.__getitem__, zip(*parts, strict=True)), np.int64)
        for kind in range(len(self._first_rows), len(self._kinds)):
            index = int((kinds == kind).argmax())
            self._first_rows.append({key: values[index] for key, values in columns.items()})
        return kinds

    def _read_numbers(self, columns: dict[str, list[Any]]) -> Doubles:
        """All the numbers, row by row. Each must be a plain, finite one."""
        cells = [columns[key] for key in self._number_keys]
        try:
            if self._is_spreadsheet:  # orjson reads long decimals four times as fast as `float`
                values = orjson.loads(f"[{','.join(chain.from_iterable(cells))}]")
                _require(len(values) == len(cells) * len(cells[0]))
            else:
                by_column = [map(_shape_and_numbers(column)[1], column) for column in cells]
                values = list(chain.from_iterable(chain.from_iterable(zip(*by_column, strict=True))))
            _require(set(map(type, values)) <= {float, int})
            numbers = np.fromiter(values, np.float64, len(values))
        except (TypeError, OverflowError, orjson.JSONDecodeError):
            raise _NoShortcutError from None
        _require(np.isfinite(numbers).all())
        return numbers.reshape(len(cells), -1).T.ravel() if self._is_spreadsheet else numbers

    def _read_ids(self, values: list[Any]) -> Any:
        ids = list(map(id_of, values, repeat(self._is_spreadsheet)))
        _require(None not in ids)
        encoded = "\0".join(map(str, ids)).encode().split(b"\0")
        _require(len(encoded) == len(ids) and max(map(len, encoded)) <= _LONGEST_ID)
        return np.array(encoded)

    def _numbers_of(self, row: dict[str, Any]) -> list[Any]:
        return [number for key in self._number_keys for number in _shape_and_numbers([row[key]])[1](row[key])]

    def examples(self, records: "_Records") -> Source:
        """The rows of each kind of record, with its number as their id, and indices in place of their numbers."""
        rows = []
        width = len(str(len(records.examples)))
        for number, record in enumerate(records.examples.tolist()):
            for index in records.rows_of(record):
                row = dict(self._first_rows[self.kind[index]])
                indices = map(str if self._is_spreadsheet else float, count(int(self.layout.starts[index])))
                row |= {key: _with_numbers(row[key], indices) for key in self._number_keys}
                rows.append(row | ({self._id_key: f"{number:0{width}}"} if self._id_key else {}))
        return self._as_source(rows)

    def _as_source(self, rows: list[dict[str, Any]]) -> Source:
        return (
            SpreadsheetRows(self._keys, [[row[key] for row in rows] for key in self._keys])
            if self._is_spreadsheet
            else rows
        )


def _shape_and_numbers(column: list[Any]) -> tuple[Callable[[Any], Any], Callable[[Any], Iterable[Any]]]:
    """For a column of objects, lists or single numbers: the functions that give a value's shape and its numbers."""
    types = set(map(type, column))
    if types == {dict}:
        return tuple, dict.values
    return (len, iter) if types == {list} else (lambda _: None, lambda number: (number,))


def _with_numbers(value: Any, numbers: Iterator[Any]) -> Any:
    if isinstance(value, dict):
        return {key: next(numbers) for key in value}
    return [next(numbers) for _ in value] if isinstance(value, list) else next(numbers)


class _Records:
    """The file's records, sorted by id, and an example of each kind of record.

    Attributes:
        rows: The indices of the rows, sorted by record and then by kind, so that like records' rows are in step.
        layout: Where each record's rows are among those.
        examples: A record of each kind.
        example: The kind of each record, as its place in `examples`.
    """

    def __init__(self, rows: _FlatRows) -> None:
        if rows.ids is None:
            self.rows, is_first = np.arange(len(rows.kind)), np.ones(len(rows.kind), bool)
            self.ids = list(map(position_name, range(len(rows.kind))))
        else:
            # UTF-8 sorts as its text does, and eight bytes of it as a big-endian integer.
            words = -(-rows.ids.itemsize // 8)
            padded = rows.ids.astype(f"S{8 * words}").view(">u8").astype(np.uint64).reshape(-1, words)
            self.rows = np.lexsort((rows.kind, *padded.T[::-1]))
            ids = rows.ids[self.rows]
            is_first = np.append(True, ids[1:] != ids[:-1])
            self.ids = list(map(bytes.decode, ids[is_first].tolist()))
        self.layout = Ragged(np.diff(np.flatnonzero(is_first), append=len(is_first)))
        # Records whose rows are of the same kinds have the same sum, and others almost surely do not.
        random = np.random.default_rng(0).integers(1 << 63, size=rows.kind.max() + 1)
        sums = np.add.reduceat(random[rows.kind[self.rows]], self.layout.starts)
        distinct = np.unique(sums)
        _require(len(distinct) <= len(sums) // _FEWEST_PER_KIND)
        self.example = np.searchsorted(distinct, sums)
        self.examples = np.empty(len(distinct), np.int64)
        self.examples[self.example] = np.arange(len(sums))

    def rows_of(self, record: int) -> list[int]:
        start = self.layout.starts[record]
        indices: list[int] = self.rows[start : start + self.layout.counts[record]].tolist()
        return indices


def _copied_to_all(examples: Joined, rows: _FlatRows, records: _Records) -> Joined:
    """Build the columns of the whole file by copying each example's result to all the records of its kind."""
    [columns], [ledger] = examples.columns, examples.ledgers
    _require(ledger == _plain_ledger(columns.target) and examples.skipped == _plain_skipped(columns.target))
    _require(columns.repeat is None)
    assert examples.categories is not None
    by_example = Ragged(np.bincount(columns.record))
    model = by_example.options_of(records.example)  # for each answer, the example's answer that it copies
    record = np.arange(len(records.ids)).repeat(by_example.counts[records.example])

    # An answer's numbers lie in its row as those of its model lie in the model's row.
    sizes = columns.of_format(lambda resolved: resolved.written.size)
    indices = columns.numbers[Ragged(sizes).spread(columns.start) + Ragged(sizes).positions].astype(np.int64)
    model_row = rows.layout.questions_of(indices[Ragged(sizes).starts])
    position = np.empty_like(records.rows)
    position[records.rows] = records.layout.positions
    row = records.rows[records.layout.starts[record] + position[model_row][model]]
    layout = Ragged(sizes[model])
    sources = indices[Ragged(sizes).options_of(model)]
    sources += layout.spread(rows.layout.starts[row] - rows.layout.starts[model_row][model])

    target = columns.target[model]
    copied = replace(
        columns,
        name=rows.name,
        record_ids=records.ids,
        numbers=rows.numbers[sources],
        record=record,
        format=columns.format[model],
        target=target,
        start=layout.starts,
        truncated=columns.truncated[model],
        input_tokens=columns.input_tokens[model],
        own={name: column.take(model) for name, column in columns.own.items()},
        hashes={name: column.take(model) for name, column in columns.hashes.items()},
        place_of=lambda _: (),
    )
    categories = Categories(examples.categories.names, examples.categories.of_record[records.example])
    return Joined([copied], [_plain_ledger(target)], categories, _plain_skipped(target), [], 0)


def _plain_ledger(target: Ints) -> Ledger:
    """The ledger of a log in which each answer has its own label or none, and nothing else happens."""
    labelled = int(np.count_nonzero(target >= 0))
    answers = Counter(read=len(target), counted=labelled, unlabeled=len(target) - labelled)
    return Ledger(answers, Counter(read=labelled, counted=labelled))


def _plain_skipped(target: Ints) -> dict[str, int]:
    """The `skipped` counts of a log whose only gaps are empty labels. The shortcut is taken for no other."""
    unlabelled = int(np.count_nonzero(target < 0))
    return {"unlabeled": unlabelled} if unlabelled else {}
