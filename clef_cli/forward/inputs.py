"""What a head is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Result = TypeVar("Result")


class Rows(Protocol):
    """A [T, H] array that is handed over piece by piece, so that a long record is never held whole."""

    def __len__(self) -> int: ...

    def copy_to(self, out: Floats, start: int) -> None:
        """Fill `out` with the rows from `start` on."""


@dataclass(frozen=True)
class Inputs:
    """One record. Spans are half-open ranges of `hidden`'s rows."""

    hidden: Rows  # [T, H]
    types: Ints  # [Q], rows of the head's type_embedding
    question_spans: Ints  # [Q, 2]
    option_spans: Ints  # [O, 2]
    option_counts: Ints  # [Q]
    lexical: Floats  # [O, H], each option's mean lm_head row; empty for a head that uses none


class ParallelMap(Protocol):
    """Calls independent tasks, on any threads, and returns their results in order."""

    def __call__(self, tasks: Iterable[Callable[[], Result]]) -> list[Result]: ...


Tap = Callable[[str, Floats], Floats]  # is shown each stage's values under the stage's name, and returns them


def run_in_sequence(tasks: Iterable[Callable[[], Result]]) -> list[Result]:
    """The `ParallelMap` that uses no other thread."""
    return [task() for task in tasks]


def untapped(_: str, values: Floats) -> Floats:
    """The `Tap` that records nothing. A head may skip stages that only another tap would need."""
    return values


class Head(Protocol):
    def __call__(
        self, batch: Sequence[Inputs], parallel_map: ParallelMap = run_in_sequence, tap: Tap = untapped
    ) -> Floats:
        """The logits [O] of every option in the batch, in order."""


def first_rows(counts: Ints) -> Ints:
    """Where each record's or question's rows start."""
    return np.cumsum(counts) - counts


def split_rows(x: Floats, counts: Ints) -> list[Floats]:
    """Views of x, with `counts` rows each."""
    return [x[end - size : end] for size, end in zip(counts.tolist(), np.cumsum(counts).tolist(), strict=True)]


def stack_spans(spans: Sequence[Ints], lengths: Ints) -> Ints:
    """Each record's spans [N, 2], as spans of the stacked states of records with these lengths."""
    stacked: Ints = np.concatenate(spans) + first_rows(lengths).repeat([len(own) for own in spans])[:, None]
    return stacked
