"""The parts that several commands' reports share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from heapq import nlargest
from typing import Any, TypeVar

from clef_cli.errors import count, option
from clef_cli.evaluation.details import Confusion, Details
from clef_cli.evaluation.gates import Verdict
from clef_cli.evaluation.grader import Cautions, Signature
from clef_cli.evaluation.metrics import METRICS, OPTION_METRICS
from clef_cli.reports.document import (
    Block,
    Chart,
    Check,
    Document,
    Heatmap,
    Line,
    Note,
    Series,
    Table,
    View,
    number,
    precise,
)
from clef_cli.schema.answers import Counts

Item = TypeVar("Item")

SHOWN = 20
_IN_VERDICT = 3
_SKIPPED = {
    "unlabeled": "without a label",
    "unpredicted": "without a prediction",
    "unmatched": "not in every run",
}

_TABLE_OPTIONS = 12  # a larger matrix is unreadable as text, so its largest confusions are listed instead
_HEATMAP_OPTIONS = 255


def worst(items: Iterable[Item], badness: Callable[[Item], Any], view: View) -> tuple[list[Item], int]:
    """The items to show, and how many are left out. A short list is shown whole, and a long one by its worst few."""
    listed = list(items)
    if view.everything or len(listed) <= SHOWN:
        return listed, 0
    return nlargest(SHOWN, listed, key=badness), len(listed) - SHOWN


def more(hidden: int, what: str) -> list[Note]:
    """The note that says how many rows were left out, if any were."""
    return [Note(f"{hidden:,} more {what} not shown; --all or --format json lists them.", "faint")] if hidden else []


def metric_columns(groups: Iterable[Mapping[str, object]]) -> list[str]:
    """The metrics that some group has."""
    present = {name for group in groups for name in group}
    return [name for name in METRICS | OPTION_METRICS if name in present]


def metric_line(name: str, group: Mapping[str, float], columns: Sequence[str]) -> Line:
    """A table's row for one group."""
    return Line([name, *(number(group.get(column)) for column in columns)])


def interval_lines(
    intervals: Mapping[str, Sequence[float]], columns: Sequence[str], spell: Callable[[float], str] = number
) -> list[Line]:
    """The two rows under a group that hold the ends of its intervals."""
    return [
        Line(
            [name, *(spell(intervals[column][end]) if column in intervals else "" for column in columns)], "faint", True
        )
        for end, name in enumerate(("  95% from", "  to"))
        if intervals
    ]


def summary(questions: int, skipped: Mapping[str, int], signature: Signature) -> Note:
    """The opening line: how many questions were measured, and how many were skipped."""
    left_out = ", ".join(f"{n:,} {_SKIPPED[reason]}" for reason, n in skipped.items())
    text = count(questions, "question") + (f"; skipped {left_out}" if left_out else "")
    return Note(text + ("; joined by order, not by id" if signature["join"] == "order" else ""), "strong")


def cautions(run: Cautions, name: str = "") -> list[Note]:
    """What to know of a run before reading its numbers. `name` says which run, if there are several."""
    texts = [
        f"The predictions come from {len(names):,} different {part}: {_listed(names)}"
        for part, names in run["mixed"].items()
    ]
    counted = [
        (run["truncated"], "record", "had a truncated state."),
        (run["failed"], "missing prediction", "counted as wrong, and left out of the metrics of probabilities."),
        (run["top_only"], "answer", "gave only a top choice, so the metrics that need all probabilities are absent."),
    ]
    texts += [f"{count(n, noun)} {what}" for n, noun, what in counted if n]
    return [Note(f"{name}: {text}" if name else text, "bad") for text in texts]


def ledger(counts: Counts, name: str = "") -> list[Note]:
    """What became of the answers and labels that neither count nor are listed as skipped."""
    answers, labels = counts["answers"], counts["labels"]
    texts = []
    if answers["filtered"]:
        also = f" and {count(labels['filtered'], 'label')}" if labels["filtered"] else ""
        texts.append(f"{option('where')} left out {count(answers['filtered'], 'answer')}{also}.")
    if answers["failed"]:
        texts.append(f"{count(answers['failed'], 'answer')} failed.")
    if answers["replaced"]:
        texts.append(f"{count(answers['replaced'], 'failed answer')} had a retry that succeeded.")
    return [Note((f"{name}: " if name else "") + " ".join(texts))] if texts else []


def fitted_labels(fitted: bool) -> list[Note]:
    """The warning for numbers that are measured on the labels that fitted the calibration."""
    text = "These labels fitted the calibration, so the numbers are better than new records will give."
    return [Note(text, "bad")] if fitted else []


def no_interval(reasons: Mapping[str, str], shown: Collection[str]) -> list[Note]:
    """Notes on why some of the `shown` metrics have no interval."""
    return [Note(f"{metric} has no interval: {why}.", "faint") for metric, why in reasons.items() if metric in shown]


def signature_note(signature: Signature) -> Note:
    """The closing line, with the settings, model and labels behind the numbers."""
    parts = [f"clef {signature['version']}", f"bins {signature['bins']}", f"seed {signature['seed']}"]
    parts += [f"head {_listed(signature['heads'])}"] if signature["heads"] else []
    made = [origin | origin.get("provenance", {}) for origin in signature["origins"]]
    for part in ("config", "backbone", "adapter", "tokenizer", "dtype"):
        names = sorted({origin[part] for origin in made if origin.get(part)})
        parts += [f"{part} {_listed(names)}"] if names else []
    parts += [f"where {name}={','.join(values)}" for name, values in signature["where"].items()]
    parts += [f"labels {signature['labels']}"] if signature["labels"] else []
    parts += [f"calibration {signature['calibration']}"] if signature["calibration"] else []
    parts += [] if signature["abstain"] is None else [f"abstain {signature['abstain']:g}"]
    return Note(" | ".join(parts), "faint")


