"""The commands that need a model or a server: `inspect`, `extract`, `score`, `predict` and `trace`."""

import sys
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import Dtype
from clef_cli.cli.flags import (
    MODEL_HELP,
    AnyStates,
    ArrayFlags,
    BackboneFlags,
    CalibrationFile,
    Config,
    LmHeadOption,
    LongRun,
    ModelOption,
    ModelParts,
    PredictionsFile,
    Records,
    RequestReading,
    exit_if_any_failed,
)
from clef_cli.cli.output import ReportFlags
from clef_cli.cli.status import GATE_FAILED, say, standard_output
from clef_cli.errors import ClefError, count

INSPECT_EXAMPLE = "clef inspect sample_data/model"
EXTRACT_EXAMPLE = "clef extract sample_data/requests.jsonl -o cache --backbone HuggingFaceTB/SmolLM2-135M-Instruct"
SCORE_EXAMPLE = "clef score sample_data/records.jsonl -o preds.jsonl"
PREDICT_EXAMPLE = "clef predict sample_data/requests.jsonl --url http://localhost:8080 -o preds.jsonl"
TRACE_EXAMPLE = "clef trace sample_data/records.jsonl -o reference"


def inspect_command(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=f"{MODEL_HELP}.")] = None,
    *,
    against: Annotated[str | None, Option(metavar="OTHER", help="Show how it differs from another model.")] = None,
    config: Config = None,
    lm_head: LmHeadOption = None,
    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A fine-tune's base model, in place of the one that it names.")
    ] = None,
    output: ReportFlags,
) -> None:
    """List and check a head's config and tensors."""
    from clef_cli.api.inspect import inspect
    from clef_cli.reports.document import View
    from clef_cli.reports.inspect_report import describe_inspection

    result = inspect(model, config=config, lm_head=lm_head, backbone=backbone, against=against)
    output.emit(result, lambda _: describe_inspection(result), View())
    if result["problems"]:
        raise ClefError(" ".join(result["problems"]), result["head"])


def extract_command(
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
    from clef_cli.api.extract import extract

    with long_run.keywords("Extracting", requests) as keywords:
        given = {**asdict(reading), **asdict(backbone), **keywords}
        totals = extract(requests, output, model, config=config, store=store, overwrite=overwrite, **given)
    records, cut = count(totals["done"], "record"), count(totals["truncated"], "state")
    say(f"Wrote {records} to {totals['records']}; {cut} truncated.")
    exit_if_any_failed(totals)


def score_command(
    records: Records,
    *,
    output: PredictionsFile = None,
    model: ModelOption = None,
    parts: ModelParts,
    calibration: CalibrationFile = None,
    arrays: ArrayFlags,
    any_states: AnyStates = False,
    threads: Annotated[int | None, Option(metavar="N", help="Default: the cores that may be used.")] = None,
    long_run: LongRun,
) -> None:
    """Turn hidden states into logits and answers."""
    from clef_cli.api.score import score

    file = None if output == "-" else output
    with long_run.keywords("Scoring", records, results_on_stdout=file is None) as keywords:
        totals = score(
            records,
            model,
            output=standard_output() if file is None else file,
            **asdict(parts),
            calibration=calibration,
            **asdict(arrays),
            any_states=any_states,
            threads=threads,
            **keywords,
        )
    exit_if_any_failed(totals)


@dataclass(frozen=True)
class ServerFlags:
    """The names are the API's keywords."""

    url: Annotated[
        str | None,
        Option("--url", metavar="URL", help="Ask this SystemOne server. Its key, if it needs one, is $CLEF_API_KEY."),
    ] = None
    concurrency: Annotated[int | None, Option(metavar="N", help="Requests to send at a time. Default: 4.")] = None
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The wait for each reply. Default: 120.")] = None


def predict_command(
    requests: Annotated[str, Argument(metavar="REQUESTS", help="SystemOne requests, or - for standard input.")],
    *,
    output: PredictionsFile = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP}. With --url: the name to send, if any.")
    ] = None,
    server: ServerFlags,
    reading: RequestReading,
    backbone_flags: BackboneFlags,
    config: Config = None,
    calibration: CalibrationFile = None,
    threads: Annotated[int | None, Option(metavar="N", help="For the head. Default: the usable cores.")] = None,
    long_run: LongRun,
) -> None:
    """Answer requests, with a local model or a server."""
    from clef_cli.api.predict import predict

    file = None if output == "-" else output
    with long_run.keywords("Predicting", requests, results_on_stdout=file is None) as keywords:
        totals = predict(
            requests,
            model,
            output=standard_output() if file is None else file,
            **asdict(server),
            **asdict(reading),
            **asdict(backbone_flags),
            config=config,
            calibration=calibration,
            threads=threads,
            **keywords,
        )
    exit_if_any_failed(totals)


def trace_command(
    records: Records,
    *,
    folder: Annotated[
        str | None, Option("-o", "--output", metavar="DIR", help="Write the K-th record's stages to DIR/K.safetensors.")
    ] = None,
    against: Annotated[str | None, Option(metavar="DIR", help="Compare with the stages that a port dumped.")] = None,
    tolerance: Annotated[float, Option(metavar="X", help="The largest relative error that passes.")] = 1e-5,
    model: ModelOption = None,
    parts: ModelParts,
    arrays: ArrayFlags,
    any_states: AnyStates = False,
    output: ReportFlags,
) -> None:
    """Name the first stage at which a port of the head goes wrong."""
    from clef_cli.api.trace import trace
    from clef_cli.reports.document import View
    from clef_cli.reports.trace_report import describe_trace

    flags = asdict(parts) | asdict(arrays)
    result = trace(records, model, output=folder, against=against, tolerance=tolerance, any_states=any_states, **flags)
    output.emit(result, partial(describe_trace, result), View())
    if not result["passed"]:
        sys.exit(GATE_FAILED)
