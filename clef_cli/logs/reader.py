"""Reading a whole file of predictions or of labels, a row at a time."""

from array import array
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any

from clef_cli.errors import ClefError, at
from clef_cli.files.rows import SPREADSHEET_ROW, Batch
from clef_cli.files.sources import Fields
from clef_cli.logs.failures import Reported, reported_failure, unwrap_result
from clef_cli.logs.labels import KnownNames, Label, LabelReader, RowLabels
from clef_cli.logs.ledger import Ledger
from clef_cli.logs.log_rows import LogRow, LogSource, read_category, read_id
from clef_cli.logs.names import ANSWER_ROLES, FieldNames, Named
from clef_cli.logs.own_fields import OwnFieldReader
from clef_cli.logs.predictions import (
    NO_ANSWER,
    OUTCOME_ROLES,
    Answer,
    AnswerFormat,
    AnswerReader,
    Failure,
    RowAnswers,
    WrittenAnswers,
)
from clef_cli.logs.settings import OwnFields, ReadSettings
from clef_cli.logs.values import as_object, as_text, as_truth, without_point
from clef_cli.logs.where import RowFilter, keeps_if_failed
from clef_cli.schema.fields import is_whole
from clef_cli.schema.provenance import Origin

_SAMPLE_ROWS = 20
_LABEL_ROW_ROLES = ("id", "repeat", "question")
_PREDICTION_ROW_ROLES = (*_LABEL_ROW_ROLES, "answers", "error", "truncated", "usage", "state_hash", "fitted_on")


@dataclass(eq=False)
class LogFile:
    """What a file of predictions, of labels, or of both holds."""

    name: str
    names: FieldNames
    is_predictions: bool
    rows: list[LogRow] = field(default_factory=list)  # those that --where keeps, as in the next three
    answers: list[RowAnswers] = field(default_factory=list)  # of each row that has any, as are the labels
    labels: list[RowLabels] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    numbers: "array[float]" = field(default_factory=lambda: array("d"))  # of the answers, end to end
    filtered_rows: list[LogRow] = field(default_factory=list)  # those that --where leaves out
    filtered_labels: list[RowLabels] = field(default_factory=list)
    rows_without_label_field: list[LogRow] = field(default_factory=list)
    formats: Collection[AnswerFormat] = ()  # the distinct ones
    listed_only: list[tuple[str | None, Label]] = field(default_factory=list)  # listed, with no label
    answered_questions: set[str | None] = field(default_factory=set)  # None for rows that name no question
    labelled_questions: set[str | None] = field(default_factory=set)
    origins: set[Origin] = field(default_factory=set)
    ledger: Ledger = field(default_factory=Ledger)  # so far, what was read and the answers that were filtered out
    own_names: list[str] = field(default_factory=list)  # the user's own fields that were asked for and found
    where_names: set[str] = field(default_factory=set)  # the fields of --where that were found
    sample: list[Fields] = field(default_factory=list)  # the first rows as they are written, for messages

    @property
    def has_labels(self) -> bool:
        return any(label.is_given for labels in self.labels for label in labels.values())

    def all_answers(self) -> Iterator[Answer]:
        answers = chain.from_iterable(map(dict.values, self.answers))
        return (answer for answer in answers if answer.format is not NO_ANSWER)


def read_predictions(
    source: LogSource, settings: ReadSettings, known: KnownNames, own: OwnFields, *, with_labels: bool
) -> LogFile:
    """Read a file of predictions, and add its questions and options to `known`."""
    batches, is_spreadsheet = _batches_of(source)
    names = FieldNames(settings.given_names, known.questions, is_spreadsheet)
    file = LogFile(source.name, names, is_predictions=True)
    return _FileReader(file, known, own, settings.conditions, with_labels=with_labels).read(batches, source)


def read_labels(source: LogSource, settings: ReadSettings, known: KnownNames, own: OwnFields) -> LogFile:
    batches, is_spreadsheet = _batches_of(source)
    # `--field choice=label` is about the predictions, and leaves `label` its usual meaning here.
    given = {role: names for role, names in settings.given_names.items() if role not in ("answer", *ANSWER_ROLES)}
    file = LogFile(source.name, FieldNames(given, known.questions, is_spreadsheet), is_predictions=False)
    return _FileReader(file, known, own, {}, with_labels=True).read(batches, source)


