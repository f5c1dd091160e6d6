"""Finding the lm_head table among a model's files."""

from collections.abc import Collection, Iterable
from pathlib import Path

from clef_cli.checkpoint.folders import Folder, read_config, resolve
from clef_cli.checkpoint.quantisation import QUANTISATION_PARTS
from clef_cli.checkpoint.shards import BACKBONE_CONFIG, WHOLE_FILE, read_index
from clef_cli.checkpoint.table import LmHead, another_table
from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.files.arrays import open_matrices
from clef_cli.files.rows import PathLike
from clef_cli.files.stored import Stored
from clef_cli.files.tensors import FileTensor, list_tensors

TABLE_FILES = ("lm_head.safetensors", "tables/lm_head.safetensors", "head/lm_head.safetensors")
TIED_NAME = "embed_tokens.weight"

_NAMES = ("lm_head.weight", "thinker.lm_head.weight", "language_model.lm_head.weight")


def open_table(location: PathLike) -> LmHead:
    """The table that the user names: an .npy, a safetensors file, or a whole model."""
    folder, file = place = resolve(location)
    if file is not None and file.suffix in (".npy", ".npz"):
        return _from_array(file)
    table = find_table(folder) if file is None else _from_file(file, folder)
    if table is None:
        raise folder.lacks(
            f"{place} has no lm_head.weight, nor an {TIED_NAME} with a {BACKBONE_CONFIG} that says "
            f"tie_word_embeddings. {another_table()}"
        )
    return table


def find_table(folder: Folder) -> LmHead | None:
    """The table among a model's files. From the hub, only the file that holds it is downloaded."""
    if own := next(filter(None, map(folder.get, TABLE_FILES)), None):
        return _from_file(own, folder)
    if (shards := read_index(folder)) is None:
        whole = folder.get(WHOLE_FILE)
        return None if whole is None else _from_file(whole, folder)
    with at(str(folder)):
        if (name := _table_name(shards, folder)) is None:
            return None
    if (shard := folder.get(shards[name])) is None:
        raise folder.lacks(f"{name} is in the shard {show(shards[name])}, which {folder} lacks. {another_table()}")
    return _from_file(shard, folder, name)


def _from_array(path: Path) -> LmHead:
    source = open_matrices(path, ("lm_head",))["lm_head"].source
    if not isinstance(source, Stored):
        raise ClefError(f"{path} is an archive, so single rows cannot be read. Save the table with numpy.save.")
    dtype = f"F{8 * source.dtype.itemsize}" if source.dtype.kind == "f" else "BF16"
    return LmHead(None, FileTensor(dtype, source.shape, source))


def _from_file(path: Path, folder: Folder, name: str | None = None) -> LmHead | None:
    tensors = list_tensors(path)
    with at(str(path)):
        name = name or _table_name(tensors, folder)
        if name is None and len(tensors) == 1 and not _ending(tensors, TIED_NAME) and "-of-" not in path.name:
            [name] = tensors
        if name is None:
            _refuse_quantised(tensors, "")
            return None
        if name not in tensors:
            raise ClefError(f"the index puts {name} in this shard, but it is not there.")
    return LmHead(name, tensors[name])


def _table_name(names: Collection[str], folder: Folder) -> str | None:
    for known in _NAMES:
        _refuse_quantised(names, known.removesuffix("weight"))
        if known in names:
            return known
    candidates = _ending(names, "lm_head.weight")
    if not candidates and (embeddings := _ending(names, TIED_NAME)) and _is_tied(folder):
        candidates = [name for name in embeddings if name.startswith("thinker.")] or embeddings
    if len(candidates) > 1:
        raise ClefError(f"several tensors could be the table: {show_all(candidates)}. {another_table()}")
    if not candidates:
        return None
    _refuse_quantised(names, candidates[0].removesuffix("weight"))
    return candidates[0]


def _refuse_quantised(names: Collection[str], prefix: str) -> None:
    if parts := [prefix + part for part in QUANTISATION_PARTS if prefix + part in names]:
        raise ClefError(f"the table is quantised (it comes with {parts[0]}). {another_table()}")


def _ending(names: Iterable[str], suffix: str) -> list[str]:
    return [name for name in names if name == suffix or name.endswith(f".{suffix}")]


def _is_tied(folder: Folder) -> bool:
    """The backbone's `tie_word_embeddings`. A value at the top of its config wins over one in a nested config."""
    config = read_config(folder, BACKBONE_CONFIG)
    for part in ("thinker_config", "text_config"):
        if "tie_word_embeddings" not in config and isinstance(config.get(part), dict):
            config = config[part]
    return config.get("tie_word_embeddings") is True
