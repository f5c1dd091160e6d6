"""Choosing devices, and which of a backbone's tensors go on them."""

from collections.abc import Sequence
from itertools import chain

import torch

from clef_cli.errors import ClefError, first_line, option

_WEIGHTS_SHARE = 0.9  # of a device's free memory; the rest is left for the states


def choose_device(name: str | None) -> torch.device:
    """The device `name`, or else the machine's accelerator, or else the CPU."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise ClefError(f"cannot use {option('device', name)}: {first_line(error)}") from error
    return torch.device(name)


def free_memory(device: torch.device) -> list[int]:
    """The free bytes of each device that `device` may stand for: `cuda` means every GPU, and `cuda:1` that one."""
    devices = torch.get_device_module(device.type) if device.type in ("cuda", "xpu") else None
    if devices is None or device.index is not None:
        return []
    return [devices.mem_get_info(index)[0] for index in range(devices.device_count())]


def device_map(
    model: torch.nn.Module, text_model: torch.nn.Module, device: torch.device, free: Sequence[int]
) -> dict[str, torch.device] | str:
    """Where transformers is to load the tensors of `model`, which need hold no values.

    Tensors that the map leaves out stay on the CPU: the towers for images and audio, the lm_head, and any table
    that the model looks up there, such as Qwen4's n-grams (90 GiB). If the rest is too large for the first device
    and there are more, transformers spreads the layers over them.
    """
    prefix = next(name for name, module in model.named_modules() if module is text_model)
    on_cpu = tuple(getattr(model, "_no_placement_params", None) or ())
    tensors = chain(text_model.named_parameters(prefix), text_model.named_buffers(prefix))
    sizes = {name: tensor.nbytes for name, tensor in tensors if not name.endswith(on_cpu)}
    if len(free) > 1 and sum(sizes.values()) > _WEIGHTS_SHARE * free[0]:
        return "balanced"
    # A weight is placed by its module's name, which also covers the tensors that a quantiser puts in its stead.
    return {name.removesuffix(".weight"): device for name in sizes}
