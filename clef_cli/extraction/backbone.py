"""What `extract` needs of a backbone, and the torch chores that both families share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from clef_cli.checkpoint.folders import Folder, HubRepo
from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, first_line, show
from clef_cli.extraction.requests import Request
from clef_cli.files.stored import stamp

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Encoded:
    hidden: "torch.Tensor"  # [rows, H]
    fields: dict[str, Any]  # of the record: its questions, and any input ids
    lexical: "tuple[str, Callable[[], torch.Tensor]] | None"  # a name for the schema, and its array [O, H]
    truncated: bool


class Backbone(Protocol):
    @property
    def settings(self) -> Mapping[str, Any]:
        """All that decides the states, for --resume."""

    def encode(self, request: Request) -> Encoded: ...


def identity(folder: Folder) -> Any:
    """Something that changes when a model's files do, without reading gigabytes."""
    if isinstance(folder, HubRepo):
        return f"{folder.repo}@{folder.revision}"
    patterns = ("model*.safetensors", "backbone*.safetensors", "adapter/*", "config.json", "tokenizer*")
    return {path.name: stamp(path) for pattern in patterns for path in sorted(folder.path.glob(pattern))}


def choose_device(name: str | None) -> "torch.device":
    import torch

    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ClefError(f"cannot use --device {show(name)}: {first_line(error)}") from error
    return probe.device


@contextmanager
def loading(name: object) -> Iterator[None]:
    """Load a model quietly, and turn whatever the libraries raise about it into one message."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    except ClefError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise ClefError(f"{name} needs its own code to load, and clef never runs code from a model.") from error
        raise ClefError(f"cannot load the backbone {name}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()  # type: ignore[no-untyped-call]


def to_numpy(states: "torch.Tensor", store: Dtype | None) -> NDArray[Any]:
    import torch

    stored = states.to("cpu", getattr(torch, store) if store else states.dtype).contiguous()
    if not torch.isfinite(stored).all():
        advice = (
            f"they don't fit --store {store}" if torch.isfinite(states).all() else "try --dtype bfloat16 or float32"
        )
        raise ClefError(f"the hidden states hold NaN or inf; {advice}.")
    return stored.view(torch.int16).numpy().view(np.dtype("V2")) if stored.dtype == torch.bfloat16 else stored.numpy()
