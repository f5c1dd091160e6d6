"""Choosing how to scale each question, by nested cross-validation over records.

The choice is made for each pool of answers. A question with enough labels is a pool, and the other questions of a
type form one together.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, combinations_with_replacement
from typing import Literal, get_args

import numpy as np

from clef_cli.calibration.calibration_set import FOLDS, CalibrationSet
from clef_cli.calibration.fit_inputs import FitInputs
from clef_cli.calibration.regression import BIASES, DROP, SHARPNESS, Regression
from clef_cli.evaluation.answer_stats import brier_score, log_loss
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.answers import Answers
from clef_cli.schema.calibrated import Scalings
from clef_cli.schema.calibration import Scaling
from clef_cli.schema.questions import TYPES, Question

Method = Literal["none", "type", "temperature", "biases"]
METHODS: tuple[Method, ...] = get_args(Method)
NONE, TYPE, TEMPERATURE, WITH_BIASES = range(len(METHODS))

FEWEST_ANSWERS = 50  # independent ones, for any fit
FEWEST_AN_OPTION = 10  # on average; with fewer, biases do more harm than good

_PRECISION, _FOLD_PRECISION = 1e-13, 1e-4
_LOWEST_FLOOR = 1e-300

_NEGLIGIBLE = 1e-4  # of log loss an answer


class Candidate:
    """One method, fitted to each group of some answers: `rows` [M], which have equal `keys` [M] within a group."""

    def __init__(self, method: int, rows: Ints, keys: Ints, data: CalibrationSet, inputs: FitInputs) -> None:
        self.method, self.rows, self._data, self._highest_floor = method, rows, data, inputs.highest_floor
        self._group, self._fold = np.unique(keys, return_inverse=True)[1], data.fold[rows]
        examples, used = inputs.examples.take(rows), data.independent[rows]
        regression = Regression(examples, self._group, examples.layout.counts[0] if method == WITH_BIASES else 0)
        self._fitted = regression.fit(used, regression.start, _PRECISION)
        self._without = np.empty((FOLDS, *self._fitted.shape))
        # Row i holds each answer's loss under a fit that saw neither fold i nor the answer's own fold.
        self.losses = np.empty((FOLDS, len(rows)))
        for i, j in combinations_with_replacement(range(FOLDS), 2):
            in_i, in_j = self._fold == i, self._fold == j
            parameters = regression.fit(used & ~in_i & ~in_j, self._fitted, _FOLD_PRECISION)
            losses = regression.losses(parameters)
            np.copyto(self.losses[i], losses, where=in_j)
            np.copyto(self.losses[j], losses, where=in_i)
            if i == j:
                self._without[i] = parameters

    def scalings(self, method: Ints) -> Iterator[tuple[Question, Scaling]]:
        """For each group in which `method` [N] chooses this candidate: one of its questions, and its whole fit."""
        chosen = method[self.rows] == self.method
        groups, first = np.unique(self._group[chosen], return_index=True)
        for parameters, row in zip(self._fitted[groups], self.rows[chosen][first].tolist(), strict=True):
            _, question = self._data.answers.identify(row)
            values = parameters[BIASES].tolist()
            biases = dict(zip(question.options, values, strict=True)) if values else None
            yield question, Scaling(float(1 / parameters[SHARPNESS]), float(self._floors(parameters)), biases)

    def hold_out(self, method: Ints, into: Scalings) -> None:
        """Give the answers whose `method` [N] is this one the scalings that were fitted without their folds."""
        chosen = method[self.rows] == self.method
        rows, parameters = self.rows[chosen], self._without[self._fold[chosen], self._group[chosen]]
        into.temperatures[rows], into.floors[rows] = 1 / parameters[:, SHARPNESS], self._floors(parameters)
        if self.method == WITH_BIASES:
            into.biases[self._data.answers.layout.options_of(rows)] = parameters[:, BIASES].ravel()

    def _floors(self, parameters: Doubles) -> Doubles:
        """Convert the fitted `drop` to a floor, by sharpness * ln floor = sharpness * ln highest_floor - drop."""
        floors = self._highest_floor * np.exp(-parameters[..., DROP] / parameters[..., SHARPNESS])
        return np.maximum(floors, _LOWEST_FLOOR)


def candidates(data: CalibrationSet, inputs: FitInputs, alone: Bools) -> Iterator[Candidate]:
    """Fit each method wherever there are enough labels for it.

    `alone` [Q] marks the questions that may have their own.
    """
    answers, question, options = data.answers, data.question, data.answers.layout.counts
    used, is_alone = data.independent & inputs.scalable, alone[question]
    of_type, of_question = np.bincount(data.type, used)[data.type], data.count(used)[question]
    with_biases = is_alone & ~data.varies(answers.question)[question] & (of_question >= FEWEST_AN_OPTION * options)
    plans = [
        (TYPE, data.type, of_type >= FEWEST_ANSWERS),
        (TEMPERATURE, question, is_alone & (of_question < of_type)),  # else it would be its type's
        *((WITH_BIASES, question, with_biases & (options == count)) for count in np.unique(options[with_biases])),
    ]
    for method, keys, kept in plans:
        if len(rows := np.flatnonzero(kept & inputs.scalable)):
            yield Candidate(method, rows, keys[rows], data, inputs)


class MethodSelection:
    """The scaling method that cross-validation chooses for each question, and the fitted scalings."""

    alone: Bools  # [Q], the questions that are a pool by themselves
    methods: Ints  # [Q], into METHODS
    types: dict[str, Scaling]  # of the types that some question follows
    questions: dict[str, Scaling]  # of the questions that have their own
    held_out: Answers  # each under the method and the fit that did not see its fold

    def __init__(self, data: CalibrationSet, inputs: FitInputs) -> None:
        self._data, self._inputs = data, inputs
        used, question = data.independent & inputs.scalable, data.question
        self.alone = (data.count(used) >= FEWEST_ANSWERS) & ~data.varies(data.type)
        self._pool = np.where(self.alone[question], len(TYPES) + np.cumsum(self.alone)[question], data.type)
        self._candidates = list(candidates(data, inputs, self.alone))

        losses, rows = self._losses(), np.arange(len(question))
        chosen = self._simplest(losses[:, data.fold, rows], used)
        # The same choice is made without each fold, so that the fold can judge it.
        by_fold = np.array([self._simplest(losses[:, i], used & (data.fold != i)) for i in range(FOLDS)])
        unseen = by_fold[data.fold, rows]
        chosen[~self._gains(self._held_out(unseen))] = NONE

        # An id that has several types is in several pools, and is scaled only if all of them are.
        self.methods = np.zeros(len(data.names), np.int64)
        self.methods[question] = chosen
        self.methods[data.varies(chosen) | (data.count(inputs.scalable) == 0)] = NONE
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
        """The held-out log losses [method, fold, N]; NaN where a method was not fitted."""
        losses = np.full((len(METHODS), FOLDS, len(self._pool)), np.nan)
        losses[NONE] = self._errors(self._data.answers)[0]
        for candidate in self._candidates:
            losses[candidate.method][:, candidate.rows] = candidate.losses
        return losses

    def _simplest(self, losses: Doubles, used: Bools) -> Ints:
        """For each answer's pool [N], the first method that no later one beats, judged by some answers."""
        # A type's temperature also reaches questions that have no labels, so it must help the type as a whole.
        helps_type = _is_gain(losses[NONE] - losses[TYPE], self._data.type, used)[self._data.type]
        by_method = list(losses)
        by_method[TYPE] = np.where(helps_type, losses[TYPE], np.nan)
        beaten = np.array([np.bincount(self._pool, np.isnan(one) & used) > 0 for one in by_method])
        for simple, elaborate in combinations(range(len(METHODS)), 2):
            beaten[simple] |= _is_gain(by_method[simple] - by_method[elaborate], self._pool, used)
        first: Ints = beaten.argmin(axis=0)[self._pool]
        return first

    def _held_out(self, method: Ints) -> Answers:
        """The answers under a method for each [N], as it was fitted without their folds."""
        answers = self._data.answers
        scalings = Scalings(np.full(len(answers), np.nan), np.ones(len(answers)), np.zeros(answers.layout.size))
        for candidate in self._candidates:
            candidate.hold_out(method, scalings)
        scaled = scalings.apply(self._inputs.source, answers.layout, answers.logits, answers.probabilities)
        return replace(answers, probabilities=scaled)

    def _gains(self, held_out: Answers) -> Bools:
        """Whether each answer's pool [N] has both a lower log loss and a lower Brier score than it had."""
        changes = (self._errors(held_out) - self._errors(self._data.answers)) * self._inputs.scalable
        log_loss_change, brier_change = (np.bincount(self._pool, change)[self._pool] for change in changes)
        return (log_loss_change < 0) & (brier_change < 0)

    def _errors(self, answers: Answers) -> Doubles:
        """The log loss and the Brier score [2, N]."""
        layout, p, t = answers.layout, answers.probabilities, self._data.targets
        return np.array([log_loss(layout, p, t), brier_score(layout, p, t)])


def _is_gain(gains: Doubles, group: Ints, used: Bools) -> Bools:
    """Whether the mean gain of each group's used answers [N] is above its standard error. NaN is no gain."""
    gains, sizes = np.where(used, gains, 0), np.bincount(group, used).clip(1)
    mean = np.bincount(group, gains) / sizes
    variance = (np.bincount(group, gains * gains) / sizes - mean * mean).clip(0)
    found: Bools = mean > np.sqrt(variance / (sizes - 1).clip(1)) + _NEGLIGIBLE
    return found
