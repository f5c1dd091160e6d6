"""Checking the questions of a record, and their spans."""

from functools import lru_cache
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, show
from clef_cli.files.sources import Fields
from clef_cli.schema.catalog import level_texts
from clef_cli.schema.fields import is_whole, mapping, pick, plain
from clef_cli.schema.questions import (
    MAX_OPTIONS,
    MAX_QUESTIONS,
    Question,
    check_limit,
    default_options,
    record_question_id,
    record_question_type,
)

Span = list[int]


class Schema(NamedTuple):
    questions: list[Question]
    question_spans: list[Span]
    option_spans: list[Span]  # of all questions, in order
    levels: dict[str, tuple[str, ...]]
    question_hashes: dict[str, str]  # by question id, of those that have one


def read_schema(listed: Any, rows: int, *, vectors: bool) -> Schema:
    """A record's `questions`, over `rows` hidden rows. With `vectors`, each span is the one row of a vector."""
    if not isinstance(listed, list | tuple) or not listed:
        raise ClefError(f"'questions' must be a list of at least one question, found {show(listed)}.")
    check_limit(len(listed), MAX_QUESTIONS, "questions")
    schema, seen = Schema([], [], [], {}, {}), set()
    for number, given in enumerate(listed, 1):
        identifier: str | int = number
        try:
            identifier = record_question_id(mapping(given, "a question"))
            if identifier in seen:
                raise ClefError("two questions have this id.")
            seen.add(identifier)
            _add_question(schema, identifier, given, rows, vectors)
        except ClefError as error:
            raise error.at(f"question {show(identifier)}") from None
    return schema


def _add_question(schema: Schema, identifier: str, fields: Fields, rows: int, vectors: bool) -> None:
    question_type = record_question_type(fields)
    if question_type is None:
        raise ClefError("'question_type' is missing; it is noul, choice or score.")
    spans = plain(fields.get("option_spans"))
    if not isinstance(spans, list) or not spans:
        raise ClefError(f"'option_spans' must be a list of [start, end] pairs, found {show(spans)}.")
    check_limit(len(schema.option_spans) + len(spans), MAX_OPTIONS, "options")
    options = plain(fields.get("option_ids"))
    if (
        options is None and question_type != "choice" and not vectors
    ):  # sysone orders a noul's options the other way round
        options = list(default_options(question_type, len(spans)))
    if not isinstance(options, list):
        raise ClefError(f"'option_ids' must be a list with an id for each span, found {show(options)}.")
    if len(options) != len(spans):
        raise ClefError(f"there are {len(spans)} option spans, but {len(options)} option ids: {show(options)}.")
    textual = all(type(option) is str for option in options)
    question = (_remembered if textual else Question.checked)(identifier, question_type, tuple(options))

    schema.questions.append(question)
    if question_type == "score" and isinstance(levels := fields.get("criteria"), list) and len(levels) == len(spans):
        schema.levels[identifier] = level_texts(levels)
    if "question_hash" in fields and isinstance(fields["question_hash"], str):
        schema.question_hashes[identifier] = fields["question_hash"]
    schema.question_spans.append(_span(pick(fields, "question_span", "span"), rows, vectors, None))
    schema.option_spans.extend(
        [_span(span, rows, vectors, option) for span, option in zip(spans, question.options, strict=True)]
    )


_remembered = lru_cache(maxsize=256)(Question.checked)


def _span(given: Any, rows: int, one_row: bool, option: str | None) -> Span:
    span = given if type(given) is list else plain(given)
    if isinstance(span, list) and len(span) == 2:
        start, end = span
        if not (type(start) is int and type(end) is int) and all(map(is_whole, span)):
            start, end = span = [int(start), int(end)]
        if type(start) is int and type(end) is int and 0 <= start < end <= rows and (end == start + 1 or not one_row):
            return span
    rule = f"0 <= start < end <= {rows}" + (", covering one row, as a sysone head reads vectors" if one_row else "")
    what, place = ("'question_span'", ()) if option is None else ("the span", (f"option {show(option)}",))
    raise ClefError(f"{what} must be whole numbers [start, end] with {rule}; found {show(given)}.", *place)
