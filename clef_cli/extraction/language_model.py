"""Loading a backbone with transformers: Qwen3.5, Qwen3-Omni, Qwen4, or any causal language model built into it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from clef_cli.checkpoint.backbone_files import backbone_quantisation, tensors_on_disk
from clef_cli.checkpoint.folders import LocalFolder
from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, at, count, option, show, show_all
from clef_cli.extraction import devices
from clef_cli.extraction.backbone import BackboneFiles
from clef_cli.extraction.libraries import loading
from clef_cli.extraction.upcast import Upcasting, cpu_is_fast_in, restore_float32_weights, upcast_small_weights
from clef_cli.files.tensors import FLOAT_DTYPES

# The modules for images, audio and speech, which a text request never reaches.
_OTHER_MEDIA = {"visual", "audio_tower", "talker", "code2wav"}

OMNI, QWEN4 = "qwen3_omni_moe", "qwen4_moe"


def check_quantisation(path: Path) -> bool:
    """Whether the backbone is quantised.

    One that transformers would misread, taking integers for weights, is refused.
    """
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
    """Whether a tensor is used for text, and not only for images or audio."""
    return _OTHER_MEDIA.isdisjoint(name.split("."))


class LanguageModel:
    """The text model of a backbone, on its device, with any adapter applied.

    Attributes:
        dtype: What it computes in.
        lm_head_weight: The lm_head's weight, [vocabulary, H].
    """

    def __init__(self, files: BackboneFiles, device: torch.device, dtype: Dtype | None) -> None:
        with loading(files.name), at(files.name):
            config = _read_config(files.weights)
            if files.hidden_size not in (None, width := config.get_text_config(decoder=True).hidden_size):
                raise ClefError(f"its hidden size is {width}, but the head reads {files.hidden_size}.")
            quantised = check_quantisation(files.weights)
            model = _load(files.weights, config, device, dtype)
        self.model_type: str = config.model_type
        self._text_model, self.dtype = _text_model(model), model.dtype
        self._device = self._text_model.get_input_embeddings().weight.device
        self._computing: AbstractContextManager[object] = nullcontext()
        if dtype is None and device.type == "cpu" and not quantised and not cpu_is_fast_in(self.dtype):
            upcast_small_weights(self._text_model)
            restore_float32_weights(model, tensors_on_disk(LocalFolder(files.weights)) or {})
            self._computing, self.dtype = Upcasting(), torch.float32
        if files.adapter is not None:
            with loading(f"the adapter in {files.adapter}"):
                from clef_cli.extraction.adapters import apply_adapter, merge_adapter  # peft is slow to import

                apply_adapter(model, files.adapter)
                merge_adapter(_lm_head(model))
        self.lm_head_weight: torch.Tensor = _lm_head(model).weight.detach()
        if self.lm_head_weight.element_size() == 1 or not self.lm_head_weight.is_floating_point():
            raise ClefError("its lm_head is quantised, and the head needs its rows as they were.", files.name)

    def __call__(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """The last hidden states, after the final norm: [B, T, H]."""
        inputs = {"input_ids": input_ids.to(self._device), "attention_mask": attention_mask.to(self._device)}
        with self._computing:
            states: torch.Tensor = self._text_model(**inputs, use_cache=False).last_hidden_state
        return states


def _read_config(folder: Path) -> Any:
    """Load a backbone's config, without any code or kernels that it names."""
    given, _ = transformers.PreTrainedConfig.get_config_dict(folder)
    if given.get("model_type") not in transformers.CONFIG_MAPPING and "auto_map" not in given:
        raise ClefError(
            f"transformers {transformers.__version__} does not know the model_type {show(given.get('model_type'))}. "
            "A newer one may: pip install --upgrade transformers"
        )
    # A config may name an attention or experts kernel on the hub. None stands for transformers' own.
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, attn_implementation=None)
    config._experts_implementation = None
    if config.model_type == OMNI:
        config.enable_audio_output = False
    return config


def _model_class(config: Any) -> Any:
    """The class that the release's loader uses, since an adapter's tensors are named after its modules."""
    if config.model_type == OMNI:
        return transformers.Qwen3OmniMoeForConditionalGeneration
    for classes in (transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, transformers.MODEL_FOR_CAUSAL_LM_MAPPING):
        if type(config) in classes:
            return classes[type(config)]
    raise ClefError(f"a {show(config.model_type)} model is not a causal language model.")


def _placement(config: Any, device: torch.device, dtype: Dtype | None) -> Any:
    """The device map to load with; None on the CPU.

    Weights go straight to their devices: a copy on the CPU may not fit, and would keep the CPU's slow kernels.
    """
    if device.type == "cpu":
        return None
    with torch.device("meta"):
        outline = _model_class(config)._from_config(deepcopy(config), dtype=dtype or config.dtype)
    return devices.device_map(outline, _text_model(outline), device, devices.free_memory(device))


def _load(folder: Path, config: Any, device: torch.device, dtype: Dtype | None) -> Any:
    """Load the weights, and refuse a model that is incomplete or that did not fit on the devices."""
    model, report = _model_class(config).from_pretrained(
        folder,
        config=config,
        dtype=dtype or "auto",
        device_map=_placement(config, device, dtype),
        use_safetensors=True,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,  # so that they are in the report
        output_loading_info=True,
    )
    check_loading(report)
    if any(weight.is_meta for weight in model.parameters()):  # offloaded, as not even all the devices had room
        raise ClefError(f"it does not fit in the devices' free memory. Try {option('device', 'cpu')}.")
    return model


def _thinker(model: Any) -> Any:
    """The part of an omni model that writes text. Any other model is all of that."""
    return getattr(model, "thinker", model)


def _text_model(model: Any) -> Any:
    """The stack of layers that gives the hidden states, without any lm_head or towers for other media."""
    thinker = _thinker(model)
    base = getattr(thinker, "model", thinker.base_model)
    return getattr(base, "language_model", base)


def _lm_head(model: Any) -> Any:
    thinker = _thinker(model)
    return thinker.lm_head if hasattr(thinker, "lm_head") else thinker.get_output_embeddings()
