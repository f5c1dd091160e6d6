"""The ways in which answers are grouped, and sums over groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clef_cli.choices import By
from clef_cli.errors import ClefError, show
from clef_cli.evaluation.answers import Answers
from clef_cli.schema.questions import TYPES
from clef_cli.schema.ragged import Bools, Doubles, Ints

Kind = By | Literal["question_id"]  # "question" is keyed category/question; "question_id" pools the categories

REPORTED: tuple[By, ...] = ("overall", "type", "category", "question")


class Categories(NamedTuple):
    names: list[str]
    of_record: Ints  # [R], -1 for none


@dataclass(frozen=True)
class Groups:
    kind: Kind
    names: list[str]  # [G]; none is empty
    of: Ints  # [N], -1 for an answer that is in none
    record: Ints  # [N], numbered without gaps

    def __len__(self) -> int:
        return len(self.names)

    def rows(self, keep: Bools) -> Ints:
        """The kept answers, sorted by group."""
        return self._order[keep[self._order]]

    def holding(self, kept: Bools) -> Bools:
        """The groups [G] that have any of some answers."""
        return np.bincount(self.of[kept & (self.of >= 0)], minlength=len(self)) > 0

    def record_counts(self) -> Ints:
        group, record = self.of[self._order], self.record[self._order]
        first = (np.diff(group, prepend=-1) != 0) | (np.diff(record, prepend=-1) != 0)
        return np.bincount(group[first], minlength=len(self))

    @cached_property
    def _order(self) -> Ints:
        order = stable_order(self.of + 1)
        return order[np.count_nonzero(self.of < 0) :]


class Groupings:
    """Each kind of `Groups` of some answers, made when it is first asked for."""

    def __init__(self, answers: Answers, categories: Categories | None) -> None:
        self.answers = answers
        self._categories = categories or Categories([], np.full(len(answers.record_ids), -1))
        self._record = np.cumsum(np.diff(answers.record, prepend=answers.record[0]) != 0)
        self.records = int(self._record[-1]) + 1
        self._made: dict[Kind, Groups] = {}

    def __getitem__(self, kind: Kind) -> Groups:
        if kind not in self._made:
            self._made[kind] = Groups(kind, *self._names_and_members(kind), self._record)
        return self._made[kind]

    def _names_and_members(self, kind: Kind) -> tuple[list[str], Ints]:
        answers, categories = self.answers, self._categories.names
        if kind == "overall":
            return ["overall"], np.zeros(len(answers), np.int64)
        if kind == "type":
            present, members = np.unique(answers.catalog.types[answers.question], return_inverse=True)
            return [TYPES[i] for i in present], members
        ids, id_of = answers.catalog.ids
        category = self._categories.of_record[answers.record] if kind != "question_id" else -1
        question = id_of[answers.question] if kind != "category" else -1
        keys, members = np.unique((category + 1) * (len(ids) + 1) + (question + 1), return_inverse=True)
        parts = [
            ([categories[c - 1]] if c else []) + ([ids[q - 1]] if q else [])
            for c, q in (divmod(key, len(ids) + 1) for key in keys.tolist())
        ]
        names = _joined_names([part for part in parts if part])
        rank = {name: number for number, name in enumerate(names)}
        return names, np.array([rank["/".join(part)] if part else -1 for part in parts])[members]


class Runs:
    """Sums [..., n] values into [..., size] cells, given each value's cell in ascending order."""

    def __init__(self, cells: Ints, size: int) -> None:
        self._starts = np.flatnonzero(np.diff(cells, prepend=-1))
        self._present, self._size = cells[self._starts], size

    def sum(self, values: NDArray[Any]) -> Doubles:
        return self.reduce(np.add, values, 0)

    def reduce(self, operation: np.ufunc, values: NDArray[Any], empty: float) -> Doubles:
        cells = np.full((*values.shape[:-1], self._size), empty, np.float64)
        if len(self._starts):
            cells[..., self._present] = operation.reduceat(values, self._starts, axis=-1, dtype=np.float64)
        return cells


class Cells:
    """Groups split further by a key, such as a bin or an option. Only the cells that have a value exist."""

    def __init__(self, group: Ints, groups: int, key: Ints, keys: int) -> None:
        combined = group * keys + key
        self.order = stable_order(combined)  # values are given to `within` in this order
        first = np.diff(combined[self.order], prepend=-1) != 0
        self.group, self.key = np.divmod(combined[self.order][first], keys)
        self.within = Runs(np.cumsum(first) - 1, len(self.group))
        self.across = Runs(self.group, groups)


def stable_order(keys: Ints) -> Ints:
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")  # small types sort by radix


def _joined_names(parts: list[list[str]]) -> list[str]:
    named: dict[str, list[str]] = {}
    for part in parts:
        if (other := named.setdefault(name := "/".join(part), part)) is not part:
            both = " and ".join(" in category ".join(map(show, reversed(one))) for one in (other, part))
            raise ClefError(f"the questions {both} would both be reported as {show(name)}. Rename one of them.")
    return sorted(named)
