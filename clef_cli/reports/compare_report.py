"""The report of `clef compare`."""

from collections.abc import Mapping
from typing import Any

from clef_cli.choices import By
from clef_cli.evaluation.comparison.runs import PAIR_METRICS, BaseRun, Comparison, NewRun
from clef_cli.evaluation.comparison.shifts import SHIFT_METRICS
from clef_cli.evaluation.metrics.definitions import METRICS
from clef_cli.reports import parts
from clef_cli.reports.detail_blocks import detail_blocks
from clef_cli.reports.document import Block, Document, Line, Note, Table, View, number, precise, signed

_SHIFTS = [metric.name for metric in SHIFT_METRICS if metric.name != "n"] + [metric.name for metric in PAIR_METRICS]


def describe_comparison(result: Comparison, view: View, by: By, metric: str) -> Document:
    base, runs = result["base"], result["runs"]
    every: list[BaseRun] = [base, *runs]
    blocks: list[Block] = [parts.summary(result["n_questions"], result["skipped"], result["signature"])]
    blocks += [note for run in every for note in parts.mixed_heads(f"The predictions in {run['name']}", run["heads"])]
    blocks += _shifts(base, runs, by, view)
    if "report" in base:
        blocks += [_overall(base, runs)] if by == "overall" else _grouped(base, runs, by, metric, view)
        blocks.append(Note("A change is new less base; its interval is paired, over records.", "faint"))
    for run in runs:
        blocks += _flips(run, view)
    if details := {run["name"]: run["report"]["details"] for run in every if "details" in run.get("report", {})}:
        blocks += detail_blocks(details, view)
    verdicts = [(run["name"] if len(runs) > 1 else "", verdict) for run in runs for verdict in run["gates"]]
    blocks += [parts.signature_note(result["signature"]), *parts.gate_blocks(verdicts, view)]
    return Document("compare", blocks, parts.gate_checks(verdicts))


def _shifts(base: BaseRun, runs: list[NewRun], by: By, view: View) -> list[Block]:
    columns = [name for name in _SHIFTS if any(name in run for run in runs)]

    def cells(name: str, values: Mapping[str, Any]) -> list[str]:
        return [name, *(precise(values.get(column)) for column in columns)]

    lines, left_out = [], 0
    for run in runs:
        groups = run["shifts"].get(f"by_{by}", {})
        shown, hidden = parts.worst(groups.items(), lambda item: item[1]["flip_rate"] + item[1]["max_shift"], view)
        lines += [Line(cells(run["name"], run), "strong"), *(Line(cells(*item), nested=True) for item in shown)]
        left_out += hidden
    return [Table(f"Against {base['name']}", ["", *columns], lines), *parts.more(left_out, "groups")]


def _overall(base: BaseRun, runs: list[NewRun]) -> Table:
    columns = parts.metric_columns(run["report"]["overall"] for run in (base, *runs))
    lines = [parts.metric_line(base["name"], base["report"]["overall"], columns)]
    for run in runs:
        lines.append(parts.metric_line(run["name"], run["report"]["overall"], columns)._replace(style="strong"))
        lines.append(Line(["change", *(signed(run["changes"]["overall"].get(name)) for name in columns)], nested=True))
        lines += parts.interval_lines(run["intervals"]["overall"], columns, signed)
    return Table("Side by side", ["", *columns], lines)


def _grouped(base: BaseRun, runs: list[NewRun], by: By, metric: str, view: View) -> list[Block]:
    worse = -1 if next(m.better for m in METRICS if m.name == metric) == "higher" else 1

    def cell(keyed: Mapping[str, Any], group: str | None) -> Any:
        return (keyed["overall"] if group is None else keyed[f"by_{by}"][group]).get(metric)

    def line(group: str | None) -> Line:
        cells = ["overall" if group is None else group, number(cell(base["report"], group))]
        for run in runs:
            interval = cell(run["intervals"], group) or (None, None)
            cells += [number(cell(run["report"], group)), *map(signed, (cell(run["changes"], group), *interval))]
        return Line(cells, "strong" if group is None else "plain")

    names = list(runs[0]["changes"][f"by_{by}"])
    shown, hidden = parts.worst(
        names, lambda name: max(worse * (cell(run["changes"], name) or 0) for run in runs), view
    )
    columns = ["", base["name"], *(name for run in runs for name in (run["name"], "change", "95% from", "to"))]
    return [Table(f"{metric} by {by}", columns, [*map(line, [None, *shown])]), *parts.more(hidden, "groups")]


def _flips(run: NewRun, view: View) -> list[Block]:
    shown, hidden = parts.worst(run["flipped"], lambda flip: flip["base_margin"], view)
    lines = [
        Line([f["id"], f["question"], f["base"], f["new"], number(f["base_margin"]), number(f["new_margin"])])
        for f in shown
    ]
    columns = ["record", "question", "base", "new", "base_margin", "new_margin"]
    return [Table(f"Flips in {run['name']}", columns, lines, 4), *parts.more(hidden, "flips")] if lines else []
