"""The lm_head table: checking that it fits a head, and reading only the rows that are needed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clef_cli.checkpoint.architecture import Architecture
from clef_cli.errors import ClefError, option
from clef_cli.files.stored import all_finite
from clef_cli.files.tensors import FileTensor
from clef_cli.forward.inputs import Floats, Ints

_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class LmHead:
    name: str | None  # of the tensor; an .npy file has none
    tensor: FileTensor  # [vocabulary, H]

    def __post_init__(self) -> None:
        if not self.tensor.readable:
            raise ClefError(f"the table {self} is quantised ({self.tensor.dtype}). {another_table()}")
        if len(self.tensor.shape) != 2 or not self.tensor.size:
            raise ClefError(f"the table {self} has shape {list(self.tensor.shape)}, not [vocabulary, hidden_size].")

    def __str__(self) -> str:
        return f"{self.name} in {self.path}" if self.name else str(self.path)

    def __len__(self) -> int:
        return self.tensor.shape[0]

    @property
    def path(self) -> Path:
        return self.tensor.stored.path

    def check_fit(self, architecture: Architecture) -> None:
        if not architecture.reads_tokens:
            raise ClefError(f"a {architecture.family} head uses no table; leave out {option('lm_head')}.")
        if (width := self.tensor.shape[1]) != (hidden_size := architecture.hidden_size):
            raise ClefError(
                f"the table {self} is {width} wide, but the head's hidden size is {hidden_size}. "
                f"Pass {option('lm_head')} with the table of this head's backbone."
            )

    def means(self, token_ids: Ints, spans: Ints) -> Floats:
        """The mean row [O, H] of the tokens in each span. The ids are within the table."""
        means = np.zeros((len(spans), self.tensor.shape[1]), np.float32)
        pieces = [
            (mean, end - start, token_ids[first : min(end, first + _ROWS_AT_ONCE)])
            for mean, (start, end) in zip(means, spans.tolist(), strict=True)
            for first in range(start, end, _ROWS_AT_ONCE)
        ]
        for (mean, length, ids), rows in zip(pieces, self.tensor.gather(ids for *_, ids in pieces), strict=True):
            if not all_finite(rows):
                raise ClefError(f"row {ids[~np.isfinite(rows).all(1)][0]} of the table {self} holds NaN or inf.")
            mean += np.full(len(ids), 1 / length, np.float32) @ rows
        return means


def another_table() -> str:
    """The advice that ends each error about a table that cannot be read."""
    return f"Pass {option('lm_head')} with the unquantised model, or a float .npy or .safetensors file of the table."
