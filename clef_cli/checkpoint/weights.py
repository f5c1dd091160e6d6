"""Reading a head's tensors on several threads, while its file is hashed."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from clef_cli.checkpoint.heads import HeadFile
from clef_cli.forward.inputs import Floats

Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_head(
    head: HeadFile, use: Callable[[str, Floats], Result], threads: int | None = None
) -> tuple[dict[str, Result], Callable[[], str]]:
    """What `use` makes of each readable tensor, and a function that waits for the head's SHA-256.

    Hashing goes on in the background. Once that function has returned, no thread is left.
    """

    def read(name: str) -> Result:
        return use(name, head.tensors[name].read())

    def wait_for_sha256() -> str:
        pool.shutdown()
        return digest.result()

    pool = ThreadPoolExecutor(threads or usable_cores())
    results = {name: pool.submit(read, name) for name, tensor in head.tensors.items() if tensor.readable}
    digest = pool.submit(head.sha256)
    pool.shutdown(wait=False)
    return {name: result.result() for name, result in results.items()}, wait_for_sha256