def gated(command: str, blocks: list[Block], verdicts: Sequence[tuple[str, Verdict]], view: View) -> Document:
    """A report with its verdict and its gates, each paired with the name of its run if there are several."""
    if not verdicts:
        return Document(command, blocks)
    failures = [_failure(run, verdict) for run, verdict in verdicts if not verdict["passed"]]
    if failures:
        listed = ". ".join(failures[:_IN_VERDICT]) + (", and more." if len(failures) > _IN_VERDICT else ".")
        verdict = Note(f"{len(failures):,} of {count(len(verdicts), 'gate')} failed: {listed}", "bad")
    else:
        verdict = Note(f"{len(verdicts):,} of {count(len(verdicts), 'gate')} passed.", "good")
    checks = [
        Check(f"{_subject(run, v)} {_limit(v)}", None if v["passed"] else _failure(run, v)) for run, v in verdicts
    ]
    return Document(command, [*blocks, *_gate_blocks(verdicts, view)], checks, verdict)


def _gate_blocks(verdicts: Sequence[tuple[str, Verdict]], view: View) -> list[Block]:
    """The table of gates. Failed gates come last, and are all shown."""
    failed = [pair for pair in verdicts if not pair[1]["passed"]]
    passed, hidden = worst((pair for pair in verdicts if pair[1]["passed"]), lambda _: 0, view)
    lines = [
        Line(
            ["passed" if v["passed"] else "FAILED", _subject(run, v), _value(v), _limit(v)],
            "good" if v["passed"] else "bad",
        )
        for run, v in passed + failed
    ]
    title = f"Gates: {len(failed):,} of {len(verdicts):,} failed" if failed else f"Gates: all {len(verdicts):,} passed"
    reasons = map(Note, dict.fromkeys(verdict["reason"] for _, verdict in failed if "reason" in verdict))
    return [
        *more(hidden, "passed gates"),
        *reasons,
        Table(title, ["", "gate", "value", "limit"], lines, text_columns=2),
    ]


def _failure(run: str, verdict: Verdict) -> str:
    """A failed gate in words."""
    return f"{_subject(run, verdict)} is {_value(verdict)}; must be {_limit(verdict)}"


def _listed(names: Sequence[str]) -> str:
    """Names joined by commas, cut short if there are many."""
    return ", ".join(names[:SHOWN]) + (", ..." if len(names) > SHOWN else "")


def _subject(run: str, verdict: Verdict) -> str:
    """What a gate is about: its run, scope and metric."""
    scope = "" if verdict["scope"] == "overall" else f"{verdict['scope']}:"
    regression = " regression" if verdict["bound"] == "max-regression" else ""
    return f"{run} {scope}{verdict['metric']}{regression}".lstrip()


def _limit(verdict: Verdict) -> str:
    """A gate's limit, with >= or <=."""
    return f"{'>=' if verdict['bound'] == 'min' else '<='} {verdict['limit']:.12g}"


def _value(verdict: Verdict) -> str:
    """A gate's value, with enough digits to show on which side of the limit it lies."""
    value, limit = verdict["value"], verdict["limit"]
    if value is None:
        return "undefined"
    digits = next((d for d in range(4, 17) if verdict["passed"] or f"{value:.{d}g}" != f"{limit:.{d}g}"), 17)
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.{digits}g}"


def detail_blocks(runs: Mapping[str, Details], view: View, *, same_answers: bool = False) -> list[Block]:
    """The charts, confusion matrices, reliability tables and mistakes of some runs.

    With `same_answers`, the runs differ only in confidence, so one confusion matrix serves them all.
    """
    blocks: list[Block] = _charts(runs) if view.graphic else []
    if view.details or view.graphic:
        for name, details in list(runs.items())[-1 if same_answers else 0 :]:
            suffix = f" ({name})" if len(runs) > 1 else ""
            confusions, hidden = worst(details["confusion"].items(), lambda item: _mistaken(item[1]), view)
            blocks += [_confusion(f"Confusion: {question}{suffix}", found, view) for question, found in confusions]
            blocks += [*more(hidden, "confusion matrices"), _reliability(details, suffix), *_mistakes(details, suffix)]
    return blocks


def _charts(runs: Mapping[str, Details]) -> list[Block]:
    """The reliability diagram and the curve of accuracy against coverage, with a line for each run."""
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
    """A confusion matrix as a heatmap or a table, or its largest cells if it has too many options."""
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
    """The number of wrong answers in a confusion matrix."""
    return sum(n for label, row in confusion["counts"].items() for other, n in row.items() if other != label)


def _mistakes(details: Details, suffix: str) -> list[Table]:
    lines = [
        Line([m["id"], m["question"], m["predicted"], m["label"], number(m["confidence"])]) for m in details["mistakes"]
    ]
    columns = ["record", "question", "predicted", "label", "confidence"]
    return [Table(f"Most confident mistakes{suffix}", columns, lines, text_columns=4)] if lines else []
