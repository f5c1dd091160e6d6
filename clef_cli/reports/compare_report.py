"""The report of `clef compare`."""

from collections.abc import Mapping
from typing import Any

from clef_cli.errors import count, show, show_all
from clef_cli.evaluation.comparison import PAIR_METRICS, BaseRun, Comparison, NewRun
from clef_cli.evaluation.groupings import OPTION, Grouping, grouping
from clef_cli.evaluation.metrics import METRICS, metrics_of
from clef_cli.evaluation.shifts import SHIFT_METRICS
from clef_cli.reports import parts
from clef_cli.reports.document import Block, Document, Line, Note, Table, View, number, precise, signed
from clef_cli.reports.parts import detail_blocks

_COUNTED = [name for name in [*SHIFT_METRICS, *PAIR_METRICS] if name not in METRICS]
_IN_RANKING = ["accuracy", "log_loss", "ece", "fixed", "broken", "confident_flips", "flips", "mean_kl", "p99_shift"]
_INTERVAL = ["change", "95% from", "to"]


def describe_comparison(result: Comparison, view: View) -> Document:
    """One run is shown in full. Several are ranked in one table, and shown in full only with the details."""
    base, runs = result["base"], sorted(result["runs"], key=lambda run: run["rank"])
    every: list[BaseRun] = [base, *runs]
    by, in_full = [grouping(name) for name in result["by"]], len(runs) == 1 or view.details
    blocks: list[Block] = [note for run in runs for note in _other_inputs(base, run)]
    blocks.append(parts.summary(result["n_questions"], result["skipped"], result["signature"]))
    blocks += [note for run in every for note in parts.ledger(run["ledger"], run["name"])]
    blocks += [note for run in every for note in parts.cautions(run, run["name"])]
    blocks += parts.fitted_labels(any(run["report"]["fitted_labels"] for run in every if "report" in run))

    if len(runs) > 1 and "report" in base:
        blocks.append(_ranking(base, runs, result["metric"]))
    if in_full or "report" not in base:
        blocks += _shifts(base, runs, by, result["metric"], view)
    if "report" in base:
        blocks += [_side_by_side(base, runs)] if in_full and not by else []
        blocks += [block for one in by for block in _grouped(base, runs, one, result["metric"], view)]
        blocks.append(Note("A change is new less base; its interval is paired, over records.", "faint"))
        blocks += parts.no_interval(result["no_interval"], [result["metric"], *(["ece"] * (in_full and not by))])
    if in_full:
        blocks += [block for run in runs for block in _findings(run, result["margin"], view)]
    if details := {run["name"]: run["report"]["details"] for run in every if "details" in run.get("report", {})}:
        blocks += detail_blocks(details, view)
    blocks.append(parts.signature_note(result["signature"]))
    verdicts = [(run["name"] if len(runs) > 1 else "", verdict) for run in runs for verdict in run["gates"]]
    return parts.gated("compare", blocks, verdicts, view)


def _other_inputs(base: BaseRun, run: NewRun) -> list[Note]:
    """Whether a run was asked something else than the base was, in which case its answers are bound to differ."""
    between, texts = f"{base['name']} and {run['name']}", []
    if run["reworded"]:
        texts.append(f"The questions were reworded between {between}: {show_all(run['reworded'])}.")
    if run["other_texts"]:
        records = count(len(run["other_texts"]), "record")
        texts.append(f"The texts differ between {between} in {records}: {show_all(run['other_texts'])}.")
    other_texts = set(run["other_texts"])
    unexplained = [] if run["reworded"] else [one for one in run["mismatched"] if one["id"] not in other_texts]
    if unexplained:
        first = unexplained[0]
        texts.append(
            f"{run['name']} read other tokens than {base['name']} in {count(len(unexplained), 'record')}, such as "
            f"{first['new']:,} for {first['base']:,} in {show(first['id'])}. Check its tokenizer and context length."
        )
    return [Note(text, "bad") for text in texts]


def _ranking(base: BaseRun, runs: list[NewRun], metric: str) -> Table:
    """The table that ranks several runs, with their main metrics."""

    def cells(run: Mapping[str, Any], names: list[str]) -> list[str]:
        overall = run["report"]["overall"]
        return [number(overall[name]) if name in overall else precise(run.get(name)) for name in names]

    defined = [name for name in dict.fromkeys([metric, *_IN_RANKING]) if any(cells(run, [name])[0] for run in runs)]
    first, rest = defined[:1], defined[1:]
    paired = first[0] in runs[0]["changes"]["overall"]
    lines = []
    for run in runs:
        change = _change(run["changes"]["overall"], run["intervals"]["overall"], first[0]) if paired else []
        lines.append(Line([run["name"], *cells(run, first), *change, *cells(run, rest)]))
    lines.append(Line([f"{base['name']} (base)", *cells(base, first), *[""] * 3 * paired, *cells(base, rest)], "faint"))
    return Table(f"Best first by {metric}", ["", *first, *_INTERVAL * paired, *rest], lines)


