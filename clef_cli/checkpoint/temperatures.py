"""The temperatures that a model ships with: by question type, and by type and number of options."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, show
from clef_cli.files.sources import Fields
from clef_cli.schema.calibration_reader import check_temperature
from clef_cli.schema.fields import is_number, mapping

_BUCKETS = {"11+": 11, "6-10": 6, "3-5": 3, "2": 0}  # by the fewest options in each
_UNSLOTH_TYPES = ("choice", "score", "noul")
_UNSLOTH_LOWEST, _UNSLOTH_HIGHEST = 0.5, 5.0


class Temperatures(NamedTuple):
    by_type: Mapping[str, float]
    by_options: Mapping[str, Mapping[str, float]]  # by type, then by bucket

    @classmethod
    def read(cls, by_type: Any = None, by_options: Any = None) -> "Temperatures":
        buckets = mapping(by_options or {}, "'temperatures_by_options'")
        return cls(_positive(by_type), {name: _positive(values) for name, values in buckets.items()})

    def of(self, question_type: str, n_options: int) -> float:
        bucket = next(name for name, fewest in _BUCKETS.items() if n_options >= fewest)
        return self.by_options.get(question_type, {}).get(bucket, self.by_type.get(question_type, 1.0))

    def describe(self) -> dict[str, Any]:
        return {"temperatures": self.by_type, "temperatures_by_options": self.by_options}


def unsloth_temperatures(config: Fields) -> Temperatures:
    """What Unsloth serves: each temperature is clamped, and then multiplied by the head's."""
    head = config.get("head_temperature", 1.0)
    check_temperature(head, "the head")

    def served(value: Any) -> float:
        if not is_number(value):
            raise ClefError(f"a temperature must be a number, found {show(value)}.")
        return float(head * min(max(value, _UNSLOTH_LOWEST), _UNSLOTH_HIGHEST))

    listed = config.get("temperature", [1.0] * len(_UNSLOTH_TYPES))
    if not isinstance(listed, list) or len(listed) != len(_UNSLOTH_TYPES):
        raise ClefError(f"'temperature' must list one number each for choice, score and noul, found {show(listed)}.")
    by_options: dict[str, dict[str, float]] = {}
    for key, value in mapping(config.get("temperature_by_options") or {}, "'temperature_by_options'").items():
        question_type, _, bucket = key.partition(":")
        by_options.setdefault(question_type, {})[bucket] = served(value)
    return Temperatures(dict(zip(_UNSLOTH_TYPES, map(served, listed), strict=True)), by_options)


def _positive(given: Any) -> dict[str, float]:
    for key, value in mapping(given or {}, "a set of temperatures").items():
        check_temperature(value, show(key))
    return dict(given or {})
