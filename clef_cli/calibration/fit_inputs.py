"""What a calibration is fitted to: where the predictions come from, and whether their logits or probabilities count."""

from functools import cached_property

import numpy as np

from clef_cli.calibration.calibration_set import CalibrationSet
from clef_cli.calibration.regression import Examples
from clef_cli.errors import ClefError, option
from clef_cli.evaluation.calibrated_answers import has_logits
from clef_cli.ragged import Bools, Doubles
from clef_cli.schema.calibrated import scaling_inputs
from clef_cli.schema.calibration import DEFAULT_FLOOR, Input
from clef_cli.schema.provenance import Origin, check_one_model

_FINEST_ROUNDING = 1e-7  # where smaller probabilities occur, a zero comes from underflow and needs no floor
_SAME_TEMPERATURE = 1e-5
_SAME_PROBABILITY = 0.02  # allows for rounding


def common_origin(origins: list[Origin]) -> Origin:
    """The origin of some predictions, which must be uncalibrated and made in one way."""
    if marks := [origin.calibration for origin in origins if origin.calibration]:
        raise ClefError(
            f"these predictions were shaped by the calibration {marks[0]}, and a calibration must be fitted to the "
            f"model's own. Score the records without {option('calibration')}."
        )
    check_one_model(origins, "a calibration")
    return Origin(*(next(filter(None, parts), None) for parts in zip(*origins, strict=True)))


class FitInputs:
    """What the scalings read of some labelled answers."""

    def __init__(self, data: CalibrationSet) -> None:
        self._data, answers = data, data.answers
        # A scaling applies to all of a question's answers, so skip a question if any answer has only a top choice.
        self.top_only: Bools = data.count(answers.top_only) > 0
        self.scalable: Bools = ~answers.failed & ~self.top_only[data.question]
        self._with_logits = has_logits(answers) & self.scalable

    @cached_property
    def own_temperatures(self) -> Doubles:
        """The temperature [Q] that best turns each question's logits into its given probabilities; 1 without logits.

        It is not 1 if the model has temperatures of its own, or if something has calibrated the predictions.
        Its inverse is the slope of ln p against the logits, weighted by p.
        """
        data, layout, p = self._data, self._data.answers.layout, self._data.answers.probabilities
        if not self._with_logits.any():
            return np.ones(len(data.names))
        logits = np.where(layout.spread(self._with_logits), np.clip(data.answers.logits, -1e9, 1e9), 0)
        centred = logits - layout.spread(layout.sum(p * logits) / layout.sum(p).clip(DEFAULT_FLOOR))
        variance, covariance = (
            np.bincount(data.question, layout.sum(p * centred * values))
            for values in (centred, np.log(np.where(p > 0, p, 1)))
        )
        known = np.minimum(variance, covariance) > DEFAULT_FLOOR
        temperatures = np.divide(variance, covariance, out=np.ones_like(variance), where=known)
        return np.where(abs(temperatures - 1) < _SAME_TEMPERATURE, 1, temperatures)

    @cached_property
    def follow_logits(self) -> Bools:
        """The questions [Q] whose given probabilities are the softmax of their logits at their own temperature."""
        data, answers = self._data, self._data.answers
        if not self._with_logits.any():
            return np.ones(len(data.names), bool)
        made = answers.layout.softmax(answers.logits, self.own_temperatures[data.question])
        differing = answers.layout.max(abs(made - answers.probabilities) > _SAME_PROBABILITY)
        found: Bools = data.count(differing & self._with_logits) == 0
        return found

    @cached_property
    def source(self) -> Input:
        """What the scalings are applied to: the logits, the probabilities, or either if the two agree."""
        if not self._with_logits.any():
            return "probabilities"
        if (self.own_temperatures == 1).all() and self.follow_logits.all():
            return "either"
        return "logits" if self._with_logits[self.scalable].all() else "probabilities"

    @cached_property
    def highest_floor(self) -> float:
        """The smallest probability above 0 if some were rounded to 0. No floor is higher, so it moves only zeros."""
        p = self._data.answers.probabilities[self._from_probabilities]
        smallest = float(p[p >= DEFAULT_FLOOR].min(initial=1))
        return smallest if (p == 0).any() and smallest >= _FINEST_ROUNDING else DEFAULT_FLOOR

    @cached_property
    def examples(self) -> Examples:
        """The answers as the regression reads them."""
        answers, rounded = self._data.answers, self.highest_floor > DEFAULT_FLOOR
        return Examples(
            answers.layout,
            scaling_inputs(self.source, answers.logits, answers.probabilities, self.highest_floor),
            rounded & self._from_probabilities & (answers.probabilities < DEFAULT_FLOOR),
            self._data.targets,
        )

    @cached_property
    def _from_probabilities(self) -> Bools:
        """The options [O] that are scaled from the logarithm of their probability, and not from a logit."""
        return self._data.answers.layout.spread(self.scalable & (~self._with_logits | (self.source == "probabilities")))
