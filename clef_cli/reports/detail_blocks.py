"""Reliability, coverage, confusions and mistakes: as tables, and as pictures where a format has them."""

from collections.abc import Mapping

from clef_cli.evaluation.metrics.details import Confusion, Details
from clef_cli.reports.document import Block, Chart, Heatmap, Line, Series, Table, View, number, precise
from clef_cli.reports.parts import SHOWN, more, worst

_TABLE_OPTIONS = 12  # a larger matrix is unreadable as text, so its largest confusions are listed instead
_HEATMAP_OPTIONS = 255


def detail_blocks(runs: Mapping[str, Details], view: View, *, same_answers: bool = False) -> list[Block]:
    """With `same_answers`, the runs differ only in confidence, so one confusion matrix serves them all."""
    blocks: list[Block] = _charts(runs) if view.graphic else []
    if view.details or view.graphic:
        for name, details in list(runs.items())[-1 if same_answers else 0 :]:
            suffix = f" ({name})" if len(runs) > 1 else ""
            confusions, hidden = worst(details["confusion"].items(), lambda item: _mistaken(item[1]), view)
            blocks += [_confusion(f"Confusion: {question}{suffix}", found, view) for question, found in confusions]
            blocks += [*more(hidden, "confusion matrices"), _reliability(details, suffix), *_mistakes(details, suffix)]
    return blocks


def _charts(runs: Mapping[str, Details]) -> list[Block]:
    reliability, curves = [], []
    for name, details in runs.items():
        bins, points = details["reliability"], details["accuracy_by_coverage"]
        reliability.append(Series(name, [b["confidence"] for b in bins], [b["accuracy"] for b in bins]))
        curves.append(Series(name, [p["coverage"] for p in points], [p["accuracy"] for p in points]))
    return [
        Chart("Reliability diagram", "confidence", "accuracy", reliability, diagonal=True),
        Chart("Accuracy against coverage", "coverage, most confident answers first", "accuracy", curves),
    ]


def _reliability(details: Details, suffix: str) -> Table:
    lines = [
        Line([f"{b['low']:.3f} to {b['high']:.3f}", number(b["n"]), number(b["confidence"]), number(b["accuracy"])])
        for b in details["reliability"]
    ]
    return Table(f"Reliability{suffix}", ["top probability", "n", "confidence", "accuracy"], lines)


def _confusion(title: str, confusion: Confusion, view: View) -> Block:
    options, counts = confusion["options"], confusion["counts"]
    if len(options) > (_HEATMAP_OPTIONS if view.graphic else _TABLE_OPTIONS):
        cells = [(label, other, n) for label, row in counts.items() for other, n in row.items() if other != label]
        largest = sorted(cells, key=lambda cell: -cell[2])[: None if view.everything else SHOWN]
        lines = [Line([label, other, precise(n)]) for label, other, n in largest]
        return Table(f"{title}, the most frequent", ["label", "predicted", "n"], lines, text_columns=2)
    matrix = [[counts.get(label, {}).get(option, 0) for option in options] for label in options]
    if view.graphic:
        return Heatmap(title, options, matrix)
    lines = [Line([label, *map(precise, row)]) for label, row in zip(options, matrix, strict=True)]
    return Table(title, ["label / predicted", *options], lines)


def _mistaken(confusion: Confusion) -> float:
    return sum(n for label, row in confusion["counts"].items() for other, n in row.items() if other != label)


def _mistakes(details: Details, suffix: str) -> list[Table]:
    lines = [
        Line([m["id"], m["question"], m["predicted"], m["label"], number(m["confidence"])]) for m in details["mistakes"]
    ]
    columns = ["record", "question", "predicted", "label", "confidence"]
    return [Table(f"Most confident mistakes{suffix}", columns, lines, text_columns=4)] if lines else []
