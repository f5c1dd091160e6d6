"""The labels of one row, in every form that data sets have."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from clef_cli.errors import ClefError, at, show, show_all, suggest
from clef_cli.files.rows import Fields, PathLike, read_object, source_name
from clef_cli.schema.fields import decoded, mapping, plain
from clef_cli.schema.questions import (
    NOUL_OPTIONS,
    Question,
    default_options,
    name,
    record_question_id,
    record_question_type,
    type_name,
)

LABEL_FIELDS = ("expected", "labels", "gold")


class Definition(NamedTuple):
    """What a row or a catalog says about a question. Any part may be missing."""

    type: str | None = None
    options: tuple[str, ...] | None = None
    levels: tuple[str, ...] = ()  # a score's texts

    def check(self, question: Question) -> None:
        """Refuse a predicted question that is not the one defined."""
        if self.type not in (None, question.type):
            raise ClefError(f"it is a {self.type} question here, but a {question.type} question in the predictions.")
        if self.options is not None and set(self.options) != set(question.options):
            raise ClefError(
                f"its options are {show_all(self.options)} here, but {show_all(question.options)} in the predictions."
            )


Definitions = dict[str, Definition]
UNDEFINED = Definition()


class LabelRow(NamedTuple):
    category: str | None
    definitions: Definitions  # of the questions that the row lists or labels
    labels: dict[str, Any]  # never None


class LabelReader:
    """Reads rows. Most repeat the same definitions, so each question's latest is remembered."""

    def __init__(self, catalog: Definitions | None = None) -> None:
        self._catalog = catalog
        self._latest: dict[str, tuple[Any, Definition]] = {}

    def __call__(self, fields: Fields) -> LabelRow:
        listed = decoded(fields.get("questions"))
        definitions, labels = ({}, {}) if listed is None else self._definitions(listed)
        for form in LABEL_FIELDS:
            if (given := fields.get(form)) is None:
                continue
            for key, label in mapping(decoded(given), f"'{form}'").items():
                if label is None:
                    continue
                identifier = str(key)
                if identifier in labels:
                    raise ClefError("there are two labels; give exactly one.", f"question {show(key)}")
                if listed is None:
                    definitions[identifier] = self._from_catalog(identifier)
                elif identifier not in definitions:
                    hint = suggest(identifier, definitions)
                    raise ClefError(f"'{form}' labels {show(key)}, which is not among the row's questions.{hint}")
                labels[identifier] = decoded(label) if form == "gold" else label
        category = fields.get("category")
        return LabelRow(None if category is None else _category(category), definitions, labels)

    def _definitions(self, listed: Any) -> tuple[Definitions, dict[str, Any]]:
        """The definitions of a `questions` field, and the labels inside them."""
        definitions, labels = {}, {}
        for key, given in (
            _by_id(listed) if isinstance(listed, list | tuple) else mapping(listed, "'questions'")
        ).items():
            identifier = str(key)
            if given is None:  # a data set's column that this row doesn't use
                continue
            try:
                given = given if type(given) is dict else mapping(decoded(given), "a question")
                definitions[identifier] = self._definition(identifier, given.get("type"), given.get("criteria"))
            except ClefError as error:
                raise error.at(f"question {show(key)}") from None
            if (label := given.get("label")) is not None:
                labels[identifier] = label
        return definitions, labels

    def _definition(self, identifier: str, kind: Any, criteria: Any) -> Definition:
        if kind is None and criteria is None:
            return self._from_catalog(identifier)
        if type(criteria) not in (list, dict, type(None)):
            criteria = decoded(plain(criteria))
        key = kind, type(criteria), tuple(criteria) if isinstance(criteria, list | dict) else criteria
        latest = self._latest.get(identifier)
        if latest is not None and latest[0] == key:
            return latest[1]
        definition = define(identifier, kind, criteria)
        if kind == "noul" or all(type(part) is str for part in criteria or ()):  # else 1 would pass for true
            self._latest[identifier] = key, definition
        return definition

    def _from_catalog(self, identifier: str) -> Definition:
        if self._catalog is None:
            return UNDEFINED
        if identifier not in self._catalog:
            hint = suggest(identifier, self._catalog)
            raise ClefError(f"the question {show(identifier)} is not in the --questions catalog.{hint}")
        return self._catalog[identifier]


def read_catalog(source: PathLike | Fields) -> Definitions:
    """An object of definitions by question id, bare or under `questions` as in a request."""
    fields = read_object(source, "a question catalog")
    inner = fields.get("questions")
    wrapped = isinstance(inner, Mapping) and not isinstance(inner.get("type"), str)
    with at(source_name(source, "questions")):
        return LabelReader()({"questions": inner if wrapped else fields}).definitions


def define(identifier: str, kind: Any, criteria: Any) -> Definition:
    kind = type_name(kind)
    if kind == "noul":
        return Definition(kind, NOUL_OPTIONS)
    if criteria is None:
        return Definition(kind)
    if kind == "score" and isinstance(criteria, list) and criteria:
        return Definition(kind, default_options(kind, len(criteria)), level_texts(criteria))
    if kind == "choice" and isinstance(criteria, list | Mapping):
        return Definition(kind, Question.checked(identifier, kind, criteria).options)
    shape = "a list of levels, lowest first" if kind == "score" else "a list of option ids, or an object keyed by them"
    raise ClefError(f"a {kind} question's 'criteria' must be {shape}; found {show(criteria)}.")


def _by_id(listed: list[Any] | tuple[Any, ...]) -> dict[str, Fields]:
    """A list of catalog ids, or of a record's questions, as the definitions that a request would have."""
    questions: dict[str, Fields] = {}
    for entry in listed:
        identifier = record_question_id(entry) if isinstance(entry, Mapping) else name(entry, "a question id")
        if identifier in questions:
            raise ClefError(f"the question {show(identifier)} is listed twice.")
        questions[identifier] = _as_definition(entry) if isinstance(entry, Mapping) else {}
    return questions


def _as_definition(entry: Fields) -> Fields:
    kind, options = record_question_type(entry), plain(entry.get("option_ids"))
    if kind == "score" and isinstance(options, list):
        options = list(default_options(kind, len(options)))
    return {"type": kind, "criteria": entry.get("criteria", options), "label": entry.get("label")}


def _category(value: Any) -> str:
    if isinstance(value, Mapping | list):
        raise ClefError(f"'category' must be a string, found {show(value)}.")
    return str(value)


def level_texts(levels: list[Any]) -> tuple[str, ...]:
    return tuple(level if isinstance(level, str) else orjson.dumps(level, default=str).decode() for level in levels)
