"""Reading a head's tensors."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from clef_cli.files.stored import Stored
from clef_cli.files.tensors import Tensor, sha256
from clef_cli.forward.inputs import Floats

Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def load(stored: Stored) -> Floats:
    values = np.empty(stored.shape, np.float32)
    stored.read(values)
    return values


def read_head(
    path: Path, tensors: Mapping[str, Tensor], use: Callable[[str, Floats], Result], threads: int | None = None
) -> tuple[str, dict[str, Result]]:
    """The file's SHA-256, and what `use` makes of each float tensor's values. The two are worked on side by side."""

    def read(name: str, stored: Stored) -> Result:
        return use(name, load(stored))

    with ThreadPoolExecutor(threads or usable_cores()) as pool:
        digest = pool.submit(sha256, path)
        results = {name: pool.submit(read, name, tensor.stored) for name, tensor in tensors.items() if tensor.stored}
        return digest.result(), {name: result.result() for name, result in results.items()}
