"""Answers under a calibration."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from clef_cli.evaluation.answers import LOG_FLOOR, Answers
from clef_cli.ragged import Doubles
from clef_cli.schema.calibration import Calibration
from clef_cli.schema.questions import TYPES


def raw_logits(answers: Answers) -> Doubles:
    """The logits, or the log-probabilities of answers that have none."""
    return np.where(np.isnan(answers.logits), np.log(np.maximum(answers.probabilities, LOG_FLOOR)), answers.logits)


def tempered(answers: Answers, temperatures: Doubles) -> Answers:
    """With probabilities from the raw logits, for each answer whose temperature [N] is not NaN."""
    new = answers.layout.softmax(raw_logits(answers), temperatures)
    return replace(answers, probabilities=np.where(np.isnan(new), answers.probabilities, new))


def by_type(answers: Answers, values: Mapping[str, float]) -> Doubles:
    """A value [N] for each answer's type, or NaN."""
    return np.array([values.get(kind, np.nan) for kind in TYPES], np.float64)[answers.catalog.types[answers.question]]


def calibrated_answers(answers: Answers, calibration: Calibration) -> Answers:
    calibration.check_heads(answers.models)
    new = tempered(answers, by_type(answers, calibration.temperatures))
    if calibration.thresholds is None:
        return new.answering_all()  # stored abstentions were decided on other probabilities
    thresholds = np.array([calibration.threshold(question.id) for question in answers.catalog.questions])
    return new.abstaining_below(thresholds[answers.question])
