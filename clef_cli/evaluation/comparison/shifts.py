"""How far one run's answers are from another's. No labels are needed."""

import math
from dataclasses import replace

import numpy as np

from clef_cli.evaluation.metrics.groupings import Groupings, grouping
from clef_cli.evaluation.metrics.groups import Groups, stable_order
from clef_cli.evaluation.metrics.measurements import Measurements, Metric, by_name, counting
from clef_cli.evaluation.metrics.terms import chosen_options, flags
from clef_cli.ragged import Bools, Doubles
from clef_cli.schema.answers import LOG_FLOOR, TIE, Answers

_LARGEST_ROUNDED_TO_ZERO = 0.005  # two decimals, the coarsest that servers give


class Shifts:
    """Each attribute has a value for every answer [N]. One that failed in either run can flip, but has no shift."""

    def __init__(
        self, base: Answers, new: Answers, groupings: Groupings, threshold: float | None, margin: float
    ) -> None:
        self.base, self.new, self.groupings = base, new, groupings
        layout = base.layout
        self.paired = ~flags(base, base.failed) & ~flags(new, new.failed)
        self.flipped = layout.max(chosen_options(base) != chosen_options(new))
        self.confident = margins(base) > margin + TIE
        self.shift = layout.max(abs(new.probabilities - base.probabilities))
        self.kl = _kl(base, new)
        with np.errstate(over="ignore"):
            self.logit_shift = layout.max(abs(new.logits - base.logits)).clip(max=np.finfo(float).max)  # or NaN
        self.crossed = None if threshold is None else _reaches(base, threshold) != _reaches(new, threshold)
        abstains = base.abstained is not None or new.abstained is not None
        self.abstention_changed = flags(base, base.abstained) != flags(new, new.abstained) if abstains else None

        was, now = (np.full(len(run), -1) if run.input_tokens is None else run.input_tokens for run in (base, new))
        self.tokens, self.tokens_known = (was, now), (was >= 0) & (now >= 0)
        self.tokens_differ = self.tokens_known & (was != now)

    def by(self, name: str) -> Measurements:
        either = flags(self.base, self.base.top_only) | flags(self.new, self.new.top_only)
        answers = replace(self.base, top_only=either if either.any() else None)
        return Measurements(self, answers, grouping(name), self.groupings[name], SHIFT_METRICS)


def margins(answers: Answers) -> Doubles:
    """The top probability less the next [N]."""
    others = answers.probabilities.copy()
    others[answers.layout.starts + answers.layout.argmax(others)] = 0
    return answers.confidence - answers.layout.max(others)


def _reaches(answers: Answers, threshold: float) -> Bools:
    return (answers.confidence >= threshold) & ~flags(answers, answers.failed)


def _kl(base: Answers, new: Answers) -> Doubles:
    """sum p ln(p / q), for the base's p and the new run's q.

    A zero in q may be anything that rounds to zero: up to half of the run's least other probability. It is taken
    to be as near p as that allows, so rounding costs nothing, and losing a likely option still costs much.
    """
    layout, p, q = base.layout, base.probabilities, new.probabilities
    hidden = np.clip(q.min(where=q > 0, initial=1) / 2, LOG_FLOOR, _LARGEST_ROUNDED_TO_ZERO)
    q = np.where(q > 0, q, np.minimum(p, hidden))
    p, q = (values / layout.spread(layout.sum(values).clip(LOG_FLOOR)) for values in (p, q))
    return layout.sum(p * np.log(p.clip(LOG_FLOOR) / q.clip(LOG_FLOOR))).clip(0)


def token_mismatches(shifts: Shifts, groups: Groups) -> Doubles:
    """Records whose token counts differ. That none do is known only if every record has both counts."""
    rows = np.flatnonzero(shifts.tokens_differ)
    records = groups.split(groups.record[rows], rows)
    found = records.sum_groups(np.ones(len(records.group)))
    unknown = groups.holding(shifts.paired & ~shifts.tokens_known) | ~groups.holding(shifts.tokens_known)
    return np.where((found == 0) & unknown, np.nan, found)


def confident_flips(shifts: Shifts, groups: Groups) -> Doubles:
    """Flips where the base's margin was above the given one. Its top choice alone gives no margin."""
    unknown = groups.holding(flags(shifts.base, shifts.base.top_only))
    return np.where(unknown, np.nan, groups.sum(shifts.flipped & shifts.confident))


def p99_shift(shifts: Shifts, groups: Groups) -> Doubles:
    """The 99th percentile, interpolated between its two neighbours as `numpy.quantile` does."""
    rows = np.flatnonzero(shifts.paired)
    rows = rows[np.argsort(shifts.shift[rows])]
    ranked, sizes = shifts.shift[rows[stable_order(groups.of[rows])]], groups.sum(shifts.paired)
    places = np.cumsum(sizes) - sizes + 0.99 * (sizes - 1)
    found = np.interp(places, np.arange(len(ranked) + 1), np.append(ranked, 0))
    return np.where(sizes > 0, found, np.nan)


def _mean(shifts: Shifts, groups: Groups, values: Doubles) -> Doubles:
    return groups.sum(values * shifts.paired) / groups.sum(shifts.paired)


def _max(shifts: Shifts, groups: Groups, values: Doubles) -> Doubles:
    return np.where(groups.holding(shifts.paired), groups.max(np.where(shifts.paired, values, 0)), np.nan)


def _count(groups: Groups, kept: Bools | None) -> Doubles | None:
    return None if kept is None else groups.sum(kept)


SHIFT_METRICS: dict[str, Metric[Shifts]] = by_name(
    counting("n", "higher", lambda _, groups: groups.sum(np.ones(len(groups.of)))),
    counting("token_mismatches", "lower", token_mismatches, defined="where both runs give usage.input_tokens"),
    counting("confident_flips", "lower", confident_flips, defined="where the base gives every option's probability"),
    # Answers whose predicted option changed.
    counting("flips", "lower", lambda shifts, groups: groups.sum(shifts.flipped)),
    Metric("flip_rate", "lower", lambda shifts, groups: groups.sum(shifts.flipped) / np.bincount(groups.of)),
    Metric(
        "mean_kl",
        "lower",
        lambda shifts, groups: _mean(shifts, groups, shifts.kl),
        most=-math.log(LOG_FLOOR),
        needs_probabilities=True,
    ),
    # An answer's shift is its largest change of a probability.
    Metric("mean_shift", "lower", lambda shifts, groups: _mean(shifts, groups, shifts.shift), needs_probabilities=True),
    Metric("p99_shift", "lower", p99_shift, needs_probabilities=True),
    Metric("max_shift", "lower", lambda shifts, groups: _max(shifts, groups, shifts.shift), needs_probabilities=True),
    Metric(
        "max_logit_shift",
        "lower",
        lambda shifts, groups: _max(shifts, groups, shifts.logit_shift),
        most=math.inf,
        defined="where both runs have every logit",
    ),
    # Answers that moved to the other side of the threshold.
    counting("crossings", "lower", lambda shifts, groups: _count(groups, shifts.crossed), defined="with a threshold"),
    # Answers that only one of the runs abstains from.
    counting(
        "abstention_flips",
        "lower",
        lambda shifts, groups: _count(groups, shifts.abstention_changed),
        defined="where a run's predictions have 'abstained'",
    ),
)
