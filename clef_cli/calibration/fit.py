"""Fitting a calibration: a scaling for each question, then cuts and thresholds, and what that gains on new records."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

import numpy as np

from clef_cli.calibration.calibration_set import CalibrationSet, check_copies_can_be_found
from clef_cli.calibration.cuts import CutFit, fit_cut
from clef_cli.calibration.fit_inputs import FitInputs, common_origin
from clef_cli.calibration.guarantees import answers_needed
from clef_cli.calibration.method_selection import FEWEST_ANSWERS, METHODS, NONE, WITH_BIASES, Method, MethodSelection
from clef_cli.calibration.regression import TEMPERATURE_BOUNDS
from clef_cli.calibration.thresholds import ThresholdFit, fit_thresholds
from clef_cli.errors import ClefError, at, option, show, show_all, suggest
from clef_cli.evaluation.calibrated_answers import calibrated_answers
from clef_cli.evaluation.grader import Grader, Report, Signature
from clef_cli.schema.answers import Answers, Counts
from clef_cli.schema.calibration import Calibration, Scaling
from clef_cli.schema.fitted_labels import fitted_on
from clef_cli.schema.questions import TYPES

_NO_GAIN = "kept as it is: no fit did better on held-out records"


class Targets(NamedTuple):
    accuracy: float | None
    recall: Mapping[str, float]  # by question id
    precision: Mapping[str, float]


class TemperatureFit(TypedDict):
    n: int
    temperature: float | None
    note: str | None


class QuestionFit(TemperatureFit):
    method: Method


class Fit(NamedTuple):
    calibration: Calibration
    temperatures: dict[str, TemperatureFit]  # by type
    questions: dict[str, QuestionFit]  # by id
    thresholds: dict[str, ThresholdFit] | None
    cuts: dict[str, CutFit]
    held_out: Answers


def fit_calibration(data: CalibrationSet, targets: Targets) -> Fit:
    """Choose and fit each question's scaling, then find the cuts and thresholds on the scaled probabilities."""
    answers = data.answers
    with at(answers.name):
        origin = common_origin(answers.origins)
        _check_nouls(data, targets)
        inputs = FitInputs(data)
        selection = MethodSelection(data, inputs)
        calibration = Calibration(origin, inputs.source, selection.types, selection.questions)
        left_alone = _left_alone(data, inputs, selection, calibration, targets)
    calibration = replace(calibration, questions=dict(sorted({**calibration.questions, **left_alone}.items())))
    scaled = calibrated_answers(answers, calibration)

    cut_fits = {
        name: fit_cut(data, scaled, name, targets.recall.get(name), targets.precision.get(name))
        for name in sorted({*targets.recall, *targets.precision})
    }
    cuts = {name: fit["cut"] for name, fit in cut_fits.items() if fit["cut"] is not None}
    threshold_fits = thresholds = None
    if targets.accuracy is not None:
        with_biases = selection.methods == WITH_BIASES
        threshold_fits = fit_thresholds(data, scaled, selection.held_out, with_biases, targets.accuracy, cuts)
        # A cut's guarantee is for all of a question's answers, so none of them may abstain.
        thresholds = {name: fit["threshold"] for name, fit in threshold_fits.items()} | dict.fromkeys(cuts, 0.0)
    return Fit(
        replace(
            calibration,
            target_accuracy=targets.accuracy,
            thresholds=thresholds,
            cuts=cuts,
            fitted_on=fitted_on(answers, data.targets),
            wordings=_fixed_wordings(data),
        ),
        _type_fits(data, inputs, selection, calibration),
        _question_fits(data, selection, calibration),
        threshold_fits,
        cut_fits,
        selection.held_out,
    )


