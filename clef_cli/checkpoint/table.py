"""The lm_head table: finding it among a model's files, and reading only the rows that are needed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from clef_cli.checkpoint.architecture import Architecture
from clef_cli.checkpoint.folders import Folder, folder_of, resolve
from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.files.arrays import open_matrices
from clef_cli.files.rows import PathLike, read_object
from clef_cli.files.stored import Stored, all_finite, widen
from clef_cli.files.tensors import list_tensors
from clef_cli.forward.inputs import Floats, Ints
from clef_cli.schema.fields import mapping

INDEX_FILE = "model.safetensors.index.json"
_OWN_FILES = ("lm_head.safetensors", "head/lm_head.safetensors")
_NAMES = ("lm_head.weight", "thinker.lm_head.weight", "language_model.lm_head.weight")
_TIED_NAME = "embed_tokens.weight"
_QUANTISATION_PARTS = ("scales", "qweight", "weight_packed", "weight_scale", "weight_scale_inv", "weight.absmax", "SCB")
_INSTEAD = "Pass --lm-head with the unquantised model, or with a float .npy or .safetensors file of the table."
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Table:
    tensor: str | None
    stored: Stored  # [vocabulary, H]

    def __str__(self) -> str:
        return f"{self.tensor} in {self.stored.path}" if self.tensor else str(self.stored.path)

    def fitting(self, architecture: Architecture) -> Self:
        """This table, if it fits a head."""
        if not architecture.reads_tokens:
            raise ClefError(f"a {architecture.family} head uses no table; leave out --lm-head.")
        if (width := self.stored.shape[1]) != (hidden_size := architecture.hidden_size):
            raise ClefError(
                f"the table {self} is {width} wide, but the head's hidden size is {hidden_size}. "
                "Pass --lm-head with the table of this head's backbone."
            )
        return self

    def means(self, token_ids: Ints, spans: Ints) -> Floats:
        """The mean row [O, H] of the tokens in each span. The ids are within the table."""
        table = self.stored.map()  # anew for each call, so that touched pages don't pile up in memory
        means = np.zeros((len(spans), table.shape[1]), np.float32)
        buffer = np.empty((_ROWS_AT_ONCE, table.shape[1]), np.float32)
        for mean, (start, end) in zip(means, spans.tolist(), strict=True):
            for first in range(start, end, _ROWS_AT_ONCE):
                ids = token_ids[first : min(end, first + _ROWS_AT_ONCE)]
                rows = widen(table[ids], buffer[: len(ids)])
                if not all_finite(rows):
                    raise ClefError(f"row {ids[~np.isfinite(rows).all(1)][0]} of the table {self} holds NaN or inf.")
                mean += np.full(len(ids), 1 / (end - start), np.float32) @ rows
        return means


def open_table(location: PathLike) -> Table:
    """The table of `--lm-head`: an .npy, a safetensors file, or a whole model."""
    found = resolve(location)
    if isinstance(found, Path) and found.suffix in (".npy", ".npz"):
        source = open_matrices(found, ("lm_head",))["lm_head"].source
        if not isinstance(source, Stored):
            raise ClefError(
                f"{found} is an archive, so single rows cannot be read and checked. Save the table with numpy.save."
            )
        return Table(None, source)
    folder = folder_of(found)
    table = _from_file(found, folder) if isinstance(found, Path) else find_table(folder)
    if table is None:
        raise folder.lacks(
            f"{found} has no lm_head.weight, nor an {_TIED_NAME} with a config.json that says tie_word_embeddings. "
            + _INSTEAD
        )
    return table


def find_table(folder: Folder) -> Table | None:
    """The table among a model's files. From the hub, only the file that holds it is downloaded."""
    if own := next(filter(None, map(folder.get, _OWN_FILES)), None):
        return _from_file(own, folder)
    if index := folder.get(INDEX_FILE):
        fields = read_object(index, "an index")
        with at(str(index)):
            shards = mapping(fields.get("weight_map"), "'weight_map'")
            if (name := _table_name(shards, folder)) is None:
                return None
            if not isinstance(shards[name], str) or (shard := folder.get(shards[name])) is None:
                raise folder.lacks(f"{name} is in the shard {show(shards[name])}, which is missing. {_INSTEAD}")
        return _from_file(shard, folder, name)
    whole = folder.get("model.safetensors")
    return None if whole is None else _from_file(whole, folder)


def _from_file(path: Path, folder: Folder, name: str | None = None) -> Table | None:
    tensors = list_tensors(path)
    with at(str(path)):
        name = name or _table_name(tensors, folder)
        if name is None and len(tensors) == 1 and not _ending(tensors, _TIED_NAME) and "-of-" not in path.name:
            [name] = tensors
        if name is None:
            _refuse_quantised(tensors, "")
            return None
        if name not in tensors:
            raise ClefError(f"the index puts {name} in this shard, but it is not there.")
        tensor = tensors[name]
        if tensor.stored is None:
            raise ClefError(f"the table {name} is quantised ({tensor.dtype}). {_INSTEAD}")
        if len(tensor.shape) != 2 or not tensor.size:
            raise ClefError(f"the table {name} has shape {list(tensor.shape)}; expected [vocabulary, hidden_size].")
    return Table(name, tensor.stored)


def _table_name(names: Collection[str], folder: Folder) -> str | None:
    for known in _NAMES:
        _refuse_quantised(names, known.removesuffix("weight"))
        if known in names:
            return known
    candidates = _ending(names, "lm_head.weight")
    if not candidates and (embeddings := _ending(names, _TIED_NAME)) and _is_tied(folder):
        candidates = [name for name in embeddings if name.startswith("thinker.")] or embeddings
    if len(candidates) > 1:
        raise ClefError(f"several tensors could be the table: {show_all(candidates)}. {_INSTEAD}")
    for name in candidates:
        _refuse_quantised(names, name.removesuffix("weight"))
    return next(iter(candidates), None)


def _refuse_quantised(names: Collection[str], prefix: str) -> None:
    for part in _QUANTISATION_PARTS:
        if prefix + part in names:
            raise ClefError(
                f"the table is quantised (it comes with {prefix}{part}, as MLX and FP8 ones do). {_INSTEAD}"
            )


def _ending(names: Iterable[str], suffix: str) -> list[str]:
    return [name for name in names if name == suffix or name.endswith(f".{suffix}")]


def _is_tied(folder: Folder) -> bool:
    """What the outermost part of the backbone's config that says anything says."""
    path = folder.get("config.json")
    config = {} if path is None else read_object(path, "a config")
    for part in ("thinker_config", "text_config"):
        if "tie_word_embeddings" not in config and isinstance(config.get(part), dict):
            config = config[part]
    return config.get("tie_word_embeddings") is True
