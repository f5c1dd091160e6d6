"""A run's answers, as columns."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import orjson

from clef_cli.ragged import Bools, Doubles, Ints, Ragged, renumber
from clef_cli.schema.provenance import Origin, fingerprint
from clef_cli.schema.questions import TYPES, Question

Counts = dict[str, dict[str, int]]  # of answers and of labels: how many were read, and how many ended in each place

TIE = 1e-9
LOG_FLOOR = 1e-12

_PER_ANSWER = ("record", "question", "abstained", "decision", "top_only", "failed", "truncated", "input_tokens")


@dataclass(frozen=True)
class Catalog:
    """The distinct questions of a run, sorted, each with its options in canonical order."""

    questions: list[Question]

    @cached_property
    def option_counts(self) -> Ints:
        return np.array([len(question.options) for question in self.questions], np.int64)

    @cached_property
    def types(self) -> np.typing.NDArray[np.int8]:
        return np.array([TYPES.index(question.type) for question in self.questions], np.int8)

    @cached_property
    def ids(self) -> tuple[list[str], Ints]:
        """The distinct ids, and each question's place among them. One id may come with several sets of options."""
        return _numbered([question.id for question in self.questions])

    @cached_property
    def options(self) -> tuple[list[str], Ints]:
        """The distinct option ids, and the place among them of each option of each question."""
        return _numbered([option for question in self.questions for option in question.options])


class Categories(NamedTuple):
    names: list[str]
    of_record: Ints  # [R], -1 for none


class Column(NamedTuple):
    """One of the user's own fields, as text."""

    values: list[str]  # the distinct ones
    of: Ints  # [N], each answer's place among them; -1 where it has none

    def take(self, rows: Ints) -> "Column":
        return Column(self.values, self.of[rows])

    def texts(self) -> list[str | None]:
        """Each answer's value."""
        texts: list[str | None] = np.array([*self.values, None], object)[self.of].tolist()
        return texts


@dataclass(frozen=True)
class Answers:
    """A run's answers as arrays, where R counts records, N answers and O their options.

    They are sorted by record, question id and repeat, so that no result depends on the order of a file's lines. The
    repeats of one id are one record, which may therefore answer a question several times.
    """

    name: str
    origins: list[Origin]  # the distinct ones, of the rows that say anything
    record_ids: list[str]  # [R]
    catalog: Catalog
    record: Ints  # [N]
    question: Ints  # [N], into the catalog
    probabilities: Doubles  # [O]
    logits: Doubles  # [O], NaN where the file has none
    top_only: Bools  # [N], only the top option and its probability are known; the other options hold 0
    failed: Bools  # [N], there is no prediction and it counts as wrong; the probabilities are uniform
    truncated: Bools  # [N], its record's state was cut
    # Each of these is None if the run says nothing of the kind, and reports then leave it out.
    abstained: Bools | None = None  # [N]
    decision: Ints | None = None  # [N], the index of the option that was decided on; -1 for none
    input_tokens: Ints | None = None  # [N], of its record; -1 where unknown
    repeat: Column | None = None  # the name of its repeat
    columns: Mapping[str, Column] = field(default_factory=dict)  # those of the user's fields that were asked for
    # Those of "state_hash", "question_hash" and "fitted_on" that any prediction has.
    hashes: Mapping[str, Column] = field(default_factory=dict)
    ledger: Counts = field(default_factory=dict)  # where all that was read ended up

    @property
    def models(self) -> list[str]:
        return sorted({origin.model for origin in self.origins if origin.model is not None})

    def __len__(self) -> int:
        return len(self.record)

    @cached_property
    def layout(self) -> Ragged:
        return Ragged(self.catalog.option_counts[self.question])

    @cached_property
    def confidence(self) -> Doubles:
        return self.layout.max(self.probabilities)

    @cached_property
    def top(self) -> Bools:
        """The options [O] that tie for the top."""
        return self.probabilities >= self.layout.spread(self.confidence - TIE)

    @property
    def abstains(self) -> Bools:
        """Which answers [N] abstain. In a run that says nothing about abstaining, none does."""
        return np.zeros(len(self), bool) if self.abstained is None else self.abstained

    def of_type(self, type_: str) -> Bools:
        """The answers [N] to questions of this type."""
        found: Bools = self.catalog.types[self.question] == TYPES.index(type_)
        return found

    def option_codes(self) -> Ints:
        """Each option's place [O] in `catalog.options`."""
        return self.catalog.options[1][Ragged(self.catalog.option_counts).options_of(self.question)]

    def wordings(self) -> dict[str, list[str]]:
        """The distinct hashes of each question's wording, by question id, where the predictions have them."""
        found: dict[str, set[str]] = {}
        if column := self.hashes.get("question_hash"):
            known = column.of >= 0
            for question, code in set(zip(self.question[known].tolist(), column.of[known].tolist(), strict=True)):
                found.setdefault(self.catalog.questions[question].id, set()).add(column.values[code])
        return {identifier: sorted(found[identifier]) for identifier in sorted(found)}

    def identify(self, row: int) -> tuple[str, Question]:
        """An answer's record id and its question."""
        return self.record_ids[self.record[row]], self.catalog.questions[self.question[row]]

    def take(self, rows: Ints) -> "Answers":
        """The answers in `rows`, with every column cut to match."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        options = self.layout.options_of(rows)
        return replace(
            self,
            probabilities=self.probabilities[options],
            logits=self.logits[options],
            repeat=self.repeat and self.repeat.take(rows),
            columns={name: column.take(rows) for name, column in self.columns.items()},
            hashes={name: column.take(rows) for name, column in self.hashes.items()},
            **{name: values[rows] for name in _PER_ANSWER if (values := getattr(self, name)) is not None},
        )

    def abstaining_below(self, thresholds: Doubles | float) -> "Answers":
        """The same answers, abstaining wherever the confidence is below the threshold."""
        return replace(self, abstained=self.confidence < thresholds)

    def answering_all(self) -> "Answers":
        """The same answers, with none abstaining."""
        return replace(self, abstained=None)


@dataclass(frozen=True)
class Labels:
    """The labels of some of a run's answers. They fit any run that has the same rows."""

    rows: Ints  # [N], the labelled answers
    targets: Doubles  # [O], of those answers
    categories: Categories
    skipped: dict[str, int]
    skipped_questions: Sequence[str] = ()  # the ids of those whose failed or missing predictions were left out

    def digest(self, labelled: Answers) -> str:
        """A hash of all that the labels say, whatever their form and order."""
        (records, record), (questions, question) = renumber(labelled.record), renumber(labelled.question)
        names = [*self.categories.names, None]
        described = (
            labelled.record_ids
            if len(records) == len(labelled.record_ids)
            else [labelled.record_ids[i] for i in records.tolist()],
            np.array(names, object)[self.categories.of_record[records]].tolist(),
            [tuple(labelled.catalog.questions[i]) for i in questions.tolist()],
        )
        digest = hashlib.sha256(orjson.dumps(described))
        for column in (record.astype("<i8"), question.astype("<i8"), self.targets.astype("<f8", copy=False)):
            digest.update(column.data)
        return fingerprint(digest.hexdigest())


def _numbered(names: list[str]) -> tuple[list[str], Ints]:
    """The distinct names in order of appearance, and each name's index among them."""
    known: dict[str, int] = {}
    codes = np.array([known.setdefault(name, len(known)) for name in names], np.int64)
    return list(known), codes
