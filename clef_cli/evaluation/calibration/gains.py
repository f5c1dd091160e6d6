"""The result of `calibrate`: a fit, and what it gains on held-out records."""

from dataclasses import replace
from typing import Any, TypedDict

from clef_cli.evaluation.calibration.applying import has_failed
from clef_cli.evaluation.calibration.binomial import answers_needed
from clef_cli.evaluation.calibration.copies import check_copies_can_be_found
from clef_cli.evaluation.calibration.cuts import CutFit
from clef_cli.evaluation.calibration.evidence import Evidence
from clef_cli.evaluation.calibration.fitting import QuestionFit, Targets, TemperatureFit, fit_calibration
from clef_cli.evaluation.calibration.thresholds import ThresholdFit
from clef_cli.evaluation.metrics.grading import Grader, Report, Signature
from clef_cli.schema.answers import Counts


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
    if any(targets) and not distinct:
        check_copies_can_be_found(grader.labelled, has_failed(grader.labelled))
    evidence = Evidence.of(grader.labelled, grader.labels.targets, grader.settings.seed)
    fit = fit_calibration(evidence, targets)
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
        copies=evidence.copies,
        before=before,
        after=after,
        ledger=grader.labelled.ledger,
        signature=grader.signature(),
    )
