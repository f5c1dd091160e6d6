"""Fitting a calibration, and reporting what it gains."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from clef_cli.errors import ClefError, count, show_all
from clef_cli.evaluation.answers import LOG_FLOOR, Answers
from clef_cli.evaluation.calibration.recognising import fitted_on
from clef_cli.evaluation.calibration.temperature import BOUNDS, CrossEntropy
from clef_cli.evaluation.calibration.thresholds import answers_needed, guaranteed_threshold
from clef_cli.evaluation.metrics.report import Grader, Report, Signature, signature
from clef_cli.ragged import Doubles, Ragged
from clef_cli.schema.calibration import Calibration, Scaling
from clef_cli.schema.provenance import Origin, fingerprints
from clef_cli.schema.questions import TYPES

FEWEST_QUESTIONS = 50
FOLDS = 5


class TemperatureFit(TypedDict):
    n: int
    temperature: float | None
    note: str | None


class ThresholdFit(TypedDict):
    n: int
    threshold: float | None
    coverage: float  # on the labels that it was fitted to, as is the accuracy
    accuracy: float | None
    note: str | None


class CalibrationResult(TypedDict):
    calibration: dict[str, Any]  # the file's content
    temperatures: dict[str, TemperatureFit]  # by type
    thresholds: dict[str, ThresholdFit] | None  # by question id
    answers_needed: int | None  # the fewest accepted answers that can show the target
    before: Report
    after: Report  # each record under temperatures that were fitted without it
    signature: Signature


def fit_calibration(grader: Grader, target: float | None, *, with_details: bool) -> CalibrationResult:
    answers = grader.labelled
    if len(heads := fingerprints(answers.models)) > 1:
        raise ClefError(f"a calibration is for one head, but these come from {show_all(heads)}.", answers.name)
    fits, held_out = _fit_temperatures(grader)
    temperatures = {kind: fit["temperature"] for kind, fit in fits.items() if fit["temperature"] is not None}
    thresholds = None if target is None else _fit_thresholds(grader, by_type(answers, temperatures), target)
    calibration = Calibration(
        Origin(next(iter(heads), None)),
        "either",
        {name: Scaling(value) for name, value in temperatures.items()},
        {},
        target,
        None if thresholds is None else {question: fit["threshold"] for question, fit in thresholds.items()},
        fitted_on=fitted_on(answers, grader.labels.targets),
    )
    before, after = (
        grader.report(grader.scores(run.answering_all()), with_details=with_details)
        for run in (answers, tempered(answers, held_out))
    )
    return CalibrationResult(
        calibration=calibration.to_json(),
        temperatures=fits,
        thresholds=thresholds,
        answers_needed=None if target is None else answers_needed(target),
        before=before,
        after=after,
        signature=signature(grader.settings, answers.models, grader),
    )


def _fit_temperatures(grader: Grader) -> tuple[dict[str, TemperatureFit], Doubles]:
    """The fit for each type, and for each answer [N] the temperature that its fold of records had no part in."""
    answers, types = grader.labelled, grader.groupings["type"]
    fold_of_record = np.random.default_rng(grader.settings.seed).permutation(grader.groupings.records) % FOLDS
    logits, held_out, fits = raw_logits(answers), np.full(len(answers), np.nan), {}
    for number, kind in enumerate(types.names):
        rows = np.flatnonzero(types.of == number)
        if len(rows) < FEWEST_QUESTIONS:
            note = f"kept as it is: a fit needs {FEWEST_QUESTIONS} labelled questions"
            fits[kind] = TemperatureFit(n=len(rows), temperature=None, note=note)
            continue
        options, fold = answers.layout.options_of(rows), fold_of_record[types.record[rows]]
        loss = CrossEntropy(Ragged(answers.layout.counts[rows]), logits[options], grader.labels.targets[options])
        temperature = loss.best_temperature(np.ones(len(rows), bool))
        for held in range(FOLDS):
            held_out[rows[fold == held]] = loss.best_temperature(fold != held)
        bound = f"the fit ended at its bound of {temperature:g}" if temperature in BOUNDS else None
        fits[kind] = TemperatureFit(n=len(rows), temperature=temperature, note=bound)
    return fits, held_out


def _fit_thresholds(grader: Grader, temperatures: Doubles, target: float) -> dict[str, ThresholdFit]:
    terms, questions = grader.scores(tempered(grader.labelled, temperatures)).basis, grader.groupings["question_id"]
    rows = questions.rows()
    ends, needed, fits = np.cumsum(np.bincount(questions.of)).tolist(), answers_needed(target), {}
    confidence, right = terms.answers.confidence[rows], terms.right[rows]
    for question, start, end in zip(questions.names, [0, *ends], ends, strict=False):
        fit = fits[question] = ThresholdFit(n=end - start, threshold=None, coverage=0.0, accuracy=None, note=None)
        if fit["n"] < needed:
            fit["note"] = f"too few labels: it takes at least {count(needed, 'accepted answer')}"
        elif (threshold := guaranteed_threshold(confidence[start:end], right[start:end], target)) is None:
            fit["note"] = "no threshold can be shown to reach the target"
        else:
            accepted = right[start:end][confidence[start:end] >= threshold]
            fit.update(
                {"threshold": threshold, "coverage": len(accepted) / fit["n"], "accuracy": float(accepted.mean())}
            )
    return fits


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
