"""One row of predictions to its answers, or to the reason why it has none.

An answer is taken here as it is written. Its options are settled in `matching`, once the labels have given their
definitions, and its numbers are checked in `answer_columns`, all at once.
"""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from clef_cli.errors import ClefError, at, option, show
from clef_cli.files.sources import Fields
from clef_cli.logs.failures import Reported, reported_failure
from clef_cli.logs.labels import KnownNames, Label
from clef_cli.logs.log_rows import LogRow
from clef_cli.logs.names import ANSWER_ROLES, FieldNames, Named
from clef_cli.logs.values import as_number, as_object, as_text, as_truth
from clef_cli.schema.catalog import level_texts
from clef_cli.schema.fields import is_blank, mapping, normalise_text, pick, plain
from clef_cli.schema.questions import TYPE_SPELLINGS, TYPES, default_options, name, type_name

if TYPE_CHECKING:
    from clef_cli.logs.question_options import ResolvedFormat
    from clef_cli.logs.targets import Target

NUMBER_ROLES = ("probabilities", "logits", "noul", "probability", "confidence")

OUTCOME_ROLES = (*NUMBER_ROLES, "choice")

_ANSWER_FIELDS = (*ANSWER_ROLES, "noul", "probability", "legend", "abstained", "question_hash")

WrittenAnswers = Mapping[str | None, Named]  # a row's answers by question id, each with its fields by role


@dataclass(frozen=True, eq=False)
class AnswerFormat:
    """All of an answer but its numbers. Answers that are written alike share one.

    The numbers come in the order of these attributes: probabilities, logits, `noul`, `confidence`.
    """

    type: str | None = None
    probabilities: tuple[Any, ...] = ()  # their keys, in the order written
    true_only: str | None = None  # the field that gave the probability of true alone, in place of those
    logits: tuple[Any, ...] = ()
    has_noul: bool = False  # beside the probabilities
    has_confidence: bool = False  # beside a top choice, in place of probabilities and logits
    options: tuple[str, ...] | None = None  # listed beside a top choice
    legend: tuple[str, ...] | None = None
    choice: str | None = None
    decision: str | None = None
    abstained: bool | None = None
    is_calibrated: bool = False  # its row names a calibration
    question_hash: str | None = None

    @property
    def probability_count(self) -> int:
        return 1 if self.true_only else len(self.probabilities)

    @cached_property
    def size(self) -> int:
        """How many numbers it has."""
        return self.probability_count + len(self.logits) + self.has_noul + self.has_confidence


NO_ANSWER = AnswerFormat()  # of a missing answer that counts as wrong


@dataclass(slots=True, eq=False)
class Answer:
    row: LogRow
    question: str | None  # None if the row names none
    format: AnswerFormat
    start: int  # of its numbers, among those of its file
    # The join adds the rest.
    label: Label | None = None  # it may be an empty one, or only list the question
    resolved: "ResolvedFormat | None" = None
    target: "Target | None" = None

    @property
    def is_named_by_row(self) -> bool:
        """Whether it comes from a flat row that names its question, and so is only a part of its record."""
        return self.row.question is not None and self.row.question == self.question


RowAnswers = dict[str | None, Answer]  # by question id


@dataclass(slots=True, eq=False)
class Failure:
    """An answer that was attempted and not given."""

    row: LogRow
    question: str | None  # None if it stands for the whole row
    reason: str  # completes "it ..." in a message


