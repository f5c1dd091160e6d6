"""What a head's file holds, whatever its format, and reading its tensors on several threads."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from clef_cli.checkpoint.architecture import Temperatures
from clef_cli.files.sources import Fields
from clef_cli.files.tensors import FileTensor, Tensor, list_tensors, sha256
from clef_cli.forward.inputs import Floats
from clef_cli.threads import usable_cores

Result = TypeVar("Result")


class HeadFile:
    """A head in a safetensors file. A format that holds more than a head has a subclass, which sets the rest."""

    layout = "safetensors"
    config: Fields | None = None
    temperatures: Temperatures | None = None
    table: tuple[str, FileTensor] | None = None
    has_backbone = False
    has_raw_scalars = True  # else the file keeps only what the logits use of them

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensors: Mapping[str, Tensor] = list_tensors(path)  # under the release's names
        self.n_bytes = path.stat().st_size

    def sha256(self) -> str:
        return sha256(self.path)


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
