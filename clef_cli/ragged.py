"""One value per option, for many questions at once. Questions are stacked, never padded."""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool]
Scalar = TypeVar("Scalar", bound=np.generic)


class Ragged:
    """Where each of N questions' options lie in a flat array [O]. Every question has at least one."""

    def __init__(self, counts: Ints) -> None:
        self.counts = counts
        self.starts = np.cumsum(counts) - counts
        self.size = int(counts.sum())

    @cached_property
    def positions(self) -> NDArray[np.int32]:
        """Each option's index within its question [O]."""
        return (np.arange(self.size) - self.spread(self.starts)).astype(np.int32)

    def spread(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Repeat each question's value [N] for each of its options [O]."""
        return values.repeat(self.counts)

    def sum(self, values: NDArray[Any]) -> Doubles:
        """Sum the options' values [O] within each question [N]."""
        sums: Doubles = np.add.reduceat(values, self.starts, dtype=np.float64)
        return sums

    def max(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """The largest of the options' values [O] within each question [N]."""
        return np.maximum.reduceat(values, self.starts)

    def argmax(self, values: NDArray[Any]) -> Ints:
        """The index of each question's first largest value [N]."""
        places = np.where(values == self.spread(self.max(values)), self.positions, self.size)
        first: Ints = np.minimum.reduceat(places, self.starts).astype(np.int64)
        return first

    def questions_of(self, options: Ints) -> Ints:
        """The question that each of some flat indices belongs to."""
        return np.searchsorted(self.starts, options, "right") - 1

    def options_of(self, questions: Ints) -> Ints:
        """The flat indices of some questions' options."""
        taken = Ragged(self.counts[questions])
        indices: Ints = taken.spread(self.starts[questions] - taken.starts)
        indices += np.arange(taken.size)
        return indices

    def softmax(self, logits: NDArray[Any], temperatures: Doubles | None = None) -> Doubles:
        """Each question's softmax in float64, after dividing its logits [O] by its temperature [N]."""
        with np.errstate(over="ignore"):  # logits far apart give -inf, whose weight is 0
            shifted = logits.astype(np.float64) - self.spread(self.max(logits))
            if temperatures is not None:
                shifted /= self.spread(temperatures)
        weights: Doubles = np.exp(shifted, out=shifted)
        weights /= self.spread(self.sum(weights))
        return weights


def renumber(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in ascending order, and each key's index among them."""
    return np.unique(keys, return_inverse=True)
