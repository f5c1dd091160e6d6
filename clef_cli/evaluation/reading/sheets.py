"""One file, read in one pass into columns: its rows, the user's own fields, and its labels."""

import hashlib
from collections.abc import Collection
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from clef_cli.errors import show
from clef_cli.evaluation.reading.forms import ANSWER_ROLES, named_questions
from clef_cli.evaluation.reading.growing import Growing
from clef_cli.evaluation.reading.reading_settings import Reading, Wanted
from clef_cli.files.rows import TABLE_ROW, Chunk, Fields, Source, parse, source_name
from clef_cli.schema.fields import checked_text, is_blank
from clef_cli.schema.frames import Frame, Values
from clef_cli.schema.labels import Known, LabelReader, RowLabels, categories
from clef_cli.schema.questions import name
from clef_cli.schema.roles import RESERVED, Roles
from clef_cli.schema.unpacking import unpacked_chunks
from clef_cli.schema.values import are_texts

_CHUNK_ROWS = 2048
_SAMPLE_ROWS = 20


class Sheet:
    """A file of labels. It has an entry for each question that a row labels or lists."""

    carries_answers = False

    def __init__(self, source: Source, role: str, reading: Reading, known: Known, wanted: Wanted) -> None:
        self.source, self.role, self.reading, self.known, self.wanted = source, role, reading, known, wanted
        self.name, self.unit = source_name(source, role), "line"
        unread = () if self.carries_answers else ANSWER_ROLES  # their names stay free for the labels
        self.roles = Roles({key: names for key, names in reading.roles.items() if key not in unread})
        self.label_reader: LabelReader | None = LabelReader(self.roles, known, by_column=True)
        self.sample = Frame([])  # the first rows, for messages
        self.ids: list[str | None] = []
        self.rows = Growing()  # number, repeat, category, truncated, input_tokens
        self.own = Growing()  # the wanted fields of the rows
        self.entries = Growing()  # row, question, definition, label
        self.unsaid: dict[int, str | None] = {}  # the rows that have no field for labels, and the question they name
        self._only_listing: dict[int, None] = {}  # those of them that list their questions
        self.names_questions = False  # if so, a row may hold just one of its record's questions

    def read(self) -> None:
        for chunk in unpacked_chunks(self.source, self.role, self.roles, parse, _CHUNK_ROWS):
            self._read(chunk)
        # Where other rows leave out the labels that they lack, a row that lists its questions may leave out all.
        if self.label_reader is not None and not self.label_reader.omits_labels:
            self.unsaid |= self._only_listing

    def place(self, row: int) -> tuple[str, ...]:
        return self._place(self.rows.get("number")[row], self.ids[row])

    def labels(self) -> list[Any]:
        """The distinct labels, by number."""
        keys = self.entries.values("label")
        return [key.label if type(key) is _Held else key if type(key) is str else key[1] for key in keys]

    @property
    def has_labels(self) -> bool:
        return not all(map(is_blank, self.labels()))

    def _place(self, number: int, identifier: str | None) -> tuple[str, ...]:
        return self.name, f"{self.unit} {number}", *([] if identifier is None else [f"record {show(identifier)}"])

    def _read(self, chunk: Chunk) -> None:
        self.unit = chunk.unit
        all_ids: Values = [None] * len(chunk.numbers)
        frame = Frame(chunk.fields(), lambda i: self._place(chunk.numbers[i], all_ids[i]), chunk.unit == TABLE_ROW)
        frame = self._unwrapped(frame)
        if not self.sample.rows:
            self.sample = Frame(list(islice(frame.rows, _SAMPLE_ROWS)), is_table=frame.is_table)
        if given := self.roles.ids(frame, chunk.keys):
            all_ids = given if are_texts(given) else [None if one is None else str(one) for one in given]
        ids, numbers, questions = all_ids, np.array(chunk.numbers), named_questions(frame, self.roles)
        if (kept := self._kept(frame, ids, questions)) is not None:
            frame, ids, numbers = frame.take(kept), [ids[i] for i in kept], numbers[kept]
            questions = questions and [questions[i] for i in kept]
        if not frame.rows:
            return
        self.ids += ids
        self.names_questions |= bool(questions)
        self.rows.put("number", numbers)
        repeats = self.roles.find(frame, "repeat")
        self.rows.code("repeat", repeats and frame.texts(repeats))
        inside_answers = self._add_answers(frame, questions)
        if self.label_reader is not None:
            self._add_labels(frame, questions, self.label_reader(frame, questions, inside_answers))
        if self.label_reader is not None or "category" in self.roles.named:
            self.rows.code("category", categories(frame, self.roles, self.known))
        self._add_own(frame)
        self.rows.advance(len(frame))

    def _unwrapped(self, frame: Frame) -> Frame:
        return frame

    def _kept(self, frame: Frame, ids: Values, questions: Values | None) -> list[int] | None:
        """The rows to read; None for all."""
        return None

    def _add_answers(self, frame: Frame, questions: Values | None) -> Values | None:
        """Returns each row's labels that stand inside its answers, if there are any."""
        return None

    def _add_labels(self, frame: Frame, questions: Values | None, found: RowLabels) -> None:
        for row in found.unsaid:
            listed = found.definitions[row] if found.definitions else None
            if not listed or _may_hold_labels(fields := frame.rows[row], listed):
                self.unsaid[self.rows.size + row] = questions[row] if questions else None
            elif "hidden" not in fields or "provenance" in fields:  # else 0.1.0 wrote it, and dropped null labels
                self._only_listing[self.rows.size + row] = None
        if not any(found.labels):
            return
        by_row: Values = (
            found.labels if set(map(type, found.labels)) == {dict} else [{**(row or {})} for row in found.labels]
        )
        rows = np.repeat(np.arange(len(frame), dtype=np.int32), list(map(len, by_row)))
        keys = list(chain.from_iterable(by_row))
        if not are_texts(list(set(keys))):
            keys = Frame(keys, lambda i: frame.place(rows[i])).each(_question_id, keys)
        labels = chain.from_iterable(map(dict.values, by_row))
        self.entries.put("row", rows + self.rows.size)
        self.entries.code("question", keys)
        self.entries.code("label", [label if type(label) is str else _label_key(label) for label in labels])
        if found.definitions:
            pairs = zip(found.definitions, by_row, strict=True)
            by_entry = (repeat(None, len(row)) if defined is None else defined.values() for defined, row in pairs)
            self.entries.code("definition", chain.from_iterable(by_entry))
        self.entries.advance(len(keys))

    def _add_own(self, frame: Frame) -> None:
        names = dict.fromkeys(self.wanted.names)
        if self.wanted.every:
            unread = (frame.names - frame.read - RESERVED) | ({"category"} & frame.names)
            names |= dict.fromkeys(key for key in [*frame.rows[0], *sorted(map(str, unread))] if key in unread)
        for key in filter(lambda key: isinstance(key, str), names):
            values = frame.peek(key)
            self.own.code(checked_text(key, "a field's name"), values and frame.texts(values))
        # A record has no state, so among its own fields `state` is more likely to be Texas.
        has_states = "state" in self.roles.named or "provenance" not in frame.names
        if self.wanted.states and has_states and (states := self.roles.find(frame, "state")):
            self.own.code("state", [_digest(text) if text else None for text in frame.texts(states)])
        self.own.advance(len(frame))


class _Held:
    """A key for a label that is an object."""

    __slots__ = ("label",)

    def __init__(self, label: Any) -> None:
        self.label = label


def _may_hold_labels(fields: Fields, questions: Collection[str]) -> bool:
    """Whether a row has an object by question under some other name."""
    others = (value for key, value in fields.items() if key not in ("questions", "answers", "state"))
    return any(isinstance(value, dict) and not value.keys().isdisjoint(questions) for value in others)


def _label_key(label: Any) -> Any:
    if type(label) in (int, float, bool):
        return type(label), label  # with the type, since True == 1
    return None if label is None else _Held(label)


def _question_id(key: Any) -> str | None:
    return None if key is None else name(key, "a question id")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
