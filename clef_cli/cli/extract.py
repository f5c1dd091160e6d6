"""`clef extract`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import Dtype
from clef_cli.cli.long_run import LongRun
from clef_cli.cli.options import ModelOption

EXAMPLE = "clef extract sample_data/requests.jsonl -o cache --backbone HuggingFaceTB/SmolLM2-135M-Instruct"


def run(
    requests: Annotated[str, Argument(metavar="REQUESTS", help="SystemOne requests, or - for standard input.")],
    *,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder for records and arrays.")],
    model: ModelOption = None,
    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A folder or a Hugging Face id to run in place of the model's own.")
    ] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Such as cpu or cuda:1. Default: a GPU if any.")] = None,
    dtype: Annotated[Dtype | None, Option(help="What the backbone computes in. Default: its checkpoint's.")] = None,
    store: Annotated[Dtype | None, Option(help="What states are saved as. Default: the backbone's dtype.")] = None,
    max_length: Annotated[
        int | None, Option(metavar="N", help="Cut states so that a prompt has at most N tokens. Default: 16384.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the folder's records.")] = False,
    long_run: LongRun,
) -> None:
    """Run a backbone and write what `score` reads."""
    from clef_cli.api.extracting import extract

    with long_run.started("Extracting", requests) as how:
        totals = extract(
            requests,
            output,
            how,
            model=model,
            backbone=backbone,
            device=device,
            dtype=dtype,
            store=store,
            max_length=max_length,
            overwrite=overwrite,
        )
    totals.check()
