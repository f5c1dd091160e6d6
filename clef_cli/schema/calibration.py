"""The calibration file: temperatures by question type, and thresholds by question id."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.files.rows import Fields, PathLike, read_object, source_name
from clef_cli.schema.fields import is_number, mapping
from clef_cli.schema.provenance import fingerprint, fingerprints
from clef_cli.schema.questions import type_name

FORMAT = "clef-calibration"
VERSION = 1


@dataclass(frozen=True)
class Calibration:
    model: str | None  # the fingerprint of the head that it was fitted for
    temperatures: Mapping[str, float]  # a type that is absent keeps its probabilities
    target_accuracy: float | None = None
    thresholds: Mapping[str, float | None] | None = None

    @classmethod
    def read(cls, source: PathLike | Fields) -> "Calibration":
        fields = read_object(source, "a calibration")
        with at(source_name(source, "calibration")):
            if fields.get("format") != FORMAT:
                raise ClefError("this is not a calibration. `clef calibrate -o FILE` writes one.")
            if (version := fields.get("version")) != VERSION:
                raise ClefError(f"the calibration is version {show(version)}; this clef reads version {VERSION}.")
            if unknown := fields.keys() - {"format", "version", *cls.__annotations__}:
                raise ClefError(f"unknown keys: {show_all(sorted(unknown))}.")
            temperatures = mapping(fields.get("temperatures"), "'temperatures'")
            for kind, value in temperatures.items():
                check_temperature(value, type_name(kind))
            thresholds = fields.get("thresholds")
            for question, value in ({} if thresholds is None else mapping(thresholds, "'thresholds'")).items():
                if value is not None and not (is_number(value) and 0 <= value <= 1):
                    raise ClefError(f"the threshold of {show(question)} must be from 0 to 1, found {show(value)}.")
            if not isinstance(model := fields.get("model"), str | None):
                raise ClefError(f"'model' must be a head's fingerprint, found {show(model)}.")
        return cls(model, temperatures, fields.get("target_accuracy"), thresholds)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, **asdict(self)}

    def digest(self) -> str:
        content = json.dumps([self.temperatures, self.thresholds], sort_keys=True, default=float)
        return fingerprint(hashlib.sha256(content.encode()).hexdigest())

    def threshold(self, question_id: str) -> float:
        """The least confidence that is accepted: infinite for a question that has none."""
        value = (self.thresholds or {}).get(question_id)
        return math.inf if value is None else value

    def check_heads(self, models: Iterable[str]) -> None:
        for model in fingerprints(models):
            if self.model not in (None, model):
                raise ClefError(
                    f"the calibration was fitted for the head {self.model}, not for {model}. "
                    "Run `clef calibrate` on this head's predictions."
                )


def check_temperature(value: Any, what: str) -> None:
    if not is_number(value) or value <= 0:
        raise ClefError(f"the temperature of {what} must be a positive number, found {show(value)}.")
