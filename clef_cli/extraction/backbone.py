"""What the encoder needs of a backbone. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from clef_cli.choices import Dtype
from clef_cli.extraction.requests import Request
from clef_cli.schema.provenance import Provenance

PromptT = TypeVar("PromptT")


@dataclass(frozen=True)
class BackboneOptions:
    """How the user wants a backbone run. None leaves the choice to the model and the machine."""

    device: str | None = None
    dtype: Dtype | None = None
    store: Dtype | None = None
    max_length: int | None = None
    batch_tokens: int | None = None


@dataclass(frozen=True)
class BackboneFiles:
    """Where a backbone's parts are, once they are on this machine."""

    name: str  # as messages give it
    weights: Path
    tokenizer: Path
    adapter: Path | None
    head: str | None  # the fingerprint of the head that the states are for
    hidden_size: int | None = None  # that the head reads
    trained_length: int | None = None  # the longest prompt of a fine-tune's training, if it says


@dataclass(frozen=True)
class Encoded:
    """What a backbone makes of one request, by the names of a record's fields."""

    hidden: NDArray[Any]  # [rows, H], in the dtype that is stored
    questions: list[dict[str, Any]]
    truncated: bool
    lexical: NDArray[Any] | None = None  # [O, H]
    input_ids: list[int] | None = None
    usage: dict[str, int] | None = None  # the count of tokens, where there are no ids to count


class Backbone(Protocol[PromptT]):
    provenance: Provenance
    max_length: int
    batch_tokens: int  # the most in one batch, padding included; 0 for one prompt at a time

    def prepare(self, request: Request) -> tuple[PromptT, int]:
        """A request's prompt, and its number of tokens."""

    def run(self, prompts: Sequence[PromptT]) -> list[Encoded]:
        """Run one batch. Raises `MemoryError` if it is too large for the device."""
