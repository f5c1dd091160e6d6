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
    free = []
    for index in range(devices.device_count()):
        try:
            free.append(devices.mem_get_info(index)[0])
        except RuntimeError:  # another process has filled the device, or holds it exclusively
            free.append(0)
    return free


def device_map(
    model: torch.nn.Module, text_model: torch.nn.Module, device: torch.device, free: Sequence[int]
) -> dict[str, torch.device] | str:
    """Where transformers is to load the tensors of `model`, which need hold no values.

    Tensors that the map leaves out stay on the CPU: the towers for images and audio, an lm_head of its own, and any
    table that the model looks up there, such as Qwen4's n-grams (90 GiB). If the rest is too large for the first device
    and there are more, transformers spreads the layers over them.
    """
    on_cpu = tuple(getattr(model, "_no_placement_params", None) or ())
    # A tied lm_head is the same tensor as the embeddings, so it goes with them, under each of its names.
    placed = set(chain(text_model.parameters(), text_model.buffers()))
    named = chain(model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False))
    tensors = [(name, tensor) for name, tensor in named if tensor in placed]
    sizes = {name: tensor.nbytes for name, tensor in tensors if not name.endswith(on_cpu)}
    if len(free) > 1 and sum(sizes.values()) > _WEIGHTS_SHARE * free[0]:
        return "balanced"
    # A weight is placed by its module's name, which also covers the tensors that a quantiser puts in its stead.
    return {name.removesuffix(".weight"): device for name in sizes}
