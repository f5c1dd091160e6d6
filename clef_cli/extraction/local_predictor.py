"""The job behind `predict --model`: `extract`, then `score`, with the arrays in memory."""

from collections.abc import Generator, Iterator, Mapping
from functools import partial
from typing import Any

from clef_cli.errors import ClefError
from clef_cli.extraction.encoder import Encoder
from clef_cli.files.rows import Row
from clef_cli.jobs.job import JobOptions, Outcome
from clef_cli.scoring.records import Record
from clef_cli.scoring.scorer import Scorer, batches, chunks
from clef_cli.scoring.workers import Workers


class LocalPredictor(Scorer):
    """A scorer of requests. Its batches are those of `score`, so its logits are the same to the bit."""

    reports_progress = True  # as each request leaves the backbone, since on a CPU a whole batch takes minutes

    def __init__(self, encoder: Encoder, scorer: Scorer, options: JobOptions) -> None:
        super().__init__(scorer.reader, scorer.wording, scorer.threads)
        self._encoder, self._options = encoder, options

    @property
    def settings(self) -> Mapping[str, Any]:
        return {**self._encoder.settings, **super().settings, "the folder of the hidden files": None}

    def key(self, row: Row) -> str:
        return self._encoder.key(row)

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        # The two take turns, since workers hold BLAS to one thread, and on some builds that would bind torch too.
        for chunk in chunks(self._encoded(rows)):
            for batch in batches(chunk, self._read):
                workers = Workers(self.threads)
                [outcomes] = workers.map(partial(self._score, spread=workers.spread), [batch])
                yield from outcomes

    def _encoded(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Each row with its record, or its error, as its content."""
        for row, record in self._encoder(rows):
            self._options.listener.advance(reused=False)
            yield row._replace(content=record)
            if isinstance(record, ClefError) and not self._options.keep_going:
                return

    def _read(self, row: Row) -> Record | Outcome:
        return Outcome(row, None, row.content) if isinstance(row.content, ClefError) else super()._read(row)
