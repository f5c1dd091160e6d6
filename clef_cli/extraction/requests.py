"""Checking a SystemOne request, and resolving its labels to option ids."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from clef_cli.errors import ClefError, at, show
from clef_cli.files.rows import Fields, PathLike, Row, Source, parse_exactly, read_rows, regular_file, source_name
from clef_cli.schema.fields import RecordId, SeenIds, decoded, mapping, record_id, record_place
from clef_cli.schema.labels import LabelReader
from clef_cli.schema.questions import MAX_OPTIONS, MAX_QUESTIONS, NOUL_OPTIONS, Question, check_limit
from clef_cli.schema.roles import Pairs
from clef_cli.schema.targets import Resolver

_MEDIA = ("images", "image", "audio", "audios", "videos", "video")


@dataclass(frozen=True)
class Asked:
    question: Question  # with its options in the caller's order
    instructions: Any
    descriptions: dict[str, Any]  # by option id, for those that the request describes
    definition: Fields  # as it was given
    levels: tuple[str, ...] = ()  # a score's texts


@dataclass(frozen=True)
class Request:
    state: Any
    questions: list[Asked]
    carried: dict[str, Any]  # the category and the labels, as a record holds them
    id: RecordId = 0


class RequestReader:
    """From a source of any shape to checked requests."""

    def __init__(self, source: Source, questions: PathLike | Fields | None = None, field: Pairs = None) -> None:
        self.source = source
        self.settings: dict[str, Any] = {}
        self._labels, self._seen = LabelReader(), SeenIds()

    def rows(self) -> Iterator[Row]:
        rows = read_rows(self.source, "requests", parse_exactly)
        first = next(rows, None)
        if first is None:
            raise ClefError("there are no requests.", source_name(self.source, "requests"))
        return chain([first], rows)

    def check(self) -> None:
        if regular_file(self.source):
            for row in self.rows():
                self.read(row)

    def read(self, row: Row) -> Request:
        with at(*row.place):
            fields = row.fields(parse_exactly)
            given = record_id(fields)
        identifier = row.number if given is None else given
        with at(*record_place(row, identifier)):
            self._seen.add(identifier, row)
            return replace(read_request(fields, self._labels), id=identifier)


def read_request(fields: Fields, reader: LabelReader) -> Request:
    if media := [key for key in _MEDIA if fields.get(key)]:
        raise ClefError(f"the request has {' and '.join(media)}, but `clef extract` reads text only.")
    if "state" not in fields:
        hint = " This looks like a record, which `clef score` reads." if "hidden" in fields else ""
        raise ClefError(f"a request needs a 'state'.{hint}")
    listed = mapping(decoded(fields.get("questions"), parse_exactly), "'questions'")
    check_limit(len(listed), MAX_QUESTIONS, "questions")
    labelled = reader(fields)
    questions, expected, gold = [], {}, {}
    for identifier, definition in labelled.definitions.items():
        with at(f"question {show(identifier)}"):
            if definition.type is None or definition.options is None:
                raise ClefError("a question needs a 'type', and 'criteria' unless it is a noul.")
            question = Question(identifier, definition.type, definition.options)
            given = decoded(listed[identifier], parse_exactly)
            descriptions = _descriptions(question, decoded(given.get("criteria"), parse_exactly))
            questions.append(Asked(question, given.get("instructions"), descriptions, given, definition.levels))
            if identifier in labelled.labels:
                target = Resolver(question, definition.levels)(labelled.labels[identifier])
                if isinstance(target, int):
                    expected[identifier] = question.options[target]
                else:
                    gold[identifier] = {"probabilities": {question.options[i]: weight for i, weight in target.items()}}
    if not questions:
        raise ClefError("the request has no questions.")
    check_limit(sum(len(asked.question.options) for asked in questions), MAX_OPTIONS, "options")
    carried = {"category": labelled.category, "expected": expected or None, "gold": gold or None}
    return Request(fields["state"], questions, {key: value for key, value in carried.items() if value is not None})


def _descriptions(question: Question, criteria: Any) -> dict[str, Any]:
    if question.type == "noul":
        given = mapping(criteria or {}, "a noul's 'criteria'")
        if not given.keys() <= set(NOUL_OPTIONS):
            raise ClefError(f"a noul's 'criteria' may describe 'true' and 'false' only; found {show(list(given))}.")
        return dict(given)
    if isinstance(criteria, Mapping):
        return dict(zip(question.options, criteria.values(), strict=True))
    return dict(zip(question.options, criteria, strict=True)) if question.type == "score" else {}
