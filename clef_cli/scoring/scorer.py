"""The scoring job: rows in, predictions out, in order."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from clef_cli.checkpoint.weights import usable_cores
from clef_cli.errors import ClefError, printable
from clef_cli.files.rows import Fields, Row
from clef_cli.files.stored import stamp
from clef_cli.forward.inputs import Runner
from clef_cli.schema.calibration import Calibration
from clef_cli.schema.fields import RecordId, SeenIds, record_id, record_place
from clef_cli.schema.labels import LABEL_FIELDS
from clef_cli.scoring.batches import Item, batch_logits, batches
from clef_cli.scoring.records import Record, RecordReader, refuse_too_many_ids
from clef_cli.scoring.wording import Prediction, answers
from clef_cli.scoring.workers import Workers

Scored = tuple[Row, Prediction | ClefError]


class Scorer:
    def __init__(self, reader: RecordReader, calibration: Calibration | None, threads: int | None) -> None:
        self.reader, self.model, self.calibration = reader, reader.model, calibration
        self.threads = threads or usable_cores()
        self._seen = SeenIds()
        if calibration:
            calibration.check_heads([self.model.fingerprint])

    @property
    def settings(self) -> Mapping[str, Any]:
        return {
            "the head": self.model.fingerprint,
            "the head's config": self.model.architecture.describe(),
            "the table": self.model.table_stamp(),
            "the folder of the hidden files": printable(str(self.reader.folder.resolve())),
            "--calibration": self.calibration and self.calibration.to_json(),
            "--hidden-dtype": self.reader.hidden_dtype,
            "--padding": self.reader.padding,
        }

    def stamp(self, row: Row) -> str | None:
        with suppress(OSError, ClefError):
            fields = _fields(row)
            named = self.reader.hidden_source(_identify(fields), fields), fields.get("lexical")
            return " ".join(stamp(self.reader.path(path)) for path in named if isinstance(path, str))
        return None

    def skip(self, row: Row) -> None:
        self._seen.add(_identify(row.fields()), row)

    def __call__(self, rows: Iterator[Row]) -> Generator[Scored, None, None]:
        workers, stopped_by = Workers(self.threads), []

        def items() -> Iterator[Item]:
            try:
                yield from ((row, self._read(row)) for row in rows)
            except ClefError as error:  # the input itself is unreadable from here on; finish what came before
                stopped_by.append(error)

        with closing(workers.map(partial(self._score, run=workers.run), batches(items()))) as results:
            for scored in results:
                yield from scored
        for error in stopped_by:
            raise error

    def _read(self, row: Row) -> Record | ClefError:
        identifier = None
        try:
            fields = _fields(row)
            identifier = _identify(fields)
            self._seen.add(identifier, row)
            record = self.reader(identifier, fields)
            record.hidden.prefetch()
        except ClefError as error:
            return error.at(*record_place(row, identifier))
        return record

    def _score(self, batch: list[Item], run: Runner) -> list[Scored]:
        records = [record for _, record in batch if isinstance(record, Record)]
        outcomes = batch_logits(self.model, records, run) if records else []
        sound = [
            (record, found) for record, found in zip(records, outcomes, strict=True) if isinstance(found, np.ndarray)
        ]
        questions = [question for record, _ in sound for question in record.questions]
        worded = answers(questions, [logits for _, logits in sound], self.model, self.calibration)
        remaining = iter(outcomes)

        def result(row: Row, record: Record | ClefError) -> Prediction | ClefError:
            if isinstance(record, ClefError):
                return record
            if isinstance(outcome := next(remaining), ClefError):
                return outcome.at(*record_place(row, record.id))
            by_id = {question.id: next(worded) for question in record.questions}
            return {"id": record.id, "model": self.model.fingerprint, "answers": by_id}

        return [(row, result(row, record)) for row, record in batch]


def _fields(row: Row) -> Fields:
    if isinstance(row.content, bytes):
        refuse_too_many_ids(row.content)
    return row.fields()


def _identify(fields: Fields) -> RecordId:
    """The id of a row that is a record, rather than a line of one of the other files."""
    questions = fields.get("questions")
    if isinstance(questions, Mapping) or ("state" in fields and not isinstance(questions, list | tuple)):
        raise ClefError(
            "this is a request (a state and questions), not a record with spans and hidden states. "
            "`clef extract` turns requests into records."
        )
    if questions is None and "answers" in fields:
        raise ClefError("this is a prediction, not a record. `clef eval` and `clef compare` read predictions.")
    if questions is None and fields.keys() & set(LABEL_FIELDS):
        raise ClefError("these are labels, not a record. `clef eval` reads them, after the predictions.")
    if (identifier := record_id(fields)) is None:
        raise ClefError("the record has no 'id'.")
    return identifier
