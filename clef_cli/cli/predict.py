"""`clef predict`."""

from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Argument, Option

from clef_cli.cli.backbone_flags import BackboneFlags
from clef_cli.cli.long_run import LongRun, exit_if_any_failed
from clef_cli.cli.options import MODEL_HELP, CalibrationFile, Config, PredictionsFile
from clef_cli.cli.reading_flags import RequestReading
from clef_cli.cli.status import standard_output

EXAMPLE = "clef predict sample_data/requests.jsonl --url http://localhost:8080 -o preds.jsonl"


@dataclass(frozen=True)
class ServerFlags:
    """The names are the API's keywords."""

    url: Annotated[
        str | None,
        Option("--url", metavar="URL", help="Ask this SystemOne server. Its key, if it needs one, is $CLEF_API_KEY."),
    ] = None
    concurrency: Annotated[int | None, Option(metavar="N", help="Requests to send at a time. Default: 4.")] = None
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The wait for each reply. Default: 120.")] = None


def run(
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
    from clef_cli.api.predicting import predict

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
