"""Definitions of questions, from a row's `questions` or from a catalog."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, at, option, show, show_all, suggest
from clef_cli.files.json_text import check_writable, parse_exactly
from clef_cli.files.rows import read_object
from clef_cli.files.sources import Fields, PathLike, source_name
from clef_cli.schema.fields import decoded, mapping, normalise_text, plain
from clef_cli.schema.questions import (
    NOUL_OPTIONS,
    Question,
    default_options,
    name,
    record_question_id,
    record_question_type,
    type_name,
)


@dataclass(frozen=True, eq=False)
class Definition:
    """What a row or a catalog says about a question. Any part may be missing.

    Definitions are compared by identity, which is quick however many options they have.
    """

    type: str | None = None
    options: tuple[str, ...] | None = None
    levels: tuple[str, ...] = ()  # a score's texts

    def check(self, question: Question) -> None:
        """Refuse a predicted question that is not the one defined."""
        if self.type not in (None, question.type):
            raise ClefError(f"it is defined as a {self.type}, but is a {question.type} question in the predictions.")
        if self.options is not None and set(self.options) != set(question.options):
            raise ClefError(
                f"its options are defined as {show_all(self.options)}, but are {show_all(question.options)} in the "
                "predictions."
            )

    def levels_with(self, legend: tuple[str, ...]) -> tuple[str, ...]:
        """A score's texts, from here or from a prediction's legend. The two must agree."""
        if self.levels and legend and list(map(_gist, self.levels)) != list(map(_gist, legend)):
            raise ClefError(
                f"its 'criteria' are {show_all(self.levels)}, but the prediction's 'legend' is {show_all(legend)}."
            )
        return self.levels or legend


Definitions = dict[str, Definition]
UNDEFINED = Definition()


class DefinitionReader:
    """Reads `questions` fields. Most repeat the same definitions, so those are remembered."""

    def __init__(self) -> None:
        self._latest: dict[Any, tuple[Fields, Definition]] = {}  # by question id, as it was written and as it was read
        self._remembered: dict[tuple[Any, ...], Definition] = {}  # by type and criteria

    def __call__(self, listed: Any) -> tuple[Definitions, dict[str, Any]]:
        """The definitions, and the labels inside them, null ones included."""
        definitions, labels = {}, {}
        for key, given in (listed if type(listed) is dict else by_id(listed)).items():
            latest = self._latest.get(key)
            if latest is not None and latest[0] == given:
                definitions[key] = latest[1]
            elif given is not None:  # a data set has null in a column that this row doesn't use
                identifier = name(key, "a question id")
                try:
                    given = given if type(given) is dict else mapping(decoded(given), "a question")
                    definitions[identifier] = self._definition(key, given)
                    if "label" in given:
                        labels[identifier] = given["label"]
                    elif "Label" in given:
                        raise ClefError("it has 'Label' for 'label'.")
                except ClefError as error:
                    raise error.at(f"question {show(key)}") from None
        return definitions, labels

    def _definition(self, key: Any, given: Fields) -> Definition:
        """Parse one question's type and criteria, through the caches."""
        type_, criteria = given.get("type"), given.get("criteria")
        if type_ is None and criteria is None:
            return UNDEFINED
        type_ = type_name(type_)
        if type(criteria) not in (list, dict, type(None)):
            criteria = decoded(plain(criteria))
        parts = tuple(criteria) if isinstance(criteria, list | dict) else ()
        if not all(type(part) is str for part in parts) or not (parts or criteria is None):
            return _define(type_, criteria)  # only text is remembered, since 1 == True
        signature = type_, type(criteria), parts
        if signature not in self._remembered:
            self._remembered[signature] = _define(type_, criteria)
        if type(key) is str and "label" not in given and criteria is given.get("criteria"):
            self._latest[key] = given, self._remembered[signature]
        return self._remembered[signature]


class QuestionCatalog(NamedTuple):
    """The file of `--questions`."""

    given: Fields  # by question id, as a request has them
    definitions: Definitions

    @classmethod
    def read(cls, source: PathLike | Fields) -> "QuestionCatalog":
        """An object of definitions by question id, bare or under `questions` as in a request."""
        fields = read_object(source, "a question catalog", parse_exactly)
        inner = fields.get("questions")
        given = inner if isinstance(inner, Mapping) and not isinstance(inner.get("type"), str) else fields
        with at(source_name(source, "questions")):
            given = {name(key, "a question id"): definition for key, definition in given.items()}
            return cls(given, DefinitionReader()(given)[0])

    def given_for(self, identifier: str) -> Any:
        """A question's definition as the catalog has it written."""
        if identifier not in self.definitions:
            hint = suggest(identifier, self.definitions)
            raise ClefError(f"the question {show(identifier)} is not in the catalog of {option('questions')}.{hint}")
        return self.given[identifier]


def by_id(listed: Any) -> Fields:
    """A `questions` field as an object by question id.

    It may also be a list of ids, or a record's list of questions.
    """
    listed = plain(decoded(listed, parse_exactly))
    if not isinstance(listed, list):
        return mapping(listed, "'questions'")
    questions: dict[str, Fields] = {}
    for entry in listed:
        identifier = record_question_id(entry) if isinstance(entry, Mapping) else name(entry, "a question id")
        if identifier in questions:
            raise ClefError(f"the question {show(identifier)} is listed twice.")
        questions[identifier] = _as_definition(entry) if isinstance(entry, Mapping) else {}
    return questions


def level_texts(levels: list[Any]) -> tuple[str, ...]:
    """A score's levels as text. A level may be any JSON value."""
    return tuple(map(_level_text, levels))


def _level_text(level: Any) -> str:
    if isinstance(level, dict | list | None):
        check_writable(level, "a level")
        return json.dumps(level, ensure_ascii=False, separators=(",", ":"))
    return name(level, "a level")


def _gist(level: str) -> str | None:
    """A level's text for comparison; None for a JSON object or array, which each writer formats in its own way."""
    return None if level.startswith(("{", "[")) else normalise_text(level)


def _define(type_: str, criteria: Any) -> Definition:
    """The options and levels that a type and its `criteria` give."""
    if type_ == "noul":
        return Definition(type_, NOUL_OPTIONS)
    if criteria is None:
        return Definition(type_)
    if type_ == "score" and isinstance(criteria, list) and criteria:
        numbers, texts = default_options(type_, len(criteria)), level_texts(criteria)
        return Definition(type_, numbers, () if texts == numbers else texts)
    if type_ == "choice" and isinstance(criteria, list | Mapping):
        return Definition(type_, Question.checked("", type_, criteria).options)
    shape = "a list of levels, lowest first" if type_ == "score" else "a list of option ids, or an object keyed by them"
    raise ClefError(f"a {type_} question's 'criteria' must be {shape}; found {show(criteria)}.")


def _as_definition(entry: Fields) -> Fields:
    """One of a record's questions, in the form that a request gives it."""
    type_, options = record_question_type(entry), plain(entry.get("option_ids"))
    if type_ == "score" and isinstance(options, list):
        options = list(default_options(type_, len(options)))
    label = {"label": entry["label"]} if "label" in entry else {}
    return {"type": type_, "criteria": entry.get("criteria", options), **label}
