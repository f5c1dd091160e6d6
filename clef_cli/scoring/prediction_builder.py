"""Logits to predictions, which are SystemOne responses with a few more fields."""

from collections.abc import Iterator, Sequence
from itertools import islice
from operator import mul
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from clef_cli.checkpoint.model import Model
from clef_cli.forward.inputs import Floats
from clef_cli.ragged import Ragged
from clef_cli.schema.calibrated import calibrated
from clef_cli.schema.calibration import Calibration
from clef_cli.schema.fields import RecordId
from clef_cli.schema.fitted_labels import FittedRecords
from clef_cli.schema.provenance import Origin, Provenance
from clef_cli.schema.questions import Question
from clef_cli.scoring.records import Record


class AnswerFields(TypedDict):
    type: str
    choice: NotRequired[str]  # the top option of a choice
    noul: NotRequired[float]  # the probability of true
    score: NotRequired[float]  # the expected level
    confidence: float  # the top probability
    probabilities: dict[str, float]
    logits: dict[str, float]
    legend: NotRequired[dict[str, str]]  # a score's text for each level
    abstained: NotRequired[bool]  # under a calibration with thresholds
    decision: NotRequired[bool]  # of a noul, under a calibration with a cut for it
    question_hash: NotRequired[str]


class Prediction(TypedDict):
    id: RecordId
    model: str  # this and the next three are an `Origin`
    config: NotRequired[str]
    provenance: NotRequired[dict[str, str | None]]
    calibration: NotRequired[str]
    state_hash: NotRequired[str]
    fitted_on: NotRequired[str]  # if the record may be among those that fitted the calibration
    answers: dict[str, AnswerFields]
    usage: NotRequired[dict[str, int]]
    truncated: bool


class PredictionBuilder:
    """Builds predictions from logits, under the model's own temperatures or a calibration."""

    def __init__(self, model: Model, calibration: Calibration | None, any_states: bool) -> None:
        self.model, self.calibration, self.any_states = model, calibration, any_states
        self._origins: dict[Provenance | None, dict[str, Any]] = {}
        self._fitted = FittedRecords(calibration.fitted_on) if calibration and calibration.fitted_on else None
        if calibration:
            self._origin(None)  # one for another head is refused before any record is scored

    def answers(self, records: Sequence[Record], logits: Sequence[Floats]) -> list[dict[str, AnswerFields]]:
        """Each record's answers by question id."""
        questions = [question for record in records for question in record.questions]
        worded = self._answers(questions, np.concatenate(logits))
        return [
            {
                question.id: answer
                for question, answer in zip(record.questions, islice(worded, len(record.questions)), strict=True)
            }
            for record in records
        ]

    def prediction(self, record: Record, answers: dict[str, AnswerFields]) -> Prediction:
        """A record's whole prediction.

        It raises `ClefError` if the states or questions are not for this model or calibration.
        """
        for question in record.questions:
            if question.type == "score":
                levels = record.levels.get(question.id)
                legend = {level: levels[int(level)] if levels else level for level in question.options}
                answers[question.id]["legend"] = legend
        for identifier, wording in record.question_hashes.items():
            answers[identifier]["question_hash"] = wording
            if self.calibration:
                self.calibration.check_wording(identifier, wording)
        prediction = {"id": record.id, **self._origin(record.provenance)}
        if record.state_hash is not None:
            prediction["state_hash"] = record.state_hash
        if self._fitted and (mark := self._fitted.mark(str(record.id), record.state_hash, list(answers))):
            prediction["fitted_on"] = mark
        prediction["answers"] = answers
        if record.input_tokens is not None:
            prediction["usage"] = {"input_tokens": record.input_tokens, "output_tokens": 0}
        prediction["truncated"] = record.truncated
        return cast(Prediction, prediction)

    def _origin(self, provenance: Provenance | None) -> dict[str, Any]:
        """The fields that say what made a prediction.

        Each distinct provenance is checked against the model and calibration once.
        """
        if provenance not in self._origins:
            origin = Origin(self.model.fingerprint, self.model.config_fingerprint, provenance)
            if not self.any_states:
                self.model.check_states(provenance)
            if self.calibration:
                self.calibration.check_origin(origin)
                origin = origin._replace(calibration=self.calibration.mark)
            self._origins[provenance] = origin.to_json()
        return self._origins[provenance]

    def _answers(self, questions: Sequence[Question], logits: Floats) -> Iterator[AnswerFields]:
        """Turn the logits [O] of many questions into an answer for each."""
        layout = Ragged(np.array([len(question.options) for question in questions]))
        own = self.model.architecture.temperature
        probabilities = layout.softmax(logits, np.array([own(q.type, len(q.options)) for q in questions], np.float64))
        abstained = decision = None
        if self.calibration:
            new = calibrated(self.calibration, questions, layout, logits, probabilities)
            probabilities, abstained, decision = new.probabilities, new.abstained, new.decision
        all_probabilities, all_logits = probabilities.tolist(), logits.tolist()
        for place, (question, start) in enumerate(zip(questions, layout.starts.tolist(), strict=True)):
            options = slice(start, start + len(question.options))
            answer = _answer(question, all_probabilities[options], all_logits[options])
            if abstained is not None:
                answer["abstained"] = bool(abstained[place])
            if decision is not None and decision[place] >= 0:
                answer["decision"] = question.options[decision[place]] == "true"
            yield answer


def _answer(question: Question, probabilities: list[float], logits: list[float]) -> AnswerFields:
    """One question's answer, with the top option, P(true) or the expected level, according to its type."""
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
