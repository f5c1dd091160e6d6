"""Telling whether a backbone already has an adapter merged into it."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from clef_cli.checkpoint.fine_tunes import ADAPTER_WEIGHTS
from clef_cli.checkpoint.folders import Folder
from clef_cli.checkpoint.shards import tensors_on_disk
from clef_cli.files.tensors import FileTensor, list_tensors
from clef_cli.forward.inputs import Floats

_ROWS = 256  # of each matrix that is compared
_MATRICES = 4
_LEAST_COSINE = 0.1  # rounding the merged weights to 16 bits may leave little of the adapter
_DEVIATIONS = 6  # the cosine of two unrelated matrices of n values has a deviation of 1 / sqrt(n)


def is_merged_into(backbone: Folder, adapter: Path, base: Folder) -> bool:
    """Whether `backbone` differs from `base` in the direction of the adapter's change, B @ A, in some matrix.

    It is false if either's weights are not on this machine as plain floats.
    """
    theirs, original = tensors_on_disk(backbone) or {}, tensors_on_disk(base) or {}
    factors = list_tensors(adapter / ADAPTER_WEIGHTS)
    compared = 0
    for name in sorted(name for name in factors if name.endswith(".lora_A.weight")):
        module = name.removesuffix(".lora_A.weight")
        a, b = factors[name], factors.get(f"{module}.lora_B.weight")
        before, after = _weight_of(module, original), _weight_of(module, theirs)
        if b is None or before is None or after is None or not after.shape == before.shape == (b.shape[0], a.shape[1]):
            continue
        rows = np.arange(min(_ROWS, b.shape[0]))
        change = b.read()[rows] @ a.read()
        [rows_before], [rows_after] = before.gather([rows]), after.gather([rows])
        if _are_aligned(rows_after - rows_before, change):
            return True
        compared += bool(change.any())  # B starts at zero, and stays there in a module that training never reaches
        if compared == _MATRICES:
            break
    return False


def _weight_of(module: str, tensors: Mapping[str, FileTensor]) -> FileTensor | None:
    """peft puts a prefix before a module's name, and the checkpoint may have a different one."""
    ending = module[module.find(".layers.") :] if ".layers." in module else module.removeprefix("base_model.model")
    found = [tensor for name, tensor in tensors.items() if f".{name}".endswith(f"{ending}.weight")]
    exact = tensors.get(module.removeprefix("base_model.model.") + ".weight")
    tensor = exact or (found[0] if len(found) == 1 else None)
    return tensor if tensor is not None and tensor.readable else None


def _are_aligned(first: Floats, second: Floats) -> bool:
    one, other = first.astype(np.float64).ravel(), second.astype(np.float64).ravel()
    least = max(_LEAST_COSINE, _DEVIATIONS / math.sqrt(one.size))
    return bool(one @ other > least * np.linalg.norm(one) * np.linalg.norm(other))
