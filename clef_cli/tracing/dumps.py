"""A folder of dumped stages: K.safetensors, K.npz or a folder K, for the K-th record."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
from numpy.typing import NDArray

from clef_cli.errors import ClefError, first_line, option, os_errors, show
from clef_cli.files.output_files import write_whole
from clef_cli.files.tensors import widen
from clef_cli.tracing.stages import INTEGER_STAGES, Stages

# By stage, a function that reads it, given the most values that it may sensibly have.
Dump = dict[str, Callable[[int], NDArray[Any]]]

LAYOUT = "The K-th record's dump is K.safetensors, K.npz, or a folder K of STAGE.npy or STAGE.bin, counting from 1."

_NAME = re.compile(r"([0-9]{1,9})(\.safetensors|\.npz)?")
_OURS = "clef-trace"  # the metadata's key in the files that `write_stages` makes
_DTYPES = {
    "BF16": "V2",
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "I32": "<i4",
    "I64": "<i8",
    "U32": "<u4",
    "U64": "<u8",
}
_HEADER_BYTES = 1 << 16


def find_dumps(folder: Path) -> dict[int, Path]:
    """Each record's dump, by the record's number."""
    dumps: dict[int, Path] = {}
    with os_errors("read", folder):
        for path in sorted(folder.iterdir()):
            if match := _NAME.fullmatch(path.name):
                if (other := dumps.setdefault(int(match[1]), path)) != path:
                    raise ClefError(f"{other} and {path} are both dumps of one record. Remove one.")
            elif path.suffix in (".safetensors", ".npz", ".npy", ".bin") and not path.name.startswith("."):
                raise ClefError(f"{path} belongs to no record. {LAYOUT}")
    return dumps


def open_dump(path: Path) -> Dump:
    """List a dump's stages, each with a function that reads it."""
    with _reading(path):
        if path.suffix == ".safetensors":
            tensors = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
            return {name: partial(_tensor, path, name, found) for name, found in tensors}
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return {info.filename.removesuffix(".npy"): partial(_member, path, info) for info in archive.infolist()}
        dump: Dump = {}
        for file in sorted(path.iterdir()):
            if file.name.startswith("."):
                continue
            if file.suffix not in (".npy", ".bin") or file.stem in dump:
                raise ClefError(f"{file} is not the one .npy or .bin file of a stage.")
            dump[file.stem] = partial(_file, file)
        return dump


def write_stages(folder: Path, number: int, stages: Stages, about: dict[str, Any]) -> None:
    """Write the stages of the record `number` as a safetensors file, marked as written by clef."""
    tensors = {name: np.ascontiguousarray(values) for name, values in stages.items()}  # `save` misreads any other
    with write_whole(folder / f"{number}.safetensors") as file:
        file.write(safetensors.numpy.save(tensors, {_OURS: orjson.dumps(about).decode()}))


def earlier_references(folder: Path) -> dict[int, Path]:
    """The dumps in a folder that is about to be written to. Any that `write_stages` did not make is refused."""
    earlier = find_dumps(folder) if folder.exists() else {}
    for path in earlier.values():
        with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
            if _OURS in (file.metadata() or {}):
                continue
        raise ClefError(
            f"{path} was not written by `clef trace`, and is left alone. Choose another folder, or compare with it "
            f"through {option('against')}."
        )
    return earlier


def as_numbers(stage: str, values: NDArray[Any]) -> NDArray[Any]:
    """A dumped stage as float32, or as it is if the stage is one of integers."""
    if stage in INTEGER_STAGES and values.dtype.kind in "iuf":
        return values
    if values.dtype == "V2":  # bfloat16
        return widen(values.view("<u2"), np.empty(values.shape, np.float32))
    if values.dtype.kind != "f":
        raise ClefError(f"it holds {values.dtype}; expected {'integers' if stage in INTEGER_STAGES else 'floats'}.")
    return widen(values, np.empty(values.shape, np.float32))


def _tensor(path: Path, name: str, found: dict[str, Any], _most: int) -> NDArray[Any]:
    """Read a stage from a safetensors file."""
    if found["dtype"] not in _DTYPES:
        raise ClefError(f"{show(name)} in {path} is {found['dtype']}; expected one of {', '.join(_DTYPES)}.")
    return np.frombuffer(found["data"], _DTYPES[found["dtype"]]).reshape(found["shape"])


def _member(path: Path, info: zipfile.ZipInfo, most: int) -> NDArray[Any]:
    """Read a stage from an .npz file."""
    _check_size(info.file_size, most)
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(info) as file:
        return np.lib.format.read_array(file)


def _file(path: Path, most: int) -> NDArray[Any]:
    """Read a stage from an .npy file, or from a .bin file of raw 4-byte values."""
    with _reading(path), path.open("rb") as file:
        _check_size(size := path.stat().st_size, most)
        if path.suffix == ".npy":
            return np.lib.format.read_array(file)
        if size % 4:
            raise ClefError(f"{path} has {size:,} bytes, which is no whole number of 4-byte values.")
        return np.fromfile(file, "<i4" if path.stem in INTEGER_STAGES else "<f4")


def _check_size(size: int, most: int) -> None:
    """Refuse a stage that is far larger than it should be, before it is read into memory."""
    if size > 8 * most + _HEADER_BYTES:
        raise ClefError(f"it has {size:,} bytes, far more than {most:,} values take.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises for a damaged dump into one message."""
    try:
        with os_errors("read", path):
            yield
    except ClefError:
        raise
    except Exception as error:  # NumPy, zipfile and safetensors each have several types
        raise ClefError(f"{path} is damaged, cut off or pickled: {first_line(error)}") from error
