"""The two sides of the join, sorted alike: a file's labels, and a run's answers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clef_cli.errors import ClefError, at, option, show
from clef_cli.evaluation.reading.growing import pick
from clef_cli.evaluation.reading.log_sheet import Log
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.reading_settings import Reading
from clef_cli.evaluation.reading.sheets import Sheet
from clef_cli.ragged import Bools, Ints
from clef_cli.schema.catalog import Definition
from clef_cli.schema.fields import is_blank
from clef_cli.schema.questions import Question


class Slots(NamedTuple):
    """A run's answers [N], sorted by record, question id and repeat. In each column, -1 is none."""

    record: Ints
    question: Ints
    repeat: Ints
    row: Ints  # of the log
    spelling: Ints
    written: Ints  # its place among the log's answers; none for a missing answer that counts as wrong
    entry: Ints  # its label or definition

    def take(self, indices: Ints) -> "Slots":
        return Slots(*(column[indices] for column in self))


class Entries:
    """The questions that a file labels or lists [E], once each, sorted by record and question id."""

    def __init__(self, sheet: Sheet, numbering: Numbering, reading: Reading) -> None:
        self.sheet, self._question_ids = sheet, numbering.question_ids
        columns = sheet.entries
        self.labels: list[Any] = sheet.labels()
        self.definitions: list[Definition] = columns.values("definition")
        is_labelled = pick([not is_blank(label) for label in self.labels], columns.get("label")) == 1
        places = [numbering.questions[question] for question in (*columns.values("question"), None)]
        record, question = numbering.records[sheet][columns.get("row")], np.array(places)[columns.get("question")]
        keys = numbering.key(record, question)
        order = np.argsort(keys * 2 + ~is_labelled, kind="stable")
        is_first = np.diff(keys[order], prepend=-1) != 0
        if not is_first.all():
            self._check_repeated(order, is_first, is_labelled)
        kept = order[is_first]
        self.keys, self.record, self.question = keys[kept], record[kept], question[kept]
        self.row, self.label, self.definition = (columns.get(name)[kept] for name in ("row", "label", "definition"))
        self.is_labelled: Bools = is_labelled[kept]
        self._check_said()
        if reading.catalog is not None:
            bare = pick([not any(definition) for definition in self.definitions], self.definition)
            needy = np.flatnonzero((bare == 1) | ((bare < 0) & self.is_labelled))
            for entry in needy[np.unique(self.question[needy], return_index=True)[1]]:
                with at(*sheet.place(self.row[entry])):
                    reading.catalog.given_for(self._question_ids[self.question[entry]])

    def place(self, entry: int) -> tuple[str, ...]:
        return *self.sheet.place(self.row[entry]), f"question {show(self._question_ids[self.question[entry]])}"

    def listed(self, entry: int) -> Definition | None:
        return None if entry < 0 or self.definition[entry] < 0 else self.definitions[self.definition[entry]]

    def _check_repeated(self, order: Ints, is_first: Bools, is_labelled: Bools) -> None:
        """A log's repeats and retries each carry the label, and must agree. Other files give it once."""
        sheet, row, label = self.sheet, self.sheet.entries.get("row"), self.sheet.entries.get("label")
        later, earlier = order[~is_first], order[is_first][np.cumsum(is_first) - 1][~is_first]
        may_repeat = isinstance(sheet, Log) or "repeat" in sheet.rows
        suspects = is_labelled[later] & (label[later] != label[earlier]) if may_repeat else slice(1)
        for one, other in zip(later[suspects].tolist(), earlier[suspects].tolist(), strict=True):
            first, second = sorted((row[one], row[other]))
            where = f"{sheet.unit} {sheet.rows.get('number')[first]}"
            if not may_repeat:
                raise ClefError(f"duplicate id; it is also on {where}. Ids must be unique.", *sheet.place(second))
            if repr(self.labels[label[one]]) != repr(self.labels[label[other]]):
                raise ClefError(f"its label is not the one that this record has on {where}.", *sheet.place(second))

    def _check_said(self) -> None:
        """A row that lacks the field that the others have is more likely damaged than unlabelled."""
        sheet, unsaid = self.sheet, np.array(sorted(self.sheet.unsaid), np.int64)
        if len(unsaid) and isinstance(sheet, Log):  # a row that failed is dealt with as missing
            unsaid = np.intersect1d(unsaid, sheet.answers.columns.get("row"))
        if len(unsaid) and self.is_labelled.any():
            ignore = f" To read no labels, pass {option('field', {'label': ''})}." if isinstance(sheet, Log) else ""
            raise ClefError(
                "it has no field for labels, while other rows have. If it has no label on purpose, say so with "
                f'null, as in "expected": null.{ignore}',
                *sheet.place(unsaid[0]),
            )


class Form(NamedTuple):
    """A spelling under a definition."""

    question: Question | None  # None if neither gives the options
    type: str | None
    definition: Definition
    levels: tuple[str, ...]
    probabilities: tuple[int, ...]  # where each option's is written
    logits: tuple[int, ...]


@dataclass
class Settled:
    """One run's answers with their questions."""

    log: Log
    slots: Slots
    forms: list[Form]
    form: Ints  # [N]
    question: Ints  # [N], into the catalog

    def place(self, slot: int, question: str) -> tuple[str, ...]:
        row = self.slots.row[slot]
        return *(self.log.place(row) if row >= 0 else [self.log.name]), f"question {show(question)}"
