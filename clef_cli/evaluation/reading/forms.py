"""The forms that rows of predictions may take, brought to one: a row for each answer."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, compress, count, repeat
from numbers import Real
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, show
from clef_cli.files.rows import Fields
from clef_cli.schema.fields import is_blank, mapping, pick
from clef_cli.schema.frames import Frame, Values
from clef_cli.schema.questions import name
from clef_cli.schema.roles import Roles
from clef_cli.schema.values import are_texts

ANSWER_ROLES = ("answer", "type", "probabilities", "logits", "options", "choice", "confidence")

# A column named `error` may also say whether, or by how much, a sound answer is wrong.
_NO_FAILURE = re.compile(r"\s*(|none|null|nan|n/?a|ok|true|false|yes|no|\[\]|\{\}|[-+.,0-9e]+)\s*", re.IGNORECASE)


class AnswerRows(NamedTuple):
    frame: Frame  # a row for each answer
    rows: list[int]  # the row of the file's frame that each came from
    questions: Values  # None where the row names none
    are_flat: bool = False  # they are the file's own rows

    def take(self, indices: list[int]) -> "AnswerRows":
        if len(indices) == len(self.rows):
            return self
        rows, questions = [self.rows[i] for i in indices], [self.questions[i] for i in indices]
        return AnswerRows(self.frame.take(indices), rows, questions, self.are_flat)


def unwrapped(row: Fields) -> Fields:
    """A row with the response inside Workers AI's `result`, which may be doubled, moved up beside its id."""
    inner = row
    while inner.get("answers") is None and isinstance(inner.get("result"), dict | Mapping):
        inner = inner["result"]
    if inner is row or "answers" not in inner:
        return row
    own_id = {key: row.get(key) for key in ("id", "record_id")}
    return {**row, **inner, **(own_id if any(value is not None for value in own_id.values()) else {}), "result": None}


def failures(frame: Frame) -> dict[int, str]:
    """The rows that report an error, each with the words for it."""
    columns = [errors for key in ("error", "errors") if (errors := frame.column(key))]
    reported = (pair for errors in columns for pair in enumerate(errors) if pair[1])
    return {row: f"failed with {show(error)}" for row, error in reported if _is_failure(error)}


def named_questions(frame: Frame, roles: Roles) -> Values | None:
    """The question that each flat row names."""
    values = roles.find(frame, "question")
    return values and frame.texts([None if isinstance(value, dict | list) else value for value in values])


def answer_rows(frame: Frame, roles: Roles, questions: Values | None, known: Collection[str]) -> Iterator[AnswerRows]:
    """The answers in a family of columns for each question, or else under `answers`, or else the rows themselves."""
    everyone = list(range(len(frame)))
    if family := roles.questions_in(frame, ANSWER_ROLES, known):
        for question in family:
            yield _flat(frame.about(question), roles, everyone, [question] * len(frame))
        return
    nested = roles.find(frame, "answers")
    flat = everyone if nested is None else [row for row, answers in enumerate(nested) if answers is None]
    if nested is not None and len(flat) < len(frame):
        is_flattened = frame.is_table or bool(frame.family(roles.names(frame, "answers")[0]))
        yield _nested(frame, frame.objects(nested), is_flattened)
    if flat:
        yield _flat(
            frame.take(flat), roles, flat, [questions[row] for row in flat] if questions else [None] * len(flat)
        )


def _is_failure(error: Any) -> bool:
    return isinstance(error, dict | list) or (isinstance(error, str) and not _NO_FAILURE.fullmatch(error))


def _flat(frame: Frame, roles: Roles, rows: list[int], questions: Values) -> AnswerRows:
    def place(i: int) -> tuple[str, ...]:
        return frame.place(i) if questions[i] is None else (*frame.place(i), f"question {show(questions[i])}")

    inner = roles.find(frame, "answer")
    inner = inner and frame.objects(inner)
    if not inner or not any(isinstance(answer, dict | Mapping) for answer in inner):
        return AnswerRows(replace(frame, place=place), rows, questions, are_flat=True)
    pairs = zip(frame.rows, inner, strict=True)
    merged = [{**row, **answer} if isinstance(answer, dict | Mapping) else row for row, answer in pairs]
    return AnswerRows(replace(frame, rows=merged, place=place), rows, questions)


def _nested(frame: Frame, nested: Values, is_flattened: bool) -> AnswerRows:
    if set(map(type, nested)) != {dict} or is_flattened:
        nested = frame.each(partial(_by_question, is_flattened=is_flattened), nested)
    rows = list(chain.from_iterable(map(repeat, count(), map(len, nested))))
    keys, answers = list(chain.from_iterable(nested)), list(chain.from_iterable(map(dict.values, nested)))
    found = Frame(answers, lambda i: (*frame.place(rows[i]), f"question {show(keys[i])}"), frame.is_table)
    are_ids = are_texts(list(distinct := set(keys))) and None not in distinct
    questions = keys if are_ids else found.each(name, keys, repeat("a question id"))
    if set(map(type, answers)) == {dict}:
        return AnswerRows(found, rows, questions)
    found.rows = found.each(
        lambda answer: {} if answer is None else mapping(answer, "an answer"), found.objects(answers)
    )
    return AnswerRows(found, rows, questions).take(list(compress(count(), found.rows)))


def _by_question(answers: Any, is_flattened: bool) -> dict[Any, Any]:
    if isinstance(answers, list):
        listed = [mapping(answer, "an answer") for answer in answers]
        keys = [name(pick(answer, "question_id", "id"), "a listed answer's 'question_id'") for answer in listed]
        if len(set(keys)) < len(keys):
            raise ClefError("'answers' lists a question twice.")
        return dict(zip(keys, listed, strict=True))
    by_question: dict[Any, Any] = {}
    for key, value in mapping({} if is_blank(answers) else answers, "'answers'").items():
        question, dot, rest = str(key).partition(".")
        if is_flattened and dot and isinstance(value, str | Real):  # a data frame's answers.team.probabilities.sales
            by_question[question] = {**mapping(by_question.get(question, {}), "an answer"), rest: value}
        else:
            by_question[key] = value
    return by_question
