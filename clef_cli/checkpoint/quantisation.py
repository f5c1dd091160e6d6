"""Telling how a backbone is quantised, from its config and from the names and types of its tensors."""

from clef_cli.checkpoint.folders import Folder, read_config
from clef_cli.checkpoint.shards import BACKBONE_CONFIG, tensors_on_disk
from clef_cli.errors import ClefError, printable, show_all

# What the tensors that accompany a quantised weight are called, after their module's name.
QUANTISATION_PARTS = ("scales", "qweight", "weight_packed", "weight_scale", "weight_scale_inv", "weight.absmax", "SCB")

MODELOPT_CONFIG = "hf_quant_config.json"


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
