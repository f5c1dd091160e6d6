"""Cutting rows into batches. The cuts never depend on the number of workers, so neither do the results."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from clef_cli.files.rows import Row
from clef_cli.jobs.job import Outcome
from clef_cli.scoring.records import Record

# Larger batches read the weights less often. These sizes keep a worker's memory near 120 MB for a release.
_BATCH_TOKENS = 16_384
_BATCH_OPTIONS = 1_024

CHUNK_ROWS = 256
_CHUNK_BYTES = 32 << 20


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


def batches(chunk: Iterable[Row], read: Callable[[Row], Record | Outcome]) -> Iterator[Batch]:
    batch, tokens, options = Batch(), 0, 0
    for row in chunk:
        record = read(row)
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
