"""Choosing how to scale each question, by nested cross-validation over records.

The choice is made for each pool of answers. A question with enough labels is a pool, and the other questions of a
type form one together.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from clef_cli.evaluation.calibration.candidates import FEWEST_ANSWERS, METHODS, NONE, TYPE, candidates
from clef_cli.evaluation.calibration.evidence import FOLDS, Evidence
from clef_cli.evaluation.calibration.inputs_of_fit import FitInputs
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.answers import LOG_FLOOR, Answers
from clef_cli.schema.calibrated import Scalings
from clef_cli.schema.calibration import Scaling
from clef_cli.schema.questions import TYPES

_NEGLIGIBLE = 1e-4  # of log loss an answer


class Choice:
    alone: Bools  # [Q], the questions that are a pool by themselves
    methods: Ints  # [Q], into METHODS
    types: dict[str, Scaling]  # of the types that some question follows
    questions: dict[str, Scaling]  # of the questions that have their own
    held_out: Answers  # each under the method and the fit that did not see its fold

    def __init__(self, evidence: Evidence, inputs: FitInputs) -> None:
        self._evidence, self._inputs = evidence, inputs
        used, question = evidence.independent & inputs.scalable, evidence.question
        self.alone = (evidence.count(used) >= FEWEST_ANSWERS) & ~evidence.varies(evidence.type)
        self._pool = np.where(self.alone[question], len(TYPES) + np.cumsum(self.alone)[question], evidence.type)
        self._candidates = list(candidates(evidence, inputs, self.alone))

        losses, rows = self._losses(), np.arange(len(question))
        chosen = self._simplest(losses[:, evidence.fold, rows], used)
        # The same choice is made without each fold, so that the fold can judge it.
        by_fold = np.array([self._simplest(losses[:, i], used & (evidence.fold != i)) for i in range(FOLDS)])
        unseen = by_fold[evidence.fold, rows]
        chosen[~self._gains(self._held_out(unseen))] = NONE

        # An id that has several types is in several pools, and is scaled only if all of them are.
        self.methods = np.zeros(len(evidence.names), np.int64)
        self.methods[question] = chosen
        self.methods[evidence.varies(chosen) | (evidence.count(inputs.scalable) == 0)] = NONE
        method = self.methods[question]
        self.held_out = self._held_out(np.where(method == NONE, NONE, unseen))
        self.types, self.questions = {}, {}
        for candidate in self._candidates:
            for one, scaling in candidate.scalings(method):
                if candidate.method == TYPE:
                    self.types[one.type] = scaling
                else:
                    self.questions[one.id] = scaling

    def _losses(self) -> Doubles:
        """`Candidate.losses` for each method; NaN where it was not fitted."""
        losses = np.full((len(METHODS), FOLDS, len(self._pool)), np.nan)
        losses[NONE] = self._errors(self._evidence.answers)[0]
        for candidate in self._candidates:
            losses[candidate.method][:, candidate.rows] = candidate.losses
        return losses

    def _simplest(self, losses: Doubles, used: Bools) -> Ints:
        """For each answer's pool [N], the first method that no later one beats, judged by some answers."""
        # A type's temperature also reaches questions that have no labels, so it must help the type as a whole.
        helps_type = _is_gain(losses[NONE] - losses[TYPE], self._evidence.type, used)[self._evidence.type]
        by_method = list(losses)
        by_method[TYPE] = np.where(helps_type, losses[TYPE], np.nan)
        beaten = np.array([np.bincount(self._pool, np.isnan(one) & used) > 0 for one in by_method])
        for simple, elaborate in combinations(range(len(METHODS)), 2):
            beaten[simple] |= _is_gain(by_method[simple] - by_method[elaborate], self._pool, used)
        first: Ints = beaten.argmin(axis=0)[self._pool]
        return first

    def _held_out(self, method: Ints) -> Answers:
        """The answers under a method for each [N], as it was fitted without their folds."""
        answers = self._evidence.answers
        scalings = Scalings(np.full(len(answers), np.nan), np.ones(len(answers)), np.zeros(answers.layout.size))
        for candidate in self._candidates:
            candidate.hold_out(method, scalings)
        scaled = scalings.apply(self._inputs.source, answers.layout, answers.logits, answers.probabilities)
        return replace(answers, probabilities=scaled)

    def _gains(self, held_out: Answers) -> Bools:
        """Whether each answer's pool [N] has both a lower log loss and a lower Brier score than it had."""
        changes = (self._errors(held_out) - self._errors(self._evidence.answers)) * self._inputs.scalable
        log_loss, brier = (np.bincount(self._pool, change)[self._pool] for change in changes)
        return (log_loss < 0) & (brier < 0)

    def _errors(self, answers: Answers) -> Doubles:
        """The log loss and the Brier score [2, N]."""
        layout, p, t = answers.layout, answers.probabilities, self._evidence.targets
        return np.array([-layout.sum(t * np.log(np.maximum(p, LOG_FLOOR))), layout.sum((p - t) ** 2)])


def _is_gain(gains: Doubles, group: Ints, used: Bools) -> Bools:
    """Whether the mean gain of each group's used answers [N] is above its standard error. NaN is no gain."""
    gains, sizes = np.where(used, gains, 0), np.bincount(group, used).clip(1)
    mean = np.bincount(group, gains) / sizes
    variance = (np.bincount(group, gains * gains) / sizes - mean * mean).clip(0)
    found: Bools = mean > np.sqrt(variance / (sizes - 1).clip(1)) + _NEGLIGIBLE
    return found
