"""Joining one run's answers to their labels, and deciding what becomes of each failure and each gap.

An attempt is a record under one repeat. Each attempt should answer every question that its record has a label for.
Every answer and label that goes no further than this is entered in the run's ledger here.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property

from clef_cli.errors import ClefError, at, option
from clef_cli.logs import hints
from clef_cli.logs.labels import Label, RowLabels
from clef_cli.logs.ledger import Ledger
from clef_cli.logs.log_rows import LogRow, RecordKey
from clef_cli.logs.predictions import NO_ANSWER, Answer, Failure, RowAnswers
from clef_cli.logs.reader import LogFile
from clef_cli.logs.settings import ReadSettings
from clef_cli.schema.catalog import UNDEFINED, QuestionCatalog

Attempt = tuple[RecordKey | None, str | None]  # a record and a repeat
LabelsByRecord = dict[RecordKey | None, RowLabels]

# Under --missing wrong, each repeat that a record owes becomes an answer, so a small file could ask for billions.
_MISSING_PER_ROW = 10
_MISSING_ALWAYS_ALLOWED = 100_000


class LabelIndex:
    """A file's labels and listed questions, once each, by record and question.

    Attributes:
        counts: How many labels were read, and how many of them went no further than this.
    """

    def __init__(self, file: LogFile, catalog: QuestionCatalog | None) -> None:
        self.file, self.counts = file, Counter(file.ledger.labels)
        self.by_record: LabelsByRecord = {}
        # A log's repeats and retries each carry the label. Any other file gives it once.
        self._may_repeat = file.is_predictions or bool(file.names.used["repeat"])
        for labels in file.labels:
            earlier = self.by_record.setdefault(_row_of(labels).record, labels)
            if earlier is not labels:
                for question, label in labels.items():
                    self._add(earlier, question, label)
        for labels in file.filtered_labels:
            self._add_filtered(labels)
        self._check_label_fields()
        if catalog is not None:
            self._check_defined(catalog)

    def _add(self, labels: RowLabels, question: str | None, label: Label) -> None:
        """Add a label to those that its record has from other rows."""
        first = labels.setdefault(question, label)
        if first is label:
            return
        if not self._may_repeat:
            problem = f"duplicate id; it is also on {first.row.unit} {first.row.number}. Ids must be unique."
            raise ClefError(problem, *label.row.place())
        if label.is_given and not first.is_given:
            definition = first.definition if label.definition is UNDEFINED else label.definition
            labels[question] = Label(label.row, label.value, is_given=True, definition=definition)
        elif label.is_given:
            if type(first.value) is not type(label.value) or first.value != label.value:
                raise hints.two_labels(first, label, question)
            self.counts["repeated"] += 1

    def _add_filtered(self, labels: RowLabels) -> None:
        """A label belongs to its record, so it counts even if --where leaves out the only row that carries it."""
        record = _row_of(labels).record
        for question, label in labels.items():
            if not label.is_given:
                continue
            if record is None or _is_given(self.by_record.get(record, {}).get(question)):
                self.counts["filtered"] += 1
            else:
                self.by_record.setdefault(record, {})[question] = label

    def _check_label_fields(self) -> None:
        """A row that lacks the field that the others have is more likely damaged than unlabelled."""
        file, rows = self.file, self.file.rows_without_label_field
        if rows and file.is_predictions:  # a row that failed is dealt with as a failure
            answered = {answer.row.number for answer in file.all_answers()}
            rows = [row for row in rows if row.number in answered]
        if rows and file.has_labels:
            ignore = f" To read no labels, pass {option('field', {'label': ''})}." if file.is_predictions else ""
            raise ClefError(
                "it has no field for labels, while other rows have. If it has no label on purpose, say so with "
                f'null, as in "expected": null.{ignore}',
                *min(rows, key=lambda row: row.number).place(),
            )

    def _check_defined(self, catalog: QuestionCatalog) -> None:
        for labels in self.file.labels:
            for question, label in labels.items():
                if label.is_given and label.definition is UNDEFINED and question not in catalog.definitions:
                    with at(*label.row.place()):
                        catalog.given_for(str(question))


class Run:
    """One file of predictions, joined to the labels.

    Attributes:
        attempts: The answers of each attempt. Under --missing wrong, `NO_ANSWER` stands in for the missing ones.
        labels: The labels that this run should answer, which are those that --where leaves it.
        skipped: How many failed or missing predictions are left out.
    """

    def __init__(self, log: LogFile, index: LabelIndex | None, settings: ReadSettings) -> None:
        self.log, self.index, self._policy = log, index, settings.missing
        self.ledger = Ledger(Counter(log.ledger.answers), Counter(index.counts if index else None))
        self.attempts = _answers_by_attempt(log)
        self._failures = self._failures_not_retried()
        self._failure_at = {(_attempt_of(one.row), one.question): one for one in reversed(self._failures)}
        self.labels = self._labels_not_filtered(index.by_record) if index else {}
        self.skipped = 0

    def answers(self) -> list[Answer]:
        return [answer for answers in self.attempts.values() for answer in answers.values()]

    def find(self, like: Answer) -> Answer | None:
        """This run's answer to the same question, record and repeat as another run's."""
        return self.attempts.get(_attempt_of(like.row), {}).get(like.question)

    def join(self, logs: Sequence[LogFile]) -> None:
        """Give each answer its label. Then stop at, skip or count as wrong each failure and each unanswered label.

        `logs` are those of all the runs that are compared.
        """
        answered = self._give_labels()
        repeats = _RepeatsOwed(logs if self._policy == "wrong" else [self.log])
        counts = self.ledger.labels
        expected = counts["read"] - counts["repeated"] - counts["filtered"]
        counts["missing"] += expected - len(set(answered))
        self.ledger.answers["failed"] += len(self._failures)
        missing = repeats.answers_owed(self.labels, expected) - len(answered)
        unlabelled_failures = self._unlabelled_failures()

        if self._policy == "skip":
            self.skipped = missing + len(unlabelled_failures)
        elif self._policy == "wrong":
            self._count_as_wrong(missing, repeats, unlabelled_failures, logs)
        elif missing:
            raise self._missing_error(*next(self._missing(repeats)), missing)
        elif unlabelled_failures:
            raise hints.failed_row(unlabelled_failures[0], can_be_wrong=False)

    def count_only_listed(self) -> int:
        """How many questions of answered records are listed, but neither labelled nor answered."""
        listed = self.index.file.listed_only if self.index else []
        if not listed:
            return 0
        by_record = defaultdict(list)
        for (record, _), answers in self.attempts.items():
            by_record[record].append(answers)
        return sum(
            self.labels.get(label.row.record, {}).get(question) is label
            and bool(attempts := by_record[label.row.record])
            and not any(question in answers for answers in attempts)
            for question, label in listed
        )

    def skipped_questions(self) -> list[str]:
        """The questions that skipping may have left with no answer at all."""
        if not self.skipped:
            return []
        failed = {failure.question for failure in self._failures}
        labelled = {question for labels in self.labels.values() for question in labels if labels[question].is_given}
        return sorted(question for question in failed | labelled if question is not None)

    def _failure_of(self, attempt: Attempt, question: str | None) -> Failure | None:
        """The failure of one answer, or of its whole row."""
        attempts = attempt, (attempt[0], None)  # a failed row may have lost its repeat too
        candidates = (self._failure_at.get((one, asked)) for one in attempts for asked in (question, None))
        return next(filter(None, candidates), None)

    def _failures_not_retried(self) -> list[Failure]:
        """An answer to the same question replaces a failure. That of a whole row takes another whole row."""
        standing = []
        for failure in self.log.failures:
            answers = self.attempts.get(_attempt_of(failure.row), {})
            if failure.question is None:
                is_retried = bool(answers) and not next(iter(answers.values())).is_named_by_row
            else:
                is_retried = failure.question in answers
            if is_retried:
                self.ledger.answers["replaced"] += 1
            else:
                standing.append(failure)
        return standing

    def _labels_not_filtered(self, by_record: LabelsByRecord) -> LabelsByRecord:
        """Drop the labels of the answers that --where left out, and enter them in the ledger.

        If some record's question has both a kept answer and a row that was left out, no label is dropped. Otherwise
        `--where phase=timed` would excuse a run that crashed after a record's warm-up.
        """
        filtered = {(row.record, row.question) for row in self.log.filtered_rows if row.record is not None}
        if not filtered:
            return by_record

        def is_filtered(record: RecordKey | None, question: str | None) -> bool:
            return (record, None) in filtered or (record, question) in filtered

        if any(is_filtered(answer.row.record, answer.question) for answer in self.log.all_answers()):
            return by_record
        failed = {(failure.row.record, failure.question) for failure in self.log.failures}
        kept_questions = self.log.answered_questions | {question for _, question in failed}
        filtered_questions = {question for _, question in filtered} - kept_questions

        def is_kept(record: RecordKey | None, question: str | None) -> bool:
            has_failed = (record, question) in failed or (record, None) in failed
            return question not in filtered_questions and (has_failed or not is_filtered(record, question))

        kept: LabelsByRecord = {}
        for record, labels in by_record.items():
            kept[record] = {question: label for question, label in labels.items() if is_kept(record, question)}
            self.ledger.labels["filtered"] += _count_given(labels) - _count_given(kept[record])
        return kept

    def _give_labels(self) -> list[Label]:
        """Returns the label of each answer that has one."""
        answered = []
        for (record, _), answers in self.attempts.items():
            if labels := self.labels.get(record):
                for question, answer in answers.items():
                    label = answer.label = labels.get(question)
                    if label is not None and label.is_given:
                        answered.append(label)
        return answered

    def _missing(self, repeats: "_RepeatsOwed") -> Iterator[tuple[Attempt, str]]:
        for record, labels in self.labels.items():
            questions = [str(question) for question, label in labels.items() if label.is_given]
            for repeat in repeats.of(record) if questions else ():
                answers = self.attempts.get((record, repeat), {})
                yield from (((record, repeat), question) for question in questions if question not in answers)

    def _unlabelled_failures(self) -> list[Failure]:
        """The failures that no missing label accounts for. A row with no id is only a header or a summary."""

        @cache
        def labels_of(record: RecordKey) -> int:
            return _count_given(self.labels.get(record, {}))

        def is_unlabelled(failure: Failure, record: RecordKey) -> bool:
            if failure.question is not None:
                return not _is_given(self.labels.get(record, {}).get(failure.question))
            answers = self.attempts.get(_attempt_of(failure.row), {}).values()
            return labels_of(record) == sum(_is_given(answer.label) for answer in answers)

        return [one for one in self._failures if one.row.record is not None and is_unlabelled(one, one.row.record)]

    def _count_as_wrong(
        self, missing: int, repeats: "_RepeatsOwed", unlabelled_failures: list[Failure], logs: Sequence[LogFile]
    ) -> None:
        """For `--missing wrong`, add an answer that counts as wrong in place of each missing one."""
        if unlabelled_failures and self.index and self.index.file is self.log:  # the label may be lost with the answer
            raise hints.failed_row(unlabelled_failures[0], can_be_wrong=False)
        limit = max(_MISSING_ALWAYS_ALLOWED, _MISSING_PER_ROW * (len(self.log.rows) + self.ledger.labels["read"]))
        if missing > limit:
            raise ClefError(
                f"{missing:,} answers are missing, which is over the limit of {limit:,} that can count as wrong. "
                "Each labelled record owes as many repeats as any other has. Is 'repeat' the right field?",
                self.log.name,
            )
        for attempt, question in list(self._missing(repeats)):
            self._add_wrong_answer(attempt, question)
        # Where another run has an answer that failed in this one, that is a change, with or without a label.
        left_out = set(unlabelled_failures)
        for answer in [answer for log in logs if left_out for answer in log.all_answers()]:
            failure = self._failure_of(_attempt_of(answer.row), answer.question)
            if failure and not self.find(answer):
                self._add_wrong_answer(_attempt_of(answer.row), answer.question)
                left_out.discard(failure)
        self.skipped = len(left_out)

    def _add_wrong_answer(self, attempt: Attempt, question: str | None) -> None:
        """Add a stand-in for one missing answer, placed at the row that failed if there is one."""
        record, repeat = attempt
        failure = self._failure_of(attempt, question)
        row = failure.row if failure else self._row_of_attempt.get(attempt)
        row = row or LogRow(self.log.name, repeat=repeat, record=record)
        label = self.labels.get(record, {}).get(question)
        self.attempts.setdefault(attempt, {})[question] = Answer(row, question, NO_ANSWER, 0, label)

    @cached_property
    def _row_of_attempt(self) -> dict[Attempt, LogRow]:
        """A missing answer takes the user's own fields from any row that its attempt has."""
        return {_attempt_of(row): row for row in reversed(self.log.rows)}

    def _missing_error(self, attempt: Attempt, question: str, missing: int) -> ClefError:
        if failure := self._failure_of(attempt, question):
            return hints.failed_row(failure, can_be_wrong=True, missing=missing)
        label, answered = self.labels[attempt[0]][question], self.attempts.get(attempt, {})
        labelled = {record for record, labels in self.labels.items() if _count_given(labels)}
        return hints.missing_prediction(self.log, label, question, answered, labelled)


