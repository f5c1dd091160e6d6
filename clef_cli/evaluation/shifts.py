"""How far one run's answers are from another's, and the records behind those numbers. No labels are needed."""

import math
from dataclasses import replace
from typing import TypedDict

import numpy as np

from clef_cli.evaluation.answer_rows import values_or_none
from clef_cli.evaluation.answer_stats import chosen_options, option_names
from clef_cli.evaluation.groupings import Groupings, Groups, grouping
from clef_cli.evaluation.measurements import Group, Measurements, Metric, by_name, count_metric
from clef_cli.ragged import Bools, Doubles
from clef_cli.schema.answers import LOG_FLOOR, TIE, Answers
from clef_cli.schema.hashes import TEXT_PREFIX

_LARGEST_ROUNDED_TO_ZERO = 0.005  # two decimals, the coarsest that servers give

_BAND_EDGES = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1)


class Shifts:
    """Each attribute has a value for every answer [N]. One that failed in either run can flip, but has no shift."""

    def __init__(
        self, base: Answers, new: Answers, groupings: Groupings, threshold: float | None, margin: float
    ) -> None:
        self.base, self.new, self.groupings = base, new, groupings
        layout = base.layout
        self.paired = ~base.failed & ~new.failed
        self.flipped = layout.max(chosen_options(base) != chosen_options(new))
        self.confident = margins(base) > margin + TIE
        self.shift = layout.max(abs(new.probabilities - base.probabilities))
        self.kl = _kl(base, new)
        with np.errstate(over="ignore"):
            self.logit_shift = layout.max(abs(new.logits - base.logits)).clip(max=np.finfo(float).max)  # or NaN
        self.crossed = None if threshold is None else _reaches(base, threshold) != _reaches(new, threshold)
        abstains = base.abstained is not None or new.abstained is not None
        self.abstention_changed = base.abstains != new.abstains if abstains else None

        was, now = (np.full(len(run), -1) if run.input_tokens is None else run.input_tokens for run in (base, new))
        self.tokens, self.tokens_known = (was, now), (was >= 0) & (now >= 0)
        self.tokens_differ = self.tokens_known & (was != now)

    def by(self, name: str) -> Measurements:
        """The measurements of the shifts, over the grouping of this name."""
        either = self.base.top_only | self.new.top_only
        answers = replace(self.base, top_only=either)
        return Measurements(self, answers, grouping(name), self.groupings[name], SHIFT_METRICS)


def margins(answers: Answers) -> Doubles:
    """The top probability less the next [N]."""
    others = answers.probabilities.copy()
    others[answers.layout.starts + answers.layout.argmax(others)] = 0
    return answers.confidence - answers.layout.max(others)


def _reaches(answers: Answers, threshold: float) -> Bools:
    """The answers [N] whose confidence reaches the threshold."""
    return (answers.confidence >= threshold) & ~answers.failed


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
    unknown = groups.contains_any(shifts.paired & ~shifts.tokens_known) | ~groups.contains_any(shifts.tokens_known)
    return np.where((found == 0) & unknown, np.nan, found)


def confident_flips(shifts: Shifts, groups: Groups) -> Doubles:
    """Flips where the base's margin was above the given one. Its top choice alone gives no margin."""
    unknown = groups.contains_any(shifts.base.top_only)
    return np.where(unknown, np.nan, groups.sum(shifts.flipped & shifts.confident))


def p99_shift(shifts: Shifts, groups: Groups) -> Doubles:
    """The 99th percentile, interpolated between its two neighbours as `numpy.quantile` does."""
    rows = np.flatnonzero(shifts.paired)
    rows = rows[np.argsort(shifts.shift[rows])]
    ranked, sizes = shifts.shift[rows[np.argsort(groups.of[rows], kind="stable")]], groups.sum(shifts.paired)
    places = np.cumsum(sizes) - sizes + 0.99 * (sizes - 1)
    found = np.interp(places, np.arange(len(ranked) + 1), np.append(ranked, 0))
    return np.where(sizes > 0, found, np.nan)


def _mean(shifts: Shifts, groups: Groups, values: Doubles) -> Doubles:
    """The mean of `values` in each group, over the answers that both runs gave."""
    return groups.sum(values * shifts.paired) / groups.sum(shifts.paired)


def _max(shifts: Shifts, groups: Groups, values: Doubles) -> Doubles:
    """The largest of `values` in each group, over the answers that both runs gave."""
    return np.where(groups.contains_any(shifts.paired), groups.max(np.where(shifts.paired, values, 0)), np.nan)


def _count(groups: Groups, kept: Bools | None) -> Doubles | None:
    """How many `kept` answers each group has; None if that was not measured."""
    return None if kept is None else groups.sum(kept)


