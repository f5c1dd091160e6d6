"""What a calibration is fitted to: where the predictions come from, and whether their logits or probabilities count."""

from functools import cached_property

import numpy as np

from clef_cli.calibration.calibration_set import Evidence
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

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, answers = evidence, evidence.answers
        # The answers [N] that can be scaled. A file cannot tell a question's answers apart, so one spoils them all.
        self.top_only: Bools = evidence.count(answers.top_only) > 0
        self.scalable: Bools = ~answers.failed & ~self.top_only[evidence.question]
        self._with_logits = has_logits(answers) & self.scalable

    @cached_property
    def own_temperatures(self) -> Doubles:
        """The temperature [Q] that best turns each question's logits into its given probabilities; 1 without logits.

        It is not 1 if the model has temperatures of its own, or if something has calibrated the predictions.
        Its inverse is the slope of ln p against the logits, weighted by p.
        """
        evidence, layout, p = self._evidence, self._evidence.answers.layout, self._evidence.answers.probabilities
        if not self._with_logits.any():
            return np.ones(len(evidence.names))
        logits = np.where(layout.spread(self._with_logits), np.clip(evidence.answers.logits, -1e9, 1e9), 0)
        centred = logits - layout.spread(layout.sum(p * logits) / layout.sum(p).clip(DEFAULT_FLOOR))
        variance, covariance = (
            np.bincount(evidence.question, layout.sum(p * centred * values))
            for values in (centred, np.log(np.where(p > 0, p, 1)))
        )
        known = np.minimum(variance, covariance) > DEFAULT_FLOOR
        temperatures = np.divide(variance, covariance, out=np.ones_like(variance), where=known)
        return np.where(abs(temperatures - 1) < _SAME_TEMPERATURE, 1, temperatures)

    @cached_property
    def follow_logits(self) -> Bools:
        """The questions [Q] whose given probabilities are the softmax of their logits at their own temperature."""
        evidence, answers = self._evidence, self._evidence.answers
        if not self._with_logits.any():
            return np.ones(len(evidence.names), bool)
        made = answers.layout.softmax(answers.logits, self.own_temperatures[evidence.question])
        differing = answers.layout.max(abs(made - answers.probabilities) > _SAME_PROBABILITY)
        found: Bools = evidence.count(differing & self._with_logits) == 0
        return found

    @cached_property
    def source(self) -> Input:
        if not self._with_logits.any():
            return "probabilities"
        if (self.own_temperatures == 1).all() and self.follow_logits.all():
            return "either"
        return "logits" if self._with_logits[self.scalable].all() else "probabilities"

    @cached_property
    def highest_floor(self) -> float:
        """The smallest probability above 0 if some were rounded to 0. No floor is higher, so it moves only zeros."""
        p = self._evidence.answers.probabilities[self._from_probabilities]
        smallest = float(p[p >= DEFAULT_FLOOR].min(initial=1))
        return smallest if (p == 0).any() and smallest >= _FINEST_ROUNDING else DEFAULT_FLOOR

    @cached_property
    def examples(self) -> Examples:
        answers, rounded = self._evidence.answers, self.highest_floor > DEFAULT_FLOOR
        return Examples(
            answers.layout,
            scaling_inputs(self.source, answers.logits, answers.probabilities, self.highest_floor),
            rounded & self._from_probabilities & (answers.probabilities < DEFAULT_FLOOR),
            self._evidence.targets,
        )

    @cached_property
    def _from_probabilities(self) -> Bools:
        """The options [O] whose z is a logarithm."""
        return self._evidence.answers.layout.spread(
            self.scalable & (~self._with_logits | (self.source == "probabilities"))
        )
