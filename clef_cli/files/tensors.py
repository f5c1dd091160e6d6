"""A source of float32 values, however they are stored, and the tensors of a safetensors file."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from clef_cli.errors import ClefError, os_errors
from clef_cli.files.stored import BFLOAT16, BYTE, Stored, widen, wrong_format

FLOAT_DTYPES: dict[str, np.dtype[Any]] = {
    "BF16": BFLOAT16,
    "F16": np.dtype("<f2"),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
}

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Tensor(ABC):
    """Nothing is read until it is asked for."""

    dtype: str  # the type that it is stored in, such as BF16 or Q4_K
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def readable(self) -> bool:
        """False for a type that cannot be turned into floats."""
        return True

    @abstractmethod
    def read(self) -> Values:
        """All the values."""


@dataclass(frozen=True)
class FileTensor(Tensor):
    """A tensor that lies in one piece in a file. This class reads plain floats; each quantisation has a subclass."""

    stored: Stored  # floats in the tensor's shape; bytes for any other type

    @property
    def readable(self) -> bool:
        return self.stored.dtype != BYTE

    def read(self) -> Values:
        values = np.empty(self.shape, np.float32)
        self.stored.read(values)
        return values

    def gather(self, batches: Iterable[NDArray[np.int64]]) -> Iterator[Values]:
        """For each batch of row numbers, those rows of a matrix. No other row is read."""
        mapped = self.stored.map()  # anew for each call, so that touched pages don't pile up in memory
        for ids in batches:
            yield widen(mapped[ids], np.empty((len(ids), self.shape[1]), np.float32))


def list_tensors(path: Path) -> dict[str, FileTensor]:
    """The tensors of a safetensors file. The library validates the file; the values are read by their offsets."""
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

    def tensor(dtype: str, shape: list[int], data_offsets: list[int], **_: object) -> FileTensor:
        first, end = data_offsets
        stored_as = (FLOAT_DTYPES[dtype], tuple(shape)) if dtype in FLOAT_DTYPES else (BYTE, (end - first,))
        return FileTensor(dtype, tuple(shape), Stored(path, data + first, *stored_as))

    return {name: tensor(**header[name]) for name in names}


def sha256(path: Path) -> str:
    with os_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
