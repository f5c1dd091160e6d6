"""What each labelled answer contributes to the metrics. It is computed once; groups and resamples only sum it."""

from functools import cached_property

import numpy as np

from clef_cli.evaluation.answers import LOG_FLOOR, TIE, Answers
from clef_cli.ragged import Bools, Doubles


class Terms:
    """With p an answer's probabilities and t its target, each attribute has a value for every answer [N]."""

    def __init__(self, answers: Answers, targets: Doubles, bins: int) -> None:
        self.answers, self.targets, self.bins = answers, targets, bins
        layout, p, t = answers.layout, answers.probabilities, targets
        self.answered = np.ones(len(answers), bool) if answers.abstained is None else ~answers.abstained
        self.hit = layout.sum(answers.top & self.best) / layout.sum(answers.top)
        self.log_loss = 0 - layout.sum(t * np.log(np.maximum(p, LOG_FLOOR)))
        self.floored = layout.max((p < LOG_FLOOR) & (t > 0))
        gap = p - t
        self.distance = layout.sum(abs(gap)) / 2
        self.brier = layout.sum(gap * gap)
        self.level_gap = abs(layout.sum(gap * layout.positions))  # it means something for score questions
        self.bin = np.minimum(bins - 1, (answers.confidence * bins).astype(np.int64))

    @cached_property
    def best(self) -> Bools:
        """The options [O] that tie for the top of their target."""
        layout = self.answers.layout
        return self.targets >= layout.spread(layout.max(self.targets) - TIE)

    @property
    def right(self) -> Bools:
        """Full credit. A tie with a wrong option is not right."""
        return self.hit >= 1 - TIE
