"""The ways to scale a question, from the simplest, each fitted to all the answers and with folds left out."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Literal, get_args

import numpy as np

from clef_cli.evaluation.calibration.evidence import FOLDS, Evidence
from clef_cli.evaluation.calibration.inputs_of_fit import FitInputs
from clef_cli.evaluation.calibration.regression import BIASES, DROP, SHARPNESS, Regression
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.calibrated import Scalings
from clef_cli.schema.calibration import Scaling
from clef_cli.schema.questions import Question

Method = Literal["none", "type", "temperature", "biases"]
METHODS: tuple[Method, ...] = get_args(Method)
NONE, TYPE, TEMPERATURE, WITH_BIASES = range(len(METHODS))

FEWEST_ANSWERS = 50  # independent ones, for any fit
FEWEST_AN_OPTION = 10  # on average; with fewer, biases do more harm than good

_PRECISION, _FOLD_PRECISION = 1e-13, 1e-4
_LOWEST_FLOOR = 1e-300


class Candidate:
    """One method, fitted to each group of some answers: `rows` [M], which have equal `keys` [M] within a group."""

    def __init__(self, method: int, rows: Ints, keys: Ints, evidence: Evidence, inputs: FitInputs) -> None:
        self.method, self.rows, self._evidence, self._highest_floor = method, rows, evidence, inputs.highest_floor
        self._group, self._fold = np.unique(keys, return_inverse=True)[1], evidence.fold[rows]
        examples, used = inputs.examples.take(rows), evidence.independent[rows]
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
        """For each group with an answer whose `method` [N] is this one: that answer's question, and the whole fit."""
        chosen = method[self.rows] == self.method
        groups, first = np.unique(self._group[chosen], return_index=True)
        for parameters, row in zip(self._fitted[groups], self.rows[chosen][first].tolist(), strict=True):
            _, question = self._evidence.answers.identify(row)
            values = parameters[BIASES].tolist()
            biases = dict(zip(question.options, values, strict=True)) if values else None
            yield question, Scaling(float(1 / parameters[SHARPNESS]), float(self._floors(parameters)), biases)

    def hold_out(self, method: Ints, into: Scalings) -> None:
        """Give the answers whose `method` [N] is this one the scalings that were fitted without their folds."""
        chosen = method[self.rows] == self.method
        rows, parameters = self.rows[chosen], self._without[self._fold[chosen], self._group[chosen]]
        into.temperatures[rows], into.floors[rows] = 1 / parameters[:, SHARPNESS], self._floors(parameters)
        if self.method == WITH_BIASES:
            into.biases[self._evidence.answers.layout.options_of(rows)] = parameters[:, BIASES].ravel()

    def _floors(self, parameters: Doubles) -> Doubles:
        """sharpness * ln floor = sharpness * ln highest_floor - drop."""
        floors = self._highest_floor * np.exp(-parameters[..., DROP] / parameters[..., SHARPNESS])
        return np.maximum(floors, _LOWEST_FLOOR)


def candidates(evidence: Evidence, inputs: FitInputs, alone: Bools) -> Iterator[Candidate]:
    """All that there are enough labels for, in order. `alone` [Q] marks the questions that may have their own."""
    answers, question, options = evidence.answers, evidence.question, evidence.answers.layout.counts
    used, is_alone = evidence.independent & inputs.scalable, alone[question]
    of_type, of_question = np.bincount(evidence.type, used)[evidence.type], evidence.count(used)[question]
    with_biases = is_alone & ~evidence.varies(answers.question)[question] & (of_question >= FEWEST_AN_OPTION * options)
    plans = [
        (TYPE, evidence.type, of_type >= FEWEST_ANSWERS),
        (TEMPERATURE, question, is_alone & (of_question < of_type)),  # else it would be its type's
        *((WITH_BIASES, question, with_biases & (options == count)) for count in np.unique(options[with_biases])),
    ]
    for method, keys, kept in plans:
        if len(rows := np.flatnonzero(kept & inputs.scalable)):
            yield Candidate(method, rows, keys[rows], evidence, inputs)
