"""`clef eval`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from clef_cli.cli.options import Bins, CalibrationFile, Maximum, Minimum, Seed
from clef_cli.cli.output import MetricsOutput
from clef_cli.cli.reading_flags import Labels, Predictions, ReadingFlags

RowsFile = Annotated[
    Path | None, Option("--rows", metavar="FILE", help="Write a row for each answer, as .csv or .jsonl.")
]

EXAMPLE = "clef eval preds.jsonl sample_data/labels.jsonl --min accuracy=0.6 --report report.md"


def run(
    predictions: Predictions,
    labels: Labels = None,
    *,
    minimum: Minimum = None,
    maximum: Maximum = None,
    by: Annotated[
        list[str] | None, Option(metavar="FIELD", help="Slice by a field of the labels or predictions. Repeatable.")
    ] = None,
    rows: RowsFile = None,
    baselines: Annotated[bool, Option("--baselines", help="Add a random guess and the commonest label.")] = False,
    train: Annotated[
        str | None, Option(metavar="LABELS", help="Training labels, for an average-answer baseline too.")
    ] = None,
    intervals: Annotated[bool, Option("--intervals", help="Add 95% intervals, and ece's noise floor.")] = False,
    abstain: Annotated[
        float | None, Option(metavar="X", help="Count only answers whose top probability reaches X.")
    ] = None,
    calibration: CalibrationFile = None,
    reading: ReadingFlags,
    bins: Bins = 15,
    seed: Seed = 0,
    output: MetricsOutput,
) -> None:
    """Measure predictions against labels, and gate them."""
    from clef_cli.api.evaluating import evaluate
    from clef_cli.reports.eval_report import describe_evaluation

    result = evaluate(
        predictions,
        labels,
        minimum=minimum or (),
        maximum=maximum or (),
        by=by or (),
        rows=rows,
        abstain=abstain,
        calibration=calibration,
        baselines=baselines,
        train=train,
        intervals=intervals,
        details=output.needs_details,
        bins=bins,
        seed=seed,
        **asdict(reading),
    )
    output.emit(result, partial(describe_evaluation, result), output.view())
    output.exit_if_failed(result["gates"])
