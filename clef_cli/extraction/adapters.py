"""Applying a LoRA adapter."""

from pathlib import Path
from typing import Any

import peft
import torch
from peft.tuners.tuners_utils import BaseTunerLayer

from clef_cli.checkpoint.fine_tunes import ADAPTER_CONFIG
from clef_cli.errors import ClefError, count, show, show_all
from clef_cli.files.rows import read_object

# The first makes peft import a module by name. The second works only inside peft's own forward pass, as prompt tuning.
_REFUSED_SETTINGS = ("megatron_config", "alora_invocation_tokens")


def apply_adapter(model: Any, folder: Path) -> None:
    """Add the adapter in `folder` to `model`, in place.

    It is not merged, since adding its small changes to 16-bit weights would round most of them away.
    """
    given = read_object(folder / ADAPTER_CONFIG, "an adapter's config")
    if given.get("peft_type") != "LORA":
        raise ClefError(f"the adapter is of type {show(given.get('peft_type'))}; clef applies only LoRA.", str(folder))
    if refused := [name for name in _REFUSED_SETTINGS if given.get(name)]:
        raise ClefError(f"clef cannot apply an adapter that sets {show_all(refused)}.", str(folder))
    config = peft.LoraConfig.from_pretrained(str(folder))
    config.inference_mode = True
    adapted = peft.PeftModel(model, config)
    try:
        report: Any = peft.set_peft_model_state_dict(adapted, peft.load_peft_weights(str(folder), device="cpu"))
    except RuntimeError as error:  # torch lists a line for each tensor of another shape
        first = str(error).splitlines()[:2][-1].strip()
        raise ClefError(f"the adapter does not fit the backbone: {first}", str(folder)) from error
    if unused := sorted(report.unexpected_keys):
        raise ClefError(
            f"the backbone has no module for {count(len(unused), 'tensor')} of the adapter: {show_all(unused)}. "
            "Was it trained on this backbone?",
            str(folder),
        )
    if missing := sorted(name for name in report.missing_keys if ".lora_" in name and ".visual." not in name):
        raise ClefError(
            f"the adapter lacks {count(len(missing), 'tensor')} that its config calls for: {show_all(missing)}.",
            str(folder),
        )
    adapted.eval()


def merge_adapter(module: Any) -> None:
    """Merge any adapter of `module` into a float32 copy of its weight, for a module that is read and not called."""
    if isinstance(module, BaseTunerLayer):
        base: Any = module.get_base_layer()  # a copy also spares the input embeddings, which may share the weight
        base.weight = torch.nn.Parameter(base.weight.to(torch.float32, copy=True), requires_grad=False)
        module.merge()
