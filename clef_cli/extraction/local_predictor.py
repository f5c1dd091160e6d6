"""The job behind `predict --model`: `extract`, then `score`, with the arrays in memory."""

from collections.abc import Generator, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from clef_cli.errors import ClefError
from clef_cli.extraction.encoder import Encoder
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Job, JobOptions, Outcome
from clef_cli.scoring.records import Record
from clef_cli.scoring.scorer import CHUNK_ROWS, Scorer, batches


class LocalPredictor(Job):
    """It cuts the same batches as `score` does, so its logits are the same to the bit."""

    reports_progress = True  # as each request leaves the backbone, since on a CPU a whole batch takes minutes

    def __init__(self, encoder: Encoder, scorer: Scorer, options: JobOptions) -> None:
        self._encoder, self._scorer, self._options = encoder, scorer, options

    @property
    def settings(self) -> Mapping[str, Any]:
        return {**self._encoder.settings, **self._scorer.settings, "the folder of the hidden files": None}

    def key(self, row: Row) -> str:
        return self._encoder.key(row)

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        # The backbone and the head take turns, since scoring holds BLAS to one thread, which can bind torch too.
        records = self._records(rows)
        for first in records:
            chunk = chain([first], islice(records, CHUNK_ROWS - 1))
            for batch in batches(chunk):
                yield from self._scorer.score_batch(batch)

    def _records(self, rows: Iterator[Row]) -> Iterator[tuple[Row, Record | Outcome]]:
        """Run the backbone, and give each row with its record or its failure."""
        for row, encoded in self._encoder(rows):
            self._options.listener.advance(reused=False)
            if not isinstance(encoded, ClefError):
                yield self._scorer.read(row._replace(content=encoded))
                continue
            yield row, Outcome(row, None, encoded)
            if not self._options.keep_going:
                return
