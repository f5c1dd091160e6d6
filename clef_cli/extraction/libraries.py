"""Calling torch and transformers: quietly, with no code from the network, and with errors in clef's terms."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

import torch
from numpy.typing import NDArray
from transformers.integrations import hub_kernels
from transformers.utils import logging as progress

from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, first_line, option

_KERNELS_SWITCH = "USE_HUB_KERNELS"
# Only CUDA and XPU raise torch.OutOfMemoryError; the CPU and MPS raise a plain RuntimeError.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "Invalid buffer size")


@contextmanager
def loading(name: object) -> Iterator[None]:
    """Turn whatever the libraries raise about the model `name` into one message."""
    try:
        with _without_hub_kernels(), _quietly():
            yield
    except ClefError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise ClefError(f"{name} needs its own code to load, and clef never runs code from a model.") from error
        if _is_out_of_memory(error):
            raise ClefError(f"{name} does not fit in memory. Try another {option('device')}.") from error
        raise ClefError(f"cannot load {name}: {first_line(error)}") from error


@contextmanager
def running() -> Iterator[None]:
    """Run a model for inference. Any device's lack of memory becomes a `MemoryError`."""
    try:
        with _without_hub_kernels(), _quietly(), torch.inference_mode():
            yield
    except ClefError:
        raise
    except Exception as error:
        if _is_out_of_memory(error):
            raise MemoryError from error
        raise ClefError(f"the backbone failed on this request: {first_line(error)}") from error


def to_numpy(states: torch.Tensor, store: Dtype | None) -> NDArray[Any]:
    """States in the dtype `store`, or their own. NumPy has no bfloat16, so that becomes two opaque bytes."""
    stored = states.to("cpu", getattr(torch, store) if store else states.dtype).contiguous()
    if not torch.isfinite(stored).all():
        overflowed = torch.isfinite(states).all()
        advice = f"they don't fit {option('store', store)}" if overflowed else f"try {option('dtype', 'float32')}"
        raise ClefError(f"the hidden states hold NaN or inf; {advice}.")
    return stored.view(torch.int16).numpy().view("V2") if stored.dtype == torch.bfloat16 else stored.numpy()


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY)


@contextmanager
def _without_hub_kernels() -> Iterator[None]:
    """Keep transformers and bitsandbytes from downloading code and running it, as they do if `kernels` is installed.

    transformers' switch covers the layers that it would replace. Everything else goes through a `get_kernel`.
    """
    with ExitStack() as restore:
        restore.callback(_set_switch, os.environ.get(_KERNELS_SWITCH))
        _set_switch("NO")
        for module in (hub_kernels, *([import_module("kernels")] if find_spec("kernels") else [])):
            restore.callback(setattr, module, "get_kernel", module.get_kernel)
            setattr(module, "get_kernel", _refuse_kernel)  # noqa: B010 (mypy forbids the plain form)
        yield


def _set_switch(value: str | None) -> None:
    """Set or unset the environment variable that lets transformers use kernels from the hub."""
    os.environ.pop(_KERNELS_SWITCH, None)
    if value is not None:
        os.environ[_KERNELS_SWITCH] = value


def _refuse_kernel(kernel_name: str, *_: object, **__: object) -> NoReturn:
    raise ClefError(f"the backbone needs the kernel {kernel_name} from the hub, and clef never runs downloaded code.")


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the libraries' warnings and progress bars.

    Those that matter, such as of unused tensors, are errors in clef.
    """
    with ExitStack() as restore:
        restore.enter_context(warnings.catch_warnings(action="ignore"))
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        if progress.is_progress_bar_enabled():
            restore.callback(progress.enable_progress_bar)
            progress.disable_progress_bar()  # type: ignore[no-untyped-call]
        yield
