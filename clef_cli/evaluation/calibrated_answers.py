"""A run's answers under a calibration."""

from dataclasses import replace

import numpy as np

from clef_cli.errors import ClefError, at, option, show
from clef_cli.ragged import Bools
from clef_cli.schema.answers import Answers
from clef_cli.schema.calibrated import calibrated, decided
from clef_cli.schema.calibration import Calibration


def calibrated_answers(answers: Answers, calibration: Calibration) -> Answers:
    """Apply a calibration to a run, after checking that it was fitted to the same model and questions.

    Any stored abstentions and decisions are replaced, since they were made on other probabilities.
    """
    questions, layout, asked = answers.catalog.questions, answers.layout, answers.question
    with at(answers.name):
        for origin in answers.origins:
            calibration.check_origin(origin)
        for identifier, hashes in answers.wordings().items():
            for wording in hashes:
                calibration.check_wording(identifier, wording)
        marks = {origin.calibration for origin in answers.origins}
        if marks == {calibration.mark} and not _from_logits(answers, calibration).all():  # `score` has scaled them
            new = decided(calibration, questions, layout, answers.probabilities, asked)
        else:
            _check_inputs(answers, calibration)
            new = calibrated(calibration, questions, layout, answers.logits, answers.probabilities, asked)
    failed = answers.failed
    return replace(
        answers,
        probabilities=np.where(layout.spread(failed), answers.probabilities, new.probabilities),
        abstained=new.abstained,
        decision=None if new.decision is None else np.where(failed, -1, new.decision),
    )


def has_logits(answers: Answers) -> Bools:
    """The answers [N] that have logits."""
    found: Bools = ~np.isnan(answers.logits[answers.layout.starts])
    return found


def _from_logits(answers: Answers, calibration: Calibration) -> Bools:
    """The answers [N] that the calibration computes afresh from their logits, whatever probabilities they have now."""
    return has_logits(answers) & (calibration.input != "probabilities") | answers.failed


def _refuse_any(answers: Answers, wrong: Bools, problem: str) -> None:
    """Refuse the first of some answers [N], naming it."""
    if wrong.any():
        record, question = answers.identify(int(wrong.argmax()))
        raise ClefError(problem, f"record {show(record)}", f"question {show(question.id)}")


def _check_inputs(answers: Answers, calibration: Calibration) -> None:
    """Refuse answers that lack what the calibration was fitted to."""
    scalings = [calibration.scaling(question) for question in answers.catalog.questions]
    predicted = ~answers.failed
    scaled = predicted & np.array([scaling is not None for scaling in scalings])[answers.question]
    has_cut = np.array([question.id in calibration.cuts for question in answers.catalog.questions])[answers.question]
    _refuse_any(
        answers,
        (scaled | has_cut) & answers.top_only,
        "the calibration needs every option's probability, and this answer has only the top one.",
    )
    if calibration.input == "logits":
        _refuse_any(
            answers,
            scaled & ~has_logits(answers),
            "the calibration was fitted to logits that differ from the model's probabilities, and this answer has no "
            "logits. Keep them in the predictions, or run `clef calibrate` on predictions without them.",
        )
    for mark in dict.fromkeys(origin.calibration for origin in answers.origins if origin.calibration):
        # An earlier calibration is undone only by starting again from the logits.
        shaped = scaled if mark == calibration.mark else predicted
        if (shaped & ~(scaled & _from_logits(answers, calibration))).any():
            raise ClefError(
                f"some of these predictions were shaped by the calibration {mark}, which cannot be undone. "
                f"Score the records without {option('calibration')}."
            )
