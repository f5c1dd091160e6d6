"""Finding the lm_head table among a model's files."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from clef_cli.checkpoint.folders import Folder, read_config, resolve
from clef_cli.checkpoint.gguf_model import gguf_table, only_gguf, open_gguf
from clef_cli.checkpoint.mlx_layout import MLX_PARTS, affine_tensor
from clef_cli.checkpoint.quantisation import QUANTISATION_PARTS
from clef_cli.checkpoint.shards import BACKBONE_CONFIG, WHOLE_FILE, read_index
from clef_cli.checkpoint.table import LmHead, another_table
from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.files.arrays import open_matrices
from clef_cli.files.gguf_file import is_gguf
from clef_cli.files.sources import PathLike
from clef_cli.files.stored import Stored
from clef_cli.files.tensors import FileTensor, list_tensors

TABLE_FILES = ("lm_head.safetensors", "tables/lm_head.safetensors", "head/lm_head.safetensors")
TIED_NAME = "embed_tokens.weight"

_MODULES = ("lm_head", "thinker.lm_head", "language_model.lm_head")
_SUFFIXES = (".weight", ".qweight", ".weight_packed")


def open_table(location: PathLike) -> LmHead:
    """The table that the user names: an .npy, a safetensors file, a GGUF, or a whole model."""
    folder, file = place = resolve(location)
    if file is None and (table := find_table(folder)):
        return table
    if file := file or only_gguf(folder):
        if file.suffix in (".npy", ".npz"):
            return _from_array(file)
        if is_gguf(file):
            if (found := gguf_table(open_gguf(file, folder))) is None:
                raise ClefError(f"{file} has no output.weight or token_embd.weight. {another_table()}")
            return LmHead(*found)
        if table := _from_file(file, folder):
            return table
    raise folder.lacks(
        f"{place} has no lm_head.weight, nor an {TIED_NAME} with a {BACKBONE_CONFIG} that says "
        f"tie_word_embeddings. {another_table()}"
    )


def find_table(folder: Folder) -> LmHead | None:
    """The table among a model's files. From the hub, only the shard that holds it is downloaded."""
    if own := next(filter(None, map(folder.get, TABLE_FILES)), None):
        return _from_file(own, folder)
    if (shards := read_index(folder)) is None:
        whole = folder.get(WHOLE_FILE)
        return None if whole is None else _from_file(whole, folder)

    def from_shard(name: str) -> FileTensor:
        if (shard := folder.get(shards[name])) is None:
            raise folder.lacks(f"{name} is in the shard {show(shards[name])}, which is missing. {another_table()}")
        if (tensor := list_tensors(shard).get(name)) is None:
            raise ClefError(f"the index puts {name} in {shard.name}, but it is not there.")
        return tensor

    with at(str(folder)):
        name = _table_name(shards, folder)
        return None if name is None else _table(name, shards, from_shard, folder)


def _from_array(path: Path) -> LmHead:
    source = open_matrices(path, ("lm_head",))["lm_head"].source
    if not isinstance(source, Stored):
        raise ClefError(f"{path} is an archive, so single rows cannot be read. Save the table with numpy.save.")
    dtype = f"F{8 * source.dtype.itemsize}" if source.dtype.kind == "f" else "BF16"
    return LmHead(None, FileTensor(dtype, source.shape, source))


def _from_file(path: Path, folder: Folder) -> LmHead | None:
    tensors = list_tensors(path)
    with at(str(path)):
        name = _table_name(tensors, folder)
        if name is None and len(tensors) == 1 and not _ending(tensors, TIED_NAME) and "-of-" not in path.name:
            [name] = tensors  # a file made for the table alone may call it anything
        return None if name is None else _table(name, tensors, tensors.__getitem__, folder)


def _table_name(names: Collection[str], folder: Folder) -> str | None:
    """The name of the table's weight, even if a quantisation has replaced that tensor with others."""
    modules = {name.removesuffix(suffix) for name in names for suffix in _SUFFIXES if name.endswith(suffix)}
    candidates = [module for module in _MODULES if module in modules][:1] or _ending(modules, "lm_head")
    if not candidates and (embeddings := _ending(modules, "embed_tokens")) and _is_tied(folder):
        candidates = [module for module in embeddings if module.startswith("thinker.")] or embeddings
    if len(candidates) > 1:
        raise ClefError(f"several modules could be the table: {show_all(candidates)}. {another_table()}")
    if candidates:
        return f"{candidates[0]}.weight"
    return "weight" if "weight" in names and any(part in names for part in QUANTISATION_PARTS) else None


def _table(name: str, names: Collection[str], tensor: Callable[[str], FileTensor], folder: Folder) -> LmHead:
    prefix = name.removesuffix("weight")
    companions = [part for part in QUANTISATION_PARTS if prefix + part in names]
    if companions == ["scales"] and name in names:
        parts = {part: tensor(prefix + part) for part in MLX_PARTS if prefix + part in names}
        return LmHead(name, affine_tensor(prefix.rstrip(".") or "lm_head", parts, read_config(folder, BACKBONE_CONFIG)))
    if companions:
        raise ClefError(
            f"the table is quantised in a way that clef does not read (it comes with {prefix}{companions[-1]}, as in "
            f"FP8, NVFP4, GPTQ, AWQ or bitsandbytes). {another_table()}"
        )
    return LmHead(name, tensor(name))


def _ending(names: Iterable[str], suffix: str) -> list[str]:
    return sorted(name for name in names if name == suffix or name.endswith(f".{suffix}"))


def _is_tied(folder: Folder) -> bool:
    """The backbone's `tie_word_embeddings`. A value at the top of its config wins over one in a nested config."""
    config = read_config(folder, BACKBONE_CONFIG)
    for part in ("thinker_config", "text_config"):
        if "tie_word_embeddings" not in config and isinstance(config.get(part), dict):
            config = config[part]
    return config.get("tie_word_embeddings") is True
