"""Output that appears whole or not at all, and never lands on an input."""

import errno
import os
import secrets
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from clef_cli.errors import ClefError, os_errors
from clef_cli.files.sources import STDIN, PathLike, check_path, names_descriptor

_DATA_SUFFIXES = (".npy", ".npz", ".safetensors")
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)  # what flock says on some NFS mounts
_DATA_MAGIC = (b"\x93NUMPY", b"PK\3\4", b"GGUF")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """Before any work is done, refuse outputs that cannot be written or that would destroy something."""
    read = [status for source in inputs if (status := _status(source))]
    written = set()
    for output in outputs:
        with os_errors("write", output):
            if output.is_dir():
                raise ClefError(f"cannot write {output}: it is a folder. Name a file.")
            if output.is_file() and any(os.path.samestat(output.stat(), status) for status in read):
                raise ClefError(f"the output {output} is also an input. Choose another name.")
            if is_stream(output):
                continue
            if not _target(output).parent.is_dir():
                raise ClefError(f"cannot write {output}: there is no folder {output.parent}.")
            if _holds_arrays(output):  # records may name any such file, so all of them count as inputs
                raise ClefError(f"the output {output} would replace arrays that may be an input. Choose another name.")
        if _target(output) in written:
            raise ClefError(f"{output} is named for two outputs.")
        written.add(_target(output))


def output_file(name: PathLike) -> Path:
    """The path of an output file. `Path` would drop a slash at the end, which says that a folder was meant."""
    text = os.fspath(check_path(name, "an output"))
    if text.endswith(("/", os.sep)):
        raise ClefError(f"cannot write {text}: it names a folder. Name a file.")
    return Path(text)


def is_stream(path: Path) -> bool:
    """Whether `path` is a device or a pipe, which is written in place."""
    return names_descriptor(path) or (path.exists() and not path.is_file())


def beside(path: Path, suffix: str) -> Path:
    """The name of a working file for `path`, on the same file system as what `path` leads to."""
    target = _target(path) if path.is_symlink() else path
    return target.with_name(target.name + suffix)


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """Write to a temporary file, which becomes `path` if the block succeeds. A link and permissions are kept."""
    with os_errors("write", path):
        if is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        temporary = beside(path, f".{secrets.token_hex(4)}.partial")
        try:
            with temporary.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):
                shutil.copymode(path, temporary)
            temporary.replace(_target(path))
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def exclusive_writer(path: Path) -> Iterator[None]:
    """Keep other processes from writing `path` during the block, or refuse if one is."""
    from filelock import FileLock, SoftFileLock, Timeout  # it takes 30 ms to import, and most commands lock nothing

    lock_file = _target(path).with_name(f".{_target(path).name}.clef-lock")
    lock: FileLock | SoftFileLock = FileLock(lock_file, blocking=False)
    try:
        try:
            # Without flock, filelock warns and uses a marker, which older versions let a second process remove.
            with warnings.catch_warnings(action="error", category=UserWarning):
                lock.acquire()
        except (OSError, UserWarning) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            lock_file.unlink(missing_ok=True)
            lock_file = lock_file.with_suffix(".clef-marker")
            lock = SoftFileLock(lock_file, blocking=False)
            lock.acquire()
    except Timeout:
        raise ClefError(
            f"another run is writing {path}. Wait for it, or choose another name. If none is, delete {lock_file}."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
        lock.release()


def _target(path: Path) -> Path:
    """The file that a path leads to, through any links."""
    return Path(os.path.realpath(path))


def _status(source: object) -> os.stat_result | None:
    """An input's file status, for comparing it with an output; None if it is not a file that exists."""
    if isinstance(source, str | os.PathLike):
        with suppress(OSError):
            return os.fstat(0) if source == STDIN else Path(source).stat()
    return None


def _holds_arrays(path: Path) -> bool:
    """Whether a file holds arrays or weights, by its suffix or its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix in _DATA_SUFFIXES or file.read(8).startswith(_DATA_MAGIC)
