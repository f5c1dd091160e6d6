"""`compare`."""

from typing import Unpack

from clef_cli.api.arguments import check_choice, check_share
from clef_cli.api.evaluating import checked_settings
from clef_cli.api.reading_keywords import ReadingKeywords, checked_reading
from clef_cli.choices import By
from clef_cli.errors import ClefError
from clef_cli.evaluation.comparison.runs import Comparer, Comparison, comparison_gates
from clef_cli.evaluation.metrics.gates import Limits
from clef_cli.evaluation.metrics.report import Grader
from clef_cli.evaluation.reading.loader import read_runs
from clef_cli.files.rows import Source


def compare(
    base: Source,
    *new: Source,
    labels: Source | None = None,
    minimum: Limits = (),
    maximum: Limits = (),
    max_regression: Limits = (),
    threshold: float | None = None,
    by: By = "overall",
    details: bool = False,
    bins: int = 15,
    seed: int = 0,
    **keywords: Unpack[ReadingKeywords],
) -> Comparison:
    """Set each run of `new` against `base`. The keywords are the flags of `clef compare`."""
    if not new:
        raise ClefError("there is no run to set against the base.")
    reading = checked_reading(base, *new, labels, **keywords)
    if labels is None and (reading.questions is not None or details or by == "category"):
        raise ClefError("--questions, --details and --by category need --labels.")
    check_share("threshold", threshold)
    check_choice("by", by, By)
    gates = comparison_gates(minimum, maximum, max_regression, labelled=labels is not None, threshold=threshold)
    settings = checked_settings(reading, bins, seed)
    (first, *others), joined, unmatched = read_runs([base, *new], labels, reading)
    grader = None if joined is None else Grader(first, joined, settings)
    return Comparer(first, grader, threshold, by, details).comparison(others, gates, settings, unmatched)