def _batches_of(source: LogSource) -> tuple[Iterator[Batch], bool]:
    """A source's rows, and whether they are a spreadsheet's."""
    batches = source.batches()
    first = next(batches, None)
    return (batches, False) if first is None else (chain([first], batches), first.unit == SPREADSHEET_ROW)


class _FileReader:
    """Fills a `LogFile`."""

    def __init__(
        self, file: LogFile, known: KnownNames, own: OwnFields, where: Mapping[str, list[str]], *, with_labels: bool
    ) -> None:
        self._file, self._names, self._known, self._with_labels = file, file.names, known, with_labels
        self._answers = AnswerReader(file.names, known, with_labels=with_labels)
        self._labels = LabelReader(file.names, known)
        self._own = OwnFieldReader(own, file.names) if any(own) else None
        self._filter = RowFilter(where, file.names.is_spreadsheet) if where else None
        self._rename_row = file.names.renamer(_PREDICTION_ROW_ROLES if file.is_predictions else _LABEL_ROW_ROLES)
        self._rename_labels = file.names.label_renamer(by_column=not file.is_predictions)
        self._rename_category = file.names.renamer(("category",))
        self._origin_fields: tuple[Any, ...] = ()
        self._is_calibrated = False
        self._rows_only_listing: list[LogRow] = []
        # A row's labels are read by the questions and options that are known. A row that has no answer shows none,
        # so its labels wait until the end of the file.
        self._waiting: list[tuple[LogRow, Fields, WrittenAnswers, bool]] = []

    def read(self, batches: Iterator[Batch], source: LogSource) -> LogFile:
        """Read every row. The labels of rows without answers are read last, once all the questions are known."""
        file = self._file
        read_row = self._read_prediction_row if file.is_predictions else self._read_label_row
        for batch in batches:
            file.sample += islice(batch.contents, _SAMPLE_ROWS - len(file.sample))
            for number, fields, key in zip(batch.numbers, batch.contents, batch.keys or repeat(None), strict=False):
                row = LogRow(file.name, batch.unit, number)
                try:
                    read_row(row, fields, key)
                except ClefError as error:
                    raise error.at(*row.place()) from None
        for row, fields, written, is_kept in self._waiting:
            with at(*row.place()):
                self._read_labels(row, fields, written, is_kept)
        file.formats = self._answers.formats.values()
        file.listed_only = self._labels.listed_only
        if not self._labels.omits_labels:
            file.rows_without_label_field += self._rows_only_listing
        file.names.used["rows"] |= source.rows_names_used
        file.numbers, file.ledger.labels["read"] = self._answers.numbers, self._labels.labels_read
        file.own_names = self._own.found() if self._own else []
        file.where_names = self._filter.found if self._filter else set()
        return file

    def _read_label_row(self, row: LogRow, fields: Fields, key: str | None) -> None:
        self._identify(row, fields, key)
        self._read_labels(row, fields, written={}, is_kept=True)
        self._keep(row, fields)

    def _read_prediction_row(self, row: LogRow, fields: Fields, key: str | None) -> None:
        """Read one row of predictions: its identity, its answers or failures, and any labels that it carries."""
        if "result" in fields:
            fields = unwrap_result(fields)
        named = self._identify(row, fields, key)
        written = self._answers.find_answers(fields, named, row)
        failure = reported_failure(named["error"]) if "error" in named else None
        outcomes = len(written) or 1  # a row that has no answer is one failure
        self._file.ledger.answers["read"] += outcomes

        is_kept = self._filter is None or self._passes_filter(self._filter, row, fields, written, failure)
        has_answer = is_kept and self._read_answers(row, fields, named, written, failure)
        if self._with_labels and has_answer:
            self._read_labels(row, fields, written, is_kept)
        elif self._with_labels:
            self._waiting.append((row, fields, written, is_kept))
        elif is_kept and "category" in self._names.given:
            row.category = read_category(self._rename_category(fields).get("category"), self._names.is_spreadsheet)
        if is_kept:
            self._keep(row, fields)
        else:
            self._file.filtered_rows.append(row)
            self._file.ledger.answers["filtered"] += outcomes

    def _identify(self, row: LogRow, fields: Fields, key: str | None) -> Named:
        """Set a row's id, question and repeat. Returns its values by role."""
        named = self._rename_row(fields)
        identifier = read_id(named, key, self._names)
        if identifier is not None:
            row.id = str(identifier)
        if "question" in named and not isinstance(named["question"], dict | list):
            row.question = as_text(named["question"], self._names.is_spreadsheet)
        if "repeat" in named:
            row.repeat = as_text(named["repeat"], self._names.is_spreadsheet)
        return named

    def _passes_filter(
        self, where: RowFilter, row: LogRow, fields: Fields, written: WrittenAnswers, failure: Reported | None
    ) -> bool:
        """Whether `--where` keeps a row: it matches, or it has a failure that the filter must not hide."""
        unmet = where.unmet(fields)
        if not unmet:
            return True
        has_answer_fields = any(role in answer for answer in written.values() for role in (*OUTCOME_ROLES, "error"))
        is_header = row.id is None and failure is None and not has_answer_fields
        if is_header or not keeps_if_failed(unmet, self._names.given.get("error", ())):
            return False
        _, failures = self._answers.read_row(written, row, failure, is_calibrated=False)
        return bool(failures)

    def _read_answers(
        self, row: LogRow, fields: Fields, named: Named, written: WrittenAnswers, failure: Reported | None
    ) -> bool:
        """Returns whether the row has any answer."""
        self._read_origin(fields)
        if "truncated" in named:
            row.truncated = as_truth(named["truncated"], self._names.is_spreadsheet) is True
        if "usage" in named:
            row.input_tokens = _input_tokens(named["usage"], self._names.is_spreadsheet)
        if "state_hash" in named:
            row.state_hash = as_text(named["state_hash"], self._names.is_spreadsheet)
        if "fitted_on" in named:
            row.fitted_on = as_text(named["fitted_on"], self._names.is_spreadsheet)
        answers, failures = self._answers.read_row(written, row, failure, self._is_calibrated)
        self._known.questions.update(written)
        self._known.questions.discard(None)
        self._file.answered_questions.update(answers)
        self._file.failures += failures
        if answers:
            self._file.answers.append(answers)
        return bool(answers)

    def _read_origin(self, fields: Fields) -> None:
        parts = fields.get("model"), fields.get("config"), fields.get("provenance"), fields.get("calibration")
        if parts != self._origin_fields:  # nearly every row repeats the one before it
            origin = Origin.read(fields)
            self._file.origins.add(origin)
            self._origin_fields, self._is_calibrated = parts, origin.calibration is not None

    def _read_labels(self, row: LogRow, fields: Fields, written: WrittenAnswers, is_kept: bool) -> None:
        """Read a row's labels, including those inside its answers.

        A filtered row's labels are set aside, to be counted.
        """
        file = self._file
        named = self._rename_labels(fields)
        labels, has_field = self._labels.read_row(named, row)
        found = [labels] if labels else []
        if not (has_field and "label" in self._names.given):
            for question, answer in written.items():
                if "label" in answer:
                    found += [{question: label} for label in self._labels.read_answer(answer, row)]
                    has_field = True
        if not is_kept:
            file.filtered_labels += found
            return
        for some in found:
            file.labels.append(some)
            file.labelled_questions.update(some)
        if "category" in named:
            row.category = read_category(named["category"], self._names.is_spreadsheet)
        if not has_field:
            self._note_missing_label_field(row, fields, labels)

    def _note_missing_label_field(self, row: LogRow, fields: Fields, listed: RowLabels) -> None:
        """A row that lists its questions may have left its labels out on purpose, as sysone's files do."""
        others = [value for key, value in fields.items() if key not in ("questions", "answers", "state")]
        has_misnamed_labels = any(isinstance(value, dict) and not listed.keys().isdisjoint(value) for value in others)
        is_old_record = "hidden" in fields and "provenance" not in fields  # clef 0.1.0 did not write null labels
        if not listed or has_misnamed_labels:
            self._file.rows_without_label_field.append(row)
        elif not is_old_record:
            self._rows_only_listing.append(row)

    def _keep(self, row: LogRow, fields: Fields) -> None:
        self._file.rows.append(row)
        if self._own is not None:
            row.own = self._own.read_row(fields)


def _input_tokens(usage: Any, is_cell: bool) -> int:
    """-1 if they are not known."""
    usage = as_object(usage, is_cell)
    tokens = usage.get("input_tokens") if isinstance(usage, dict | Mapping) else None
    if isinstance(tokens, str) and without_point(tokens).isdecimal():
        tokens = float(tokens)
    return int(tokens) if tokens is not None and is_whole(tokens) and tokens >= 0 else -1
