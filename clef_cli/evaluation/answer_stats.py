"""What each labelled answer contributes to the metrics. It is computed once, and groups only sum it."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clef_cli.evaluation.groupings import Groupings, Groups
from clef_cli.ragged import Bools, Doubles, Ints, Ragged
from clef_cli.schema.answers import LOG_FLOOR, TIE, Answers


class OptionOutcomes(NamedTuple):
    """The P options that are predicted or labelled, for precision and recall. Answers with tied labels are left out."""

    groups: Groups  # by option
    row: Ints  # [P], the answer
    predicted: Doubles  # [P], 1, or a share among tied options; 0 if the answer abstains
    labelled: Bools  # [P], false if the answer abstains


class PerAnswerStats:
    """With p an answer's probabilities and t its target, each attribute has a value for every answer [N]."""

    def __init__(self, answers: Answers, targets: Doubles, groupings: Groupings, bins: int, seed: int) -> None:
        self.answers, self.targets, self.groupings, self.bins, self.seed = answers, targets, groupings, bins, seed
        layout, p, t = answers.layout, answers.probabilities, targets
        self.best = top_options(layout, t)  # [O]
        self.chosen = chosen_options(answers)  # [O]

        failed = answers.failed
        self.answered = ~answers.abstains | failed  # a failure counts as wrong, not as an abstention
        self.predicted = self.answered & ~failed
        self.hit = self._credit(self.chosen)
        self.top_hit = self.hit if answers.decision is None else self._credit(answers.top) * ~failed

        self.floored = layout.max((p < LOG_FLOOR) & (t > 0)) & self.predicted & ~answers.top_only
        self.bin = np.minimum(bins - 1, (answers.confidence * bins).astype(np.int16))

        self.log_loss = log_loss(layout, p, t)
        self.brier = brier_score(layout, p, t)
        self.distance = layout.sum(abs(p - t)) / 2

    @cached_property
    def level_gap(self) -> Doubles:
        """The distance [N] between an answer's expected level and its label's. It means something only for scores."""
        layout = self.answers.layout
        return abs(layout.sum((self.answers.probabilities - self.targets) * layout.positions))

    @property
    def right(self) -> Bools:
        """The answers [N] that get full credit. A tie with a wrong option is not right."""
        return self.hit >= 1 - TIE

    @cached_property
    def ranked_nouls(self) -> tuple[Ints, Doubles, Bools]:
        """The predicted nouls whose label isn't tied, by rising P(true): their rows, P(true) and label."""
        first = self.answers.layout.starts  # a noul's first option is true
        lean = 2 * self.targets[first] - 1
        rows = np.flatnonzero(self.predicted & self.answers.of_type("noul") & (abs(lean) > TIE))
        rows = rows[np.argsort(self.answers.probabilities[first[rows]])]
        return rows, self.answers.probabilities[first[rows]], lean[rows] > 0

    @cached_property
    def outcomes(self) -> OptionOutcomes:
        """The options that each answer predicts or has as its label, marked with which of the two they are."""
        answers, layout, by_option = self.answers, self.answers.layout, self.groupings["option"]
        picked = layout.spread(layout.sum(self.best) == 1) & (self.chosen | self.best)
        row = np.arange(len(answers)).repeat(np.add.reduceat(picked, layout.starts))
        to_catalog = Ragged(answers.catalog.option_counts).starts[answers.question] - layout.starts
        of = self.groupings.options.of_catalog[np.flatnonzero(picked) + to_catalog[row]]
        listed = np.bincount(of, minlength=len(by_option)) > 0
        groups = replace(by_option, of=of, record=self.groupings.record[row], listed=listed)
        predicted = (self.answered / layout.sum(self.chosen).clip(1))[row]
        predicted *= self.chosen[picked]
        return OptionOutcomes(groups, row, predicted, self.best[picked] & self.answered[row])

    def _credit(self, options: Bools) -> Doubles:
        """The share of each answer's `options` [O] that are top options of its target."""
        layout = self.answers.layout
        return layout.sum(options & self.best) / np.maximum(layout.sum(options), 1.0)


def log_loss(layout: Ragged, probabilities: Doubles, targets: Doubles) -> Doubles:
    """Each answer's cross-entropy [N]."""
    return 0 - layout.sum(targets * np.log(np.maximum(probabilities, LOG_FLOOR)))  # a plain minus would give -0.0


def brier_score(layout: Ragged, probabilities: Doubles, targets: Doubles) -> Doubles:
    """Each answer's squared error [N], summed over its options."""
    return layout.sum((probabilities - targets) ** 2)


def top_options(layout: Ragged, targets: Doubles) -> Bools:
    """The options [O] that tie for the largest weight in their target."""
    return targets >= layout.spread(layout.max(targets) - TIE)


def chosen_options(answers: Answers) -> Bools:
    """What each answer predicts [O]: its decision, or else the options that tie for the top. A failed one has none."""
    layout, chosen = answers.layout, answers.top
    if answers.decision is not None:
        decision = layout.spread(answers.decision)
        chosen = np.where(decision < 0, chosen, layout.positions == decision)
    return chosen & ~layout.spread(answers.failed)


def option_names(answers: Answers, options: Bools) -> list[str | None]:
    """The names [N] of each answer's `options` [O], joined by " = " where they tie."""
    names: list[str | None] = [None] * len(answers)
    spelt = answers.catalog.options[0]
    rows = answers.layout.questions_of(np.flatnonzero(options))
    for row, code in zip(rows.tolist(), answers.option_codes()[options].tolist(), strict=True):
        names[row] = spelt[code] if names[row] is None else f"{names[row]} = {spelt[code]}"
    return names
