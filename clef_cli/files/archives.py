"""An array inside an .npz file, read a block of rows at a time so that it is never unpacked whole."""

import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.errors import ClefError, os_errors
from clef_cli.files.stored import Stored, widen

MAX_WHOLE_BYTES = 256 << 20

_PIECE_BYTES = 1 << 19


class Member:
    """A zip member can only be read forwards. So each read continues the nearest open stream that is not past it,
    and k threads that read blocks side by side go through the member at most k times."""

    def __init__(self, name: str, layout: Stored, siblings: list[str]) -> None:
        self._siblings = siblings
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
        with self._lock:
            behind = [stream for stream in self._streams if stream.tell() <= offset]
            if not behind:
                return self._open()
            self._streams.remove(nearest := max(behind, key=lambda stream: stream.tell()))
            return nearest

    def _unpacked(self) -> NDArray[Any]:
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
    try:
        with os_errors("read", path):
            yield
    except (ClefError, MemoryError):
        raise
    except Exception as error:  # each decompressor has its own type
        raise ClefError(f"{path} is a damaged or cut-off .npz file ({error}).") from error
