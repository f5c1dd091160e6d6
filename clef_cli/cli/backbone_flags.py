"""The flags that say how a backbone is run."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from clef_cli.choices import Dtype


@dataclass(frozen=True)
class BackboneFlags:
    """The names are the API's keywords."""

    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A folder or a Hugging Face id to run in place of the model's own.")
    ] = None
    device: Annotated[
        str | None, Option(metavar="NAME", help="Such as cpu or cuda:1. Default: as many GPUs as it needs, if any.")
    ] = None
    dtype: Annotated[
        Dtype | None,
        Option(
            help="What the backbone computes in. Default: its checkpoint's, or float32 on a CPU that is slow in it."
        ),
    ] = None
    max_length: Annotated[
        int | None,
        Option(metavar="N", help="Cut states so that a prompt has at most N tokens. Default: the model's own limit."),
    ] = None
    batch_tokens: Annotated[
        int | None,
        Option(metavar="N", help="Batch prompts of like length, up to N tokens. Default: 8192 on a GPU, else 0 (off)."),
    ] = None
