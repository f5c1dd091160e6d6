"""Columns that grow a chunk of rows at a time, and the few operations that joins need on them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.ragged import Ints


class Growing:
    """A column that no row has costs nothing."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: dict[str, list[tuple[int, NDArray[Any]]]] = {}
        self._codes: dict[str, dict[Any, int]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def put(self, name: str, values: NDArray[Any] | None) -> None:
        """Set a column for the rows of the current chunk."""
        if values is not None:
            self._parts.setdefault(name, []).append((self.size, values))

    def code(self, name: str, values: Iterable[Hashable] | None) -> None:
        """Set a column whose values repeat. Each is kept once, and a row holds its number; None is -1."""
        if values is not None:
            codes = self._codes.setdefault(name, defaultdict(count().__next__, {None: -1}))
            self.put(name, np.fromiter(map(codes.__getitem__, values), np.int32))

    def advance(self, rows: int) -> None:
        self.size += rows

    def get(self, name: str, absent: float = -1) -> NDArray[Any]:
        parts = self._parts.get(name)
        if not parts:
            return np.broadcast_to(absent, self.size)
        if len(parts) > 1 or len(parts[0][1]) < self.size:
            whole = np.full(self.size, absent, parts[0][1].dtype)
            for start, values in parts:
                whole[start : start + len(values)] = values
            parts[:] = [(0, whole)]
        return parts[0][1]

    def values(self, name: str, start: int = 0) -> list[Any]:
        """The distinct values of a coded column, by number."""
        codes = self._codes.get(name, {None: -1})
        return list(islice(reversed(codes), len(codes) - 1 - start))[::-1]


def distinct(*columns: Ints) -> tuple[list[int], Ints]:
    """The first row with each combination of some columns' values (-1 or more), and each row's combination."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        keys = keys * (int(column.max(initial=0)) + 2) + column + 1
    small = keys.astype(np.min_scalar_type(keys.max(initial=0)))  # small types sort by radix
    _, firsts, members = np.unique(small, return_index=True, return_inverse=True)
    return firsts.tolist(), members


def find(keys: Ints, among: Ints) -> Ints:
    """Each key's place in a sorted array; -1 if it is not there."""
    if not len(among):
        return np.full(len(keys), -1)
    places = np.minimum(np.searchsorted(among, keys), len(among) - 1)
    return np.where(among[places] == keys, places, -1)


def pick(values: Sequence[int] | NDArray[Any], places: Ints) -> Ints:
    """`values[places]`, and -1 where a place is -1."""
    picked: Ints = np.append(np.asarray(values, np.int64), -1)[places]
    return picked


def first_true(flags: NDArray[Any]) -> int | None:
    return int(flags.argmax()) if flags.any() else None
