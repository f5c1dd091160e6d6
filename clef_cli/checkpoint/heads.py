"""What a head's file holds, whatever its format."""

from collections.abc import Mapping
from pathlib import Path

from clef_cli.checkpoint.temperatures import Temperatures
from clef_cli.files.sources import Fields
from clef_cli.files.tensors import FileTensor, Tensor, list_tensors, sha256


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
