"""Matrices of floats from .npy and .npz files, or from memory. Nothing is ever unpickled."""

import io
import os
import struct
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clef_cli.choices import HalfFloat
from clef_cli.errors import ClefError, os_errors, show_all
from clef_cli.files.stored import BFLOAT16, Stored, all_finite, widen, wrong_format

_MAX_HEADER_BYTES = 10_000
_CHECKED_BYTES = 1 << 19


class Member:
    """An array in an .npz. Its first use reads it through, which checks its CRC; a compressed one is then kept."""

    def __init__(self, name: str, layout: Stored, in_place: Stored | None) -> None:
        self._name, self._layout = name, layout  # its offset counts from the member's start
        self.in_place = in_place  # where it lies in the archive, unless it is compressed
        self._checked: Stored | NDArray[Any] | None = None
        self._lock = threading.Lock()

    def checked(self) -> Stored | NDArray[Any]:
        with self._lock:
            if self._checked is None:
                self._checked = self._read_through()
            return self._checked

    def _read_through(self) -> Stored | NDArray[Any]:
        layout = self._layout
        with _archive(layout.path) as archive, archive.open(self._name) as file:
            if self.in_place:
                while file.read(_CHECKED_BYTES):
                    pass
                return self.in_place
            data = file.read(layout.end)
        _check_length(layout, len(data))
        return np.ndarray(layout.shape, layout.dtype, data, layout.offset, order="F" if layout.fortran else "C")


@dataclass(frozen=True)
class Matrix:
    """A [rows, width] array whose values are read, converted to float32 and checked only when asked for."""

    name: str
    rows: int
    width: int
    source: Stored | Member | NDArray[Any]

    def __len__(self) -> int:
        return self.rows

    def copy_to(self, out: NDArray[np.float32], start: int) -> None:
        source = self.source.checked() if isinstance(self.source, Member) else self.source
        if isinstance(source, Stored):
            source.read(out, start)
        else:
            widen(source[start : start + len(out)], out)
        if not all_finite(out):
            row, column = np.argwhere(~np.isfinite(out))[0]
            value = "NaN" if np.isnan(out[row, column]) else "inf, or a value too large for float32,"
            raise ClefError(f"{self.name} holds {value} in row {start + row}, column {column}. All must be finite.")

    def load(self) -> NDArray[np.float32]:
        out = np.empty((self.rows, self.width), np.float32)
        self.copy_to(out, 0)
        return out

    def prefetch(self) -> None:
        source = self.source.in_place if isinstance(self.source, Member) else self.source
        if isinstance(source, Stored):
            source.prefetch()


