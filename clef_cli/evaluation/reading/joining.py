"""Joining labels to answers: by record id, question id and option id."""

import hashlib
from array import array
from dataclasses import dataclass

import numpy as np
import orjson

from clef_cli.choices import Join, Missing
from clef_cli.errors import ClefError, count, show, show_all, suggest
from clef_cli.evaluation.answers import Answers, Categories
from clef_cli.evaluation.reading.predictions import NO_ID
from clef_cli.files.rows import Row, Source, read_rows, source_name
from clef_cli.ragged import Doubles, Ints
from clef_cli.schema.fields import RecordId, SeenIds, record_id, record_place
from clef_cli.schema.labels import Definition, LabelReader, LabelRow
from clef_cli.schema.provenance import fingerprint
from clef_cli.schema.targets import Resolver

_SKIP = "Pass --missing skip to leave them out."


@dataclass(frozen=True)
class Labels:
    """The labels of some of a run's answers. They fit any run that has the same rows."""

    rows: Ints  # [N], the labelled answers
    targets: Doubles  # [O], of those answers
    categories: Categories
    skipped: dict[str, int]

    def digest(self, labelled: Answers) -> str:
        """A hash of all that the labels say, whatever their form and order."""
        records, record = np.unique(labelled.record, return_inverse=True)
        questions, question = np.unique(labelled.question, return_inverse=True)
        names = [*self.categories.names, None]
        described = (
            [labelled.record_ids[i] for i in records.tolist()],
            [names[i] for i in self.categories.of_record[records].tolist()],
            [tuple(labelled.catalog.questions[i]) for i in questions.tolist()],
        )
        digest = hashlib.sha256(orjson.dumps(described))
        for column in (record.astype("<i8"), question.astype("<i8"), self.targets.astype("<f8", copy=False)):
            digest.update(column.data)
        return fingerprint(digest.hexdigest())


def join_labels(answers: Answers, source: Source, reader: LabelReader, join: Join, missing: Missing) -> Labels:
    joiner = _Joiner(answers, reader, join, missing)
    for row in read_rows(source, "labels"):
        joiner.add(row)
    try:
        return joiner.finish()
    except ClefError as error:
        raise error.at(source_name(source, "labels")) from None


class _Joiner:
    def __init__(self, answers: Answers, reader: LabelReader, join: Join, missing: Missing) -> None:
        self.answers, self.reader, self.join, self.missing = answers, reader, join, missing
        records = len(answers.record_ids)
        self.record_numbers = {identifier: number for number, identifier in enumerate(answers.record_ids)}
        self.question_ids = [question.id for question in answers.catalog.questions]
        # Indexing a memoryview gives plain integers, several times as fast as indexing an array.
        self.first_rows = np.searchsorted(answers.record, np.arange(records + 1)).data
        self.question, self.starts = answers.question.data, answers.layout.starts.data

        self.seen, self.count = SeenIds(), 0
        self.resolvers: dict[tuple[int, Definition], Resolver] = {}
        self.rows, self.targets = array("q"), array("d", [0]) * answers.layout.size
        self.category_numbers: dict[str, int] = {}
        self.category = np.full(records, -1)
        self.unpredicted_records: list[RecordId] = []
        self.unpredicted = self.neither = 0

    def add(self, row: Row) -> None:
        identifier = None
        try:
            fields = row.fields()
            labelled = self.reader(fields)
            if "answers" in fields and not labelled.definitions:
                raise ClefError("these are predictions, not labels. `clef compare` sets two runs side by side.")
            identifier = record_id(fields)
            record = self._record(identifier, row)
            if record is not None:
                self._add_labels(record, labelled)
            elif labelled.labels:
                self.unpredicted += len(labelled.labels)
                self.unpredicted_records.append(row.number if identifier is None else identifier)
        except ClefError as error:
            if self.join == "order" and self.count <= len(self.category):
                error = ClefError(f"{error.problem} (Rows are paired in order.)", *error.place)
            raise error.at(*record_place(row, identifier)) from None

    def _record(self, identifier: RecordId | None, row: Row) -> int | None:
        self.count += 1
        if self.join == "order":
            return self.count - 1 if self.count <= len(self.category) else None
        if identifier is None:
            raise ClefError(NO_ID)
        self.seen.add(identifier, row)
        return self.record_numbers.get(str(identifier))

    def _add_labels(self, record: int, labelled: LabelRow) -> None:
        if labelled.category is not None:
            self.category[record] = self.category_numbers.setdefault(labelled.category, len(self.category_numbers))
        ids, question, targets = self.question_ids, self.question, self.targets
        predicted = {ids[question[row]]: row for row in range(self.first_rows[record], self.first_rows[record + 1])}
        for identifier, definition in labelled.definitions.items():
            row, label = predicted.get(identifier), labelled.labels.get(identifier)
            try:
                if row is None:
                    self._note_unpredicted(identifier, label, predicted)
                    continue
                resolve = self.resolvers.get((question[row], definition)) or self._resolver(question[row], definition)
                if label is None:
                    continue
                target, start = resolve(label), self.starts[row]
            except ClefError as error:
                raise error.at(f"question {show(identifier)}") from None
            self.rows.append(row)
            if isinstance(target, int):
                targets[start + target] = 1.0
            else:
                for option, weight in target.items():
                    targets[start + option] = weight

    def _note_unpredicted(self, identifier: str, label: object, predicted: dict[str, int]) -> None:
        if label is None:
            self.neither += 1
        elif self.missing == "skip":
            self.unpredicted += 1
        else:
            raise ClefError(
                f"the label has no prediction; {self.answers.name} answers {show_all(predicted) or 'nothing'} for this "
                f"record.{suggest(identifier, predicted)} Pass --missing skip to leave such labels out."
            )

    def _resolver(self, number: int, definition: Definition) -> Resolver:
        question = self.answers.catalog.questions[number]
        definition.check(question)
        resolver = self.resolvers[number, definition] = Resolver(question, definition.levels)
        return resolver

    def finish(self) -> Labels:
        name, records = self.answers.name, len(self.category)
        if self.join == "order" and self.count != records:
            raise ClefError(f"--join order needs equal counts: {count(self.count, 'row')} here, {records:,} in {name}.")
        if (absent := self.unpredicted_records) and self.missing == "error":
            advice = _SKIP if self.rows else f"No id matches at all; it has {show_all(self.answers.record_ids[:3])}."
            raise ClefError(
                f"{name} has no prediction for {count(len(absent), 'labelled record')}: {show_all(absent)}. {advice}"
            )
        if not self.rows:
            raise ClefError(
                "nothing is left to evaluate: no prediction has a label. Labels go under 'expected', 'labels' or "
                "'gold', or under a question's 'label'."
            )
        rows = np.sort(self.rows)
        skipped = {"unlabeled": len(self.answers) - len(rows) + self.neither, "unpredicted": self.unpredicted}
        return Labels(
            rows,
            np.asarray(self.targets)[self.answers.layout.options_of(rows)],
            Categories(list(self.category_numbers), self.category),
            {reason: number for reason, number in skipped.items() if number},
        )
