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
from clef_cli.forward.inputs import Floats, ParallelMap, run_in_sequence
from clef_cli.jobs.job import Job, Outcome
from clef_cli.scoring import core
from clef_cli.scoring.prediction_builder import PredictionBuilder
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
class RecordBatch:
    rows: list[Row] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)  # one for each row
    failed: list[Outcome] = field(default_factory=list)  # of the rows among these that hold no sound record


def chunks(rows: Iterator[Row]) -> Iterator[Iterator[Row]]:
    """Split rows into chunks that no batch crosses. They are cut without parsing, so each can go to another process."""

    def chunk(first: Row) -> Iterator[Row]:
        size = 0
        for row in chain([first], islice(rows, CHUNK_ROWS - 1)):
            yield row
            size += len(row.content) if isinstance(row.content, bytes) else 0
            if size >= _CHUNK_BYTES:
                return

    return map(chunk, rows)


def batches(chunk: Iterable[tuple[Row, Record | Outcome]]) -> Iterator[RecordBatch]:
    """Group rows, each with its record or with the outcome that says why it has none."""
    batch, tokens, options = RecordBatch(), 0, 0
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
            batch, tokens, options = RecordBatch(), 0, 0
    if batch.rows or batch.failed:
        yield batch


class Scorer(Job):
    """The job behind `score`. It uses threads, or forked processes when the head is small and the records are many."""

    def __init__(self, reader: RecordReader, builder: PredictionBuilder, threads: int | None) -> None:
        self.reader, self.model, self.builder = reader, reader.model, builder
        self.threads = threads or default_workers()
        keep_freed_memory()

    @property
    def settings(self) -> Mapping[str, Any]:
        return {
            "the head": self.model.fingerprint,
            "the head's config": self.model.architecture.describe(),
            "the table": self.model.lm_head_stamp(),
            "the folder of the hidden files": str(self.reader.folder.resolve()),
            "calibration": self.builder.calibration and self.builder.calibration.to_json(),
            "any_states": self.builder.any_states,
            "hidden_dtype": self.reader.hidden_dtype,
            "padding": self.reader.padding,
        }

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        first = self._first_lines(rows) if self.threads > 1 and self.model.parameters < _SMALL_HEAD else []
        all_chunks = chunks(chain(first, rows))
        worth_forking = len(first) == _WORTH_FORKING
        if worth_forking:
            self.model.finish_hashing()  # a process can fork safely only once the hashing thread has ended
        if worth_forking and can_fork():
            scored = map_in_processes(self._score_chunk, all_chunks, self.threads)
        else:
            workers = Workers(self.threads)
            all_batches = (batch for chunk in all_chunks for batch in batches(map(self.read, chunk)))
            scored = workers.map(partial(self._score, parallel_map=workers.parallel_map), all_batches)
        with closing(scored):
            yield from chain.from_iterable(scored)

    def _first_lines(self, rows: Iterator[Row]) -> list[Row]:
        """Read ahead until there are enough rows to be worth forking for.

        A row that is not a short line is the last.
        """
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

    def score_batch(self, batch: RecordBatch) -> list[Outcome]:
        """Score one batch on all the threads, and lift the limit on BLAS again before returning."""
        workers = Workers(self.threads)
        [outcomes] = workers.map(partial(self._score, parallel_map=workers.parallel_map), [batch])
        return outcomes

    def _score_chunk(self, chunk: Iterable[Row]) -> list[Outcome]:
        """Score a chunk of rows without further threads, as a worker process does."""
        return [outcome for batch in batches(map(self.read, chunk)) for outcome in self._score(batch, run_in_sequence)]

    @np.errstate(all="ignore")  # the logits are checked
    def _score(self, batch: RecordBatch, parallel_map: ParallelMap) -> list[Outcome]:
        """Run the head on one batch, and give each row's prediction or failure, in input order."""
        outcomes = list(batch.failed)
        if batch.records:
            logits, errors = self._logits(batch.records, parallel_map)
            answers = self.builder.answers(batch.records, logits)
            for place, (row, record) in enumerate(zip(batch.rows, batch.records, strict=True)):
                try:
                    if place in errors:
                        raise errors[place]
                    outcomes.append(Outcome.done(row, self.builder.prediction(record, answers[place]), record.files))
                except ClefError as error:
                    outcomes.append(Outcome.failed(row, record.id, error))
        return sorted(outcomes, key=lambda outcome: outcome.row.number)

    def _logits(
        self, records: Sequence[Record], parallel_map: ParallelMap
    ) -> tuple[list[Floats], dict[int, ClefError]]:
        """Each record's logits, and by index the errors of the records that have bad arrays or that overflow."""
        errors: dict[int, ClefError] = {}
        try:
            logits = core.logits(self.model, records, parallel_map)
        except ClefError:  # zeros stand in for the bad arrays, which leaves the other records' results as they were
            checked = [record.without_bad_arrays() for record in records]
            errors = {place: error for place, (_, error) in enumerate(checked) if error}
            logits = core.logits(self.model, [record for record, _ in checked], parallel_map)
        if not np.isfinite(np.concatenate(logits)).all():
            overflowed = [place for place, values in enumerate(logits) if not np.isfinite(values).all()]
            errors = dict.fromkeys(overflowed, ClefError(core.OVERFLOW)) | errors
        return logits, errors