class _RepeatsOwed:
    """The repeats under which each record should be answered, which are those that its rows have.

    A record that has no row, or only a failed one that names no repeat, owes as many as any other has.
    """

    def __init__(self, logs: Sequence[LogFile]) -> None:
        self._by_record: dict[RecordKey | None, dict[str | None, None]] = defaultdict(dict)
        if any(log.names.used["repeat"] for log in logs):
            for row in (row for log in logs for row in log.rows if row.record is not None):
                self._by_record[row.record][row.repeat] = None
        self._most: Collection[str | None] = max(self._by_record.values(), key=len, default=(None,))
        if self._by_record:
            answered = {answer.row.record for log in logs for answer in log.all_answers()}
            for record in self._by_record.keys() - answered:
                if list(self._by_record[record]) == [None]:
                    del self._by_record[record]

    def of(self, record: RecordKey | None) -> Collection[str | None]:
        return self._by_record.get(record, self._most)

    def answers_owed(self, labels: LabelsByRecord, total: int) -> int:
        """How many answers a `total` of labels ask for. They are not listed, as there may be very many."""
        given = {record: _count_given(labels.get(record, {})) for record in self._by_record}
        unmentioned = total - sum(given.values())
        return sum(given[record] * len(own) for record, own in self._by_record.items()) + unmentioned * len(self._most)


def _answers_by_attempt(log: LogFile) -> dict[Attempt, RowAnswers]:
    """Merge the answers of the rows that have the same record and repeat.

    A question that is answered twice is an error.
    """
    attempts: dict[Attempt, RowAnswers] = {}
    for answers in log.answers:
        row = _row_of(answers)
        attempt = attempts.setdefault((row.record, row.repeat), answers)
        if attempt is not answers:
            for question, answer in answers.items():
                first = attempt.setdefault(question, answer)
                if first is not answer:
                    raise hints.duplicate_prediction(log, first.row, row)
    log.answers = list(attempts.values())  # else the answers that were merged would stand twice
    return attempts


def _row_of(by_question: RowAnswers | RowLabels) -> LogRow:
    for item in by_question.values():
        return item.row
    raise AssertionError("a row with no answers or labels is not listed")


def _attempt_of(row: LogRow) -> Attempt:
    return row.record, row.repeat


def _is_given(label: Label | None) -> bool:
    """Whether there is a label with a value. A row may also just list a question, or leave its label empty."""
    return label is not None and label.is_given


def _count_given(labels: RowLabels) -> int:
    return sum([label.is_given for label in labels.values()])
