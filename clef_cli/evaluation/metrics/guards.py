"""Predictions on which a gate would pass for the wrong reason. Each is refused."""

from collections.abc import Callable, Sequence

import numpy as np

from clef_cli.errors import ClefError, option, show_all
from clef_cli.evaluation.metrics.gates import Gate
from clef_cli.evaluation.metrics.measurements import Measurements
from clef_cli.schema.answers import Answers
from clef_cli.schema.provenance import Origin


def mixtures(origins: Sequence[Origin]) -> dict[str, list[str]]:
    """The parts of a model that some predictions name more than one of, such as {"backbones": [..., ...]}."""
    states = [origin.provenance for origin in origins if origin.provenance]
    parts: dict[str, set[str | None]] = {
        "heads": {origin.model for origin in origins if origin.model},
        "configs": {origin.config for origin in origins if origin.config},
        "backbones": {one.backbone for one in states},
        "adapters": {one.adapter for one in states},
        "tokenizers": {one.tokenizer for one in states},
        "dtypes": {one.dtype for one in states},
        "calibrations": {origin.calibration for origin in origins if origin.config or origin.calibration},
    }
    return {part: sorted(name or "none" for name in names) for part, names in parts.items() if len(names) > 1}


def check_one_model(answers: Answers) -> None:
    if mixed := mixtures(answers.origins):
        part, names = next(iter(mixed.items()))
        raise ClefError(
            f"a gate is for one model, but these predictions come from {len(names):,} {part}: {show_all(names)}. "
            f"Gate each one's predictions alone; {option('where')} picks some of a file's.",
            answers.name,
        )


def check_unseen_labels(fitted_labels: bool, answers: Answers) -> None:
    if fitted_labels:
        raise ClefError(
            "these labels fitted the calibration, so a gate on them says nothing about new records. "
            "Gate on records that `clef calibrate` has not seen.",
            answers.name,
        )


def check_stored_abstentions(answers: Answers, gates: Sequence[Gate], measure: Callable[[str], Measurements]) -> None:
    """Metrics count only the answered questions, so abstaining from all but the easiest would pass any gate.

    Every abstention that a gate would not see must therefore be in the scope of a gate on coverage.
    """
    if answers.abstained is None:
        return
    unseen = np.zeros(len(answers), bool)
    for gate in gates:
        if gate.metric not in ("n", "coverage"):
            unseen |= answers.abstained & gate.scope(measure)
    for gate in gates:
        if gate.metric == "coverage" and gate.bound == "min":
            unseen &= ~gate.scope(measure)
    if unseen.any():
        raise ClefError(
            f"'abstained' leaves out {unseen.sum():,} of {len(answers):,} answers, and the gates would see "
            f"only the rest. Add a gate that covers them, such as {option('minimum', {'coverage': 0.8})}, or count "
            f"every answer with {option('abstain', 0)}.",
            answers.name,
        )
