"""Logits to the answers of a SystemOne response."""

from collections.abc import Iterator, Sequence
from operator import mul
from typing import NotRequired, TypedDict

import numpy as np

from clef_cli.checkpoint.model import Model
from clef_cli.forward.inputs import Floats
from clef_cli.ragged import Ragged
from clef_cli.schema.calibration import Calibration
from clef_cli.schema.fields import RecordId
from clef_cli.schema.questions import Question


class Answer(TypedDict):
    type: str
    choice: NotRequired[str]  # the top option of a choice
    noul: NotRequired[float]  # the probability of true
    score: NotRequired[float]  # the expected level
    confidence: float  # the top probability
    probabilities: dict[str, float]
    logits: dict[str, float]
    abstained: NotRequired[bool]


class Prediction(TypedDict):
    id: RecordId
    model: str
    answers: dict[str, Answer]


def answers(
    questions: Sequence[Question], logits: Sequence[Floats], model: Model, calibration: Calibration | None
) -> Iterator[Answer]:
    """An answer for each question, from its record's logits."""
    fitted = calibration.temperatures if calibration else {}
    own = model.architecture.temperature
    temperatures = [fitted.get(question.type) or own(question.type, len(question.options)) for question in questions]
    layout = Ragged(np.array([len(question.options) for question in questions]))
    flat = np.concatenate(logits)
    all_probabilities, all_logits = layout.softmax(flat, np.array(temperatures, np.float64)).tolist(), flat.tolist()
    for question, start in zip(questions, layout.starts.tolist(), strict=True):
        options = slice(start, start + len(question.options))
        answer = _answer(question, all_probabilities[options], all_logits[options])
        if calibration and calibration.thresholds is not None:
            answer["abstained"] = answer["confidence"] < calibration.threshold(question.id)
        yield answer


def _answer(question: Question, probabilities: list[float], logits: list[float]) -> Answer:
    confidence, by_option = max(probabilities), dict(zip(question.options, probabilities, strict=True))
    value: str | float
    if question.type == "choice":
        value = question.options[probabilities.index(confidence)]
    elif question.type == "noul":
        value = by_option["true"]
    else:
        value = sum(map(mul, map(int, question.options), probabilities))
    return {
        "type": question.type,
        question.type: value,  # type: ignore[misc]
        "confidence": confidence,
        "probabilities": by_option,
        "logits": dict(zip(question.options, logits, strict=True)),
    }
