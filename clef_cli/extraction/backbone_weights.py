"""Checks that transformers uses a backbone's files as they were meant. It only warns, or says nothing, if not."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from clef_cli.checkpoint.local import LocalFolder
from clef_cli.checkpoint.quantisation import backbone_quantisation
from clef_cli.checkpoint.shards import tensors_on_disk
from clef_cli.errors import ClefError, count, show_all
from clef_cli.files.tensors import FLOAT_DTYPES

# The modules for images, audio and speech, which a text request never reaches.
_OTHER_MEDIA = {"visual", "audio_tower", "talker", "code2wav"}


def check_quantisation(path: Path) -> bool:
    """Whether the backbone is quantised. transformers would take an unknown method's integers for the weights."""
    folder = LocalFolder(path)
    method = backbone_quantisation(folder)
    if method is None:
        return False
    if method not in (*AUTO_QUANTIZATION_CONFIG_MAPPING, "bitsandbytes"):
        raise ClefError(
            f"transformers cannot run its quantisation ({method}). Serve it with its own runtime, and collect the "
            "answers with `clef predict`."
        )
    tensors = tensors_on_disk(folder) or {}
    # A scale is X.weight_scale or the like, or for bitsandbytes X.weight.absmax.
    companions = (name for name in tensors if not name.endswith((".weight", ".bias")))
    scaled = {name.rpartition(".")[0].removesuffix(".weight") for name in companions}
    for name, tensor in tensors.items():
        module, _, part = name.rpartition(".")
        if part == "weight" and tensor.dtype not in FLOAT_DTYPES and module not in scaled and _reads_text(name):
            raise ClefError(f"{name} is quantised ({tensor.dtype}), but has no scale beside it.")
    return True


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
