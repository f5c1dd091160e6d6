"""`clef score`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from clef_cli.cli.long_run import LongRun, exit_if_any_failed
from clef_cli.cli.options import (
    AnyStates,
    ArrayFlags,
    CalibrationFile,
    ModelOption,
    ModelParts,
    PredictionsFile,
    Records,
)
from clef_cli.cli.status import standard_output

EXAMPLE = "clef score sample_data/records.jsonl -o preds.jsonl"


def run(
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
    from clef_cli.api.scoring import write_scores

    file = None if output == "-" else output
    with long_run.keywords("Scoring", records, results_on_stdout=file is None) as keywords:
        totals = write_scores(
            records,
            standard_output() if file is None else file,
            model=model,
            **asdict(parts),
            calibration=calibration,
            **asdict(arrays),
            any_states=any_states,
            threads=threads,
            **keywords,
        )
    exit_if_any_failed(totals)
