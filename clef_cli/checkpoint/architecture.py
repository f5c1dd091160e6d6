"""What differs between the two families of head. Nothing outside `checkpoint` and `extraction` asks which it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from clef_cli.errors import ClefError, count, show, show_all
from clef_cli.files.sources import Fields
from clef_cli.files.tensors import Tensor
from clef_cli.forward.inputs import Head
from clef_cli.forward.layers import Tensors
from clef_cli.schema.calibration import check_temperature
from clef_cli.schema.fields import is_number, is_whole, mapping

_BUCKETS = {"11+": 11, "6-10": 6, "3-5": 3, "2": 0}  # by the fewest options in each
_UNSLOTH_TYPES = ("choice", "score", "noul")
_UNSLOTH_LOWEST, _UNSLOTH_HIGHEST = 0.5, 5.0

MAX_LAYERS = 256
_MAX_SIZE = 1 << 24


class Temperatures(NamedTuple):
    """The temperatures that a model ships with, by question type and by number of options."""

    by_type: Mapping[str, float]
    by_options: Mapping[str, Mapping[str, float]]  # by type, then by bucket

    @classmethod
    def read(cls, by_type: Any = None, by_options: Any = None) -> "Temperatures":
        buckets = mapping(by_options or {}, "'temperatures_by_options'")
        return cls(_positive(by_type), {name: _positive(values) for name, values in buckets.items()})

    def of(self, question_type: str, n_options: int) -> float:
        """The temperature for a question: that of its type and number of options, else that of its type, else 1."""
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
    """Check an object of temperatures."""
    for key, value in mapping(given or {}, "a set of temperatures").items():
        check_temperature(value, show(key))
    return dict(given or {})


class Shapes(dict[str, tuple[int, ...]]):
    """The tensors that a head must have, under PyTorch's names."""

    def norm(self, name: str, size: int) -> None:
        self[f"{name}.weight"] = self[f"{name}.bias"] = (size,)

    def linear(self, name: str, inputs: int, outputs: int) -> None:
        self[f"{name}.weight"], self[f"{name}.bias"] = (outputs, inputs), (outputs,)

    def attention(self, name: str, width: int) -> None:
        self[f"{name}.in_proj_weight"], self[f"{name}.in_proj_bias"] = (3 * width, width), (3 * width,)
        self.linear(f"{name}.out_proj", width, width)

    def problems(self, found: Mapping[str, Tensor]) -> list[str]:
        """A message for each way in which the `found` tensors are not the expected ones."""
        misshapen = {
            name: f"{name} is {list(found[name].shape)}, expected {list(shape)}"
            for name, shape in self.items()
            if name in found and found[name].shape != shape and (shape, found[name].shape) != ((), (1,))
        }
        faults = {
            "missing": [name for name in self if name not in found],
            "unexpected": [name for name in found if name not in self],
            "misshapen": list(misshapen.values()),
            "unreadable": [f"{name} is {tensor.dtype}" for name, tensor in found.items() if not tensor.readable],
        }
        return [f"{count(len(names), f'{how} tensor')}: {show_all(names)}." for how, names in faults.items() if names]


class Architecture(ABC):
    """A head's checked config, which says what tensors it has and how to build it from them."""

    family: ClassVar[str]
    reads_tokens: ClassVar[bool]  # a state for every token and an lm_head; else one vector per option and question

    hidden_size: int
    type_names: tuple[str, ...]  # the rows of type_embedding
    temperatures: Temperatures

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """All of the config that affects an answer."""

    @abstractmethod
    def shapes(self) -> Shapes: ...

    @abstractmethod
    def build(self, tensors: Tensors) -> Head: ...

    def scalars(self, tensors: Tensors) -> dict[str, float]:
        """The head's learnt scalars, as the logits use them."""
        return {}

    def temperature(self, question_type: str, n_options: int) -> float:
        """What the model itself divides a question's logits by."""
        return self.temperatures.of(question_type, n_options)


def whole_number(fields: Fields, key: str, least: int = 1, most: int = _MAX_SIZE) -> int:
    """A config's value for `key`, which must be a whole number in the range."""
    value = fields.get(key)
    if value is None or not is_whole(value) or not least <= value <= most:
        raise ClefError(f"'{key}' must be a whole number from {least} to {most:,}, found {show(value)}.")
    return int(value)
