"""Means over groups, and their 95% intervals.

The interval extends Clopper and Pearson's, which it equals for a proportion with one answer per record, in two ways:

- A record's answers go together, so the sample counts as smaller by a design effect (as in Korn and Graubard's).
- Values may lie anywhere in a range. Each end is a quantile of the Beta distribution that has the mean and variance
  of the sample's mean after one more value is added at that end of the range. The added value stands for the rare,
  large mistake that a small sample has not met, which is what a bootstrap misses.
"""

from dataclasses import dataclass

import numpy as np

from clef_cli.evaluation.groupings import Groups
from clef_cli.ragged import Bools, Doubles

_TAIL = 0.025
_PRIOR = 0.2  # the weight, in mistakes, of the assumption that a record's answers are all right or all wrong
_GRID = np.linspace(-4, 4, 1025)
_QUANTILES_AT_ONCE = 64


@dataclass(frozen=True)
class Sample:
    """The values [N] that a metric is the weighted mean of."""

    values: Doubles | Bools
    weights: Doubles | Bools  # from 0 to 1
    low: float = 0  # the least and the most that a value could be
    high: float = 1
    stretch: float = 1  # 2 where the mean is of two halves that each estimate the metric, and their errors add up

    def mean(self, groups: Groups) -> Doubles:
        """The weighted mean in each group [G]."""
        return groups.sum(self.values * self.weights) / groups.sum(self.weights)

    def less(self, other: "Sample") -> "Sample | None":
        """This sample minus `other`, member by member; None unless both count the same members."""
        if not np.array_equal(self.weights, other.weights):
            return None
        differences = np.subtract(self.values, other.values, dtype=np.float64)
        return Sample(differences, self.weights, self.low - other.high, self.high - other.low, self.stretch)

    @np.errstate(invalid="ignore", divide="ignore")
    def interval(self, groups: Groups, fewest_records: int = 1) -> Doubles:
        """The 95% interval [G, 2] of the mean in each group; NaN for a group with too few records."""
        span, weights, mean = self.high - self.low or 1, self.weights.astype(np.float64), self.mean(groups)
        residuals = weights * (self.values - mean[groups.of]) / span
        effect = _design_effect(residuals, weights, groups, _PRIOR * (self.high / span) ** 2)
        sums = [groups.sum(terms) / effect for terms in (weights, weights**2, weights * residuals, residuals**2)]
        share = np.where(_records(weights, groups) >= fewest_records, (mean - self.low) / span, np.nan)
        ends = self.low + span * np.stack([_end(0, share, *sums), _end(1, share, *sums)], axis=1)
        stretched: Doubles = mean[:, None] + self.stretch * (ends - mean[:, None])
        return stretched.clip(self.low, self.high)


def _records(weights: Doubles, groups: Groups) -> Doubles:
    """How many records [G] have any weight in each group."""
    return groups.by_record.sum_groups(groups.by_record.sum(weights) > 0)


def _design_effect(residuals: Doubles, weights: Doubles, groups: Groups, prior: float) -> Doubles:
    """How many times [G] the mean's variance exceeds that of independent answers: from 1 to a record's size."""
    cells = groups.by_record
    squares = cells.sum(residuals**2)
    within = cells.sum_groups(squares)
    # A record's size, on average. The records with mistakes may be the larger ones, and then theirs is what counts.
    by_weight = cells.sum_groups(cells.sum(weights) ** 2) / groups.sum(weights**2)
    size = np.fmax(by_weight, cells.sum_groups(cells.sum(weights > 0) * squares) / within)
    freedom = _records(weights, groups) - 1
    few_records = (1 + 1 / freedom) * (1 + 1.21 / freedom + 1.6 / freedom**2) ** 2  # unbiased, times about (t / z)^2
    between = few_records * cells.sum_groups(cells.sum(residuals) ** 2)
    return np.where(freedom > 0, ((between + prior * size) / (within + prior)).clip(1, size), size)


def _end(added: int, share: Doubles, size: Doubles, squares: Doubles, cross: Doubles, spread: Doubles) -> Doubles:
    """One end [G] of the interval, on a scale of 0 to 1, where `added` is the value at that end.

    `share` is the mean. With w a weight and r = w (value - mean), the rest are the sums of w, w^2, w r and r^2.
    """
    mean = ((size * share + added) / (size + 1)).clip(0, 1)
    offset = share - mean
    variance = (spread + 2 * offset * cross + offset**2 * squares + (added - mean) ** 2) / (size + 1) ** 2
    total = mean * (1 - mean) / variance
    inside = (mean > 1e-12) & (mean < 1 - 1e-12)
    end: Doubles = mean.copy()
    end[inside] = _beta_quantile((mean * total)[inside], ((1 - mean) * total)[inside], abs(added - _TAIL))
    return end.clip(share, 1) if added else end.clip(0, share)


def _beta_quantile(a: Doubles, b: Doubles, chance: float) -> Doubles:
    """The `chance` quantile of each Beta(a, b) distribution.

    NumPy has no inverse Beta, so this integrates the density of the log-odds, which is smooth for any a and b.
    """
    pairs, place = np.unique(a.astype(np.float32) + 1j * b.astype(np.float32), return_inverse=True)
    quantiles = np.empty(len(pairs))
    for start in range(0, len(pairs), _QUANTILES_AT_ONCE):
        some = pairs[start : start + _QUANTILES_AT_ONCE, None].astype(np.complex128)
        a, b = some.real, some.imag
        odds = np.log(a / b) + np.sqrt(1 / a + 1 / a**2 + 1 / b + 1 / b**2) / 2 * np.sinh(_GRID)
        log_density = a * odds - (a + b) * (odds.clip(0) + np.log(1 + np.exp(-abs(odds))))
        density = np.exp(log_density - log_density.max(1, keepdims=True)) * np.cosh(_GRID)
        below = np.cumsum(density, 1) - density / 2
        below /= below[:, -1:]
        found = [np.interp(chance, shares, points) for shares, points in zip(below, odds, strict=True)]
        quantiles[start : start + _QUANTILES_AT_ONCE] = (1 + np.tanh(np.divide(found, 2))) / 2
    return quantiles[place]
