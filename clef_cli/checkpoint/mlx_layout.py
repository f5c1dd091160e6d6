"""A table as MLX quantises it: packed integers q, and a scale and a bias for each group of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from clef_cli.checkpoint.table import another_table
from clef_cli.errors import ClefError, show
from clef_cli.files.sources import Fields
from clef_cli.files.tensors import FileTensor
from clef_cli.forward.inputs import Floats, Ints

MLX_PARTS = ("weight", "scales", "biases")

_BITS = (2, 3, 4, 5, 6, 8)


@dataclass(frozen=True)
class AffineTensor(FileTensor):
    """value = q * scale + bias. A row's q form one little-endian stream of bits, so one may straddle two bytes."""

    bits: int
    scales: FileTensor  # [rows, groups], like the biases
    biases: FileTensor

    @property
    def readable(self) -> bool:
        return True

    def read(self) -> Floats:
        return next(self.gather([np.arange(self.shape[0])]))

    def gather(self, batches: Iterable[Ints]) -> Iterator[Floats]:
        batches, packed = list(batches), self.stored.map().reshape(self.shape[0], -1)
        byte, shift = np.divmod(np.arange(self.shape[1]) * self.bits, 8)
        for ids, scales, biases in zip(batches, self.scales.gather(batches), self.biases.gather(batches), strict=True):
            rows = packed[ids].astype(np.uint16)
            rows[:, :-1] |= rows[:, 1:] << 8  # each byte, with the next one above it
            q = (rows[:, byte] >> shift.astype(np.uint16)) & (2**self.bits - 1)
            with np.errstate(all="ignore"):  # callers check for NaN and inf
                values = q.reshape(*scales.shape, -1) * scales[..., None] + biases[..., None]
            yield values.reshape(len(ids), -1)


def affine_tensor(module: str, parts: Mapping[str, FileTensor], config: Fields) -> AffineTensor:
    """The table of a module, from its `MLX_PARTS` and the backbone's config."""

    def refusal(problem: str) -> ClefError:
        return ClefError(f"the table {module} is quantised as by MLX, but {problem}. {another_table()}")

    settings = config.get("quantization")
    if not isinstance(settings, dict):
        raise refusal("there is no config.json with 'quantization' beside it")
    if isinstance(own := settings.get(module), dict):
        settings = settings | {"mode": "affine"} | own  # in MLX, a module doesn't inherit the model's mode
    if (mode := settings.get("mode", "affine")) != "affine":
        raise refusal(f"in the mode {show(mode)}, and clef reads only 'affine'")
    bits, group_size = settings.get("bits"), settings.get("group_size")
    if type(bits) is not int or bits not in _BITS or type(group_size) is not int:
        raise refusal(f"its bits are {show(bits)} and its group_size is {show(group_size)}")
    if "biases" not in parts:
        raise refusal("it has no biases")
    weight, scales, biases = (parts[name] for name in MLX_PARTS)
    if weight.dtype != "U32" or not (scales.readable and biases.readable):
        raise refusal(f"its parts are {weight.dtype}, {scales.dtype} and {biases.dtype}, not U32 and two of floats")
    shape = (scales.shape[0], scales.shape[1] * group_size) if len(scales.shape) == 2 else (0, 0)
    if biases.shape != scales.shape or weight.shape != (shape[0], shape[1] * bits / 32):
        raise refusal(f"the shapes of its parts don't fit {bits} bits in groups of {group_size}")
    return AffineTensor(f"MLX {bits}-bit", shape, weight.stored, bits, scales, biases)