def _fixed_wordings(data: CalibrationSet) -> dict[str, list[str]]:
    """The hashes of each question's wording. A question that is worded anew for most records has none to keep to."""
    answers = dict(zip(data.names, np.bincount(data.question).tolist(), strict=True))
    wordings = data.answers.wordings().items()
    return {name: hashes for name, hashes in wordings if len(hashes) <= max(1, answers[name] // 2)}


def _check_nouls(data: CalibrationSet, targets: Targets) -> None:
    """Refuse a target recall or precision for anything but a labelled noul that has P(true)."""
    others = data.count(~data.answers.of_type("noul") | data.answers.top_only).tolist()
    nouls = [name for name, other in zip(data.names, others, strict=True) if not other]
    for keyword, names in (("target_recall", targets.recall), ("target_precision", targets.precision)):
        if wrong := sorted(names.keys() - set(nouls)):
            raise ClefError(
                f"{option(keyword)} takes a noul that has labels and P(true), which {show(wrong[0])} is not."
                + (suggest(wrong[0], nouls) or (f" There are {show_all(nouls)}." if nouls else ""))
            )


def _left_alone(
    data: CalibrationSet, inputs: FitInputs, selection: MethodSelection, calibration: Calibration, targets: Targets
) -> dict[str, Scaling | None]:
    """The entries that keep the probabilities of the questions for which no fit was chosen.

    Predictions may have been calibrated without saying so. Wherever that would change a result, the entry gives the
    temperature that makes today's probabilities from the logits, and so means the same for any predictions.
    """
    types = [TYPES.index(name) for name in calibration.types]
    type_is_scaled = data.count(np.isin(data.type, types)) > 0
    from_logits = ~inputs.top_only & (inputs.source != "probabilities")
    entries: dict[str, Scaling | None] = {}
    for question in np.flatnonzero((selection.methods == NONE) & (type_is_scaled | from_logits)).tolist():
        name, own = data.names[question], float(inputs.own_temperatures[question])
        promised = targets.accuracy is not None or name in targets.recall or name in targets.precision
        if from_logits[question] and inputs.follow_logits[question] and (promised or own != 1):
            entries[name] = Scaling(own)
        elif from_logits[question] and promised and calibration.origin.config is None:  # else `score` vouches for them
            raise ClefError(
                "the probabilities are not the softmax of the logits at any one temperature, so a guarantee on them "
                "might not hold for the model's own. Give uncalibrated predictions, or only one of the two.",
                f"question {show(name)}",
            )
        elif type_is_scaled[question]:
            entries[name] = None
    return entries


def _type_fits(
    data: CalibrationSet, inputs: FitInputs, selection: MethodSelection, calibration: Calibration
) -> dict[str, TemperatureFit]:
    """For the report: each question type's temperature, or why it has none."""
    fits = {}
    for name in TYPES:
        of_type, scaling = data.answers.of_type(name), calibration.types.get(name)
        if scaling is not None:
            note = _bound_note(scaling)
        elif (selection.methods[data.question[of_type]] != NONE).any():
            note = None  # its questions have their own
        elif (usable := np.count_nonzero(of_type & data.independent & inputs.scalable)) >= FEWEST_ANSWERS:
            note = _NO_GAIN
        else:
            whole = "" if inputs.scalable[of_type].all() else " with every option's probability"
            note = f"kept as it is: a fit needs {FEWEST_ANSWERS} labelled questions{whole}, and there are {usable}"
        if of_type.any():
            fits[name] = TemperatureFit(n=int(of_type.sum()), temperature=scaling and scaling.temperature, note=note)
    return fits


def _question_fits(
    data: CalibrationSet, selection: MethodSelection, calibration: Calibration
) -> dict[str, QuestionFit]:
    """For the report: the method and temperature of each question that had enough labels for its own choice."""
    _, rows, counts = np.unique(data.question, return_index=True, return_counts=True)
    fits = {}
    for question in np.flatnonzero(selection.alone).tolist():
        method = METHODS[selection.methods[question]]
        scaling = None if method == "none" else calibration.scaling(data.answers.identify(rows[question])[1])
        fits[data.names[question]] = QuestionFit(
            n=int(counts[question]),
            method=method,
            temperature=scaling and scaling.temperature,
            note=_NO_GAIN if scaling is None else _bound_note(scaling),
        )
    return fits


def _bound_note(scaling: Scaling) -> str | None:
    """A warning for a temperature that ended at its lowest or highest allowed value."""
    return (
        f"the fit ended at its bound of {scaling.temperature:g}" if scaling.temperature in TEMPERATURE_BOUNDS else None
    )


class CalibrationResult(TypedDict):
    calibration: dict[str, Any]  # the file's content
    temperatures: dict[str, TemperatureFit]  # by type
    questions: dict[str, QuestionFit]  # by id, of those that have enough labels for a choice of their own
    thresholds: dict[str, ThresholdFit] | None  # by question id
    cuts: dict[str, CutFit]  # by question id
    answers_needed: int | None  # the fewest accepted answers that can show the target accuracy
    copies: int  # records that are copies of others, and count once with them
    before: Report
    after: Report  # each record under scalings that were chosen and fitted without it
    ledger: Counts
    signature: Signature


def calibration_result(grader: Grader, targets: Targets, *, distinct: bool, with_details: bool) -> CalibrationResult:
    """Fit a calibration, and measure the answers before it and after it, on held-out records."""
    if any(targets) and not distinct:
        check_copies_can_be_found(grader.labelled, grader.labelled.failed)
    data = CalibrationSet.of(grader.labelled, grader.labels.targets, grader.settings.seed)
    fit = fit_calibration(data, targets)
    before, after = (
        grader.report(grader.measure(replace(run, abstained=None, decision=None)), with_details=with_details)
        for run in (grader.labelled, fit.held_out)
    )
    return CalibrationResult(
        calibration=fit.calibration.to_json(),
        temperatures=fit.temperatures,
        questions=fit.questions,
        thresholds=fit.thresholds,
        cuts=fit.cuts,
        answers_needed=None if targets.accuracy is None else answers_needed(targets.accuracy),
        copies=data.copies,
        before=before,
        after=after,
        ledger=grader.labelled.ledger,
        signature=grader.signature(),
    )
