"""The commands that read predictions: `eval`, `compare` and `calibrate`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clef_cli.cli.flags import (
    GATE,
    Bins,
    CalibrationFile,
    LabelsArgument,
    Maximum,
    Minimum,
    Predictions,
    ReadingFlags,
    Seed,
)
from clef_cli.cli.output import MetricsReportFlags, to_json
from clef_cli.errors import ClefError

RowsFile = Annotated[
    Path | None, Option("--rows", metavar="FILE", help="Write a row for each answer, as .csv or .jsonl.")
]

EVALUATE_EXAMPLE = "clef eval preds.jsonl sample_data/labels.jsonl --min accuracy=0.6 --report report.md"

COMPARE_EXAMPLE = "clef compare reference.jsonl q4.jsonl --max confident_flips=0"

CALIBRATE_EXAMPLE = "clef calibrate preds.jsonl sample_data/labels.jsonl -o calibration.json --target-accuracy 0.8"


def evaluate_command(
    predictions: Predictions,
    labels: LabelsArgument = None,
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
    output: MetricsReportFlags,
) -> None:
    """Measure predictions against labels, and gate them."""
    from clef_cli.api.evaluate import evaluate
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


def compare_command(
    base: Annotated[str, Argument(metavar="BASE", help="The predictions that the others are set against.")],
    new: Annotated[list[str], Argument(metavar="NEW...", help="Other predictions for the same records.")],
    *,
    labels: Annotated[str | None, Option("--labels", metavar="LABELS", help="Also compare the runs' metrics.")] = None,
    threshold: Annotated[
        float | None, Option(metavar="X", help="Count answers whose top probability moved across X.")
    ] = None,
    margin: Annotated[float, Option(metavar="X", help="A flip is confident if BASE's top option led by more.")] = 0.4,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Break down by type, category, question_id, question, option or a field. Repeatable."
        ),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The metric to rank and break down by. Default: accuracy, or without labels mean_kl."
        ),
    ] = None,
    rows: RowsFile = None,
    minimum: Minimum = None,
    maximum: Maximum = None,
    max_regression: Annotated[
        list[str] | None, Option(metavar=GATE, help="Fail if a metric is worse than BASE's by more. Repeatable.")
    ] = None,
    reading: ReadingFlags,
    bins: Bins = 15,
    seed: Seed = 0,
    output: MetricsReportFlags,
) -> None:
    """Set runs side by side, with or without labels."""
    from clef_cli.api.compare import compare
    from clef_cli.reports.compare_report import describe_comparison

    result = compare(
        base,
        *new,
        labels=labels,
        minimum=minimum or (),
        maximum=maximum or (),
        max_regression=max_regression or (),
        threshold=threshold,
        margin=margin,
        by=by or (),
        metric=metric,
        rows=rows,
        details=output.needs_details,
        bins=bins,
        seed=seed,
        **asdict(reading),
    )
    output.emit(result, partial(describe_comparison, result), output.view())
    output.exit_if_failed([verdict for compared in result["runs"] for verdict in compared["gates"]])


def calibrate_command(
    predictions: Predictions,
    labels: LabelsArgument = None,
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
    output: MetricsReportFlags,
) -> None:
    """Fit probabilities to labels, and find which answers can be automated."""
    from clef_cli.api.calibrate import calibrate
    from clef_cli.files.output_files import write_whole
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
