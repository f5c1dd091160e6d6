"""What a fine-tune's folder says of its other parts: its adapter, its base model, and how it is served."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from clef_cli.checkpoint import joint_config
from clef_cli.checkpoint.architecture import Temperatures, unsloth_temperatures, whole_number
from clef_cli.checkpoint.backbone_files import BACKBONE_CONFIG, has_backbone, tensors_on_disk
from clef_cli.checkpoint.folders import HUB_ID, Folder, LocalFolder, as_folder, hub_repo, read_config, resolve
from clef_cli.errors import ClefError, at, option, show, show_all
from clef_cli.files.gguf_file import is_gguf
from clef_cli.files.sources import PathLike
from clef_cli.files.tensors import FileTensor, list_tensors
from clef_cli.forward.inputs import Floats

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
TRAIN_CONFIG = "train_config.json"  # clef-finetune's
MERGE_NOTE = "CLEF_FINETUNE.json"  # what `clef-finetune merge` leaves in its output

_ADAPTER_PREFIXES = ("adapter/", "")
_UNSLOTH_CONFIG = "unsloth_decision_config.json"
_HUB_CACHE_PATH = re.compile(r"models--([\w.-]+?)--([\w.-]+)[/\\]snapshots[/\\]([0-9a-f]{40})[/\\]?$", re.ASCII)

CONFIG_FILES = (
    BACKBONE_CONFIG,
    TRAIN_CONFIG,
    _UNSLOTH_CONFIG,
    *(prefix + ADAPTER_CONFIG for prefix in _ADAPTER_PREFIXES),
)

# For telling whether a backbone has an adapter merged into it.
_COMPARED_ROWS = 256  # of each matrix
_COMPARED_MATRICES = 4
_LEAST_COSINE = 0.1  # rounding the merged weights to 16 bits may leave little of the adapter
_DEVIATIONS = 6  # the cosine of two unrelated matrices of n values has a deviation of 1 / sqrt(n)


@dataclass
class ModelLayout:
    """A model's folder, and where its adapter and backbone are.

    Each is looked for only when it is first needed, so a base model that is not on this machine seldom matters.
    """

    folder: Folder
    given_backbone: PathLike | None = None

    @property
    def has_adapter(self) -> bool:
        return self._adapter_prefix is not None

    @property
    def lost_its_adapter(self) -> bool:
        """Whether it was trained with an adapter, but has neither that nor weights that it is merged into."""
        trained_one = "lora" in read_config(self.folder, TRAIN_CONFIG)
        return trained_one and not self.has_adapter and not has_backbone(self.folder)

    @cached_property
    def adapter(self) -> Path | None:
        """The local folder of the adapter's config and weights."""
        if (prefix := self._adapter_prefix) is None:
            if self.lost_its_adapter and self.given_backbone is None:
                raise ClefError(
                    f"{self.folder} was trained with an adapter, as its {TRAIN_CONFIG} shows, but has no adapter/. "
                    f"Put that back, or pass {option('backbone')} with the merged model."
                )
            return None
        if (weights := self.folder.get(prefix + ADAPTER_WEIGHTS)) is None:
            raise self.folder.lacks(
                f"{self.folder} has {prefix}{ADAPTER_CONFIG} but no {prefix}{ADAPTER_WEIGHTS}. "
                "An adapter in any other format is never loaded."
            )
        return weights.parent

    @cached_property
    def backbone(self) -> Folder:
        """The folder of the backbone that the adapter, if there is one, is applied to."""
        if self.given_backbone is not None:
            folder, file = resolve(self.given_backbone)
            return as_folder(file) if file and is_gguf(file) else folder
        # Weights beside an adapter may have it merged in already, so only the named base is safe to apply it to.
        if self.has_adapter or (self._base_names and not has_backbone(self.folder)):
            return self._find_base()
        return self.folder

    @property
    def max_length(self) -> int | None:
        """The most tokens that Unsloth trained with."""
        config = read_config(self.folder, _UNSLOTH_CONFIG)
        with at(f"{self.folder}/{_UNSLOTH_CONFIG}"):
            return None if config.get("max_len") is None else whole_number(config, "max_len")

    @property
    def is_served_in_4_bits(self) -> bool:
        """Whether Unsloth quantised the base as it trained the adapter, and does so again to serve it."""
        return self.has_adapter and read_config(self.folder, _UNSLOTH_CONFIG).get("load_in_4bit") is True

    @property
    def temperatures(self) -> Temperatures:
        """The temperatures in Unsloth's config, if the folder has one."""
        config = read_config(self.folder, _UNSLOTH_CONFIG)
        with at(f"{self.folder}/{_UNSLOTH_CONFIG}"):
            return unsloth_temperatures(config) if config else Temperatures.read()

    @cached_property
    def _adapter_prefix(self) -> str | None:
        """Where the adapter is in the folder: "adapter/", "" for the top, or None if there is no adapter."""
        found = [prefix for prefix in _ADAPTER_PREFIXES if self.folder.has(prefix + ADAPTER_CONFIG)]
        if len(found) > 1:
            raise ClefError(f"{self.folder} has two adapters, one in adapter/ and one beside it. Remove one.")
        if found:
            return found[0]
        for prefix in _ADAPTER_PREFIXES:
            if self.folder.on_disk(prefix + ADAPTER_WEIGHTS):
                raise ClefError(f"{self.folder} has {prefix}{ADAPTER_WEIGHTS} but no {prefix}{ADAPTER_CONFIG}.")
        return None

    @cached_property
    def _base_names(self) -> dict[str, str | None]:
        """What each of the configs calls the base model, with any revision."""
        trained = read_config(self.folder, TRAIN_CONFIG).get("model")
        trained = trained if isinstance(trained, dict) else {}
        adapter = read_config(self.folder, f"{self._adapter_prefix}{ADAPTER_CONFIG}") if self.has_adapter else {}
        named = [
            (trained.get("path"), trained.get("revision")),
            (read_config(self.folder, _UNSLOTH_CONFIG).get("base_model"), None),
            (adapter.get("base_model_name_or_path"), adapter.get("revision")),
        ]
        revisions: dict[str, str | None] = {}
        for name, revision in named:
            if isinstance(name, str) and name and revisions.get(name) is None:
                revisions[name] = revision if isinstance(revision, str) else None
        return revisions

    def _find_base(self) -> Folder:
        """Find the base model that the configs name.

        A local folder comes first, then a path into a hub cache, then a hub id. The hub is not asked here, so that
        scoring waits for it only if it needs one of the base's files.
        """
        instead = f"Pass {option('backbone')} with its folder or Hugging Face id."
        advice = f" It is the base model of {self.folder}. {instead}"
        for name in self._base_names:
            if not _HUB_CACHE_PATH.search(name) and (local := self._local_base(name)):
                return local
        for name in self._base_names:
            if cached := _HUB_CACHE_PATH.search(name):
                return self._local_base(name) or hub_repo(f"{cached[1]}/{cached[2]}", cached[3], advice=advice)
        for name, revision in self._base_names.items():
            if (match := HUB_ID.fullmatch(name)) and not match["inside"]:
                return hub_repo(match["repo"], revision or match["revision"], advice=advice)
        if not self._base_names:
            raise ClefError(f"the adapter in {self.folder} names no base model. {instead}")
        name = next(iter(self._base_names))
        raise ClefError(f"the base model of {self.folder}, '{name}', is not on this machine. {instead}")

    def _local_base(self, name: str) -> LocalFolder | None:
        """The local folder that a base's name stands for, if there is exactly one.

        A relative path starts where training ran, which is taken to be here or somewhere above the fine-tune.
        """
        own = self.folder.path.resolve() if isinstance(self.folder, LocalFolder) else None
        starts = [Path(), own, *own.parents] if own else [Path()]
        found = {folder for start in starts if (folder := _model_folder(start, name))}
        if own and not has_backbone(self.folder):
            found.discard(own)
        if len(found) > 1:
            raise ClefError(
                f"the base model of {self.folder}, {show(name)}, could be any of {show_all(sorted(map(str, found)))}. "
                f"Pass {option('backbone')} with the right one."
            )
        return LocalFolder(found.pop()) if found else None


