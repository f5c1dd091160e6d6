"""What differs between the two families of head. Nothing outside `checkpoint` and `extraction` asks which it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from clef_cli.checkpoint.temperatures import Temperatures
from clef_cli.errors import ClefError, count, show, show_all
from clef_cli.files.sources import Fields
from clef_cli.files.tensors import Tensor
from clef_cli.forward.inputs import Head
from clef_cli.forward.layers import Tensors
from clef_cli.schema.fields import is_whole

MAX_LAYERS = 256
_MAX_SIZE = 1 << 24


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
        """All the ways in which `found` is not these tensors."""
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
    reads_tokens: ClassVar[bool]  # a state for every token and a table; else one vector per option and question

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
    value = fields.get(key)
    if value is None or not is_whole(value) or not least <= value <= most:
        raise ClefError(f"'{key}' must be a whole number from {least} to {most:,}, found {show(value)}.")
    return int(value)
