"""`compare`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from clef_cli.api.arguments import check_share
from clef_cli.api.evaluate import ReadingKeywords, checked_names, checked_reading, checked_settings
from clef_cli.api.input_files import check_files
from clef_cli.errors import ClefError, at, option
from clef_cli.evaluation.answer_rows import check_rows_path
from clef_cli.evaluation.comparison import COMPARED, Comparer, Comparison, Plan
from clef_cli.evaluation.gates import Limits, find_metric, parse_gates
from clef_cli.evaluation.groupings import OPTION, OVERALL, QUESTION, TYPE, fields_of, grouping
from clef_cli.evaluation.measurements import Metric
from clef_cli.evaluation.metrics import METRICS, OPTION_METRICS
from clef_cli.files.sources import PathLike, Source
from clef_cli.logs.load import read_runs


def compare(
    base: Source,
    *new: Source,
    labels: Source | None = None,
    minimum: Limits = (),
    maximum: Limits = (),
    max_regression: Limits = (),
    threshold: float | None = None,
    margin: float = 0.4,
    by: str | Iterable[str] = (),
    metric: str | None = None,
    rows: PathLike | None = None,
    details: bool = False,
    bins: int = 15,
    seed: int = 0,
    **keywords: Unpack[ReadingKeywords],
) -> Comparison:
    """Set each run of `new` against `base`. The keywords are the flags of `clef compare`."""
    if not new:
        raise ClefError("there is no run to set against the base.")
    rows = check_rows_path(rows)
    check_files({**locals(), **keywords}, [rows] if rows else [])
    reading = checked_reading(**keywords)
    check_share("threshold", threshold)
    check_share("margin", "nothing" if margin is None else margin)
    with at(option("metric", metric)):
        ranking = None if metric is None else find_metric(str(metric), OPTION_METRICS | COMPARED, of_options=False)
    asked = [grouping(name).name for name in checked_names("by", by)] or _default_breakdown(ranking, len(new))

    sliced = fields_of(asked)
    gates = parse_gates("min", minimum, COMPARED, sliced) + parse_gates("max", maximum, COMPARED, sliced)
    gates += parse_gates("max-regression", max_regression, METRICS, sliced)
    for gate in gates:
        if gate.metric == "crossings" and threshold is None:
            raise ClefError(f"this gate needs {option('threshold')}.", gate.place)
    fields = fields_of([*asked, *(gate.groupings[0] for gate in gates)])
    settings = replace(checked_settings(reading, bins, seed), fields=fields)
    plan = Plan(gates, threshold, float(margin), [name for name in asked if name != OVERALL.name], ranking, details)

    runs = read_runs([base, *new], labels, reading, columns=fields, all_columns=rows is not None)
    comparer = Comparer(runs, settings, plan)
    result = comparer.comparison()
    if rows:
        comparer.write_rows(rows)
    return result


def _default_breakdown(metric: Metric[Any] | None, runs: int) -> list[str]:
    """Naming a metric asks for its breakdown, unless there are several runs for it to rank."""
    if metric is None:
        return []
    if metric.name not in COMPARED:
        return [OPTION.name]
    return [QUESTION.name] if metric.per_question else [TYPE.name] if runs == 1 else []
