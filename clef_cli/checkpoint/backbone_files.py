"""A backbone as transformers saves it: its config, its tokenizer, its shards, and how it is quantised."""

from pathlib import Path

from clef_cli.checkpoint.folders import Folder, HubRepo, read_config
from clef_cli.errors import ClefError, at, printable, show, show_all
from clef_cli.files.rows import read_object
from clef_cli.files.tensors import FileTensor, list_tensors
from clef_cli.schema.fields import mapping

BACKBONE_CONFIG = "config.json"
INDEX_FILE = "model.safetensors.index.json"
WHOLE_FILE = "model.safetensors"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "vocab.txt")

_SYSONE_FILE = "backbone.safetensors"
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
BACKBONE_FILES = (BACKBONE_CONFIG, INDEX_FILE, *TOKENIZER_FILES, *_TOKENIZER_SETTINGS, "generation_config.json")
_LM_HEAD_MODULES = {"lm_head", "embed_tokens"}

# What the tensors that accompany a quantised weight are called, after their module's name.
QUANTISATION_PARTS = ("scales", "qweight", "weight_packed", "weight_scale", "weight_scale_inv", "weight.absmax", "SCB")

MODELOPT_CONFIG = "hf_quant_config.json"


def read_index(folder: Folder) -> dict[str, str] | None:
    """The shard of each tensor; None unless the weights are sharded. As in transformers, one whole file wins."""
    if folder.has(WHOLE_FILE) or (index := folder.get(INDEX_FILE)) is None:
        return None
    fields = read_object(index, "an index")
    with at(str(index)):
        shards = dict(mapping(fields.get("weight_map"), "'weight_map'"))
        for name, shard in shards.items():
            if not isinstance(shard, str):
                raise ClefError(f"the shard of {name} must be a file name, found {show(shard)}.")
    return shards


def shard_names(folder: Folder) -> list[str]:
    """The names of a backbone's weight files, whether it has one or several."""
    if (index := read_index(folder)) is not None:
        return sorted(set(index.values()))
    return [name for name in (WHOLE_FILE, _SYSONE_FILE) if folder.has(name)]


def tensors_on_disk(folder: Folder) -> dict[str, FileTensor] | None:
    """All the tensors of the weights; None if there are none, or if a shard is missing or not yet downloaded."""
    paths = [folder.on_disk(name) for name in shard_names(folder)]
    if not paths or None in paths:
        return None
    return {name: tensor for path in filter(None, paths) for name, tensor in list_tensors(path).items()}


def has_backbone(folder: Folder) -> bool:
    """Whether a folder's weights are more than an lm_head. No weights are downloaded to find out."""
    if names := read_index(folder) or tensors_on_disk(folder):
        return len(names) > 1 and any(_LM_HEAD_MODULES.isdisjoint(name.split(".")) for name in names)
    offline = isinstance(folder, HubRepo) and folder.offline
    return bool(shard_names(folder)) or (offline and folder.has(BACKBONE_CONFIG))


def download_backbone(folder: Folder) -> Path:
    """A local folder with the backbone's config, tokenizer and weights. Nothing else is downloaded."""
    if (config := folder.get(BACKBONE_CONFIG)) is None:
        raise folder.lacks(f"{folder} has no {BACKBONE_CONFIG}.")
    for name in (*TOKENIZER_FILES, *_TOKENIZER_SETTINGS):
        folder.get(name)
    if not (names := shard_names(folder)):
        raise folder.lacks(f"{folder} has no {WHOLE_FILE} or {INDEX_FILE}. Weights in other formats are never loaded.")
    for name in names:
        if folder.get(name) is None:
            raise folder.lacks(f"{folder} lacks its shard {show(name)}.")
    return config.parent


def backbone_quantisation(folder: Folder) -> str | None:
    """The method that the config declares, if any. Quantised tensors that it doesn't declare are an error."""
    config = read_config(folder, BACKBONE_CONFIG)
    if "quantization" in config:
        return "MLX"
    for part in (config, config.get("text_config")):
        if isinstance(part, dict) and isinstance(declared := part.get("quantization_config"), dict):
            return printable(str(declared.get("quant_method", "no quant_method is given")))
    if folder.has(MODELOPT_CONFIG):
        return "modelopt"
    suffixes = tuple(f".{part}" for part in QUANTISATION_PARTS)
    undeclared = [
        name
        for name, tensor in (tensors_on_disk(folder) or {}).items()
        if name.endswith(suffixes) or (name.endswith(".weight") and not tensor.readable)
    ]
    if undeclared:
        raise ClefError(
            f"the backbone in {folder} has quantised tensors ({show_all(undeclared)}), but its {BACKBONE_CONFIG} has "
            "no quantization_config, so `extract` cannot load it."
        )
    return None
