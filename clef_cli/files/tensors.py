"""The tensors of a safetensors file. The library validates the file; the values are read by their offsets."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from safetensors import SafetensorError, safe_open

from clef_cli.errors import ClefError, os_errors
from clef_cli.files.stored import BFLOAT16, Stored, wrong_format

FLOAT_DTYPES: dict[str, np.dtype[Any]] = {
    "BF16": BFLOAT16,
    "F16": np.dtype("<f2"),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
}


@dataclass(frozen=True)
class Tensor:
    dtype: str  # as safetensors names it
    shape: tuple[int, ...]
    stored: Stored | None  # None unless it holds plain floats

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def list_tensors(path: Path) -> dict[str, Tensor]:
    with os_errors("read", path), path.open("rb") as file:
        start = file.read(64)
        if start.startswith(b"PK\3\4"):
            raise ClefError(f"{path} is a zip archive or a PyTorch pickle, which is never loaded. Use safetensors.")
        if start[8:9] != b"{":
            raise wrong_format(path, start, "a safetensors file")
        try:
            with safe_open(path, "numpy") as checked:
                names = checked.keys()
            file.seek(8)
            header = orjson.loads(file.read(int.from_bytes(start[:8], "little")))
        except (SafetensorError, orjson.JSONDecodeError) as error:
            raise ClefError(f"{path} is a damaged or cut-off safetensors file ({error}).") from error
        data = file.tell()

    def tensor(dtype: str, shape: list[int], data_offsets: list[int], **_: object) -> Tensor:
        if dtype not in FLOAT_DTYPES:
            return Tensor(dtype, tuple(shape), None)
        return Tensor(dtype, tuple(shape), Stored(path, data + data_offsets[0], FLOAT_DTYPES[dtype], tuple(shape)))

    return {name: tensor(**header[name]) for name in names}


def sha256(path: Path) -> str:
    with os_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
