"""`calibrate`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Unpack

from clef_cli.api.evaluate import ReadingKeywords, checked_reading, checked_settings
from clef_cli.api.input_files import check_files
from clef_cli.calibration.fit import CalibrationResult, Targets, calibration_result
from clef_cli.errors import ClefError, option, show
from clef_cli.evaluation.grader import Grader
from clef_cli.files.sources import Source
from clef_cli.logs.load import read_labelled
from clef_cli.schema.fields import is_number

ByQuestion = Mapping[str, float] | Iterable[str]  # {"fraud": 0.9}, or ["fraud=0.9"] as on the command line


def calibrate(
    predictions: Source,
    labels: Source | None = None,
    *,
    target_accuracy: float | None = None,
    target_recall: ByQuestion | None = None,
    target_precision: ByQuestion | None = None,
    distinct: bool = False,
    details: bool = False,
    bins: int = 15,
    seed: int = 0,
    **keywords: Unpack[ReadingKeywords],
) -> CalibrationResult:
    """Fit each question's probabilities to its labels, and find the thresholds and cuts that reach any targets.

    `target_recall` and `target_precision` are for nouls, such as `{"fraud": 0.9}`. A target needs each record's text
    or its hash, to count copies once, unless `distinct` says that there are none.
    `result["calibration"]` is what `clef calibrate -o` saves, and what `score` and `evaluate` take.
    """
    check_files({**locals(), **keywords})
    reading = checked_reading(**keywords)
    targets = Targets(
        None if target_accuracy is None else _target("target_accuracy", target_accuracy),
        _targets("target_recall", target_recall),
        _targets("target_precision", target_precision),
    )
    settings = checked_settings(reading, bins, seed)
    grader = Grader(*read_labelled(predictions, labels, reading, with_states=True), settings)
    return calibration_result(grader, targets, distinct=distinct, with_details=details)


def _target(keyword: str, value: Any) -> float:
    """Check a target rate, which must lie strictly between 0 and 1."""
    if not (is_number(value) and 0 < value < 1):
        raise ClefError(f"{option(keyword)} must be above 0 and below 1, such as 0.95; found {show(value)}.")
    return float(value)


def _targets(keyword: str, given: ByQuestion | None) -> dict[str, float]:
    """Check targets by question, which are given as a dict or as QUESTION=X texts."""
    if given is None or isinstance(given, Mapping):
        return {str(question): _target(keyword, value) for question, value in (given or {}).items()}
    targets = {}
    for text in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        question, value = _pair(keyword, text)
        if question in targets:
            raise ClefError(f"{option(keyword)} names {show(question)} twice.")
        targets[question] = _target(keyword, value)
    return targets


def _pair(keyword: str, text: object) -> tuple[str, float]:
    """Parse one QUESTION=X."""
    question, _, value = str(text).rpartition("=")
    with suppress(ValueError):
        if question:
            return question, float(value)
    raise ClefError(
        f"a target needs a question and a number, as in {option(keyword, {'fraud': 0.9})}; found {show(text)}."
    )