def _model_folder(start: Path, name: str) -> Path | None:
    """The folder `name`, taken from `start`, if it holds a model's config."""
    with suppress(OSError, RuntimeError, ValueError):  # another machine's path may be forbidden or invalid here
        folder = (start / Path(name).expanduser()).resolve()
        if any((folder / config).is_file() for config in (BACKBONE_CONFIG, joint_config.CONFIG_FILE)):
            return folder
    return None


def is_merged_into(backbone: Folder, adapter: Path, base: Folder) -> bool:
    """Whether `backbone` differs from `base` in the direction of the adapter's change, B @ A, in some matrix.

    It is false if either's weights are not on this machine as plain floats.
    """
    theirs, original = tensors_on_disk(backbone) or {}, tensors_on_disk(base) or {}
    factors = list_tensors(adapter / ADAPTER_WEIGHTS)
    compared = 0
    for name in sorted(name for name in factors if name.endswith(".lora_A.weight")):
        module = name.removesuffix(".lora_A.weight")
        a, b = factors[name], factors.get(f"{module}.lora_B.weight")
        before, after = _weight_of(module, original), _weight_of(module, theirs)
        if b is None or before is None or after is None or not after.shape == before.shape == (b.shape[0], a.shape[1]):
            continue
        rows = np.arange(min(_COMPARED_ROWS, b.shape[0]))
        change = b.read()[rows] @ a.read()
        [rows_before], [rows_after] = before.gather([rows]), after.gather([rows])
        if _are_aligned(rows_after - rows_before, change):
            return True
        compared += bool(change.any())  # B starts at zero, and stays there in a module that training never reaches
        if compared == _COMPARED_MATRICES:
            break
    return False


def _weight_of(module: str, tensors: Mapping[str, FileTensor]) -> FileTensor | None:
    """The backbone's weight for an adapted module.

    It is matched by its ending, since peft's prefix may not be the checkpoint's.
    """
    ending = module[module.find(".layers.") :] if ".layers." in module else module.removeprefix("base_model.model")
    found = [tensor for name, tensor in tensors.items() if f".{name}".endswith(f"{ending}.weight")]
    exact = tensors.get(module.removeprefix("base_model.model.") + ".weight")
    tensor = exact or (found[0] if len(found) == 1 else None)
    return tensor if tensor is not None and tensor.readable else None


def _are_aligned(first: Floats, second: Floats) -> bool:
    """Whether two matrices point the same way, with a cosine beyond what chance explains."""
    one, other = first.astype(np.float64).ravel(), second.astype(np.float64).ravel()
    least = max(_LEAST_COSINE, _DEVIATIONS / math.sqrt(one.size))
    return bool(one @ other > least * np.linalg.norm(one) * np.linalg.norm(other))
