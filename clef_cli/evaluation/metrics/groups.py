"""Groups of answers, and sums over them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clef_cli.ragged import Bools, Doubles, Ints, renumber


class Cells(NamedTuple):
    """Groups split further by a key, such as a bin or a record. Only the C cells that have a member exist."""

    of: Ints  # [N]
    group: Ints  # [C], ascending
    key: Ints  # [C]
    groups: int

    def sum(self, values: NDArray[Any]) -> Doubles:
        """[N] to [C]."""
        return sum_by(self.of, values, len(self.group))

    def sum_groups(self, values: NDArray[Any]) -> Doubles:
        """[C] to [G]."""
        return sum_by(self.group, values, self.groups)


@dataclass(frozen=True)
class Groups:
    """G groups of N members. The members are answers, or in the groups by option, answers' options."""

    names: list[str]  # [G]
    of: Ints  # [N]
    record: Ints  # [N]
    listed: Bools | None = None  # [G], those that a report lists; None for all
    parents: list[str] | None = None  # [G], the question that each option belongs to

    def __len__(self) -> int:
        return len(self.names)

    def sum(self, values: NDArray[Any]) -> Doubles:
        """[N] to [G]."""
        return sum_by(self.of, values, len(self))

    def max(self, values: Doubles) -> Doubles:
        """[N] to [G]. NaN for a group in which any value is NaN."""
        largest = np.full(len(self), -np.inf)
        np.maximum.at(largest, self.of, values)
        return largest

    def holding(self, kept: Bools) -> Bools:
        """The groups [G] that have any of some members."""
        return self.sum(kept) > 0

    def split(self, key: Ints, rows: Ints | slice = slice(None)) -> Cells:
        """The cells of all the members or of some `rows`, given a key for each."""
        keys = int(key.max(initial=0)) + 1
        present, of = renumber(self.of[rows] * keys + key)
        return Cells(of, present // keys, present % keys, len(self))

    @cached_property
    def by_record(self) -> Cells:
        return self.split(self.record)


def sum_by(group: Ints, values: NDArray[Any], groups: int) -> Doubles:
    if groups == 1:  # bincount is slow when every value goes to one place
        return np.array([values.sum(dtype=np.float64)])
    return np.bincount(group, values, groups).astype(np.float64, copy=False)  # it gives integers for no values


def stable_order(keys: Ints) -> Ints:
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")  # small types sort by radix
