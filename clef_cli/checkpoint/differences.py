"""How one head and its lm_head differ from another model's, in whatever formats the two are stored."""

import math
from contextlib import suppress
from typing import Any, TypedDict

import numpy as np

from clef_cli.checkpoint.folders import HubRepo
from clef_cli.checkpoint.head_file import read_head
from clef_cli.checkpoint.lm_head import LmHead
from clef_cli.checkpoint.locate import Checkpoint
from clef_cli.errors import ClefError, printable
from clef_cli.forward.inputs import Floats
from clef_cli.forward.joint import SCALARS, effective_scalars

_PIECE = 1 << 15  # values widened to float64 at a time, within the cache
_SAMPLED_ROWS = 1024


class TensorChange(TypedDict):
    name: str
    dtype: str
    other_dtype: str
    max_change: float | None  # None where a value is not finite
    relative_change: float | None  # |this - other| / |other|, in the Euclidean norm
    unchanged: float  # the share of values


class LmHeadChange(TensorChange):
    n_rows: int  # that were compared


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
    table: LmHeadChange | None
    table_skipped: str | None  # why this model's lm_head was not compared


def difference(this: Checkpoint, config: dict[str, Any] | None, table: LmHead | None, other: Checkpoint) -> Difference:
    """Compare two heads tensor by tensor. `config` and `table`, the lm_head, are this model's, where it has them."""
    here, there = this.head.tensors, other.head.tensors
    shared = [name for name in there if name in here]
    comparable = {
        name
        for name in shared
        if here[name].readable and there[name].readable and (here[name].shape or (1,)) == (there[name].shape or (1,))
    }
    as_used = not (this.head.has_raw_scalars and other.head.has_raw_scalars)

    def compare(name: str, theirs: Floats) -> TensorChange | None:
        if name not in comparable:
            return None
        mine = here[name].read()
        if as_used and name in SCALARS:
            mine, theirs = _as_used(name, mine), _as_used(name, theirs)
        return _change(name, here[name].dtype, there[name].dtype, mine, theirs)

    results, wait_for_sha256 = read_head(other.head, compare)
    changes = [change for change in results.values() if change]
    values = sum(there[change["name"]].size for change in changes)
    same = sum(there[change["name"]].size * change["unchanged"] for change in changes)
    changed = [change for change in changes if change["unchanged"] < 1]
    table_change = None if table is None else _lm_head_change(table, other)
    return Difference(
        head=printable(str(other.head.path)),
        sha256=wait_for_sha256(),
        n_compared=len(changes),
        unchanged=same / values if values else None,
        changed=sorted(changed, key=lambda change: -(change["relative_change"] or math.inf)),
        only_here=[name for name in here if name not in there],
        only_there=[name for name in there if name not in here],
        other_shape=[name for name in shared if name not in comparable],
        other_config=_config_changes(config, other),
        table=table_change if isinstance(table_change, dict) else None,
        table_skipped=table_change if isinstance(table_change, str) else None,
    )


def squared_distance(a: Floats, b: np.typing.NDArray[Any]) -> float:
    """The sum of (a - b)^2 in float64, a piece at a time so that no large copy is made."""
    gaps = (np.subtract(a[i : i + _PIECE], b[i : i + _PIECE], dtype=np.float64) for i in range(0, len(a), _PIECE))
    return sum(float(np.einsum("i,i->", gap, gap)) for gap in gaps)


def _as_used(name: str, raw: Floats) -> Floats:
    """A scalar as llama.cpp stores it. Raw values would show a scale that was clamped, harmlessly, as changed."""
    used = list(effective_scalars(dict.fromkeys(SCALARS, raw)).values())
    return np.array(used[SCALARS.index(name)], np.float32)


def _config_changes(mine: dict[str, Any] | None, other: Checkpoint) -> dict[str, list[Any]]:
    """The config keys on which two heads differ, each with both values."""
    theirs = None
    with suppress(ClefError):  # a bare head is still worth comparing
        theirs = other.architecture().describe()
    if mine is None or theirs is None:
        return {}
    return {key: [mine.get(key), theirs.get(key)] for key in mine | theirs if mine.get(key) != theirs.get(key)}


def _lm_head_change(mine: LmHead, other: Checkpoint) -> LmHeadChange | str:
    """The change in a fixed sample of rows, or the reason why there is none."""
    try:
        if other.head.table is None and isinstance(folder := other.lm_head_folder(), HubRepo):
            return f"the other lm_head is in {folder} on the hub; download the model to compare it"
        if (theirs := other.find_lm_head()) is None:
            return "the other model has no lm_head"
    except ClefError as error:
        return str(error).removesuffix(".")
    if mine.tensor.shape[1] != theirs.tensor.shape[1]:
        return f"the other lm_head is {theirs.tensor.shape[1]} wide"
    vocabulary = min(len(mine), len(theirs))  # converters may pad an lm_head
    ids = np.linspace(0, vocabulary - 1, min(vocabulary, _SAMPLED_ROWS)).round().astype(np.int64)
    [my_rows], [their_rows] = mine.tensor.gather([ids]), theirs.tensor.gather([ids])
    change = _change(mine.name or "lm_head", mine.tensor.dtype, theirs.tensor.dtype, my_rows, their_rows)
    return LmHeadChange(**change, n_rows=len(ids))


@np.errstate(all="ignore")
def _change(name: str, dtype: str, other_dtype: str, mine: Floats, theirs: Floats) -> TensorChange:
    """The largest and the relative difference between two tensors, and the share of values that are equal."""
    mine, theirs = mine.reshape(-1), theirs.reshape(-1)
    same = int(np.count_nonzero(mine == theirs))
    largest = relative = 0.0
    if same < mine.size:
        largest = float(abs(mine - theirs).max())
        size = squared_distance(theirs, np.broadcast_to(0.0, theirs.shape))
        relative = math.sqrt(squared_distance(mine, theirs) / size) if size else math.inf
    return TensorChange(
        name=name,
        dtype=dtype,
        other_dtype=other_dtype,
        max_change=largest if math.isfinite(largest) else None,
        relative_change=relative if math.isfinite(relative) else None,
        unchanged=same / mine.size if mine.size else 1.0,
    )
