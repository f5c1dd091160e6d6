"""A calibration, and the file that it is written as. docs/calibration.md describes its keys."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from clef_cli.errors import ClefError, show
from clef_cli.schema.provenance import Origin, fingerprint, is_fingerprint
from clef_cli.schema.questions import Question

FORMAT = "clef-calibration"
VERSION = 3
DEFAULT_FLOOR = 1e-12

# What a scaling is applied to. "either" means an answer's logits if it has them, and else its probabilities.
Input = Literal["logits", "probabilities", "either"]


class Scaling(NamedTuple):
    """softmax(z / temperature + biases), where z is the logits, or ln max(probabilities, floor)."""

    temperature: float
    floor: float = DEFAULT_FLOOR
    biases: Mapping[str, float] | None = None  # by option id

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value != self._field_defaults.get(key)}


class FittedOn(NamedTuple):
    """Hashes by which the labels that fitted a calibration are known again, as hexadecimal digits."""

    labels: str  # of every label, with its record's and its question's id
    answers: str  # of every label with its prediction, whatever the record's id
    sample: str  # of some single labels, one after another
    records: str = ""  # of each record's id with its state's hash, one after another


@dataclass(frozen=True)
class Calibration:
    origin: Origin  # of the predictions that it was fitted to
    input: Input
    types: Mapping[str, Scaling]
    questions: Mapping[str, Scaling | None]  # by id, in place of the type's; None leaves the probabilities alone
    target_accuracy: float | None = None
    thresholds: Mapping[str, float | None] | None = None  # the least confidence that is accepted, by question id
    cuts: Mapping[str, float] = field(default_factory=dict)  # the least P(true) that is decided true, by question id
    fitted_on: FittedOn | None = None
    wordings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the hashes that it was fitted to, by id

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "model": None,
            **self.origin.to_json(),
            "input": self.input,
            "temperatures": {name: scaling.temperature for name, scaling in self.types.items()},
            "floors": {name: scaling.floor for name, scaling in self.types.items() if scaling.floor != DEFAULT_FLOOR},
            "questions": {name: scaling and scaling.to_json() for name, scaling in self.questions.items()},
            "target_accuracy": self.target_accuracy,
            "thresholds": self.thresholds,
            "cuts": self.cuts,
            "wordings": self.wordings,
            "fitted_on": self.fitted_on and self.fitted_on._asdict(),
        }

    def digest(self) -> str:
        """The fingerprint of all that shapes an answer."""
        fields = self.to_json()
        content = [fields["temperatures"], self.thresholds]
        added = [fields["floors"], fields["questions"], self.cuts]
        if any(added) or self.input != "either":  # a version 1 file has none of these, and keeps its fingerprint
            content += [*added, self.input]
        return fingerprint(hashlib.sha256(json.dumps(content, sort_keys=True, default=float).encode()).hexdigest())

    @cached_property
    def mark(self) -> str:
        """The `calibration` of the predictions that it shapes. It names the labels too, for `eval` to know them."""
        return self.digest() + (f"/{self.fitted_on.labels}" if self.fitted_on else "")

    def scaling(self, question: Question) -> Scaling | None:
        return self.questions.get(question.id, self.types.get(question.type))

    def check_wording(self, identifier: str, question_hash: str) -> None:
        """Refuse an answer to a question that has been reworded since the fit."""
        if identifier in self.wordings and question_hash not in self.wordings[identifier]:
            raise ClefError(
                "its instructions or criteria were reworded after the calibration was fitted, so that no longer "
                "holds. Run `clef calibrate` on answers to the question as it is now.",
                f"question {show(identifier)}",
            )

    def check_origin(self, origin: Origin) -> None:
        """Refuse predictions that are known to be made in another way than those that it was fitted to."""
        if difference := _difference(self.origin, origin):
            raise ClefError(
                "the calibration was fitted for {}, not for {}. ".format(*difference)
                + "Run `clef calibrate` on predictions that are made as these are."
            )


def _difference(one: Origin, other: Origin) -> tuple[str, str] | None:
    """How each would be described, if both say something of a part and it differs."""
    # A server's name for its model cannot be compared with a head's fingerprint.
    comparable = one.model and other.model and is_fingerprint(one.model) == is_fingerprint(other.model)
    if comparable and one.model != other.model:
        noun = "head" if is_fingerprint(one.model) else "model"
        return f"the {noun} {one.model}", f"the {noun} {other.model}"
    if one.config and other.config and one.config != other.config:
        return f"the head's config {one.config}", f"the config {other.config}"
    if one.provenance and other.provenance and (parts := one.provenance.differences(other.provenance)):
        first, second = (
            ", ".join(f"{part} {getattr(origin.provenance, part) or 'none'}" for part in parts)
            for origin in (one, other)
        )
        return f"hidden states made with {first}", f"states made with {second}"
    return None
