"""Describing a head, sound or not, and how it differs from another."""

import math
import re
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np

from clef_cli.checkpoint.architecture import Architecture
from clef_cli.checkpoint.folders import HubRepo
from clef_cli.checkpoint.joint_config import RELEASES
from clef_cli.checkpoint.locate import Checkpoint
from clef_cli.checkpoint.table import find_table, open_table
from clef_cli.checkpoint.weights import load, read_head
from clef_cli.errors import ClefError, count, printable, show_all
from clef_cli.files.rows import PathLike
from clef_cli.files.stored import all_finite
from clef_cli.files.tensors import Tensor, list_tensors
from clef_cli.forward.inputs import Floats

_BLOCK = 1 << 15  # values widened to float64 at a time, within the cache


class TensorReport(TypedDict):
    name: str
    shape: list[int]
    dtype: str
    count: int
    mean: float | None  # the four statistics are of the finite values
    std: float | None
    min: float | None
    max: float | None
    non_finite: int


class TensorChange(TypedDict):
    name: str
    max_change: float | None  # None where a value is not finite
    relative_change: float | None  # |this - other| / |other|, in the Euclidean norm
    unchanged: float  # the share of values


class Difference(TypedDict):
    head: str
    sha256: str
    n_compared: int
    unchanged: float | None  # the share of all compared values
    changed: list[TensorChange]  # the largest relative change first
    only_here: list[str]
    only_there: list[str]
    other_shape: list[str]
    other_config: dict[str, list[Any]]


class Inspection(TypedDict):
    head: str
    family: str | None
    sha256: str
    release: str | None
    config: dict[str, Any] | None
    n_tensors: int
    n_parameters: int
    n_bytes: int
    scalars: dict[str, float]
    table: dict[str, Any] | None
    tensors: list[TensorReport]
    problems: list[str]
    against: NotRequired[Difference]


def inspect_head(checkpoint: Checkpoint, lm_head: PathLike | None, other: Checkpoint | None) -> Inspection:
    found = dict(sorted(list_tensors(checkpoint.head).items(), key=lambda item: _natural(item[0])))
    statistics, digest = read_head(checkpoint.head, found, lambda _, values: _statistics(values))
    architecture, table, problems = None, None, []
    try:
        architecture = checkpoint.architecture()
        problems += architecture.shapes().problems(found)
        table = _describe_table(checkpoint, architecture, lm_head)
    except ClefError as error:
        problems.append(str(error))
    if broken := [name for name, (*_, non_finite) in statistics.items() if non_finite]:
        problems.append(f"NaN or inf in {count(len(broken), 'tensor')}: {show_all(broken)}.")
    scalars = {name: load(t.stored) for name, t in found.items() if t.size == 1 and t.stored and name not in broken}
    result = Inspection(
        head=printable(str(checkpoint.head)),
        family=architecture.family if architecture else None,
        sha256=digest.result(),
        release=RELEASES.get(digest.result()),
        config=architecture.describe() if architecture else None,
        n_tensors=len(found),
        n_parameters=sum(tensor.size for tensor in found.values()),
        n_bytes=checkpoint.head.stat().st_size,
        scalars=architecture.scalars(scalars) if architecture else {},
        table=table,
        tensors=[_report(name, tensor, statistics.get(name, _NO_STATISTICS)) for name, tensor in found.items()],
        problems=problems,
    )
    if other is not None:
        result["against"] = _difference(found, result["config"], other)
    return result


_Statistics = tuple[float | None, float | None, float | None, float | None, int]
_NO_STATISTICS: _Statistics = (None, None, None, None, 0)


def _report(name: str, tensor: Tensor, statistics: _Statistics) -> TensorReport:
    mean, std, least, most, non_finite = statistics
    return TensorReport(
        name=name,
        shape=list(tensor.shape),
        dtype=tensor.dtype,
        count=tensor.size,
        mean=mean,
        std=std,
        min=least,
        max=most,
        non_finite=non_finite,
    )


def _statistics(values: Floats) -> _Statistics:
    finite = values.reshape(-1) if all_finite(values) else values[np.isfinite(values)]
    if not finite.size:
        return None, None, None, None, values.size
    mean = float(finite.mean(dtype=np.float64))
    std = math.sqrt(_squared_distance(finite, np.broadcast_to(np.float64(mean), finite.shape)) / finite.size)
    return mean, std, float(finite.min()), float(finite.max()), values.size - finite.size


def _squared_distance(a: Floats, b: np.typing.NDArray[Any]) -> float:
    gaps = (np.subtract(a[i : i + _BLOCK], b[i : i + _BLOCK], dtype=np.float64) for i in range(0, len(a), _BLOCK))
    return sum(float(np.einsum("i,i->", gap, gap)) for gap in gaps)


def _describe_table(
    checkpoint: Checkpoint, architecture: Architecture, lm_head: PathLike | None
) -> dict[str, Any] | None:
    if lm_head is None and not architecture.reads_tokens:
        return None
    if lm_head is None and isinstance(checkpoint.folder, HubRepo):
        return {"file": f"{checkpoint.folder} on the hub, downloaded when a record needs it"}
    table = find_table(checkpoint.folder) if lm_head is None else open_table(lm_head)
    if table is None:
        return None
    table.fitting(architecture)
    return {"file": printable(str(table.stored.path)), "tensor": table.tensor, "shape": list(table.stored.shape)}


def _difference(here: Mapping[str, Tensor], config: dict[str, Any] | None, other: Checkpoint) -> Difference:
    there = list_tensors(other.head)
    shared = {name: tensor for name, tensor in there.items() if name in here}
    comparable = {
        name: (tensor, mine)
        for name, tensor in shared.items()
        if (mine := here[name].stored) and tensor.stored and (tensor.shape or (1,)) == (mine.shape or (1,))
    }

    def change(name: str, theirs: Floats) -> TensorChange:
        return _change(name, load(comparable[name][1]).reshape(-1), theirs.reshape(-1))

    changes, digest = read_head(other.head, {name: tensor for name, (tensor, _) in comparable.items()}, change)
    values = sum(there[name].size for name in changes)
    same = sum(there[name].size * found["unchanged"] for name, found in changes.items())
    changed = [found for found in changes.values() if found["unchanged"] < 1]
    theirs = other.architecture().describe() if other.config and config else {}
    return Difference(
        head=printable(str(other.head)),
        sha256=digest.result(),
        n_compared=len(changes),
        unchanged=same / values if values else None,
        changed=sorted(changed, key=lambda found: -(found["relative_change"] or math.inf)),
        only_here=[name for name in here if name not in there],
        only_there=[name for name in there if name not in here],
        other_shape=[name for name in shared if name not in comparable],
        other_config={
            key: [mine, theirs[key]] for key, mine in (config or {}).items() if theirs.get(key, mine) != mine
        },
    )


@np.errstate(all="ignore")
def _change(name: str, mine: Floats, theirs: Floats) -> TensorChange:
    same = int(np.count_nonzero(mine == theirs))
    if same == mine.size:
        return TensorChange(name=name, max_change=0.0, relative_change=0.0, unchanged=1.0)
    largest = float(abs(mine - theirs).max())
    size = _squared_distance(theirs, np.broadcast_to(0.0, theirs.shape))
    relative = math.sqrt(_squared_distance(mine, theirs) / size) if size else math.inf
    return TensorChange(
        name=name,
        max_change=largest if math.isfinite(largest) else None,
        relative_change=relative if math.isfinite(relative) else None,
        unchanged=same / mine.size,
    )


def _natural(name: str) -> str:
    """A sort key that puts layer 10 after layer 9."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(6), name)