class AnswerReader:
    """Reads the answers of one file.

    Attributes:
        numbers: Those of all the answers so far, end to end.
        formats: The distinct formats so far, by their attributes.
    """

    def __init__(self, names: FieldNames, known: KnownNames, *, with_labels: bool) -> None:
        self._names, self._known, self._is_spreadsheet = names, known, names.is_spreadsheet
        self.numbers = array("d")
        self.formats: dict[tuple[Any, ...], AnswerFormat] = {}
        # An answer inside a row may have its own error and label. Those of a flat row are the row's.
        inner_roles = ("error", "label") if with_labels else ("error",)
        self._rename_nested = names.renamer((*_ANSWER_FIELDS, *inner_roles), is_row=False)
        self._rename_inner = names.renamer(inner_roles, is_row=False)
        self._flat_renamer = cache(partial(names.renamer, (*_ANSWER_FIELDS, "answer")))  # by question

    def find_answers(self, fields: Fields, named: Named, row: LogRow) -> WrittenAnswers:
        """A row's answers are in columns for each question, or else under `answers`, or else it is one itself."""
        if "answer_columns" in named:
            answers = {question: self._flat_answer(fields, question) for question in named["answer_columns"]}
            return {question: answer for question, answer in answers.items() if _has_content(answer)}
        nested = named.get("answers")
        if nested is None:
            return {row.question: self._flat_answer(fields, "")}
        by_question: dict[str | None, Named] = {}
        for question, answer in _by_question(nested, self._is_spreadsheet).items():
            try:
                if answer:
                    by_question[question] = self._rename_nested(answer)
            except ClefError as error:
                raise error.at(f"question {show(question)}") from None
        return by_question

    def _flat_answer(self, fields: Fields, question: str) -> Named:
        """The answer among a row's own fields, together with those of any object under the role `answer`."""
        rename = self._flat_renamer(question)
        answer = rename(fields)
        if "answer" in answer and isinstance(inner := as_object(answer["answer"], self._is_spreadsheet), Mapping):
            merged = {role: value for role, value in rename({**fields, **inner}).items() if role in _ANSWER_FIELDS}
            return merged | dict(self._rename_inner(inner))
        return answer

    def read_row(
        self, written: WrittenAnswers, row: LogRow, row_failure: Reported | None, is_calibrated: bool
    ) -> tuple[RowAnswers, list[Failure]]:
        """A row's answers by question, and its failures. A row that has no answer at all is one failure."""
        answers, failures = {}, []
        for question, fields in written.items():
            try:
                failure = reported_failure(fields["error"]) or row_failure if "error" in fields else row_failure
                outcome = self._failure(failure, fields) if failure else self._read_format(fields, is_calibrated)
            except ClefError as error:
                raise (error if question is None else error.at(f"question {show(question)}")) from None
            if type(outcome) is AnswerFormat:
                answers[question] = Answer(row, question, outcome, len(self.numbers) - outcome.size)
            else:
                failures.append(Failure(row, question, str(outcome)))
        if not written:
            failures.append(Failure(row, None, row_failure.reason if row_failure else "has no answer"))
        return answers, failures

    def _failure(self, failure: Reported, fields: Named) -> str:
        """The reason for a failure that is reported. It stands even beside an answer, which may be a fallback."""
        is_named = normalise_text(failure.field) in map(normalise_text, self._names.given.get("error", ()))
        is_doubtful = failure.may_mark_a_mistake and not is_named
        if is_doubtful and type(self._read_format(fields, is_calibrated=False)) is AnswerFormat:
            raise ClefError(
                f"it has an answer, but its {show(failure.field)} is {show(failure.value)}. If that means that the "
                f"request failed, pass {option('field', {'error': failure.field})}. If it is your own mark for a "
                f"wrong answer, pass {option('field', {'error': ''})}, and name the field that does report failures."
            )
        return failure.reason

    def _read_format(self, fields: Named, is_calibrated: bool) -> AnswerFormat | str:
        """Append an answer's numbers to `numbers`, and return its format. If it is no answer, return the reason."""
        is_cell = self._is_spreadsheet
        type_ = fields.get("type")
        if type_ not in TYPES and (type_ := _read_type(type_)) is not None and type_ not in TYPES:
            return f"has the type {show(type_)}, which is not noul, choice or score"
        has_noul = "noul" in fields and type_ in (None, "noul") and not is_blank(fields["noul"])
        if has_noul:
            type_ = "noul"

        keys, true_only = self._read_by_option(fields, "probabilities", type_), None
        if not keys and type_ in (None, "noul"):
            true_only = self._read_probability_of_true(fields)
        logits = self._read_by_option(fields, "logits", type_) if "logits" in fields else ()
        if has_noul := has_noul and true_only != "noul":
            self.numbers.append(as_number(fields["noul"], "noul", is_cell))
        choice = _option_named(fields["choice"], "'choice'") if "choice" in fields else None
        has_confidence, options = False, None
        if not (keys or true_only or logits):
            if choice is None:
                return "has no answer"
            # Only here does `confidence` count. Beside probabilities, each tool means another thing by it.
            has_confidence, options = not is_blank(fields.get("confidence")), _option_ids(fields, is_cell)
            if has_confidence:
                self.numbers.append(as_number(fields["confidence"], "confidence", is_cell))

        legend = _read_legend(fields["legend"], type_, is_cell) if "legend" in fields else None
        abstained = _read_abstained(fields["abstained"], is_cell) if "abstained" in fields else None
        decision = None
        # Without a calibration or --field, a field called `decision` is the user's own, and may even be the label.
        if "decision" in fields and (is_calibrated or self._names.is_given("decision")):
            decision = _option_named(fields["decision"], "'decision'")
        parts = (
            type_,
            keys,
            true_only,
            logits,
            has_noul,
            has_confidence,
            options,
            legend,
            choice,
            decision,
            abstained,
            is_calibrated,
            as_text(fields["question_hash"], is_cell) if "question_hash" in fields else None,
        )
        return self.formats.get(parts) or self._new_format(parts)

    def _new_format(self, parts: tuple[Any, ...]) -> AnswerFormat:
        written = self.formats[parts] = AnswerFormat(*parts)
        self._known.options.update(written.probabilities, written.logits, written.options or ())
        return written

    def _read_by_option(self, fields: Named, role: str, type_: str | None) -> tuple[Any, ...]:
        """Append the probabilities or the logits, and return their keys. Nothing but nulls or NaN counts as none."""
        given = fields.get(role)
        if type(given) is not dict:
            given = as_object(given, self._is_spreadsheet)
            if role == "probabilities" and type_ in (None, "noul") and not isinstance(given, list | Mapping):
                return ()  # one number is the probability of true
            given = _as_dict(given, role, _option_ids(fields, self._is_spreadsheet), type_)
        values = list(given.values())
        for value in values:
            if type(value) is not float or value != value:  # anything but a plain number needs a closer look
                if all(map(is_blank, values)):
                    return ()
                values = [as_number(value, role, self._is_spreadsheet) for value in values]
                break
        self.numbers.fromlist(values)
        return tuple(given)

    def _read_probability_of_true(self, fields: Named) -> str | None:
        """Append a noul's one number, and return the field that gave it."""
        for role in ("probabilities", "noul", "probability"):
            value = fields.get(role)
            if not is_blank(value) and not isinstance(as_object(value, self._is_spreadsheet), list | dict):
                self.numbers.append(as_number(value, role, self._is_spreadsheet))
                return role
        return None


