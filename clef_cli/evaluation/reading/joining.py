"""Joining labels to answers, by record and question id, and finding the answers that are missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clef_cli.errors import ClefError, count, option, show_all, suggest
from clef_cli.evaluation.reading import complaints
from clef_cli.evaluation.reading.growing import find, first_true, pick
from clef_cli.evaluation.reading.log_sheet import Log
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.predictions import Spelling
from clef_cli.evaluation.reading.reading_settings import Reading
from clef_cli.evaluation.reading.slots import Entries, Slots
from clef_cli.ragged import Ints, Ragged


def answered_slots(log: Log, numbering: Numbering, entries: Entries | None) -> Slots:
    """The answers that a log has."""
    columns = log.answers.columns
    row, spelling = columns.get("row"), columns.get("spelling")
    question = pick([numbering.questions[spelling.question] for spelling in log.spellings], spelling)
    record, repeat = numbering.records[log][row], numbering.repeats[log][row]
    keys = numbering.key(record, question, repeat)
    order = np.argsort(keys, kind="stable")
    if (twice := first_true(np.diff(keys[order]) == 0)) is not None:
        raise complaints.duplicate_prediction(log, row[order[twice]], row[order[twice + 1]])
    record, question = record[order], question[order]
    entry = np.full(len(order), -1) if entries is None else find(numbering.key(record, question), entries.keys)
    return Slots(record, question, repeat[order], row[order], spelling[order], order, entry)


@dataclass
class Absences:
    """What one run lacks. An attempt is a record under one repeat, and each should answer all the record's labels."""

    log: Log
    numbering: Numbering
    entries: Entries
    reading: Reading

    def handle(self, slots: Slots, others: Sequence[Log]) -> tuple[Slots, int]:
        """The run's answers, with a failed one for each that counts as wrong; and how many are skipped."""
        absent = self._absent(slots, others if self.reading.missing == "wrong" else [self.log])
        failed_unlabelled = self._failed_without_label()
        if self.reading.missing == "skip":
            return slots, len(absent.entry) + failed_unlabelled
        if len(absent.entry) and self.reading.missing == "error":
            raise self._error(absent, slots)
        return (self._with_failed(slots, absent) if len(absent.entry) else slots), 0

    def _absent(self, slots: Slots, logs: Sequence[Log]) -> Slots:
        numbering, entries, width = self.numbering, self.entries, len(self.numbering.repeat_names) + 1
        labelled = np.flatnonzero(entries.is_labelled)
        if width == 1:  # no repeats
            entry, repeat = labelled, np.full(len(labelled), -1)
        else:
            record, repeats = np.divmod(self._attempts(logs), width)
            layout = Ragged(np.bincount(record, minlength=len(numbering.record_ids)))
            entry = labelled.repeat(layout.counts[entries.record[labelled]])
            repeat = repeats[layout.options_of(entries.record[labelled])] - 1
        answered = numbering.key(slots.record, slots.question, slots.repeat)
        lacking = find(numbering.key(entries.record[entry], entries.question[entry], repeat), answered) < 0
        lacking[lacking] = self._not_filtered(entry[lacking], slots)
        entry, repeat = entry[lacking], repeat[lacking]
        record, none = entries.record[entry], np.full(len(entry), -1)
        return Slots(record, entries.question[entry], repeat, self._rows_of(record, repeat), none, none, entry)

    def _attempts(self, logs: Sequence[Log]) -> Ints:
        """Each record's repeats. A record that no row mentions is owed as many as any other has."""
        numbering, width = self.numbering, len(self.numbering.repeat_names) + 1
        keys = np.unique(np.concatenate([numbering.records[log] * width + numbering.repeats[log] + 1 for log in logs]))
        record, repeat = np.divmod(keys[keys >= 0], width)
        counts = np.bincount(record, minlength=len(numbering.record_ids))
        owed = np.flatnonzero(counts == 0)[:, None] * width + repeat[record == counts.argmax()]
        return np.union1d(keys[keys >= 0], owed)

    def _rows_of(self, record: Ints, repeat: Ints) -> Ints:
        """The row, if there is one, in which each attempt failed."""
        if not len(record):
            return record
        width = len(self.numbering.repeat_names) + 1
        attempts = self.numbering.records[self.log] * width + self.numbering.repeats[self.log]
        has_reason = np.isin(np.arange(len(attempts)), list(self.log.answers.reasons))
        order = np.lexsort((~has_reason, attempts))
        return pick(order, find(record * width + repeat, attempts[order]))

    def _not_filtered(self, entry: Ints, slots: Slots) -> Any:
        """--where may pick records, whose labels then go too. If it picks among one record's rows, none may be lost."""
        ids, questions, left_out = self.numbering.record_ids, self.numbering.question_ids, self.log.left_out

        def is_left_out(record: int, question: int) -> bool:
            return (ids[record], None) in left_out or (ids[record], questions[question]) in left_out

        if not left_out or not len(entry) or any(map(is_left_out, slots.record.tolist(), slots.question.tolist())):
            return True
        pairs = self.entries.record[entry].tolist(), self.entries.question[entry].tolist()
        return ~np.array(list(map(is_left_out, *pairs)))

    def _failed_without_label(self) -> int:
        """In a log that carries its labels: how many failed rows lack one that no other row supplies."""
        if self.log is not self.entries.sheet or not self.log.unsaid:
            return 0
        records, names = self.numbering.records[self.log], self.numbering.question_ids
        pairs = zip(self.entries.record.tolist(), self.entries.question.tolist(), strict=True)
        supplied = {(record, name) for record, question in pairs for name in (None, names[question])}
        failed = {(int(records[row]), question): row for row, question in self.log.unsaid.items() if records[row] >= 0}
        lost = [row for key, row in failed.items() if key not in supplied]
        if lost and self.reading.missing != "skip":
            raise complaints.failed_row(self.log, min(lost), "It has no label either. ", may_be_wrong=False)
        return len(lost)

    def _with_failed(self, slots: Slots, absent: Slots) -> Slots:
        questions, spelling = np.unique(absent.question, return_inverse=True)
        absent = absent._replace(spelling=spelling + len(self.log.spellings))
        self.log.spellings += [Spelling(self.numbering.question_ids[question]) for question in questions.tolist()]
        both = Slots(*map(np.concatenate, zip(slots, absent, strict=True)))
        return both.take(np.argsort(self.numbering.key(both.record, both.question, both.repeat), kind="stable"))

    def _error(self, absent: Slots, slots: Slots) -> ClefError:
        ids, questions = self.numbering.record_ids, self.numbering.question_ids
        advice = f"Pass {option('missing', 'skip')} to leave such labels out, or {option('missing', 'wrong')}."
        if (unseen := absent.row < 0).any():
            names = [ids[record] for record in np.unique(absent.record[unseen]).tolist()]
            if (slots.entry < 0).all():
                advice = f"No id matches at all; it has {show_all([ids[r] for r in np.unique(slots.record)[:3]])}."
            problem = f"{self.log.name} has no prediction for {count(len(names), 'labelled record')}"
            return ClefError(f"{problem}: {show_all(names)}. {advice}", self.entries.sheet.name)
        first = int(absent.row.argmin())
        row, question = absent.row[first], questions[absent.question[first]]
        same = (slots.record == absent.record[first]) & (slots.repeat == absent.repeat[first])
        answered = [questions[number] for number in slots.question[same]]
        if row in self.log.answers.reasons or not answered:
            return complaints.failed_row(self.log, row, f"In all, {count(len(absent.row), 'label')} went unanswered. ")
        return ClefError(
            f"the label has no prediction; {self.log.name} answers {show_all(answered)} for this record."
            f"{suggest(question, answered)} {advice}",
            *self.entries.place(absent.entry[first]),
        )
