"""`clef calibrate`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from clef_cli.cli.options import Bins, Seed
from clef_cli.cli.output import MetricsOutput, to_json
from clef_cli.cli.reading_flags import Labels, Predictions, ReadingFlags
from clef_cli.errors import ClefError

EXAMPLE = "clef calibrate preds.jsonl sample_data/labels.jsonl -o calibration.json --target-accuracy 0.8"


def run(
    predictions: Predictions,
    labels: Labels = None,
    *,
    calibration_file: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The calibration file to write.")],
    target_accuracy: Annotated[
        float | None, Option(metavar="X", help="Also fit thresholds whose accepted answers reach this accuracy.")
    ] = None,
    target_recall: Annotated[
        list[str] | None,
        Option(metavar="QUESTION=X", help="Fit a cut on a noul's P(true) that reaches this recall. Repeatable."),
    ] = None,
    target_precision: Annotated[
        list[str] | None, Option(metavar="QUESTION=X", help="The same for precision. Repeatable.")
    ] = None,
    distinct: Annotated[
        bool, Option("--distinct", help="Promise that no record is a copy of another, where no file has their text.")
    ] = False,
    reading: ReadingFlags,
    bins: Bins = 15,
    seed: Seed = 0,
    output: MetricsOutput,
) -> None:
    """Fit probabilities to labels, and find which answers can be automated."""
    from clef_cli.api.calibrating import calibrate
    from clef_cli.files.writing import write_whole
    from clef_cli.reports.calibrate_report import describe_calibration

    if calibration_file == Path("-"):
        raise ClefError(
            "-o needs a file, as standard output carries the report. --format json has the calibration too."
        )
    result = calibrate(
        predictions,
        labels,
        target_accuracy=target_accuracy,
        target_recall=target_recall,
        target_precision=target_precision,
        distinct=distinct,
        details=output.needs_details,
        bins=bins,
        seed=seed,
        **asdict(reading),
    )
    with write_whole(calibration_file) as stream:
        stream.write(to_json(result["calibration"]))
    output.emit(result, partial(describe_calibration, result), output.view())
