"""`calibrate`."""

from typing import Unpack

from clef_cli.api.evaluating import checked_settings
from clef_cli.api.reading_keywords import ReadingKeywords, checked_reading
from clef_cli.errors import ClefError, show
from clef_cli.evaluation.calibration.fitting import CalibrationResult, fit_calibration
from clef_cli.evaluation.metrics.report import Grader
from clef_cli.evaluation.reading.loader import read_labelled
from clef_cli.files.rows import Source
from clef_cli.schema.fields import is_number


def calibrate(
    predictions: Source,
    labels: Source | None = None,
    *,
    target_accuracy: float | None = None,
    details: bool = False,
    bins: int = 15,
    seed: int = 0,
    **keywords: Unpack[ReadingKeywords],
) -> CalibrationResult:
    """Fit temperatures and, with `target_accuracy`, thresholds.

    `result["calibration"]` is what `clef calibrate -o` saves, and what `score` and `evaluate` take.
    """
    reading = checked_reading(predictions, labels, **keywords)
    if target_accuracy is not None and not (is_number(target_accuracy) and 0 < target_accuracy < 1):
        raise ClefError(f"--target-accuracy must be above 0 and below 1, such as 0.95; found {show(target_accuracy)}.")
    settings = checked_settings(reading, bins, seed)
    grader = Grader(*read_labelled(predictions, labels, reading), settings)
    return fit_calibration(grader, None if target_accuracy is None else float(target_accuracy), with_details=details)
