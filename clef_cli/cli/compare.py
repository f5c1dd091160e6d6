"""`clef compare`."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

from typer import Argument, Option

from clef_cli.cli.evaluate import RowsFile
from clef_cli.cli.options import GATE, Bins, Maximum, Minimum, Seed
from clef_cli.cli.output import MetricsOutput
from clef_cli.cli.reading_flags import ReadingFlags

EXAMPLE = "clef compare reference.jsonl q4.jsonl --max confident_flips=0"


def run(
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
    output: MetricsOutput,
) -> None:
    """Set runs side by side, with or without labels."""
    from clef_cli.api.comparing import compare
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