def _shifts(base: BaseRun, runs: list[NewRun], by: list[Grouping], metric: str, view: View) -> list[Block]:
    """The table of flips and shifts from the base, overall and in the groupings `by`."""
    columns = [name for name in _COUNTED if any(name in run for run in runs)]

    def cells(name: str, values: Mapping[str, Any]) -> list[str]:
        return [name, *(precise(values.get(column)) for column in columns)]

    lines, left_out = [], 0
    for run in runs:
        lines.append(Line(cells(run["name"], run), "strong"))
        for one in by:
            groups = one.get(run["shifts"])
            shown, hidden = parts.worst(groups, lambda item: item[1]["flip_rate"] + item[1].get("max_shift", 0), view)
            lines += [Line([f"by {one.title}"], "section")] if shown else []
            lines += [Line(cells(*item), nested=True) for item in shown]
            left_out += hidden
    title = f"Against {base['name']}" + (f", best first by {metric}" if len(runs) > 1 else "")
    return [Table(title, ["", *columns], lines), *parts.more(left_out, "groups")]


def _side_by_side(base: BaseRun, runs: list[NewRun]) -> Table:
    """The table of each run's own metrics, with its changes from the base."""
    columns = parts.metric_columns(run["report"]["overall"] for run in (base, *runs))
    lines = [parts.metric_line(base["name"], base["report"]["overall"], columns)]
    for run in runs:
        lines.append(parts.metric_line(run["name"], run["report"]["overall"], columns)._replace(style="strong"))
        lines.append(Line(["change", *(signed(run["changes"]["overall"].get(name)) for name in columns)], nested=True))
        lines += parts.interval_lines(run["intervals"]["overall"], columns, signed)
    return Table("Side by side", ["", *columns], lines)


def _grouped(base: BaseRun, runs: list[NewRun], by: Grouping, metric: str, view: View) -> list[Block]:
    """The table of one metric in each group of `by`. Of many groups, those that got most worse are shown."""
    metric = metric if metric in metrics_of(by) else "f1" if by is OPTION else "accuracy"
    worse = -1 if metrics_of(by)[metric].better == "higher" else 1

    def groups(keyed: Mapping[str, Any]) -> dict[str | None, Any]:
        """With the overall group under None, since a user's group may have any name."""
        return {None: keyed["overall"]} | dict(by.get(keyed))

    was = groups(base["report"])
    tables = [(groups(run["report"]), groups(run["changes"]), groups(run["intervals"])) for run in runs]

    def line(group: str | None) -> Line:
        cells = ["overall" if group is None else group, number(was[group].get(metric))]
        for now, changes, intervals in tables:
            cells += [number(now.get(group, {}).get(metric))]
            cells += _change(changes.get(group, {}), intervals.get(group, {}), metric)
        return Line(cells, "strong" if group is None else "plain")

    def badness(group: str) -> float:
        return float(max(worse * changes.get(group, {}).get(metric, 0) for _, changes, _ in tables))

    shown, hidden = parts.worst(dict(by.get(base["report"])), badness, view)
    lines = [line(None)] if metric in was[None] else []
    columns = ["", base["name"], *(name for run in runs for name in (run["name"], *_INTERVAL))]
    return [Table(f"{metric} by {by.title}", columns, [*lines, *map(line, shown)]), *parts.more(hidden, "groups")]


def _change(changes: Mapping[str, float], intervals: Mapping[str, list[float]], metric: str) -> list[str]:
    """The cells for a metric's change and the two ends of its interval."""
    return [signed(value) for value in (changes.get(metric), *intervals.get(metric, (None, None)))]


def _findings(run: NewRun, margin: float, view: View) -> list[Block]:
    """The notes and tables on where a run's answers moved: its largest shifts, and its flips."""
    values: Mapping[str, Any] = run
    blocks: list[Block] = [
        Note(f"{metric} in {run['name']} is at record {show(place['id'])}, question {show(place['question'])}.")
        for metric, place in run["maxima"].items()
        if values[metric]
    ]
    if not run["flipped"]:
        return blocks
    bands = [
        Line(
            [
                f"{band['low']:g} to {band['high']:g}",
                number(band["n"]),
                number(band["flips"]),
                precise(band["flip_rate"]),
            ]
        )
        for band in run["flips_by_confidence"]
    ]
    shown, hidden = parts.worst(run["flipped"], lambda flip: flip["base_margin"] or 0, view)
    flips = [
        Line(
            [f["id"], f["question"], f["base"] or "", f["new"] or "", *map(number, (f["base_margin"], f["new_margin"]))]
        )
        for f in shown
    ]
    return [
        *blocks,
        Table(f"Flip rates in {run['name']}", ["base's confidence", "n", "flips", "flip_rate"], bands),
        Table(f"Flips in {run['name']}", ["record", "question", "base", "new", "base_margin", "new_margin"], flips, 4),
        *parts.more(hidden, "flips"),
        Note(
            f"A flip is confident where base_margin, the top probability less the next, is above {margin:g}.", "faint"
        ),
    ]
