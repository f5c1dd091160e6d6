"""From a file of any shape to checked SystemOne requests, with their labels resolved to option ids."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import orjson

from clef_cli.errors import ClefError, at, option, show
from clef_cli.files.json_text import check_writable, parse_exactly
from clef_cli.files.rows import Row
from clef_cli.files.sources import Fields, PathLike, Source, can_be_read_again
from clef_cli.logs import hints
from clef_cli.logs.labels import KnownNames, LabelReader
from clef_cli.logs.log_rows import LogRow, LogSource, read_category, read_id
from clef_cli.logs.names import RESERVED, FieldNames, Named
from clef_cli.logs.settings import Pairs, parse_roles
from clef_cli.logs.targets import target_resolver
from clef_cli.logs.values import as_text
from clef_cli.schema.catalog import Definition, QuestionCatalog, by_id
from clef_cli.schema.fields import RecordId, SeenIds, decoded, is_blank, mapping, normalise_text, plain, record_place
from clef_cli.schema.hashes import question_hash, state_hash
from clef_cli.schema.questions import MAX_OPTIONS, MAX_QUESTIONS, NOUL_OPTIONS, Question, check_limit, name

_ROLES = ("id", "state", "label", "category", "rows")
_MEDIA = ("images", "image", "audio", "audios", "videos", "video", "assets")
# A record or a prediction would misread a field of the user's that had one of these names.
_CLASHING = RESERVED | {"repeat", "error", "errors", "label", "category"}


@dataclass(frozen=True)
class RequestQuestion:
    """A question as a request asks it, with the wording that the model sees."""

    question: Question  # with its options in the caller's order
    instructions: Any
    descriptions: dict[str, Any]  # by option id, for those that the request describes
    definition: Fields  # as it was given
    levels: tuple[str, ...]  # a score's texts

    @property
    def question_hash(self) -> str:
        return question_hash(self.question, self.instructions, self.descriptions)


@dataclass(frozen=True)
class Request:
    id: RecordId
    state: Any
    questions: list[RequestQuestion]
    carried: dict[str, Any]  # the category, the labels and the user's other fields, as a record holds them

    @property
    def state_hash(self) -> str:
        return state_hash(self.state)


class RequestReader:
    """Reads and checks requests. A row that has no questions of its own is asked those of the catalog."""

    def __init__(self, source: Source, questions: PathLike | Fields | None = None, field: Pairs = None) -> None:
        self.source = source
        self._catalog = None if questions is None else QuestionCatalog.read(questions)
        self._given_names = parse_roles(field, _ROLES)
        self._rows = LogSource(source, "requests", self._given_names)
        self._all_names = FieldNames(
            self._given_names, (), is_spreadsheet=False
        )  # notes the names that any row has used
        self._seen = SeenIds()

    def rows(self) -> Iterator[Row]:
        """The source's rows. An empty source is refused, since a failed step earlier in a pipe leaves one."""
        rows = self._rows.rows(parse_exactly)
        first = next(rows, None)
        if first is None:
            raise ClefError("there are no requests.", self._rows.name)
        return chain([first], rows)

    def check(self) -> None:
        """Read every row now, if the source can be read again."""
        if can_be_read_again(self.source):
            for row in self.rows():
                self.read(row)
            self._check_names_used(row.fields(parse_exactly))

    def read(self, row: Row) -> Request:
        """Check one row, and give its request. An error names the row."""
        identifier = None
        try:
            fields = row.fields(parse_exactly)
            # Each row may have its own questions, and with them its own columns of labels.
            known = KnownNames()
            names = FieldNames(self._given_names, known.questions, row.is_spreadsheet, usual_too=False)
            named = names.renamer(("id", "state", "questions"))(fields)
            if row.is_spreadsheet:  # each of its rows has every column, so a wrong name need not wait for the last
                self._check_columns(fields, names)
            identifier = _identify(row, named, names)
            self._seen.add(identifier, row)
            request = self._request(identifier, fields, named, names, known)
        except ClefError as error:
            raise error.at(*record_place(row, identifier)) from None
        for role, used in names.used.items():
            self._all_names.used[role] |= used
        return request

    def _check_columns(self, fields: Fields, names: FieldNames) -> None:
        """Refuse a `--field` for the id or the state that names no column of this spreadsheet."""
        required = {role: given for role, given in self._given_names.items() if role in ("id", "state")}
        hints.check_names_used(required, [names], [fields])

    def _check_names_used(self, sample: Fields) -> None:
        """Refuse a `--field` that no row has used. `sample` is a row whose fields the error lists."""
        self._all_names.used["rows"] |= self._rows.rows_names_used
        hints.check_names_used(self._given_names, [self._all_names], [sample])

    def _request(
        self, identifier: RecordId, fields: Fields, named: Named, names: FieldNames, known: KnownNames
    ) -> Request:
        """Read a row's state, questions and labels, and the other fields that its record will carry."""
        own_questions = named.get("questions")
        if own_questions is not None or "state" not in self._given_names:  # else the user has said what is to be seen
            _refuse_media(fields)
        state, listed = _state(fields, named, names), self._listed(own_questions)
        check_limit(len(listed), MAX_QUESTIONS, "questions")
        known.questions.update(listed)
        named_labels = {**names.label_renamer(by_column=True)(fields), "questions": listed}
        labels, has_label_field = LabelReader(names, known).read_row(named_labels, LogRow(self._rows.name))
        if not labels:
            raise ClefError("the request has no questions.")
        questions: list[RequestQuestion] = []
        targets: dict[str, dict[str, Any]] = {}
        for key, label in labels.items():
            assert key is not None
            with at(f"question {show(key)}"):
                questions.append(_asked(key, label.definition, decoded(listed[key], parse_exactly)))
                _add_label(targets, questions[-1], label.value)
        check_limit(sum(len(asked.question.options) for asked in questions), MAX_OPTIONS, "options")
        category = read_category(named_labels.get("category"), names.is_spreadsheet)
        carried: dict[str, Any] = {} if category is None else {"category": category}
        carried |= {"expected": None} if has_label_field and not targets else targets  # null: no label, on purpose
        read = {key for key, role in names.columns.items() if role != "truth"}
        if own_questions is not None:
            read.add("model")  # in a request's body it names the server's model, and is not the user's own
        return Request(identifier, state, questions, carried | _own_fields(fields, read))

    def _listed(self, own: Any) -> dict[str, Any]:
        """The row's questions by id, as a request has them."""
        if own is None and self._catalog is None:
            raise ClefError(f"the request has no 'questions'. To ask every row the same, pass {option('questions')}.")
        listed = {name(key, "a question id"): given for key, given in ({} if own is None else by_id(own)).items()}
        if self._catalog is not None:
            wanted = self._catalog.definitions if own is None else [key for key in listed if listed[key] == {}]
            listed |= {key: self._catalog.given_for(key) for key in wanted}
        return listed


