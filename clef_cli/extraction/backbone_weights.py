"""Checks that transformers used a backbone's files as they were meant. It only warns, or says nothing, if not."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from clef_cli.checkpoint.folders import LocalFolder
from clef_cli.checkpoint.shards import tensors_on_disk
from clef_cli.errors import ClefError, count, show, show_all
from clef_cli.files.tensors import FLOAT_DTYPES

# The modules for images, audio and speech, which a text request never reaches.
_OTHER_MEDIA = {"visual", "audio_tower", "talker", "code2wav"}
_INSTEAD = "Dequantise it, or compare the predictions that its own runtime makes."


def check_quantisation(config: Any) -> bool:
    """Whether the config declares a quantisation. transformers would ignore one that it does not know."""
    parts = config, config.get_text_config(decoder=True)
    declared = next(filter(None, (getattr(part, "quantization_config", None) for part in parts)), None)
    if declared is None:
        return False
    method = declared.get("quant_method")
    if method not in (*AUTO_QUANTIZATION_CONFIG_MAPPING, "bitsandbytes"):
        named = "has no quant_method" if method is None else f"has the quant_method {show(method)}"
        raise ClefError(f"its quantization_config {named}, so transformers cannot run it. {_INSTEAD}")
    return True


def check_dtypes(folder: Path, *, quantised: bool) -> None:
    """Refuse integer or 8-bit weights that transformers would take for the values themselves."""
    tensors = tensors_on_disk(LocalFolder(folder)) or {}
    per_module = Counter(_module(name) for name in tensors if not name.endswith(".bias"))
    for name, tensor in tensors.items():
        if tensor.dtype in FLOAT_DTYPES or not name.endswith(("weight", "_proj")) or not _reads_text(name):
            continue
        if not quantised:
            raise ClefError(f"{name} is quantised ({tensor.dtype}), but config.json does not say how. {_INSTEAD}")
        if per_module[_module(name)] == 1:
            raise ClefError(f"{name} is quantised ({tensor.dtype}), but has no scale beside it.")


def check_loading(report: Mapping[str, Any]) -> None:
    """Refuse a model that did not get every tensor that it needs, or did not use every one that it got."""
    problems = {
        "its files lack {}": report["missing_keys"],
        "config.json gives another shape for {}": [name for name, *_ in report["mismatched_keys"]],
        "transformers has no use for {}": report["unexpected_keys"],
    }
    for problem, names in problems.items():
        if found := sorted(filter(_reads_text, names)):
            raise ClefError(f"{problem.format(count(len(found), 'tensor'))}: {show_all(found)}.")


def _reads_text(name: str) -> bool:
    return _OTHER_MEDIA.isdisjoint(name.split("."))


def _module(name: str) -> str:
    """The module of `X.weight`, of `X.weight_scale`, and of bitsandbytes' `X.weight.absmax`."""
    return name.rpartition(".")[0].removesuffix(".weight")
