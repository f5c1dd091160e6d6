"""`clef extract`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import Dtype
from clef_cli.cli.backbone_flags import BackboneFlags
from clef_cli.cli.long_run import LongRun, exit_if_any_failed
from clef_cli.cli.options import Config, ModelOption
from clef_cli.cli.reading_flags import RequestReading
from clef_cli.cli.status import say
from clef_cli.errors import count

EXAMPLE = "clef extract sample_data/requests.jsonl -o cache --backbone HuggingFaceTB/SmolLM2-135M-Instruct"


def run(
    requests: Annotated[
        str,
        Argument(metavar="REQUESTS", help="Requests: JSON Lines, JSON, CSV, TSV, a folder, or - for standard input."),
    ],
    *,
    output: Annotated[str, Option("-o", "--output", metavar="DIR", help="The folder for records and arrays.")],
    model: ModelOption = None,
    config: Config = None,
    reading: RequestReading,
    backbone: BackboneFlags,
    store: Annotated[Dtype | None, Option(help="What states are saved as. Default: what they are computed in.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the folder's records.")] = False,
    long_run: LongRun,
) -> None:
    """Run a backbone over requests, and save the hidden states that `score` reads."""
    from clef_cli.api.extracting import extract

    with long_run.keywords("Extracting", requests) as keywords:
        given = {**asdict(reading), **asdict(backbone), **keywords}
        totals = extract(requests, output, model, config=config, store=store, overwrite=overwrite, **given)
    records, cut = count(totals["done"], "record"), count(totals["truncated"], "state")
    say(f"Wrote {records} to {totals['records']}; {cut} truncated.")
    exit_if_any_failed(totals)
