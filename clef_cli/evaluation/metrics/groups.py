"""The ways in which answers are grouped, and sums over groups."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from clef_cli.choices import By
from clef_cli.errors import ClefError, show
from clef_cli.evaluation.answers import Answers, Categories
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.questions import TYPES

Kind = By | Literal["question_id"]  # "question" is keyed category/question; "question_id" pools the categories

REPORTED: tuple[By, ...] = ("overall", "type", "category", "question")


@dataclass(frozen=True)
class Groups:
    kind: Kind
    names: list[str]  # [G]; none is empty
    of: Ints  # [N], -1 for an answer that is in none
    record: Ints  # [N], numbered without gaps

    def __len__(self) -> int:
        return len(self.names)

    def rows(self, keep: Bools | None = None) -> Ints:
        """The kept answers, or all of them, sorted by group."""
        return self._order if keep is None else self._order[keep[self._order]]

    def holding(self, kept: Bools) -> Bools:
        """The groups [G] that have any of some answers."""
        return np.bincount(self.of[kept & (self.of >= 0)], minlength=len(self)) > 0

    def record_counts(self, keep: Bools | None = None) -> Ints:
        """How many records [G] the kept answers come from."""
        rows = self.rows(keep)
        group, record = self.of[rows], self.record[rows]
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
        category, question = self._categories.of_record[answers.record], id_of[answers.question]
        if kind == "category":
            return _named(category, lambda c: None if c < 0 else [categories[c]])
        if kind == "question_id":
            return _named(question, lambda q: [ids[q]])

        def category_and_question(key: int) -> list[str]:
            c, q = divmod(key, len(ids))
            return [ids[q]] if c < 0 else [categories[c], ids[q]]

        return _named(category * len(ids) + question, category_and_question)


class Runs:
    """Sums [..., n] values into [..., size] cells, given each value's cell in ascending order."""

    def __init__(self, cells: Ints, size: int) -> None:
        self._starts = np.flatnonzero(np.diff(cells, prepend=-1))
        self._present, self._size = cells[self._starts], size

    def sum(self, values: NDArray[Any]) -> Doubles:
        return self.reduce(np.add, values, 0)

    def reduce(self, operation: np.ufunc, values: NDArray[Any], empty: float) -> Doubles:
        present: Doubles = operation.reduceat(values, self._starts, axis=-1, dtype=np.float64)
        if len(self._present) == self._size:
            return present
        cells = np.full((*values.shape[:-1], self._size), empty, np.float64)
        cells[..., self._present] = present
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


def _named(keys: Ints, name_parts: Callable[[int], list[str] | None]) -> tuple[list[str], Ints]:
    """A group for each distinct key [N] that has a name: the sorted names, and each key's place among them."""
    distinct, members = np.unique(keys, return_inverse=True)
    parts, named = [name_parts(key) for key in distinct.tolist()], dict[str, list[str]]()
    for part in filter(None, parts):
        if (other := named.setdefault(name := "/".join(part), part)) is not part:
            both = " and ".join(" in category ".join(map(show, reversed(one))) for one in (other, part))
            raise ClefError(f"the questions {both} would both be reported as {show(name)}. Rename one of them.")
    rank = {name: place for place, name in enumerate(sorted(named))}
    return list(rank), np.array([rank["/".join(part)] if part else -1 for part in parts])[members]
