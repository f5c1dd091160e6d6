"""`clef compare`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import By
from clef_cli.cli.options import GATE, Bins, Maximum, Minimum, Seed
from clef_cli.cli.output import MetricsOutput
from clef_cli.cli.reading_flags import Reading
from clef_cli.errors import ClefError

EXAMPLE = "clef compare reference.jsonl port.jsonl --max max_logit_shift=1e-4"


def run(
    base: Annotated[str, Argument(metavar="BASE", help="The predictions that the others are set against.")],
    new: Annotated[list[str], Argument(metavar="NEW...", help="Other predictions for the same records.")],
    *,
    labels: Annotated[str | None, Option("--labels", metavar="LABELS", help="Also compare the runs' metrics.")] = None,
    threshold: Annotated[
        float | None, Option(metavar="X", help="Count answers whose top probability moved across X.")
    ] = None,
    by: Annotated[By | None, Option(help="Break the tables down. Default: overall, or type with --metric.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="The metric to break down. Default: accuracy.")] = None,
    minimum: Minimum = None,
    maximum: Maximum = None,
    max_regression: Annotated[
        list[str] | None, Option(metavar=GATE, help="Fail if a metric is worse than BASE's by more. Repeatable.")
    ] = None,
    reading: Reading,
    bins: Bins = 15,
    seed: Seed = 0,
    output: MetricsOutput,
) -> None:
    """Set runs side by side, with or without labels."""
    from clef_cli.api.comparing import compare
    from clef_cli.evaluation.metrics.definitions import COVERAGE, METRICS
    from clef_cli.evaluation.metrics.gates import check_metric
    from clef_cli.reports.compare_report import describe_comparison

    metrics = {metric.name: metric for metric in METRICS if metric is not COVERAGE}
    shown = check_metric(metric or "accuracy", metrics)
    grouping = by or ("question" if metrics[shown].per_question else "type" if metric else "overall")
    if metric and labels is None:
        raise ClefError("--metric needs --labels.")
    output.check([base, *new, labels, reading.questions])
    result = compare(
        base,
        *new,
        labels=labels,
        minimum=minimum or (),
        maximum=maximum or (),
        max_regression=max_regression or (),
        threshold=threshold,
        by=grouping,
        details=output.details if labels is None else output.needs_details,
        bins=bins,
        seed=seed,
        **asdict(reading),
    )
    output.emit(result, lambda view: describe_comparison(result, view, grouping, shown), output.view())
    output.exit_if_failed([verdict for compared in result["runs"] for verdict in compared["gates"]])