def _has_content(answer: Named) -> bool:
    """A wide spreadsheet leaves a question's cells empty in the rows that were not asked it."""
    return any(not is_blank(answer.get(role)) for role in (*OUTCOME_ROLES, "error", "label"))


def _by_question(answers: Any, is_cell: bool) -> Mapping[str, Fields]:
    """The value of `answers` as an object of objects by question id."""
    if type(answers) is dict:
        for key, answer in answers.items():
            if type(answer) is not dict or type(key) is not str or not key.isascii():
                break
        else:
            return answers
    answers = as_object(answers, is_cell)
    if isinstance(answers, list):
        listed = [mapping(answer, "an answer") for answer in answers]
        questions = [name(pick(answer, "question_id", "id"), "a listed answer's 'question_id'") for answer in listed]
        if len(set(questions)) < len(questions):
            raise ClefError("'answers' lists a question twice.")
        return dict(zip(questions, listed, strict=True))
    by_question: dict[str, Fields] = {}
    for key, value in mapping({} if is_blank(answers) else answers, "'answers'").items():
        whole = name(key, "a question id")
        question, dot, rest = whole.partition(".")
        if dot and isinstance(value, str | Real | list):  # a data frame flattens it to answers.team.probabilities.sales
            by_question[question] = {**by_question.get(question, {}), rest: value}
        elif not is_blank(value):
            with at(f"question {show(whole)}"):
                by_question[whole] = mapping(as_object(value, is_cell), "an answer")
    return by_question


