"""The ways to scale a question, from the simplest, each fitted to all the answers and with folds left out."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Literal, get_args

import numpy as np

from clef_cli.evaluation.calibration.evidence import FOLDS, Evidence
from clef_cli.evaluation.calibration.inputs_of_fit import Inputs
from clef_cli.evaluation.calibration.regression import BIASES, DROP, SHARPNESS, Regression
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.calibrated import Scalings
from clef_cli.schema.calibration import Scaling

Method = Literal["none", "type", "temperature", "biases"]
METHODS: tuple[Method, ...] = get_args(Method)
NONE, TYPE, TEMPERATURE, WITH_BIASES = range(len(METHODS))

FEWEST_ANSWERS = 50
FEWEST_AN_OPTION = 10  # on average; with fewer, biases do more harm than good

_PRECISION, _FOLD_PRECISION = 1e-13, 1e-4
_LOWEST_FLOOR = 1e-300


class Candidate:
    """One method, fitted to each of some groups of answers."""

    def __init__(self, method: int, regression: Regression, evidence: Evidence, inputs: Inputs) -> None:
        self.method, self.covers = method, regression.group >= 0
        self._group, self._evidence, self._highest_floor = regression.group, evidence, inputs.highest_floor
        used, fold = evidence.independent, evidence.fold
        self._fitted = regression.fit(used, regression.start, _PRECISION)
        self._without = np.empty((FOLDS, *self._fitted.shape))
        # Row i holds each answer's loss under a fit that saw neither fold i nor the answer's own fold.
        self.losses = np.empty((FOLDS, len(fold)))
        for i, j in combinations_with_replacement(range(FOLDS), 2):
            in_i, in_j = fold == i, fold == j
            parameters = regression.fit(used & ~in_i & ~in_j, self._fitted, _FOLD_PRECISION)
            losses = regression.losses(parameters)
            np.copyto(self.losses[i], losses, where=in_j)
            np.copyto(self.losses[j], losses, where=in_i)
            if i == j:
                self._without[i] = parameters

    def scaling(self, row: int) -> Scaling:
        """The scaling of an answer's group, fitted to all of it."""
        parameters = self._fitted[self._group[row]]
        options = self._evidence.answers.identify(row)[1].options
        biases = dict(zip(options, parameters[BIASES].tolist(), strict=True)) if self.method == WITH_BIASES else None
        return Scaling(float(1 / parameters[SHARPNESS]), float(self._floors(parameters)), biases)

    def hold_out(self, chosen: Bools, into: Scalings) -> None:
        """Give some answers [N] the scalings that were fitted without their folds."""
        rows = np.flatnonzero(chosen & self.covers)
        parameters = self._without[self._evidence.fold[rows], self._group[rows]]
        into.temperatures[rows], into.floors[rows] = 1 / parameters[:, SHARPNESS], self._floors(parameters)
        if self.method == WITH_BIASES:
            into.biases[self._evidence.answers.layout.options_of(rows)] = parameters[:, BIASES].ravel()

    def _floors(self, parameters: Doubles) -> Doubles:
        """sharpness * ln floor = sharpness * ln highest_floor - drop."""
        floors = self._highest_floor * np.exp(-parameters[..., DROP] / parameters[..., SHARPNESS])
        return np.maximum(floors, _LOWEST_FLOOR)


def candidates(evidence: Evidence, inputs: Inputs, alone: Bools) -> Iterator[Candidate]:
    """All that there are enough labels for, in order. `alone` [Q] marks the questions that may have their own."""
    answers, examples = evidence.answers, inputs.examples()
    types, used = answers.catalog.types[answers.question], evidence.independent & inputs.scalable

    def candidate(method: int, key: Ints, kept: Bools, biases: int = 0) -> Candidate:
        keys, group = np.unique(key[kept & inputs.scalable], return_inverse=True)
        groups = np.full(len(answers), -1)
        groups[kept & inputs.scalable] = group
        return Candidate(method, Regression(examples, groups, len(keys), biases), evidence, inputs)

    of_type = np.bincount(types, used)[types]
    of_question = evidence.count(used)[evidence.question]
    is_alone = alone[evidence.question]
    yield candidate(TYPE, types.astype(np.int64), of_type >= FEWEST_ANSWERS)
    yield candidate(TEMPERATURE, evidence.question, is_alone & (of_question < of_type))
    fixed_options = ~evidence.varies(answers.question)[evidence.question]
    with_biases = is_alone & fixed_options & (of_question >= FEWEST_AN_OPTION * answers.layout.counts)
    for options in np.unique(answers.layout.counts[with_biases]).tolist():
        yield candidate(WITH_BIASES, evidence.question, with_biases & (answers.layout.counts == options), options)
