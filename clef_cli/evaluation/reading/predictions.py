"""Reading a file of predictions into columns."""

import math
from array import array
from typing import Any, NamedTuple, TypeVar

import numpy as np

from clef_cli.choices import Join
from clef_cli.errors import ClefError, show
from clef_cli.evaluation.answers import TIE, Answers, Catalog
from clef_cli.evaluation.reading.forms import ByOption, as_response, distributions
from clef_cli.files.rows import Row, Source, read_rows, source_name
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.fields import RecordId, SeenIds, is_number, record_id, record_place
from clef_cli.schema.provenance import Origin
from clef_cli.schema.questions import Question, type_name

Item = TypeVar("Item", str, Question)

SUM_TOLERANCE = 0.05
NO_ID = "there is no 'id' to match it by. If the files hold the same records in the same order, pass --join order."


def read_predictions(source: Source, join: Join, role: str = "predictions") -> Answers:
    reader = _Reader(source_name(source, role), join)
    for row in read_rows(source, role):
        reader.add(row)
    return reader.finish()


class _Spelling(NamedTuple):
    """One way in which a file writes a question's options."""

    question: int
    keys: tuple[Any, ...]  # in canonical order
    blanks: "array[float]"


class _Reader:
    """Each line only appends to flat arrays. The numbers are checked at the end, all at once."""

    def __init__(self, name: str, join: Join) -> None:
        self.name, self.join, self.unit = name, join, "line"
        self.origins: set[Origin] = set()
        self.record_ids: list[str] = []
        self.seen = SeenIds()
        self.piecewise: dict[str, int] = {}  # records that come as one row per question
        self.questions: dict[Question, int] = {}
        self.spellings: dict[tuple[Any, ...], _Spelling] = {}
        self.columns = array("i")  # six for each answer; see `finish`
        self.more = array("q")
        self.probabilities, self.logits = array("d"), array("d")

    def add(self, row: Row) -> None:
        identifier = None
        try:
            response, is_piece = as_response(row.fields())
            identifier = record_id(response)
            record = self._record(identifier, row, is_piece)
            if any(origin := Origin.read(response)):
                self.origins.add(origin)
            for question, answer in response["answers"].items():
                try:
                    self._add_answer(record, row.number, question, answer)
                    tokens = (response.get("usage") or {}).get("input_tokens", -1)
                    decision = {True: 0, False: 1, None: -1}[answer.get("decision")]
                    self.more.extend((decision, bool(response.get("truncated")), tokens))
                except ClefError as error:
                    raise error.at(f"question {show(question)}") from None
        except ClefError as error:
            raise error.at(*record_place(row, identifier)) from None
        self.unit = row.unit

    def _record(self, identifier: RecordId | None, row: Row, is_piece: bool) -> int:
        number = len(self.record_ids)
        if is_piece and (first := self.piecewise.setdefault(str(identifier), number)) != number:
            return first
        if self.join == "id":
            if identifier is None:
                raise ClefError(NO_ID)
            self.seen.add(identifier, row)
        self.record_ids.append(f"#{number + 1}" if identifier is None else str(identifier))
        return number

    def _add_answer(self, record: int, line: int, question: Any, answer: Any) -> None:
        probabilities, logits, kind = None, None, None
        if type(answer) is dict:
            probabilities, logits, kind = answer.get("probabilities"), answer.get("logits"), answer.get("type")
        if not (type(probabilities) is dict and type(kind) is str and (logits is None or type(logits) is dict)):
            kind, probabilities, logits = distributions(str(question), answer)
        first = logits if probabilities is None else probabilities
        assert first is not None
        key = (question, kind, *first)
        spelling = self.spellings.get(key) or self._learn(key, str(question), kind, first)
        _extend(self.probabilities, probabilities, spelling, "probabilities")
        _extend(self.logits, logits, spelling, "logits")
        abstained = answer.get("abstained")
        if abstained is not None and not isinstance(abstained, bool | np.bool):
            raise ClefError(f"'abstained' must be true or false, found {show(abstained)}.")
        flags = probabilities is not None, logits is not None, -1 if abstained is None else bool(abstained)
        self.columns.extend((record, spelling.question, line, *flags))

    def _learn(self, key: tuple[Any, ...], identifier: str, kind: str, given: ByOption) -> _Spelling:
        as_given = Question.checked(identifier, type_name(kind), given)
        question, written = as_given.canonical(), dict(zip(as_given.options, given, strict=True))
        spelling = self.spellings[key] = _Spelling(
            self.questions.setdefault(question, len(self.questions)),
            tuple(written[option] for option in question.options),
            array("d", [math.nan]) * len(written),
        )
        return spelling

    def finish(self) -> Answers:
        if not self.columns:
            raise ClefError("there are no predictions. Did the step that writes them fail?", self.name)
        record, question, line, has_probabilities, has_logits, abstained = np.asarray(self.columns).reshape(-1, 6).T
        questions, question_rank = _sorted(list(self.questions))
        record_ids, record_rank = (
            _sorted(self.record_ids) if self.join == "id" else (self.record_ids, np.arange(len(self.record_ids)))
        )
        decision, truncated, tokens = np.asarray(self.more).reshape(-1, 3).T
        answers = Answers(
            self.name,
            sorted(self.origins, key=repr),
            record_ids,
            Catalog(questions),
            record_rank[record],
            question_rank[question],
            np.asarray(self.probabilities),
            np.asarray(self.logits),
            abstained == 1 if abstained.max() >= 0 else None,
            decision=decision if decision.max() >= 0 else None,
            truncated=truncated == 1 if truncated.any() else None,
            input_tokens=tokens if tokens.max() >= 0 else None,
        )
        self._check_numbers(answers, line, has_probabilities == 1, has_logits == 1)
        if not has_probabilities.all():
            absent = answers.layout.spread(has_probabilities == 0)
            answers.probabilities[absent] = answers.layout.softmax(answers.logits)[absent]

        keys = answers.record * len(questions) + answers.catalog.ids[1][answers.question]
        order = np.argsort(keys, kind="stable")
        for second in order[1:][np.diff(keys[order]) == 0][:1]:
            raise self._error(answers, line, second, "duplicate prediction; this question was answered before.")
        return answers.take(order)

    @np.errstate(all="ignore")
    def _check_numbers(self, answers: Answers, line: Ints, has_probabilities: Bools, has_logits: Bools) -> None:
        layout, p = answers.layout, answers.probabilities
        outside = layout.max(~((p >= 0) & (p <= 1 + TIE)))
        checks: list[tuple[Bools, Doubles, str]] = [
            (has_logits & layout.max(~np.isfinite(answers.logits)), answers.logits, "logits must be finite"),
            (has_probabilities & outside, p, "probabilities must lie from 0 to 1 (logits belong under 'logits')"),
            (abs(layout.sum(p) - 1) > SUM_TOLERANCE + TIE, p, f"probabilities must sum to 1, within {SUM_TOLERANCE}"),
        ]
        for wrong, values, rule in checks:
            for row in np.flatnonzero(wrong)[:1]:
                options = answers.identify(row)[1].options
                found = dict(zip(options, values[layout.starts[row] :][: len(options)].tolist(), strict=True))
                raise self._error(answers, line, row, f"{rule}; found {show(found)}.")

    def _error(self, answers: Answers, line: Ints, row: int, problem: str) -> ClefError:
        record, question = answers.identify(row)
        place = f"{self.unit} {line[row]}", f"record {show(record)}", f"question {show(question.id)}"
        return ClefError(problem, self.name, *place)


def _extend(column: "array[float]", values: ByOption | None, spelling: _Spelling, what: str) -> None:
    if values is None:
        column.extend(spelling.blanks)
        return
    try:
        if len(values) != len(spelling.keys):
            raise KeyError
        column.fromlist([values[key] for key in spelling.keys])
    except KeyError:
        raise ClefError("'logits' and 'probabilities' name different options.") from None
    except (TypeError, OverflowError):
        wrong = next(value for value in values.values() if not is_number(value))
        found = "null, which some writers make of NaN" if wrong is None else show(wrong)
        raise ClefError(f"'{what}' must be numbers, found {found}.") from None


def _sorted(items: list[Item]) -> tuple[list[Item], Ints]:
    """The items sorted, and where each went."""
    order = sorted(range(len(items)), key=items.__getitem__)
    return [items[i] for i in order], np.argsort(order)