def open_matrices(path: Path, wanted: tuple[str, ...], half: HalfFloat | None = None) -> dict[str, Matrix]:
    """The `wanted` arrays of an .npz, of which the first must be there. An .npy holds just the first.

    `half` says what 16-bit integers are the bits of.
    """
    with os_errors("read", path), open(path, "rb", opener=_without_waiting) as file:
        if not file.peek(2).startswith(b"PK"):
            layout = _read_header(file, path, str(path), half)
            _check_length(layout, os.fstat(file.fileno()).st_size)
            return {wanted[0]: Matrix(str(path), layout.shape[0], layout.shape[1], layout)}
        with _archive(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            if any(name.endswith(".pkl") for name in members):
                raise ClefError(f"{path} is a PyTorch pickle, which is never loaded. Save the array with numpy.save.")
            if wanted[0] not in members:
                raise ClefError(f"{path} has no array named '{wanted[0]}'; it holds {show_all(members) or 'none'}.")
            return {name: _member(archive, members[name], file, path, half) for name in wanted if name in members}


def held_matrix(value: Any, name: str, half: HalfFloat | None = None) -> Matrix:
    """A copy of an array in memory, which its owner is then free to reuse."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ClefError(
            f"{name} cannot be read as a NumPy array; for a tensor, pass .float().cpu(): {error}"
        ) from error
    shape = _matrix_shape(array.shape, name)
    return Matrix(name, *shape, array.reshape(shape).copy().view(_float_dtype(array.dtype, name, half)))


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # a named pipe then reads as empty


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with os_errors("read", path), zipfile.ZipFile(path) as archive:
            yield archive
    except (ClefError, MemoryError):
        raise
    except Exception as error:  # each decompressor has its own kind
        raise ClefError(f"{path} is a damaged or cut-off .npz file ({error}).") from error


def _member(
    archive: zipfile.ZipFile, info: zipfile.ZipInfo, file: IO[bytes], path: Path, half: HalfFloat | None
) -> Matrix:
    name = f"{path} ({info.filename})"
    with archive.open(info) as member:
        layout = _read_header(member, path, name, half)
    _check_length(layout, info.file_size)
    in_place = None
    if info.compress_type == zipfile.ZIP_STORED:
        file.seek(info.header_offset + 26)  # a local header ends in the lengths of the two fields that follow it
        start = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        in_place = replace(layout, offset=start + layout.offset)
        _check_length(in_place, os.fstat(file.fileno()).st_size)
    return Matrix(name, layout.shape[0], layout.shape[1], Member(info.filename, layout, in_place))


def _read_header(file: IO[bytes], path: Path, name: str, half: HalfFloat | None) -> Stored:
    magic = file.read(npy.MAGIC_LEN) or b""
    if len(magic) < npy.MAGIC_LEN or not magic.startswith(npy.MAGIC_PREFIX):
        raise wrong_format(path, magic + (file.read(64) or b""), "an .npy or .npz file")
    version = magic[-2]
    length = file.read(2 if version == 1 else 4)
    header = length + file.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES))
    try:
        shape, fortran, dtype = _parse_header(header, version)
    except Exception as error:  # NumPy lets many kinds through, down to tokenize.TokenError
        raise ClefError(f"{name} has a damaged or cut-off .npy header.") from error
    return Stored(path, len(magic) + len(header), _float_dtype(dtype, name, half), _matrix_shape(shape, name), fortran)


@lru_cache(maxsize=4096)  # parsing a header takes longer than scoring a tiny record
def _parse_header(header: bytes, version: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}[version]
    with warnings.catch_warnings(action="ignore"):
        return read(io.BytesIO(header))


def _check_length(layout: Stored, size: int) -> None:
    if size < layout.end:
        raise ClefError(
            f"{layout.path} is cut short: shape {list(layout.shape)} needs {layout.end:,} bytes, found {size:,}."
        )


def _matrix_shape(shape: tuple[int, ...], name: str) -> tuple[int, int]:
    if len(shape) < 2 or shape[:-2] not in ((), (1,)) or min(shape) < 1:
        raise ClefError(f"{name} has shape {list(shape)}; expected [rows, width] or [1, rows, width].")
    return int(shape[-2]), int(shape[-1])


def _float_dtype(dtype: np.dtype[Any], name: str, half: HalfFloat | None) -> np.dtype[Any]:
    if dtype == "V2" or (dtype.kind == "V" and dtype.name == "bfloat16"):  # as NumPy saves it, and ml_dtypes' own
        return BFLOAT16
    if dtype.kind == "f" and dtype.itemsize in (2, 4, 8):
        return dtype
    if dtype.kind in "iu" and dtype.itemsize == 2:
        if half is None:
            raise ClefError(
                f"{name} holds 16-bit integers, which may be the bits of either half-size float. "
                "Say which with --hidden-dtype bfloat16 or --hidden-dtype float16."
            )
        return np.dtype(dtype.str[0] + ("u2" if half == "bfloat16" else "f2"))
    if dtype.hasobject:
        raise ClefError(f"{name} holds pickled Python objects, which are never loaded. Save an array of floats.")
    found = f"integers ({dtype})" if dtype.kind in "iu" else str(dtype)
    raise ClefError(f"{name} holds {found}; expected float16, bfloat16, float32 or float64.")