SHIFT_METRICS: dict[str, Metric[Shifts]] = by_name(
    count_metric("n", "higher", lambda _, groups: groups.sum(np.ones(len(groups.of)))),
    count_metric("token_mismatches", "lower", token_mismatches, defined="where both runs give usage.input_tokens"),
    count_metric(
        "confident_flips", "lower", confident_flips, defined="where the base gives every option's probability"
    ),
    # Answers whose predicted option changed.
    count_metric("flips", "lower", lambda shifts, groups: groups.sum(shifts.flipped)),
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
    count_metric(
        "crossings", "lower", lambda shifts, groups: _count(groups, shifts.crossed), defined="with a threshold"
    ),
    # Answers that only one of the runs abstains from.
    count_metric(
        "abstention_flips",
        "lower",
        lambda shifts, groups: _count(groups, shifts.abstention_changed),
        defined="where a run's predictions have 'abstained'",
    ),
)


class Flip(TypedDict):
    id: str
    question: str
    base: str | None  # the predicted option; tied ones are joined by " = ", and a failed answer has none
    new: str | None
    base_margin: float | None  # the top probability less the next, if that is known
    new_margin: float | None


class Band(TypedDict):
    low: float  # of the base's confidence
    high: float
    n: int
    flips: int
    flip_rate: float


class TokenMismatch(TypedDict):
    id: str
    base: int
    new: int


class AnswerId(TypedDict):
    id: str
    question: str


class Findings(TypedDict):
    mismatched: list[TokenMismatch]
    reworded: list[str]  # the questions whose wording is not the base's
    other_texts: list[str]  # the records whose state is not the base's
    maxima: dict[str, AnswerId]  # by metric
    flips_by_confidence: list[Band]
    flipped: list[Flip]  # those that the base was surest of first


def findings(shifts: Shifts, overall: Group) -> Findings:
    """The records and questions behind a comparison's numbers."""
    return Findings(
        mismatched=_mismatched(shifts),
        reworded=_reworded(shifts),
        other_texts=_other_texts(shifts),
        maxima=_maxima(shifts, overall),
        flips_by_confidence=_bands(shifts),
        flipped=_flips(shifts),
    )


def _mismatched(shifts: Shifts) -> list[TokenMismatch]:
    """The records for which the two runs read different numbers of tokens."""
    rows = np.flatnonzero(shifts.tokens_differ)
    records, first = np.unique(shifts.base.record[rows], return_index=True)
    columns = zip(records.tolist(), *(tokens[rows[first]].tolist() for tokens in shifts.tokens), strict=True)
    return [TokenMismatch(id=shifts.base.record_ids[record], base=was, new=now) for record, was, now in columns]


def _reworded(shifts: Shifts) -> list[str]:
    """The ids of the questions whose wording differs between the runs."""
    rows = _differing_hashes(shifts, "question_hash")
    return sorted({shifts.base.identify(row)[1].id for row in rows})


def _other_texts(shifts: Shifts) -> list[str]:
    """The ids of the records whose state differs between the runs."""
    rows = _differing_hashes(shifts, "state_hash", TEXT_PREFIX)
    return list(dict.fromkeys(shifts.base.identify(row)[0] for row in rows))


def _differing_hashes(shifts: Shifts, name: str, prefix: str = "") -> list[int]:
    """The answers for which both runs have a hash that starts with `prefix`, but not the same one."""
    if name not in shifts.base.hashes or name not in shifts.new.hashes:
        return []
    pairs = enumerate(zip(shifts.base.hashes[name].texts(), shifts.new.hashes[name].texts(), strict=True))
    differing = ((row, was, now) for row, (was, now) in pairs if was != now and was and now)
    return [row for row, was, now in differing if was.startswith(prefix) and now.startswith(prefix)]


def _maxima(shifts: Shifts, overall: Group) -> dict[str, AnswerId]:
    """The answers at which `max_shift` and `max_logit_shift` occur."""
    places = {}
    for metric, values in (("max_shift", shifts.shift), ("max_logit_shift", shifts.logit_shift)):
        if metric in overall:
            record, question = shifts.base.identify(int(np.where(shifts.paired, values, -1).argmax()))
            places[metric] = AnswerId(id=record, question=question.id)
    return places


def _bands(shifts: Shifts) -> list[Band]:
    """The flip rate in each band of the base's confidence."""
    rows = ~shifts.base.failed
    band = np.searchsorted(_BAND_EDGES[1:-1], shifts.base.confidence[rows] + TIE)
    sizes, flips = np.bincount(band).tolist(), np.bincount(band, shifts.flipped[rows]).tolist()
    return [
        Band(low=_BAND_EDGES[i], high=_BAND_EDGES[i + 1], n=n, flips=int(flips[i]), flip_rate=flips[i] / n)
        for i, n in enumerate(sizes)
        if n
    ]


def _flips(shifts: Shifts) -> list[Flip]:
    """The answers whose prediction changed, with the base's largest margin first."""
    rows = np.flatnonzero(shifts.flipped)
    if not len(rows):
        return []
    runs = base, _ = shifts.base.take(rows), shifts.new.take(rows)
    columns = zip(
        map(base.identify, range(len(rows))),
        *(option_names(run, chosen_options(run)) for run in runs),
        *(values_or_none(margins(run), ~run.failed & ~run.top_only) for run in runs),
        strict=True,
    )
    flips = [
        Flip(id=record, question=question.id, base=was, new=now, base_margin=margin, new_margin=new_margin)
        for (record, question), was, now, margin, new_margin in columns
    ]
    return sorted(flips, key=lambda flip: -(flip["base_margin"] or 0))
