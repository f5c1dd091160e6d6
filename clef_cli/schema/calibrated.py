"""What a calibration makes of answers. `score`, `eval` and `calibrate` all come here.

Q counts questions, N their answers and O the answers' options, which may be in any order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clef_cli.errors import ClefError, show, show_all
from clef_cli.ragged import Bools, Doubles, Ints, Ragged
from clef_cli.schema.calibration import DEFAULT_FLOOR, Calibration, Input, Scaling
from clef_cli.schema.questions import Question

_LEFT_ALONE = Scaling(np.nan)


class Calibrated(NamedTuple):
    probabilities: Doubles  # [O]
    abstained: Bools | None  # [N]; None if the calibration has no thresholds
    decision: Ints | None  # [N], the index of the option decided on, or -1 without a cut; None if there are no cuts


class Scalings(NamedTuple):
    """A `Scaling` for each answer."""

    temperatures: Doubles  # [N], NaN where the probabilities are left alone
    floors: Doubles  # [N]
    biases: Doubles  # [O]

    @classmethod
    def of(cls, calibration: Calibration, questions: Sequence[Question], asked: Ints) -> "Scalings":
        """Look up each question's scaling, and repeat it for its answers.

        `asked` [N] is each answer's index in `questions`.
        """
        options = Ragged(np.array([len(question.options) for question in questions]))
        scalings = [calibration.scaling(question) or _LEFT_ALONE for question in questions]
        biases = np.zeros(options.size)
        for question, scaling, start in zip(questions, scalings, options.starts.tolist(), strict=True):
            if scaling.biases is not None:
                if scaling.biases.keys() != set(question.options):
                    raise _other_question(question, f"the options {show_all(scaling.biases)}")
                biases[start : start + len(question.options)] = [scaling.biases[name] for name in question.options]
        return cls(
            np.array([scaling.temperature for scaling in scalings], np.float64)[asked],
            np.array([scaling.floor for scaling in scalings], np.float64)[asked],
            biases[options.options_of(asked)],
        )

    def apply(self, source: Input, layout: Ragged, logits: NDArray[Any], probabilities: Doubles) -> Doubles:
        """The scaled probabilities [O]. An answer that has no scaling keeps its own."""
        inputs = scaling_inputs(source, logits, probabilities, layout.spread(self.floors))
        # z / T + b = (z + T b) / T, which lets softmax subtract the largest z before it divides.
        scaled = layout.softmax(inputs + layout.spread(self.temperatures) * self.biases, self.temperatures)
        return np.where(np.isnan(scaled), probabilities, scaled)


def calibrated(
    calibration: Calibration,
    questions: Sequence[Question],
    layout: Ragged,
    logits: NDArray[Any],
    probabilities: Doubles,
    asked: Ints | None = None,
) -> Calibrated:
    """Answers under a calibration, from their raw logits (NaN for none) and the model's own probabilities [O].

    `asked` [N] is each answer's place in `questions`. Without it, each question has one answer.
    """
    asked = np.arange(len(questions)) if asked is None else asked
    scaled = Scalings.of(calibration, questions, asked).apply(calibration.input, layout, logits, probabilities)
    return decided(calibration, questions, layout, scaled, asked)


def decided(
    calibration: Calibration, questions: Sequence[Question], layout: Ragged, probabilities: Doubles, asked: Ints
) -> Calibrated:
    """Apply the thresholds and the cuts to probabilities that the calibration has scaled."""
    abstained = decision = None
    if calibration.thresholds is not None:
        # None becomes NaN, which no confidence reaches.
        thresholds = np.array([calibration.thresholds.get(question.id) for question in questions], np.float64)
        abstained = ~(layout.max(probabilities) >= thresholds[asked])
    if calibration.cuts:
        cuts = np.array([calibration.cuts.get(question.id) for question in questions], np.float64)[asked]
        true = np.array([_place_of_true(question) if question.id in calibration.cuts else 0 for question in questions])
        reaches_cut = probabilities[layout.starts + true[asked]] >= cuts
        decision = np.where(reaches_cut, true[asked], 1 - true[asked])
        decision[np.isnan(cuts)] = -1
    return Calibrated(probabilities, abstained, decision)


def scaling_inputs(
    source: Input, logits: NDArray[Any], probabilities: Doubles, floors: Doubles | float = DEFAULT_FLOOR
) -> Doubles:
    """The values [O] that a scaling divides by its temperature: logits, or the logarithms of floored probabilities."""
    logarithms: Doubles = np.log(np.maximum(probabilities, floors))
    return logarithms if source == "probabilities" else np.where(np.isnan(logits), logarithms, logits)


def _place_of_true(question: Question) -> int:
    """The index of the option true. Only a noul can have a cut, so any other question is refused."""
    if question.type != "noul":
        raise _other_question(question, "a noul")
    return question.options.index("true")


def _other_question(question: Question, fitted: str) -> ClefError:
    """The error for a question that is not the one that the calibration was fitted for."""
    return ClefError(
        f"the calibration was fitted for {fitted}, but this is a {question.type} with the options "
        f"{show_all(question.options)}. Run `clef calibrate` on answers to the question as it is now.",
        f"question {show(question.id)}",
    )
