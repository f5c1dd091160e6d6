"""Matrices of floats from .npy and .npz files, or from memory. Nothing is ever unpickled."""

import io
import os
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clef_cli.choices import HalfFloat
from clef_cli.errors import ClefError, first_line, option, os_errors, show_all
from clef_cli.files.tensors import BFLOAT16, StoredArray, all_finite, widen, wrong_format

MAX_WHOLE_BYTES = 256 << 20

_PIECE_BYTES = 1 << 19

_MAX_HEADER_BYTES = 10_000
_CHECKED_ROWS = 1024


class NpzMember:
    """An array inside an .npz file, read a block of rows at a time so that it is never unpacked whole.

    A zip member can only be read forwards. So each read continues the nearest open stream that is not past it, and k
    threads that read blocks side by side go through the member at most k times.
    """

    def __init__(self, name: str, layout: StoredArray, siblings: list[str]) -> None:
        self._siblings = siblings  # the names of all the archive's members
        self._name, self._layout = name, layout  # its offset counts from the member's start
        self._streams: list[IO[bytes]] = []
        self._whole: NDArray[Any] | None = None
        self._lock = threading.Lock()
        if layout.fortran and layout.end > MAX_WHOLE_BYTES:
            raise ClefError(
                f"{layout.path} ({name}) is in Fortran order and over the limit of {MAX_WHOLE_BYTES >> 20} MiB for "
                "that. Save numpy.ascontiguousarray of it."
            )

    def read(self, out: NDArray[np.float32], start: int, *, last: bool) -> None:
        """Fill `out` with the rows from `start` on. The `last` read goes on to the end, where the CRC is checked."""
        layout = self._layout
        with archive_errors(layout.path):
            if layout.fortran:
                widen(self._unpacked()[start : start + len(out)], out)
                return
            row_bytes = layout.shape[1] * layout.dtype.itemsize
            offset, step = layout.offset + start * row_bytes, max(1, _PIECE_BYTES // row_bytes)
            with ExitStack() as closing:
                stream = closing.enter_context(self._nearest_stream(offset))
                while stream.read(min(offset - stream.tell(), _PIECE_BYTES)):  # seeking would switch the CRC off
                    pass
                for first in range(0, len(out), step):
                    piece = out[first : first + step]
                    widen(np.ndarray(piece.shape, layout.dtype, stream.read(len(piece) * row_bytes)), piece)
                while last and stream.read(_PIECE_BYTES):
                    pass
                if not last:
                    closing.pop_all()
                    self._streams.append(stream)

    def sibling(self, name: str) -> NDArray[Any] | None:
        """Another, small array of the same archive, if it has one of that name."""
        if f"{name}.npy" not in self._siblings:
            return None
        with archive_errors(self._layout.path), zipfile.ZipFile(self._layout.path) as archive:
            info = archive.getinfo(f"{name}.npy")
            if info.file_size > MAX_WHOLE_BYTES:
                raise ClefError(f"{self._layout.path} ({name}) is over the limit of {MAX_WHOLE_BYTES >> 20} MiB.")
            with archive.open(info) as stream:
                return np.lib.format.read_array(stream)

    def _nearest_stream(self, offset: int) -> IO[bytes]:
        """Take the open stream that is closest before `offset`, or open a new one."""
        with self._lock:
            behind = [stream for stream in self._streams if stream.tell() <= offset]
            if not behind:
                return self._open()
            self._streams.remove(nearest := max(behind, key=lambda stream: stream.tell()))
            return nearest

    def _unpacked(self) -> NDArray[Any]:
        """The whole array, read once. One in Fortran order cannot be read by rows."""
        with self._lock:
            if self._whole is None:
                layout = self._layout
                with self._open() as stream:
                    self._whole = np.ndarray(
                        layout.shape, layout.dtype, stream.read(layout.end), layout.offset, order="F"
                    )
            return self._whole

    def _open(self) -> IO[bytes]:
        with zipfile.ZipFile(self._layout.path) as archive:
            return archive.open(self._name)  # which keeps the file open for as long as it lives


@contextmanager
def archive_errors(path: Path) -> Iterator[None]:
    """Turn whatever reading a damaged .npz raises into one message."""
    try:
        with os_errors("read", path):
            yield
    except (ClefError, MemoryError):
        raise
    except Exception as error:  # each decompressor has its own type
        raise ClefError(f"{path} is a damaged or cut-off .npz file ({error}).") from error


@dataclass(frozen=True, slots=True)
class Matrix:
    """A [rows, width] array whose values are read, converted to float32 and checked only when asked for."""

    name: str
    rows: int
    width: int
    source: StoredArray | NpzMember | NDArray[Any]
    files: tuple[tuple[str, str], ...] = ()  # the path and the stamp of its file, if it has one

    @classmethod
    def zeros(cls, rows: int, width: int) -> "Matrix":
        """A matrix of zeros that takes no memory."""
        return cls("zeros", rows, width, np.broadcast_to(np.float32(0), (rows, width)))

    def __len__(self) -> int:
        return self.rows

    def copy_to(self, out: NDArray[np.float32], start: int) -> None:
        """Fill `out` with the rows from `start` on, and refuse any value that is not finite."""
        if isinstance(self.source, StoredArray):
            self.source.read(out, start)
        elif isinstance(self.source, NpzMember):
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
        if isinstance(self.source, StoredArray):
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


def matrix_in_memory(value: Any, name: str, half: HalfFloat | None = None) -> Matrix:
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
    """An opener that does not block on a named pipe."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # a named pipe then reads as empty


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: Path, half: HalfFloat | None, stamp: str) -> Matrix:
    """Open one array of an .npz file, reading only its header."""
    name = f"{path} ({info.filename})"
    with archive.open(info) as member:
        layout = _read_header(member, path, name, half)
    _check_length(layout, info.file_size)
    return Matrix(
        name,
        layout.shape[0],
        layout.shape[1],
        NpzMember(info.filename, layout, archive.namelist()),
        ((str(path), stamp),),
    )


def _read_header(file: IO[bytes], path: Path, name: str, half: HalfFloat | None) -> StoredArray:
    """Parse an .npy header, to give the array's place, type and shape."""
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
    return StoredArray(
        path, len(magic) + len(header), _float_dtype(dtype, name, half), _matrix_shape(shape, name), fortran
    )


@lru_cache(maxsize=4096)  # parsing a header takes longer than scoring a tiny record
def _parse_header(header: bytes, version: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}[version]
    with warnings.catch_warnings(action="ignore"):
        return read(io.BytesIO(header))


def _check_length(layout: StoredArray, size: int) -> None:
    """Refuse a file that is shorter than its header says."""
    if size < layout.end:
        raise ClefError(
            f"{layout.path} is cut short: shape {list(layout.shape)} needs {layout.end:,} bytes, found {size:,}."
        )


def _matrix_shape(shape: tuple[int, ...], name: str) -> tuple[int, int]:
    """The rows and width of a matrix, which may have a batch axis of length 1."""
    if len(shape) < 2 or shape[:-2] not in ((), (1,)) or min(shape) < 1:
        raise ClefError(f"{name} has shape {list(shape)}; expected [rows, width] or [1, rows, width].")
    return int(shape[-2]), int(shape[-1])


def _float_dtype(dtype: np.dtype[Any], name: str, half: HalfFloat | None) -> np.dtype[Any]:
    """The dtype to read floats as. `half` says which float 16-bit integers stand for; other integers are refused."""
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