def _identify(row: Row, named: Named, names: FieldNames) -> RecordId:
    """A request's id. A row without one goes by its number, unless the file has ids and this one is missing."""
    identifier = read_id(named, row.key, names)
    if identifier is not None:
        return identifier
    expected = names.given.get("id") or (list(names.used["id"]) if row.is_spreadsheet else [])
    if any(expected):
        raise ClefError(f"its id, {show(expected[0])}, is missing.")
    return row.number


def _state(fields: Fields, named: Named, names: FieldNames) -> Any:
    """A request's state, which must be present and be plain JSON."""
    key = names.given.get("state", ["state"])[0]
    if "state" not in named:
        if "hidden" in fields and "questions" in fields:
            raise ClefError("a request needs a 'state'. This looks like a record, which `clef score` reads.")
        hint = hints.describe_fields([fields], names.is_spreadsheet, ["state", "rows"])
        raise ClefError(f"a request needs a {show(key)}. {hint}")
    if named["state"] is None and names.is_spreadsheet:
        raise ClefError(f"its state, {show(key)}, is empty.")
    check_writable(named["state"], "the state")
    return named["state"]


def _refuse_media(fields: Fields) -> None:
    """Refuse a request with images, audio or video, which would otherwise be ignored silently."""
    media = [key for key in _MEDIA if not is_blank(fields.get(key)) and plain(fields[key])]
    if isinstance(files := fields.get("files"), list) and any(str(file).startswith("data:") for file in files):
        media.append("files")  # llama.cpp's name for them
    if media:
        raise ClefError(f"the request has {' and '.join(media)}, but clef reads text only.")


def _asked(identifier: str, definition: Definition, given: Fields) -> RequestQuestion:
    """Check that a question is fully defined, and gather its wording."""
    if definition.type is None or definition.options is None:
        raise ClefError("a question needs a 'type', and 'criteria' unless it is a noul.")
    question = Question(identifier, definition.type, definition.options)
    given = {**{key: value for key, value in given.items() if key != "label"}, "type": question.type}
    check_writable({identifier: given}, "it")
    descriptions = _descriptions(question, decoded(given.get("criteria"), parse_exactly))
    levels = definition.levels or question.options if question.type == "score" else ()
    return RequestQuestion(question, given.get("instructions"), descriptions, given, levels)


def _descriptions(question: Question, criteria: Any) -> dict[str, Any]:
    """Each option's description from a question's `criteria`, by option id."""
    if question.type == "noul":
        given = mapping(criteria or {}, "a noul's 'criteria'")
        if not given.keys() <= set(NOUL_OPTIONS):
            raise ClefError(f"a noul's 'criteria' may describe 'true' and 'false' only; found {show(list(given))}.")
        return dict(given)
    if isinstance(criteria, Mapping):
        return dict(zip(question.options, criteria.values(), strict=True))
    return dict(zip(question.options, criteria, strict=True)) if question.type == "score" else {}


def _add_label(targets: dict[str, dict[str, Any]], asked: RequestQuestion, label: Any) -> None:
    """Store a label in `targets` as a record holds it: one option under `expected`, or weights under `gold`."""
    question = asked.question
    target = target_resolver(question, asked.levels).target(label)
    if isinstance(target, int):
        text = question.options[target]
        is_ambiguous = asked.levels != question.options and text in map(
            normalise_text, asked.levels
        )  # levels "1" to "5"
        targets.setdefault("expected", {})[question.id] = target if is_ambiguous else text
    elif target is not None:
        weights = {question.options[place]: weight for place, weight in target.items()}
        targets.setdefault("gold", {})[question.id] = {"probabilities": weights}


def _own_fields(fields: Fields, read: set[str]) -> dict[str, Any]:
    """The fields that played no role. One with a name that clef uses becomes own_NAME."""
    own = {}
    for key, value in fields.items():
        if key in read:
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
