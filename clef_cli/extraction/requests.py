"""From a file of any shape to checked SystemOne requests, with their labels resolved to option ids."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import orjson

from clef_cli.errors import ClefError, at, option, show
from clef_cli.files.json_text import check_writable
from clef_cli.files.rows import TABLE_ROW, Fields, PathLike, Row, Source, parse_exactly, regular_file, source_name
from clef_cli.files.sources import is_folder
from clef_cli.schema.catalog import Definition, QuestionCatalog, by_id
from clef_cli.schema.fields import RecordId, SeenIds, decoded, is_blank, loose, mapping, plain, record_place
from clef_cli.schema.frames import Frame
from clef_cli.schema.labels import Known, LabelReader, categories
from clef_cli.schema.proposals import advice, field_names
from clef_cli.schema.questions import MAX_OPTIONS, MAX_QUESTIONS, NOUL_OPTIONS, Question, check_limit, name
from clef_cli.schema.roles import RESERVED, Pairs, Roles, check_used, read_roles
from clef_cli.schema.targets import resolver
from clef_cli.schema.unpacking import unpacked_chunks
from clef_cli.schema.values import as_text

_ROLES = ("id", "state", "label", "category", "rows")
_MEDIA = ("images", "image", "audio", "audios", "videos", "video", "assets")
_CLASHING = RESERVED | {
    "repeat",
    "error",
    "errors",
    "label",
    "category",
}  # a record or a prediction would misread these


@dataclass(frozen=True)
class Asked:
    question: Question  # with its options in the caller's order
    instructions: Any
    descriptions: dict[str, Any]  # by option id, for those that the request describes
    definition: Fields  # as it was given
    levels: tuple[str, ...]  # a score's texts


@dataclass(frozen=True)
class Request:
    id: RecordId
    state: Any
    questions: list[Asked]
    carried: dict[str, Any]  # the category, the labels and the user's other fields, as a record holds them


class RequestReader:
    """A row that has no questions of its own is asked those of the catalog."""

    def __init__(self, source: Source, questions: PathLike | Fields | None = None, field: Pairs = None) -> None:
        self.source = source
        self._catalog = None if questions is None else QuestionCatalog.read(questions)
        named = read_roles(field, _ROLES)
        # There is only one file, so a role's usual names never stand in for the one that is given.
        self._roles = Roles(named, {role: names[0] for role, names in named.items() if role != "rows"})
        self._unseen = set(self._roles.chosen)  # the roles whose given field no row has had yet
        self._known, self._seen = Known(), SeenIds()
        self._labels = LabelReader(self._roles, self._known, by_column=True)

    def rows(self) -> Iterator[Row]:
        """An empty source is refused, as a failed step earlier in a pipe leaves one."""
        chunks = unpacked_chunks(self.source, "requests", self._roles, parse_exactly, 1)
        first = next(chunks, None)
        if first is None:
            raise ClefError("there are no requests.", source_name(self.source, "requests"))
        return chain.from_iterable(chunk.rows() for chunk in chain([first], chunks))

    def check(self) -> None:
        """Read every row now, if the source can be read again."""
        if regular_file(self.source) or is_folder(self.source) or isinstance(self.source, list | tuple | dict):
            for row in self.rows():
                self.read(row)
            self._check_used(Frame([row.fields(parse_exactly)]))

    def read(self, row: Row) -> Request:
        identifier = None
        try:
            frame = Frame([row.fields(parse_exactly)], is_table=row.unit == TABLE_ROW)
            self._unseen -= {role for role in self._unseen if self._roles.has(frame, role)}
            if frame.is_table:  # each of its rows has every column
                self._check_used(frame)
            identifier = self._identify(row, frame)
            self._seen.add(identifier, row)
            return self._request(identifier, frame)
        except ClefError as error:
            raise error.at(*record_place(row, identifier)) from None

    def _check_used(self, frame: Frame) -> None:
        used = {role: name for role, name in self._roles.chosen.items() if role not in self._unseen}
        check_used(self._roles.named, [Roles({}, used)], field_names(frame))

    def _identify(self, row: Row, frame: Frame) -> RecordId:
        [given] = self._roles.ids(frame, None if row.key is None else [row.key]) or [None]
        if (
            given is None
            and (names := self._roles.names(frame, "id"))
            and (frame.is_table or "id" in self._roles.named)
        ):
            raise ClefError(f"its id, {show(names[0])}, is missing.")
        return row.number if given is None else given

    def _request(self, identifier: RecordId, frame: Frame) -> Request:
        [own] = frame.column("questions") or [None]
        if own is not None or "state" not in self._roles.named:  # else the user has said what the model is to see
            _refuse_media(frame.rows[0])
        if own is not None:
            frame.read.add("model")  # in a request's body it names the server's model, and is not the user's own
        state, listed = self._state(frame), self._listed(own)
        check_limit(len(listed), MAX_QUESTIONS, "questions")
        self._known.questions, self._labels.by_column = set(listed), own is None or frame.is_table
        frame = replace(frame, rows=[{**frame.rows[0], "questions": listed}])
        [labels], definitions, unsaid = self._labels(frame)
        if not labels or not definitions or not definitions[0]:
            raise ClefError("the request has no questions.")
        questions: list[Asked] = []
        targets: dict[str, dict[str, Any]] = {}
        for key, definition in definitions[0].items():
            with at(f"question {show(key)}"):
                questions.append(_asked(key, definition, decoded(listed[key], parse_exactly)))
                _add_label(targets, questions[-1], labels[key])
        check_limit(sum(len(asked.question.options) for asked in questions), MAX_OPTIONS, "options")
        [category] = categories(frame, self._roles, self._known) or [None]
        carried: dict[str, Any] = {} if category is None else {"category": category}
        carried |= targets if targets or unsaid else {"expected": None}  # null says "no label, on purpose"
        return Request(identifier, state, questions, carried | _own_fields(frame))

    def _state(self, frame: Frame) -> Any:
        [key] = self._roles.names(frame, "state") or ["state"]
        if not frame.has(key)[0]:
            if {"hidden", "questions"} <= frame.names:
                raise ClefError("a request needs a 'state'. This looks like a record, which `clef score` reads.")
            raise ClefError(f"a request needs a {show(key)}. {advice(frame, Roles({}), 'state')}")
        [state] = frame.get(key) or [None]
        if state is None and frame.is_table:
            raise ClefError(f"its state, {show(key)}, is empty.")
        check_writable(state, "the state")
        return state

    def _listed(self, own: Any) -> dict[str, Any]:
        """The row's questions by id, as a request has them."""
        if own is None and self._catalog is None:
            raise ClefError(f"the request has no 'questions'. To ask every row the same, pass {option('questions')}.")
        listed = {name(key, "a question id"): given for key, given in ({} if own is None else by_id(own)).items()}
        if self._catalog is not None:
            wanted = self._catalog.definitions if own is None else [key for key in listed if listed[key] == {}]
            listed |= {key: self._catalog.given_for(key) for key in wanted}
        return listed


