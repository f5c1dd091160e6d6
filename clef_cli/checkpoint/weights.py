"""Reading a head's tensors."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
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
) -> tuple[dict[str, Result], Future[str]]:
    """What `use` makes of each float tensor's values, and the file's SHA-256, which goes on in the background."""

    def read(name: str, stored: Stored) -> Result:
        return use(name, load(stored))

    pool = ThreadPoolExecutor(threads or usable_cores())
    results = {name: pool.submit(read, name, tensor.stored) for name, tensor in tensors.items() if tensor.stored}
    digest = pool.submit(sha256, path)
    pool.shutdown(wait=False)
    return {name: result.result() for name, result in results.items()}, digest
