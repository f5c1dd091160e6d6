"""How far one run's answers are from another's. No labels are needed."""

from typing import TypedDict

import numpy as np

from clef_cli.evaluation.answers import Answers
from clef_cli.evaluation.metrics.definitions import Estimator, Metric, mean, total, undefined
from clef_cli.evaluation.metrics.groups import Groups, Runs
from clef_cli.ragged import Bools, Doubles


class Flip(TypedDict):
    id: str
    question: str
    base: str  # the top option; tied ones are joined by " = "
    new: str
    base_margin: float  # the top probability less the next
    new_margin: float


class Shifts:
    """Each attribute has a value for every answer [N]."""

    def __init__(self, base: Answers, new: Answers, threshold: float | None) -> None:
        self.base, self.new = base, new
        layout = base.layout
        self.flipped = layout.max(base.top != new.top)
        self.shift = layout.max(abs(new.probabilities - base.probabilities))
        with np.errstate(over="ignore"):
            self.logit_shift = layout.max(abs(new.logits - base.logits)).clip(max=np.finfo(float).max)  # or NaN
        self.crossed = None if threshold is None else (base.confidence >= threshold) != (new.confidence >= threshold)
        was, now = (np.zeros(len(base), bool) if run.abstained is None else run.abstained for run in (base, new))
        self.abstention_changed = None if base.abstained is None and new.abstained is None else was != now

    def flips(self) -> list[Flip]:
        """The flipped answers, those that the base was surest of first."""
        rows = np.flatnonzero(self.flipped)
        if not len(rows):
            return []
        base, new = self.base.take(rows), self.new.take(rows)
        asked = map(base.identify, range(len(rows)))
        columns = zip(asked, _tops(base), _tops(new), _margins(base).tolist(), _margins(new).tolist(), strict=True)
        flips = [
            Flip(id=record, question=question.id, base=was, new=now, base_margin=margin, new_margin=new_margin)
            for (record, question), was, now, margin, new_margin in columns
        ]
        return sorted(flips, key=lambda flip: -flip["base_margin"])


def _largest(groups: Groups, values: Doubles) -> Estimator:
    """NaN for a group in which any value is NaN. It is never resampled."""
    rows = groups.rows()
    return lambda _: Runs(groups.of[rows], len(groups)).reduce(np.maximum, values[None, rows], np.nan)


def _total_if_known(groups: Groups, kept: Bools | None) -> Estimator:
    return undefined(groups) if kept is None else total(groups, kept)


SHIFT_METRICS: list[Metric[Shifts]] = [
    Metric("n", "higher", lambda _, groups: total(groups), is_count=True),
    # Answers whose top option changed.
    Metric("flips", "lower", lambda shifts, groups: total(groups, shifts.flipped), is_count=True),
    Metric("flip_rate", "lower", lambda shifts, groups: mean(groups, shifts.flipped)),
    # An answer's shift is its largest change of a probability.
    Metric("max_shift", "lower", lambda shifts, groups: _largest(groups, shifts.shift)),
    Metric("mean_shift", "lower", lambda shifts, groups: mean(groups, shifts.shift)),
    # Defined only where both runs have every logit.
    Metric("max_logit_shift", "lower", lambda shifts, groups: _largest(groups, shifts.logit_shift)),
    # Answers that moved to the other side of the threshold.
    Metric("crossings", "lower", lambda shifts, groups: _total_if_known(groups, shifts.crossed), is_count=True),
    # Answers that only one of the runs abstains from.
    Metric(
        "abstention_flips",
        "lower",
        lambda shifts, groups: _total_if_known(groups, shifts.abstention_changed),
        is_count=True,
    ),
]


def _tops(answers: Answers) -> list[str]:
    tops: list[list[str]] = [[] for _ in range(len(answers))]
    options = np.flatnonzero(answers.top)
    rows = answers.layout.questions_of(options)
    for row, code in zip(rows.tolist(), answers.option_codes()[options].tolist(), strict=True):
        tops[row].append(answers.catalog.options[0][code])
    return [" = ".join(names) for names in tops]


def _margins(answers: Answers) -> Doubles:
    others = answers.probabilities.copy()
    others[answers.layout.starts + answers.layout.argmax(others)] = 0
    return answers.confidence - answers.layout.max(others)
