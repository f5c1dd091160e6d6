"""The scoring job: rows of records in, lines of predictions out, in order."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from clef_cli.errors import ClefError
from clef_cli.files.rows import Row
from clef_cli.forward.inputs import Floats, Spread, in_turn
from clef_cli.jobs.job import Job, Outcome
from clef_cli.scoring import core
from clef_cli.scoring.prediction_builder import Wording
from clef_cli.scoring.processes import can_fork, map_in_processes
from clef_cli.scoring.records import Record, RecordReader, identify, record_fields
from clef_cli.threads import Workers, default_workers, keep_freed_memory

# Larger batches read the weights less often. These sizes keep a worker's memory near 120 MB for a release.
_BATCH_TOKENS = 16_384
_BATCH_OPTIONS = 1_024

CHUNK_ROWS = 256
_CHUNK_BYTES = 32 << 20

# With a head this small and lines this short, most of the time goes to Python, which threads cannot share.
_SMALL_HEAD = 20_000_000  # parameters
_SHORT_LINE = 8_192  # bytes
_WORTH_FORKING = 4 * CHUNK_ROWS


@dataclass
class Batch:
    rows: list[Row] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)  # one for each row
    failed: list[Outcome] = field(default_factory=list)  # of the rows among these that hold no sound record


def chunks(rows: Iterator[Row]) -> Iterator[Iterator[Row]]:
    """Stretches of rows that no batch crosses. They are cut without parsing, so each can go to another process."""

    def chunk(first: Row) -> Iterator[Row]:
        size = 0
        for row in chain([first], islice(rows, CHUNK_ROWS - 1)):
            yield row
            size += len(row.content) if isinstance(row.content, bytes) else 0
            if size >= _CHUNK_BYTES:
                return

    return map(chunk, rows)


def batches(chunk: Iterable[tuple[Row, Record | Outcome]]) -> Iterator[Batch]:
    """Group rows, each with its record or with the outcome that says why it has none."""
    batch, tokens, options = Batch(), 0, 0
    for row, record in chunk:
        if isinstance(record, Outcome):
            batch.failed.append(record)
            continue
        batch.rows.append(row)
        batch.records.append(record)
        tokens += record.hidden.rows
        options += len(record.option_spans)
        if tokens >= _BATCH_TOKENS or options >= _BATCH_OPTIONS:
            yield batch
            batch, tokens, options = Batch(), 0, 0
    if batch.rows or batch.failed:
        yield batch


class Scorer(Job):
    def __init__(self, reader: RecordReader, wording: Wording, threads: int | None) -> None:
        self.reader, self.model, self.wording = reader, reader.model, wording
        self.threads = threads or default_workers()
        keep_freed_memory()

    @property
    def settings(self) -> Mapping[str, Any]:
        return {
            "the head": self.model.fingerprint,
            "the head's config": self.model.architecture.describe(),
            "the table": self.model.table_stamp(),
            "the folder of the hidden files": str(self.reader.folder.resolve()),
            "calibration": self.wording.calibration and self.wording.calibration.to_json(),
            "any_states": self.wording.any_states,
            "hidden_dtype": self.reader.hidden_dtype,
            "padding": self.reader.padding,
        }

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        first = self._first_lines(rows) if self.threads > 1 and self.model.parameters < _SMALL_HEAD else []
        all_chunks = chunks(chain(first, rows))
        if len(first) == _WORTH_FORKING and self.model.fingerprint and can_fork():  # hashing needs a thread
            scored = map_in_processes(self._score_chunk, all_chunks, self.threads)
        else:
            workers = Workers(self.threads)
            all_batches = (batch for chunk in all_chunks for batch in batches(map(self.read, chunk)))
            scored = workers.map(partial(self._score, spread=workers.spread), all_batches)
        with closing(scored):
            yield from chain.from_iterable(scored)

    def _first_lines(self, rows: Iterator[Row]) -> list[Row]:
        """Rows up to the first that is not a short line, or until there are enough to be worth forking for."""
        first = []
        for row in islice(rows, _WORTH_FORKING):
            first.append(row)
            if not isinstance(row.content, bytes) or len(row.content) > _SHORT_LINE:
                break
        return first

    def read(self, row: Row) -> tuple[Row, Record | Outcome]:
        """The row with its checked record, or with its failure."""
        identifier = None
        try:
            fields = record_fields(row)
            identifier = identify(fields)
            record = self.reader(identifier, fields)
            record.hidden.prefetch()
        except ClefError as error:
            return row, Outcome.failed(row, identifier, error)
        return row, record

    def score_batch(self, batch: Batch) -> list[Outcome]:
        """Score one batch on all the threads, and lift the limit on BLAS again before returning."""
        workers = Workers(self.threads)
        [outcomes] = workers.map(partial(self._score, spread=workers.spread), [batch])
        return outcomes

    def _score_chunk(self, chunk: Iterable[Row]) -> list[Outcome]:
        return [outcome for batch in batches(map(self.read, chunk)) for outcome in self._score(batch, in_turn)]

    @np.errstate(all="ignore")  # the logits are checked
    def _score(self, batch: Batch, spread: Spread) -> list[Outcome]:
        outcomes = list(batch.failed)
        if batch.records:
            logits, errors = self._logits(batch.records, spread)
            answers = self.wording.answers(batch.records, logits)
            for place, (row, record) in enumerate(zip(batch.rows, batch.records, strict=True)):
                try:
                    if place in errors:
                        raise errors[place]
                    outcomes.append(Outcome.done(row, self.wording.prediction(record, answers[place]), record.files))
                except ClefError as error:
                    outcomes.append(Outcome.failed(row, record.id, error))
        return sorted(outcomes, key=lambda outcome: outcome.row.number)

    def _logits(self, records: Sequence[Record], spread: Spread) -> tuple[list[Floats], dict[int, ClefError]]:
        """The records' logits, and by place the errors of those whose logits mean nothing."""
        errors: dict[int, ClefError] = {}
        try:
            logits = core.logits(self.model, records, spread)
        except ClefError:  # zeros stand in for the bad arrays, which leaves the other records' results as they were
            checked = [record.without_bad_arrays() for record in records]
            errors = {place: error for place, (_, error) in enumerate(checked) if error}
            logits = core.logits(self.model, [record for record, _ in checked], spread)
        if not np.isfinite(np.concatenate(logits)).all():
            overflowed = [place for place, values in enumerate(logits) if not np.isfinite(values).all()]
            errors = dict.fromkeys(overflowed, ClefError(core.OVERFLOW)) | errors
        return logits, errors
