"""Describing a model, sound or not: its head's tensors, its config, and the other parts that were found."""

import math
import re
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict, TypeVar

import numpy as np

from clef_cli.checkpoint.architecture import Architecture
from clef_cli.checkpoint.backbone_files import BACKBONE_CONFIG, backbone_quantisation, has_backbone
from clef_cli.checkpoint.differences import Difference, difference, squared_distance
from clef_cli.checkpoint.fingerprints import adapter_fingerprint, backbone_fingerprint
from clef_cli.checkpoint.folders import HubRepo
from clef_cli.checkpoint.head_file import read_head
from clef_cli.checkpoint.joint_config import RELEASES
from clef_cli.checkpoint.lm_head import LmHead, open_lm_head
from clef_cli.checkpoint.locate import Checkpoint
from clef_cli.errors import ClefError, count, printable, show_all
from clef_cli.files.sources import PathLike
from clef_cli.files.tensors import Tensor, all_finite
from clef_cli.forward.inputs import Floats

Found = TypeVar("Found")


class Statistics(TypedDict):
    mean: float | None  # all four are of the finite values
    std: float | None
    min: float | None
    max: float | None
    non_finite: int


class TensorReport(Statistics):
    name: str
    shape: list[int]
    dtype: str
    count: int


class PartReport(TypedDict):
    """An adapter or a backbone."""

    folder: str | None  # None if it cannot be found
    fingerprint: str | None  # None unless its weights are on disk
    caveat: str | None  # what may keep `extract` from running it


class Inspection(TypedDict):
    head: str
    layout: str
    family: str | None
    sha256: str
    release: str | None
    config: dict[str, Any] | None
    n_tensors: int
    n_parameters: int
    n_bytes: int
    scalars: dict[str, float]
    table: dict[str, Any] | None
    adapter: PartReport | None
    backbone: PartReport | None
    tensors: list[TensorReport]
    problems: list[str]
    against: NotRequired[Difference]


def inspect_head(checkpoint: Checkpoint, lm_head: PathLike | None, other: Checkpoint | None) -> Inspection:
    """Describe a model. Whatever is wrong with it is listed under `problems`, and does not stop the rest."""
    head = checkpoint.head
    statistics, wait_for_sha256 = read_head(head, lambda _, values: _statistics(values))
    problems: list[str] = []

    def attempt(find: Callable[[], Found]) -> Found | None:
        """Call `find`, and note its error as a problem instead of raising it."""
        try:
            return find()
        except ClefError as error:
            problems.append(str(error))
            return None

    architecture, table, adapter, backbone = attempt(checkpoint.architecture), None, None, None
    if architecture is not None:
        problems += architecture.shapes().problems(head.tensors)
        adapter = attempt(lambda: _adapter(checkpoint))
        backbone = attempt(lambda: _backbone(checkpoint)) if architecture.reads_tokens else None
        table = attempt(lambda: _find_lm_head(checkpoint, architecture, lm_head))
    if broken := [name for name, found in statistics.items() if found["non_finite"]]:
        problems.append(f"NaN or inf in {count(len(broken), 'tensor')}: {show_all(broken)}.")
    scalars = {name: head.tensors[name].read() for name in statistics.keys() - broken if head.tensors[name].size == 1}
    sha256 = wait_for_sha256()
    result = Inspection(
        head=printable(str(head.path)),
        layout=head.layout,
        family=architecture.family if architecture else None,
        sha256=sha256,
        release=RELEASES.get(sha256),
        config=architecture.describe() if architecture else None,
        n_tensors=len(head.tensors),
        n_parameters=sum(tensor.size for tensor in head.tensors.values()),
        n_bytes=head.n_bytes,
        scalars=architecture.scalars(scalars) if architecture else {},
        table=_describe_lm_head(table),
        adapter=adapter,
        backbone=backbone,
        tensors=[
            _report(name, head.tensors[name], statistics.get(name)) for name in sorted(head.tensors, key=_natural)
        ],
        problems=list(dict.fromkeys(problems)),  # one fault may stop several of the attempts
    )
    if other is not None:
        result["against"] = difference(
            checkpoint, result["config"], table if isinstance(table, LmHead) else None, other
        )
    return result


