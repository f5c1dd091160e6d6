"""Computing in float32 with weights that stay in 16 bits.

A processor without bfloat16 instructions multiplies in that dtype about four times slower than in float32, and a 9B
model that is widened whole takes 36 GB. So each matrix is widened a block at a time, just as it is used.
"""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from clef_cli.files.tensors import FileTensor

_BLOCK_VALUES = 1 << 23  # 32 MB. Smaller blocks make the products too narrow to be fast
_CAPS_WITHOUT_BFLOAT16 = ("AVX512_CORE", "AVX512_CORE_VNNI")


def cpu_is_fast_in(dtype: torch.dtype) -> bool:
    """Whether torch multiplies matrices of `dtype` with the processor's own instructions for it."""
    if dtype not in (torch.bfloat16, torch.float16):
        return True
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):  # type: ignore[no-untyped-call]
        return False
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    # oneDNN also says yes on any AVX-512 processor, where it emulates bfloat16, and is slower than in float32.
    emulated = platform.machine().lower() in ("x86_64", "amd64") and (
        not torch.cpu._is_avx512_bf16_supported()
        or os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in _CAPS_WITHOUT_BFLOAT16
    )
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported()) and not emulated


def upcast_small_weights(model: Any) -> None:
    """Convert all weights to float32, except the large matrices that `Upcasting` converts as they are used."""
    model.set_experts_implementation("eager")  # a `linear` for each expert that is used, not one product for all
    for module in model.modules():
        experts = type(module).__name__.endswith("Experts") and not getattr(module, "is_transposed", True)
        if not experts and type(module) not in (torch.nn.Linear, torch.nn.Embedding):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                if tensor.is_floating_point():
                    tensor.data = tensor.data.float()


def restore_float32_weights(model: Any, stored: Mapping[str, FileTensor]) -> None:
    """Reload the few tensors that the checkpoint keeps in float32, since loading rounded those to 16 bits too."""
    for name, weight in model.named_parameters():
        if weight.dtype == torch.float32 and name in stored and stored[name].dtype == "F32":
            weight.data = torch.from_numpy(stored[name].read())


class Upcasting(TorchFunctionMode):
    """Inside this context, `linear` and `embedding` give float32 whatever their weights' dtype."""

    def __init__(self) -> None:
        super().__init__()
        self._block = torch.empty(_BLOCK_VALUES)  # kept, since fresh pages would cost as much as the product

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = (self._linear if func is functional.linear else func)(*args, **kwargs or {})
        return result.float() if func is functional.embedding else result

    def _linear(self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        """`linear` in float32, converting a block of the weight at a time."""
        outputs, width = weight.shape
        rows = input.reshape(-1, width).float()
        result = rows.new_empty(len(rows), outputs)
        step = _BLOCK_VALUES // width
        for part, columns in zip(weight.split(step), result.split(step, dim=1), strict=True):  # type: ignore[no-untyped-call]
            wide = self._block[: part.numel()].view(part.shape).copy_(part)
            torch.mm(rows, wide.T, out=columns)
        return (result if bias is None else result.add_(bias)).view(*input.shape[:-1], outputs)
