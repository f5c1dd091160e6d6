"""The metadata and the tensors of a GGUF file.

The header is parsed here because `gguf.GGUFReader` makes an array of every string, which takes many seconds for a
real vocabulary. Dequantising is left to that package.
"""

import math
import mmap
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clef_cli.errors import ClefError, os_errors, require_extra, show
from clef_cli.files.tensors import BYTE, FLOAT_DTYPES, FileTensor, StoredArray, Values, wrong_format

_MAGIC = b"GGUF"
_FLOAT32, _STRING, _ARRAY = 6, 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", _FLOAT32: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}

# Far above any real file's, and low enough that a damaged header is refused within a second.
_MAX_ENTRIES = 1 << 15  # keys, and tensors
_MAX_STRINGS = 1 << 21  # in all arrays together
_MAX_TEXT_BYTES = 1024  # of a name; a longer value, such as a chat template, is skipped
_MAX_DIMENSIONS = 4

_PIECE_VALUES = 1 << 16  # dequantised at a time: larger temporary arrays made it five times as slow


class Gguf(NamedTuple):
    metadata: dict[str, Any]  # None for an array or a long text
    tensors: dict[str, FileTensor]


@dataclass(frozen=True)
class BlockTensor(FileTensor):
    """One of ggml's quantised types. It is stored as [rows, bytes in a row]."""

    @property
    def readable(self) -> bool:
        import gguf

        return hasattr(gguf.quants, self.dtype)

    def read(self) -> Values:
        values, row_bytes = np.empty(self.shape, np.float32), self.stored.shape[1]
        rows, step = values.reshape(-1, self.shape[-1]), max(1, _PIECE_VALUES // self.shape[-1])
        for first, piece in zip(range(0, len(rows), step), self.stored.pieces(step * row_bytes), strict=True):
            rows[first : first + step] = self._dequantise(piece)
        return values

    def gather(self, batches: Iterable[NDArray[np.int64]]) -> Iterator[Values]:
        mapped = self.stored.map()
        return (self._dequantise(mapped[ids]) for ids in batches)

    def _dequantise(self, rows: NDArray[np.uint8]) -> Values:
        import gguf

        with np.errstate(all="ignore"):  # callers check for NaN and inf
            values = gguf.dequantize(rows.reshape(-1), gguf.GGMLQuantizationType[self.dtype])
        return values.reshape(-1, self.shape[-1])


def is_gguf(path: Path) -> bool:
    """Whether a file is a GGUF, by its suffix or its first bytes."""
    with os_errors("read", path), path.open("rb") as file:
        return path.suffix == ".gguf" or file.read(len(_MAGIC)) == _MAGIC


def read_gguf(path: Path) -> Gguf:
    """Parse and check the header. No tensor is read."""
    with os_errors("read", path), path.open("rb") as file:
        if not (start := file.read(64)).startswith(_MAGIC):
            raise wrong_format(path, start, "a GGUF file")
        require_extra("gguf", f"reading {path}", "gguf")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _Header(path, data).parse()
            except (struct.error, OverflowError):
                raise _damaged(path, "its header runs past its end") from None


class _Header:
    """A position in the file, which each method reads from and moves on."""

    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._at = path, data, len(_MAGIC)
        self._strings = 0

    def parse(self) -> Gguf:
        """Read the metadata and the list of tensors, and check that each tensor has its own place within the file."""
        version, n_tensors, n_keys = self._numbers("IQQ")
        if version not in (2, 3):
            what = "big-endian" if version in (2 << 24, 3 << 24) else f"version {version}"
            raise ClefError(f"{self._path} is a {what} GGUF file; clef reads little-endian ones of versions 2 and 3.")
        self._check(max(n_tensors, n_keys) <= _MAX_ENTRIES, f"it claims {n_tensors:,} tensors and {n_keys:,} keys")
        metadata = self._distinct([(self._name(), self._value()) for _ in range(n_keys)])
        entries = self._distinct([(self._name(), self._tensor_entry()) for _ in range(n_tensors)])

        alignment = metadata.get("general.alignment", 32)
        self._check(type(alignment) is int and alignment > 0 and alignment.bit_count() == 1, "its alignment is invalid")
        start = -(-self._at // alignment) * alignment
        tensors = {}
        for name, (shape, type_id, offset) in entries.items():
            tensors[name] = self._tensor(name, shape, type_id, start + offset)
            self._check(offset % alignment == 0, f"the tensor {show(name)} is not aligned")
            self._check(tensors[name].stored.end <= len(self._data), f"the tensor {show(name)} runs past its end")
        for first, second in pairwise(sorted(tensors, key=lambda name: tensors[name].stored.offset)):
            apart = tensors[first].stored.end <= tensors[second].stored.offset
            self._check(apart, f"the tensors {show(first)} and {show(second)} overlap")
        return Gguf(metadata, tensors)

    def _value(self) -> Any:
        """Read one metadata value. An array or a long text is skipped, and gives None."""
        [type_id] = self._numbers("I")
        if type_id == _STRING:
            return self._text()
        if type_id == _ARRAY:
            self._skip_array()
            return None
        [value] = self._numbers(self._code(type_id))
        return float(str(np.float32(value))) if type_id == _FLOAT32 else value  # 0.8, not 0.800000011920929

    def _skip_array(self) -> None:
        """Move past an array without building it."""
        type_id, length = self._numbers("IQ")
        if type_id != _STRING:
            self._at += length * struct.calcsize(self._code(type_id))
            return
        self._strings += length
        self._check(self._strings <= _MAX_STRINGS, f"it claims {self._strings:,} strings")
        at, data, string_length = self._at, self._data, struct.Struct("<Q").unpack_from  # locals: this loop is hot
        for _ in range(length):
            at += 8 + string_length(data, at)[0]
        self._at = at

    def _tensor_entry(self) -> tuple[tuple[int, ...], int, int]:
        """Read a tensor's shape, type and offset."""
        [dimensions] = self._numbers("I")
        self._check(dimensions <= _MAX_DIMENSIONS, f"a tensor claims {dimensions:,} dimensions")
        *innermost_first, type_id, offset = self._numbers("Q" * dimensions + "IQ")
        return tuple(reversed(innermost_first)) or (1,), type_id, offset

    def _tensor(self, name: str, shape: tuple[int, ...], type_id: int, offset: int) -> FileTensor:
        """Describe a tensor by its ggml type: plain floats, quantised blocks, or an unknown and unreadable type."""
        import gguf

        self._check(0 < math.prod(shape) < 1 << 63, f"the tensor {show(name)} has the shape {list(shape)}")
        if type_id not in gguf.GGML_QUANT_SIZES:  # it matters only if the tensor is needed
            return FileTensor(f"ggml type {type_id}", shape, StoredArray(self._path, offset, BYTE, (0,)))
        ggml_type = gguf.GGMLQuantizationType(type_id)
        if (dtype := ggml_type.name) in FLOAT_DTYPES:
            return FileTensor(dtype, shape, StoredArray(self._path, offset, FLOAT_DTYPES[dtype], shape))
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[ggml_type]
        self._check(shape[-1] % block_values == 0, f"the rows of {show(name)} are not whole {dtype} blocks")
        in_bytes = math.prod(shape[:-1]), shape[-1] // block_values * block_bytes
        return BlockTensor(dtype, shape, StoredArray(self._path, offset, BYTE, in_bytes))

    def _numbers(self, codes: str) -> tuple[Any, ...]:
        """Read numbers, given their `struct` codes."""
        values = struct.unpack_from(f"<{codes}", self._data, self._at)
        self._at += struct.calcsize(f"<{codes}")
        return values

    def _code(self, type_id: int) -> str:
        """The `struct` code of a GGUF value type."""
        self._check(type_id in _NUMBERS, f"a value has the unknown type {type_id}")
        return _NUMBERS[type_id]

    def _text(self) -> str | None:
        """Read a string; None if it is too long to be of use."""
        [length] = self._numbers("Q")
        self._at += length
        if length > _MAX_TEXT_BYTES:
            return None
        return self._data[self._at - length : self._at].decode(errors="replace")

    def _name(self) -> str:
        if not (name := self._text()):
            raise _damaged(self._path, "a key or a tensor has an empty or overlong name")
        return name

    def _distinct(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """A dict of named entries, refusing a name that is given twice."""
        self._check(self._at <= len(self._data), "its header runs past its end")
        found: dict[str, Any] = {}
        for name, value in pairs:
            self._check(name not in found, f"it has {show(name)} twice")
            found[name] = value
        return found

    def _check(self, condition: bool, problem: str) -> None:
        if not condition:
            raise _damaged(self._path, problem)


def _damaged(path: Path, problem: str) -> ClefError:
    return ClefError(f"{path} is a damaged or cut-off GGUF file: {problem}.")