def _report(name: str, tensor: Tensor, statistics: Statistics | None) -> TensorReport:
    """A tensor's entry. One that could not be read has empty statistics."""
    statistics = statistics or _statistics(np.empty(0, np.float32))
    return {"name": name, "shape": list(tensor.shape), "dtype": tensor.dtype, "count": tensor.size, **statistics}


def _statistics(values: Floats) -> Statistics:
    """The mean, deviation and range of a tensor's finite values, and how many are not finite."""
    finite = values.reshape(-1) if all_finite(values) else values[np.isfinite(values)]
    non_finite = values.size - finite.size
    if not finite.size:
        return Statistics(mean=None, std=None, min=None, max=None, non_finite=non_finite)
    mean = float(finite.mean(dtype=np.float64))
    std = math.sqrt(squared_distance(finite, np.broadcast_to(np.float64(mean), finite.shape)) / finite.size)
    return Statistics(mean=mean, std=std, min=float(finite.min()), max=float(finite.max()), non_finite=non_finite)


def _adapter(checkpoint: Checkpoint) -> PartReport | None:
    """Describe the adapter, without downloading it; None if there is none."""
    parts = checkpoint.parts
    if not parts.has_adapter:
        return None
    local = None if isinstance(parts.folder, HubRepo) else parts.adapter
    folder = printable(str(local or parts.folder))
    return PartReport(folder=folder, fingerprint=adapter_fingerprint(local) if local else None, caveat=None)


def _backbone(checkpoint: Checkpoint) -> PartReport | None:
    """Describe the backbone, with anything that may keep `extract` from running it; None if there is none."""
    if checkpoint.head.has_backbone and checkpoint.parts.given_backbone is None:
        unusable = "the backbone is in a GGUF file, which `extract` cannot run."
        return PartReport(folder=printable(str(checkpoint.head.path)), fingerprint=None, caveat=unusable)
    try:
        folder = checkpoint.parts.backbone
        config = folder.get(BACKBONE_CONFIG)
        if config is None and checkpoint.parts.has_adapter:
            raise folder.lacks(f"{folder} holds no backbone for the adapter.")
    except ClefError as error:  # records with lexical arrays score without it
        return PartReport(folder=None, fingerprint=None, caveat=str(error))
    if config is None or not has_backbone(folder):
        return None
    caveat = None
    if method := backbone_quantisation(folder):
        caveat = f"the backbone is quantised ({method}), so `extract` runs it only if transformers can load that."
    return PartReport(folder=printable(str(folder)), fingerprint=backbone_fingerprint(folder), caveat=caveat)


def _find_lm_head(checkpoint: Checkpoint, architecture: Architecture, lm_head: PathLike | None) -> LmHead | str | None:
    """The lm_head, or a description of where it is if it would have to be downloaded."""
    if lm_head is not None:
        table: LmHead | None = open_lm_head(lm_head)
    elif not architecture.reads_tokens:
        return None
    else:
        try:
            folder = checkpoint.lm_head_folder()
        except ClefError:  # the backbone's report says why
            return None
        if isinstance(folder, HubRepo):
            return f"{folder} on the hub, downloaded when a record needs it"
        table = checkpoint.find_lm_head()
    if table is not None:
        table.check_fit(architecture)
    return table


def _describe_lm_head(table: LmHead | str | None) -> dict[str, Any] | None:
    if not isinstance(table, LmHead):
        return None if table is None else {"file": table}
    shape, dtype = list(table.tensor.shape), table.tensor.dtype
    return {"file": printable(str(table.path)), "tensor": table.name, "shape": shape, "dtype": dtype}


def _natural(name: str) -> str:
    """A sort key that puts layer 10 after layer 9."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(6), name)
