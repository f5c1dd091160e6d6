"""A run's answers, as columns."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from clef_cli.schema.calibration import Calibration
from clef_cli.schema.questions import TYPES, Question
from clef_cli.schema.ragged import Bools, Doubles, Ints, Ragged

Item = TypeVar("Item", bound=Hashable)

TIE = 1e-9
LOG_FLOOR = 1e-12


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


@dataclass(frozen=True)
class Answers:
    """Sorted by record and question id, so that no result depends on the order of a file's lines."""

    name: str
    models: list[str]
    record_ids: list[str]  # [R]
    catalog: Catalog
    record: Ints  # [N]
    question: Ints  # [N], into the catalog
    probabilities: Doubles  # [O]
    logits: Doubles  # [O], NaN where the file has none
    abstained: Bools | None  # [N]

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

    def of_type(self, kind: str) -> Bools:
        found: Bools = self.catalog.types[self.question] == TYPES.index(kind)
        return found

    def option_codes(self) -> Ints:
        """Each option's place [O] in `catalog.options`."""
        return self.catalog.options[1][Ragged(self.catalog.option_counts).options_of(self.question)]

    def identify(self, row: int) -> tuple[str, Question]:
        return self.record_ids[self.record[row]], self.catalog.questions[self.question[row]]

    def take(self, rows: Ints) -> "Answers":
        options = self.layout.options_of(rows)
        return replace(
            self,
            record=self.record[rows],
            question=self.question[rows],
            probabilities=self.probabilities[options],
            logits=self.logits[options],
            abstained=None if self.abstained is None else self.abstained[rows],
        )

    def raw_logits(self) -> Doubles:
        """The logits, or the log-probabilities of answers that have none."""
        return np.where(np.isnan(self.logits), np.log(np.maximum(self.probabilities, LOG_FLOOR)), self.logits)

    def tempered(self, temperatures: Doubles) -> "Answers":
        """With probabilities from the raw logits, for each answer whose temperature [N] is not NaN."""
        new = self.layout.softmax(self.raw_logits(), temperatures)
        return replace(self, probabilities=np.where(np.isnan(new), self.probabilities, new))

    def by_type(self, values: Mapping[str, float]) -> Doubles:
        """A value [N] for each answer's type, or NaN."""
        return np.array([values.get(kind, np.nan) for kind in TYPES], np.float64)[self.catalog.types[self.question]]

    def abstaining_below(self, thresholds: Doubles | float) -> "Answers":
        return replace(self, abstained=self.confidence < thresholds)

    def answering_all(self) -> "Answers":
        return replace(self, abstained=None)

    def calibrated(self, calibration: Calibration) -> "Answers":
        calibration.check_heads(self.models)
        tempered = self.tempered(self.by_type(calibration.temperatures))
        if calibration.thresholds is None:
            return tempered.answering_all()  # stored abstentions were decided on other probabilities
        thresholds = np.array([calibration.threshold(question.id) for question in self.catalog.questions])
        return tempered.abstaining_below(thresholds[self.question])


def number(items: Iterable[Item], known: dict[Item, int]) -> Ints:
    """Each item's number in `known`, which gives a new item the next one."""
    return np.array([known.setdefault(item, len(known)) for item in items], np.int64)


def _numbered(names: list[str]) -> tuple[list[str], Ints]:
    known: dict[str, int] = {}
    codes = number(names, known)
    return list(known), codes
