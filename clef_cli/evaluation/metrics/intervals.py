"""95% intervals from a bootstrap over records, and the ECE that chance alone gives."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from clef_cli.evaluation.metrics.definitions import Estimator, confidence_bins
from clef_cli.evaluation.metrics.groups import Groupings, Groups, Kind
from clef_cli.evaluation.metrics.terms import Terms
from clef_cli.ragged import Doubles

RESAMPLES = 1000
FEWEST_RECORDS = 5  # a smaller group's resamples are too alike to mean anything

_SIMULATIONS = 200
_VALUES_AT_ONCE = 1 << 17
_THREADS = 2

Intervals = dict[str, dict[str, list[float]]]  # by group, then by metric


class Bootstrap:
    """Whole records are resampled, because a record's questions are right or wrong together."""

    def __init__(self, groupings: Groupings, seed: int) -> None:
        self._groupings = groupings
        records, random = groupings.records, np.random.default_rng(seed)
        self._weights = np.empty((RESAMPLES, records), np.uint8)
        for weights in self._weights:
            weights[:] = np.bincount(random.integers(records, size=records), minlength=records)

    def intervals(self, kind: Kind, metrics: Iterable[str], estimator: Callable[[Kind, str], Estimator]) -> Intervals:
        groups = self._groupings[kind]
        table: Intervals = {name: {} for name in groups.names}
        enough = np.flatnonzero(groups.record_counts() >= FEWEST_RECORDS)
        names = list(metrics) if len(enough) else []

        def bounds(name: str) -> Doubles:
            estimate, step = estimator(kind, name), _step(len(groups.of))
            draws = np.empty((RESAMPLES, len(enough)))
            for start in range(0, RESAMPLES, step):
                draws[start : start + step] = estimate(self._weights[start : start + step].astype(float))[:, enough]
            return _middle_95(draws.T)

        with ThreadPoolExecutor(_THREADS) as pool:
            for name, found in zip(names, pool.map(bounds, names), strict=True):
                for group, (low, high) in zip(enough.tolist(), found.tolist(), strict=True):
                    if low == low:
                        table[groups.names[group]][name] = [low, high]
        return table


def widen_unanimous(intervals: Intervals, terms: Terms, groups: Groups) -> None:
    """Where all answers are right, or all wrong, so is every resample. Use the exact binomial bound there."""
    for found, records in zip(intervals.values(), groups.record_counts(terms.answered).tolist(), strict=True):
        if found.get("accuracy") in ([0, 0], [1, 1]):
            bound = 0.025 ** (1 / records)
            found["accuracy"] = [bound, 1.0] if found["accuracy"][0] else [0.0, 1 - bound]


@np.errstate(invalid="ignore")
def ece_floor(terms: Terms, groups: Groups, seed: int) -> Doubles:
    """The mean ECE [G] of a model with these confidences that is right exactly as often as it says."""
    rows, cells = confidence_bins(terms, groups)
    confidence, random = terms.answers.confidence[rows], np.random.default_rng(seed)
    expected, gaps, step = cells.within.sum(confidence), np.zeros(len(cells.group)), _step(len(rows))
    for start in range(0, _SIMULATIONS, step):
        right = random.random((min(step, _SIMULATIONS - start), len(rows))) < confidence
        gaps += abs(cells.within.sum(right) - expected).sum(0)
    floor: Doubles = cells.across.sum(gaps) / _SIMULATIONS / np.bincount(groups.of[rows], minlength=len(groups))
    return floor


def _step(size: int) -> int:
    return max(1, _VALUES_AT_ONCE // max(1, size))


def _middle_95(draws: Doubles) -> Doubles:
    """Each row's 2.5th and 97.5th percentile [G, 2], of the draws that are defined; NaN unless most are."""
    draws.sort()  # NaN goes last
    defined = np.count_nonzero(draws == draws, axis=1)
    tail = (0.025 * defined).astype(np.int64)
    bounds = np.take_along_axis(draws, np.stack([tail, defined - 1 - tail], axis=1), axis=1)
    return np.where(defined[:, None] > RESAMPLES / 2, bounds, np.nan)
