"""Matrices of floats from .npy and .npz files, or from memory. Nothing is ever unpickled."""

import io
import os
import warnings
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clef_cli.choices import HalfFloat
from clef_cli.errors import ClefError, first_line, option, os_errors, show_all
from clef_cli.files.archives import Member, archive_errors
from clef_cli.files.stored import BFLOAT16, Stored, all_finite, widen, wrong_format

_MAX_HEADER_BYTES = 10_000
_CHECKED_ROWS = 1024


@dataclass(frozen=True, slots=True)
class Matrix:
    """A [rows, width] array whose values are read, converted to float32 and checked only when asked for."""

    name: str
    rows: int
    width: int
    source: Stored | Member | NDArray[Any]
    files: tuple[tuple[str, str], ...] = ()  # the path and the stamp of its file, if it has one

    @classmethod
    def zeros(cls, rows: int, width: int) -> "Matrix":
        return cls("zeros", rows, width, np.broadcast_to(np.float32(0), (rows, width)))

    def __len__(self) -> int:
        return self.rows

    def copy_to(self, out: NDArray[np.float32], start: int) -> None:
        if isinstance(self.source, Stored):
            self.source.read(out, start)
        elif isinstance(self.source, Member):
            self.source.read(out, start, last=start + len(out) == self.rows)
        else:
            widen(self.source[start : start + len(out)], out)
        if not all_finite(out):
            row, column = np.argwhere(~np.isfinite(out))[0]
            value = "NaN" if np.isnan(out[row, column]) else "inf, or a value too large for float32,"
            raise ClefError(f"{self.name} holds {value} in row {start + row}, column {column}. All must be finite.")

    def load(self) -> NDArray[np.float32]:
        out = np.empty((self.rows, self.width), np.float32)
        self.copy_to(out, 0)
        return out

    def check(self) -> None:
        """Read it through, a block at a time, for the error that it may hold."""
        block = np.empty((min(self.rows, _CHECKED_ROWS), self.width), np.float32)
        for start in range(0, self.rows, len(block)):
            self.copy_to(block[: self.rows - start], start)

    def prefetch(self) -> None:
        if isinstance(self.source, Stored):
            self.source.prefetch()


def open_matrices(path: Path, wanted: tuple[str, ...], half: HalfFloat | None = None) -> dict[str, Matrix]:
    """The `wanted` arrays of an .npz, of which the first must be there. An .npy holds just the first.

    NumPy has no bfloat16, so half-size floats are often saved as 16-bit integers. `half` says which float those are.
    """
    name = str(path)
    with os_errors("read", path), open(path, "rb", opener=_without_waiting) as file:
        status = os.fstat(file.fileno())
        if not file.peek(2).startswith(b"PK"):
            layout = _read_header(file, path, name, half)
            _check_length(layout, status.st_size)
            return {wanted[0]: Matrix(name, layout.shape[0], layout.shape[1], layout, ((name, stamp_of(status)),))}
        with archive_errors(path), zipfile.ZipFile(file) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            if any(name.endswith(".pkl") for name in members):
                raise ClefError(f"{path} is a PyTorch pickle, which is never loaded. Save the array with numpy.save.")
            if wanted[0] not in members:
                raise ClefError(f"{path} has no array named '{wanted[0]}'; it holds {show_all(members) or 'none'}.")
            found = (key for key in wanted if key in members)
            return {key: _member(archive, members[key], path, half, stamp_of(status)) for key in found}


def held_matrix(value: Any, name: str, half: HalfFloat | None = None) -> Matrix:
    """A copy of an array in memory, which its owner is then free to reuse."""
    try:
        if hasattr(value, "detach"):  # a torch tensor; NumPy has no bfloat16, and float32 holds it exactly
            value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).detach().cpu()
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ClefError(f"{name} cannot be read as a NumPy array: {first_line(error)}") from error
    shape = _matrix_shape(array.shape, name)
    return Matrix(name, *shape, array.reshape(shape).copy().view(_float_dtype(array.dtype, name, half)))


def stamp_of(status: os.stat_result) -> str:
    """Something that changes when a file does, without reading it."""
    return f"{status.st_size}:{status.st_mtime_ns}"


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # a named pipe then reads as empty


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: Path, half: HalfFloat | None, stamp: str) -> Matrix:
    name = f"{path} ({info.filename})"
    with archive.open(info) as member:
        layout = _read_header(member, path, name, half)
    _check_length(layout, info.file_size)
    return Matrix(
        name, layout.shape[0], layout.shape[1], Member(info.filename, layout, archive.namelist()), ((str(path), stamp),)
    )


def _read_header(file: IO[bytes], path: Path, name: str, half: HalfFloat | None) -> Stored:
    magic = file.read(npy.MAGIC_LEN) or b""
    if len(magic) < npy.MAGIC_LEN or not magic.startswith(npy.MAGIC_PREFIX):
        raise wrong_format(path, magic + (file.read(64) or b""), "an .npy or .npz file")
    version = magic[-2]
    length = file.read(2 if version == 1 else 4)
    header = length + file.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES))
    try:
        shape, fortran, dtype = _parse_header(header, version)
    except Exception as error:  # NumPy lets many types through, down to tokenize.TokenError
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
                f"Say which with {option('hidden_dtype', 'bfloat16')} or {option('hidden_dtype', 'float16')}."
            )
        return np.dtype(dtype.str[0] + ("u2" if half == "bfloat16" else "f2"))
    if dtype.hasobject:
        raise ClefError(f"{name} holds pickled Python objects, which are never loaded. Save an array of floats.")
    found = f"integers ({dtype})" if dtype.kind in "iu" else str(dtype)
    raise ClefError(f"{name} holds {found}; expected float16, bfloat16, float32 or float64.")
