"""Arrays at known places in a file, such as a safetensors file's tensors, read exactly as float32."""

import hashlib
import math
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from clef_cli.errors import ClefError, os_errors
from clef_cli.files.json_text import LFS_POINTER

BFLOAT16 = np.dtype("<u2")  # NumPy has no bfloat16, so here an unsigned integer stands for its bits
BYTE = np.dtype("u1")

_PIECE_VALUES = 1 << 17  # read and converted at a time, within the cache
_PREFETCH_BYTES = 2 << 20  # the kernel ignores most of a larger request
_IMPOSTORS = {
    LFS_POINTER: "a Git LFS pointer, not the file itself. Run `git lfs pull`",
    b"GGUF": "a GGUF file, which can be a model or an lm_head but nothing else",
    **{bytes([0x80, protocol]): "a pickle, which is never loaded" for protocol in (2, 3, 4, 5)},
}

FLOAT_DTYPES: dict[str, np.dtype[Any]] = {
    "BF16": BFLOAT16,
    "F16": np.dtype("<f2"),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
}

Values = NDArray[np.float32]


@dataclass(frozen=True)
class StoredArray:
    """An array at a known offset in a file. No file is held open between calls, so any number of these can be alive."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool = False

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.offset + self.n_bytes

    def read(self, out: NDArray[np.float32], start: int = 0) -> None:
        """Fill the contiguous `out` with the rows from `start` on."""
        if self.fortran:
            widen(self.map()[start : start + len(out)], out)
            return
        values = out.reshape(-1)
        with os_errors("read", self.path), FileIO(self.path) as file:
            file.seek(self.offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize)
            buffer = values if self.dtype == np.float32 else np.empty(min(len(values), _PIECE_VALUES), self.dtype)
            for at in range(0, len(values), max(1, len(buffer))):
                piece = buffer[: len(values) - at]
                self._fill(piece, file)
                if buffer is not values:
                    widen(piece, values[at : at + len(piece)])

    def pieces(self, size: int, starts: Iterable[int] | None = None) -> Iterator[NDArray[np.uint8]]:
        """The stored bytes, at most `size` at a time: all of them, or those from each of `starts`."""
        with os_errors("read", self.path), self.path.open("rb", buffering=0) as file:
            for start in range(0, self.n_bytes, size) if starts is None else starts:
                piece = np.empty(min(size, self.n_bytes - start), BYTE)
                file.seek(self.offset + start)
                self._fill(piece, file)
                yield piece

    def _fill(self, array: NDArray[Any], file: FileIO) -> None:
        """Read from the file until `array` is full."""
        rest = array.view(BYTE).data
        while rest:
            if not (size := file.readinto(rest)):
                raise ClefError(f"{self.path} was cut short while it was being read.")
            rest = rest[size:]

    def map(self) -> NDArray[Any]:
        """The array as stored. Only the pages that are touched are read."""
        with os_errors("read", self.path), self.path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if len(mapped) < self.end:
            raise ClefError(f"{self.path} was cut short while it was being read.")
        return np.ndarray(self.shape, self.dtype, mapped, self.offset, order="F" if self.fortran else "C")

    def prefetch(self) -> None:
        """Ask the system to start reading the array, so that the disk works while the processor does."""
        if hasattr(os, "posix_fadvise") and self.n_bytes > _PREFETCH_BYTES // 8:
            with os_errors("read", self.path), self.path.open("rb", buffering=0) as file:
                for start in range(self.offset, self.end, _PREFETCH_BYTES):
                    os.posix_fadvise(file.fileno(), start, _PREFETCH_BYTES, os.POSIX_FADV_WILLNEED)


def widen(values: NDArray[Any], out: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert floats of any type to float32. A bfloat16 is the top half of a float32."""
    if values.dtype.kind == "u":
        np.left_shift(values, 16, out=out.view(np.uint32), dtype=np.uint32)
    elif values.dtype == np.float16 and _all_finite_halves(values):
        # Without inf or NaN, moving the bits and rescaling the exponent is exact, and five times as fast as a cast.
        bits = out.view(np.int32)
        bits[...] = values.view(np.int16)
        bits <<= 13
        bits &= ~0x70000000
        out *= 2.0**112
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            out[...] = values
    return out


def _all_finite_halves(values: NDArray[Any]) -> bool:
    """Whether float16 values hold no inf or NaN, judged by their bits: those are the largest, for either sign."""
    return bool(values.view(np.int16).max(initial=0) < 0x7C00 and values.view(np.uint16).max(initial=0) < 0xFC00)


@np.errstate(over="ignore", invalid="ignore")
def all_finite(values: NDArray[np.float32]) -> bool:
    """Whether there is no inf or NaN.

    A dot product shows that quickly, and each value is checked only if it overflows.
    """
    return math.isfinite(np.vdot(values, values)) or bool(np.isfinite(values).all())


def wrong_format(path: Path, start: bytes, expected: str) -> ClefError:
    """Say what a file is, given that its first bytes are not those of `expected`."""
    if not start:
        return ClefError(f"{path} is empty; expected {expected}.")
    found = next((what for magic, what in _IMPOSTORS.items() if start.startswith(magic)), f"not {expected}")
    return ClefError(f"{path} is {found}.")


@dataclass(frozen=True)
class Tensor(ABC):
    """A tensor's type and shape. Its values are not read until they are asked for."""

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

    stored: StoredArray  # floats in the tensor's shape; bytes for any other type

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
        return FileTensor(dtype, tuple(shape), StoredArray(path, data + first, *stored_as))

    return {name: tensor(**header[name]) for name in names}


def sha256(path: Path) -> str:
    with os_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