def _read_type(value: Any) -> str | None:
    """The type in its usual spelling, or as it is written if clef does not know it."""
    if isinstance(value, str):
        return TYPE_SPELLINGS.get(value) or TYPE_SPELLINGS.get(normalise_text(value), value.strip()) or None
    return None if is_blank(value) else type_name(value)


def _as_dict(values: Any, role: str, option_ids: tuple[str, ...] | None, type_: str | None) -> Mapping[Any, Any]:
    """A list needs its options' ids beside it, unless they are a score's levels."""
    if isinstance(values, Mapping):
        return values
    if is_blank(values) or values == []:
        return {}
    if isinstance(values, list) and option_ids is None and type_ == "score":
        option_ids = default_options("score", len(values))
    if not isinstance(values, list) or option_ids is None:
        raise ClefError(
            f"'{role}' must be an object by option id, or a list beside 'option_ids' or the field that "
            f"{option('field', {'options': 'NAME'})} names; found {show(values)}."
        )
    if len(values) != len(option_ids):
        raise ClefError(f"there are {len(option_ids)} option ids, but {len(values)} {role}.")
    if len(set(option_ids)) < len(option_ids):
        raise ClefError(f"an option id is given twice in {show(list(option_ids))}.")
    return dict(zip(option_ids, values, strict=True))


def _option_ids(fields: Named, is_cell: bool) -> tuple[str, ...] | None:
    options = as_object(fields.get("options"), is_cell)
    if not isinstance(options, list | dict) or not options:
        return None
    return tuple([name(option_id, "an option id") for option_id in options])


def _option_named(value: Any, what: str) -> str | None:
    return None if is_blank(value) else name(plain(value), what)


def _read_abstained(value: Any, is_cell: bool) -> bool | None:
    abstained = as_truth(value, is_cell)
    if abstained is None and not is_blank(value):
        raise ClefError(f"'abstained' must be true or false, found {show(value)}.")
    return abstained


def _read_legend(value: Any, type_: str | None, is_cell: bool) -> tuple[str, ...] | None:
    """A score's level texts. A legend that only numbers the levels gives an empty tuple."""
    legend = as_object(value, is_cell)
    if type_ not in (None, "score") or is_blank(legend) or not legend:
        return None
    if not isinstance(legend, dict | list | Mapping):
        raise ClefError(f"'legend' must give the text of each level, found {show(legend)}.")
    items = tuple(enumerate(legend) if isinstance(legend, list) else legend.items())
    is_all_text = all(type(text) is str for _, text in items)
    return _cached_legend_texts(items) if is_all_text else _legend_texts(items)


def _legend_texts(items: tuple[tuple[Any, Any], ...]) -> tuple[str, ...]:
    """A score's level texts from the items of its `legend`; empty if they are only the levels' numbers."""
    numbers = default_options("score", len(items))
    by_level = {str(level): text for level, text in items}
    if by_level.keys() != set(numbers):
        raise ClefError(f"'legend' must count its levels from 0, found {show(dict(items))}.")
    texts = level_texts([by_level[number] for number in numbers])
    return () if texts == numbers else texts


_cached_legend_texts = lru_cache(256)(_legend_texts)
