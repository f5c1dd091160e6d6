"""Grouping records into batches, and running the head on one."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clef_cli.checkpoint.model import Model
from clef_cli.errors import ClefError
from clef_cli.files.arrays import Matrix
from clef_cli.files.rows import Row
from clef_cli.files.stored import Stored
from clef_cli.forward.inputs import Floats, Inputs, Runner, split_rows
from clef_cli.scoring.records import Record, TableRows

Item = tuple[Row, Record | ClefError]

# Larger batches read the weights less often. These sizes keep a worker's memory near 120 MB for a release.
_BATCH_TOKENS = 16_384
_BATCH_OPTIONS = 1_024
_BATCH_RECORDS = 256


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    tokens = options = 0
    for item in items:
        batch.append(item)
        if isinstance(record := item[1], Record):
            tokens += record.hidden.rows
            options += len(record.option_spans)
        if tokens >= _BATCH_TOKENS or options >= _BATCH_OPTIONS or len(batch) >= _BATCH_RECORDS:
            yield batch
            batch, tokens, options = [], 0, 0
    if batch:
        yield batch


@dataclass
class _GuardedRows:
    """Hidden states that read as zeros where they are bad, so that the rest of the batch is unaffected."""

    matrix: Matrix
    first_error: tuple[int, ClefError] | None = None

    def __len__(self) -> int:
        return self.matrix.rows

    def copy_to(self, out: Floats, start: int) -> None:
        try:
            self.matrix.copy_to(out, start)
        except ClefError as error:
            out.fill(0)
            if self.first_error is None or start < self.first_error[0]:
                self.first_error = start, error


def batch_logits(model: Model, records: Sequence[Record], run: Runner) -> list[Floats | ClefError]:
    """Each record's logits [O], or why it has none."""
    lexical = _lexical_arrays(records, model.hidden_size)
    states = [_GuardedRows(record.hidden) for record in records]
    type_names = model.architecture.type_names
    batch = [
        Inputs(
            rows,
            np.array([type_names.index(question.type) for question in record.questions]),
            record.question_spans,
            record.option_spans,
            np.array([len(question.options) for question in record.questions]),
            array,
        )
        for record, rows, (array, _) in zip(records, states, lexical, strict=True)
    ]
    flat = model.head(batch, run)
    finite = bool(np.isfinite(flat).all())

    def outcome(logits: Floats, rows: _GuardedRows, lexical_error: ClefError | None) -> Floats | ClefError:
        if error := (rows.first_error[1] if rows.first_error else lexical_error):
            return error
        if finite or np.isfinite(logits).all():
            return logits
        return ClefError("the logits overflow float32: the states, the table's rows or the weights are too large.")

    by_record = split_rows(flat, np.array([len(record.option_spans) for record in records]))
    return list(map(outcome, by_record, states, (error for _, error in lexical)))


def _lexical_arrays(records: Sequence[Record], hidden_size: int) -> list[tuple[Floats, ClefError | None]]:
    """Each record's lexical array; zeros and an error if it is bad. Records of one schema share an array."""
    known: dict[Hashable, tuple[Floats, ClefError | None]] = {None: (np.empty((0, hidden_size), np.float32), None)}
    arrays = []
    for record in records:
        source = record.lexical
        key: Hashable = source
        if isinstance(source, Matrix):
            key = source.source if isinstance(source.source, Stored) else id(source)
        if (found := known.get(key)) is None:
            assert source is not None
            try:
                found = known[key] = _load(source), None
            except ClefError as error:
                found = known[key] = np.zeros((len(record.option_spans), hidden_size), np.float32), error
        arrays.append(found)
    return arrays


def _load(source: Matrix | TableRows) -> Floats:
    if isinstance(source, Matrix):
        return source.load()
    token_ids, spans = (np.frombuffer(data, np.int64) for data in (source.token_ids, source.spans))
    return source.table.means(token_ids, spans.reshape(-1, 2))