def _refuse_media(fields: Fields) -> None:
    media = [key for key in _MEDIA if not is_blank(fields.get(key)) and plain(fields[key])]
    if isinstance(files := fields.get("files"), list) and any(str(file).startswith("data:") for file in files):
        media.append("files")  # llama.cpp's name for them
    if media:
        raise ClefError(f"the request has {' and '.join(media)}, but clef reads text only.")


def _asked(identifier: str, definition: Definition, given: Fields) -> Asked:
    if definition.type is None or definition.options is None:
        raise ClefError("a question needs a 'type', and 'criteria' unless it is a noul.")
    question = Question(identifier, definition.type, definition.options)
    given = {**{key: value for key, value in given.items() if key != "label"}, "type": question.type}
    check_writable({identifier: given}, "it")
    descriptions = _descriptions(question, decoded(given.get("criteria"), parse_exactly))
    levels = definition.levels or question.options if question.type == "score" else ()
    return Asked(question, given.get("instructions"), descriptions, given, levels)


def _descriptions(question: Question, criteria: Any) -> dict[str, Any]:
    if question.type == "noul":
        given = mapping(criteria or {}, "a noul's 'criteria'")
        if not given.keys() <= set(NOUL_OPTIONS):
            raise ClefError(f"a noul's 'criteria' may describe 'true' and 'false' only; found {show(list(given))}.")
        return dict(given)
    if isinstance(criteria, Mapping):
        return dict(zip(question.options, criteria.values(), strict=True))
    return dict(zip(question.options, criteria, strict=True)) if question.type == "score" else {}


def _add_label(targets: dict[str, dict[str, Any]], asked: Asked, label: Any) -> None:
    question = asked.question
    target = resolver(question, asked.levels)(label)
    if isinstance(target, int):
        text = question.options[target]
        is_ambiguous = asked.levels != question.options and text in map(loose, asked.levels)  # levels "1" to "5"
        targets.setdefault("expected", {})[question.id] = target if is_ambiguous else text
    elif target is not None:
        weights = {question.options[place]: weight for place, weight in target.items()}
        targets.setdefault("gold", {})[question.id] = {"probabilities": weights}


def _own_fields(frame: Frame) -> dict[str, Any]:
    """The fields that played no role. One with a name that clef uses becomes own_NAME."""
    fields, own = frame.rows[0], {}
    for key, value in fields.items():
        if key in frame.read:
            continue
        free = as_text(key) or ""
        while free in _CLASHING or (free != key and free in fields):
            free = f"own_{free}"
        own[free] = _plain_json(value)
    return own


def _plain_json(value: Any) -> Any:
    """The value itself, or its text if a line of JSON cannot hold it."""
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        return as_text(value)
    return value
