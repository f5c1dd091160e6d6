"""The parts that several commands' reports share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from clef_cli.errors import count
from clef_cli.evaluation.metrics.definitions import METRICS
from clef_cli.evaluation.metrics.gates import Verdict
from clef_cli.evaluation.metrics.report import Signature
from clef_cli.reports.document import Block, Check, Line, Note, Table, View, number

Item = TypeVar("Item")

SHOWN = 20
_SKIPPED = {
    "unlabeled": "without a label",
    "unpredicted": "labelled but not predicted",
    "unmatched": "not in every run",
}
_DEFINED = {
    "coverage": "with --abstain, calibrated thresholds, or 'abstained' in the predictions",
    "score_error": "for score questions",
    "auc": "for nouls with both true and false labels",
    "macro_f1": "for one question with hard labels, as in question/*:macro_f1",
    "max_logit_shift": "where both runs have every logit",
}


def worst(items: Iterable[Item], badness: Callable[[Item], float], view: View) -> tuple[list[Item], int]:
    """All the items in order, or the worst of many; and how many that leaves out."""
    every = list(items)
    if view.everything or len(every) <= SHOWN:
        return every, 0
    return sorted(every, key=badness, reverse=True)[:SHOWN], len(every) - SHOWN


def more(hidden: int, what: str) -> list[Note]:
    return [Note(f"{hidden:,} more {what} not shown; --all or --format json lists them.", "faint")] if hidden else []


def metric_columns(groups: Iterable[Mapping[str, object]]) -> list[str]:
    """The metrics that some group has."""
    present = {name for group in groups for name in group}
    names = [metric.name for metric in METRICS]
    names.insert(names.index("ece") + 1, "ece_floor")
    return [name for name in names if name in present]


def metric_line(name: str, group: Mapping[str, float], columns: Sequence[str]) -> Line:
    return Line([name, *(number(group.get(column)) for column in columns)])


def interval_lines(
    intervals: Mapping[str, Sequence[float]], columns: Sequence[str], spell: Callable[[float], str] = number
) -> list[Line]:
    return [
        Line(
            [name, *(spell(intervals[column][end]) if column in intervals else "" for column in columns)], "faint", True
        )
        for end, name in enumerate(("  95% from", "  to"))
        if intervals
    ]


def summary(questions: int, skipped: Mapping[str, int], signature: Signature) -> Note:
    left_out = ", ".join(f"{n:,} {_SKIPPED[reason]}" for reason, n in skipped.items())
    text = count(questions, "question") + (f"; skipped {left_out}" if left_out else "")
    return Note(text + ("; joined by order, not by id" if signature["join"] == "order" else ""), "strong")


def mixed_heads(name: str, heads: Sequence[str]) -> list[Note]:
    mixed = f"{name} come from {len(heads):,} different heads: {_listed(heads)}"
    return [Note(mixed, "bad")] if len(heads) > 1 else []


def signature_note(signature: Signature) -> Note:
    parts = [f"clef {signature['version']}", f"bins {signature['bins']}", f"seed {signature['seed']}"]
    parts += [f"head {_listed(signature['heads'])}"] if signature["heads"] else []
    parts += [f"labels {signature['labels']}"] if signature["labels"] else []
    parts += [f"calibration {signature['calibration']}"] if signature["calibration"] else []
    parts += [] if signature["abstain"] is None else [f"abstain {signature['abstain']:g}"]
    return Note(" | ".join(parts), "faint")


def gate_blocks(verdicts: Sequence[tuple[str, Verdict]], view: View) -> list[Block]:
    """The gates, each with the name of its run if there are several. Failed ones come last, and are all shown."""
    if not verdicts:
        return []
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
    undefined = dict.fromkeys(verdict["metric"] for _, verdict in failed if verdict["value"] is None)
    reasons = [Note(f"{metric} is defined only {_DEFINED[metric]}.") for metric in undefined if metric in _DEFINED]
    return [
        *more(hidden, "passed gates"),
        *reasons,
        Table(title, ["", "gate", "value", "limit"], lines, text_columns=2),
    ]


def gate_checks(verdicts: Sequence[tuple[str, Verdict]]) -> list[Check]:
    return [
        Check(
            f"{_subject(run, v)} {_limit(v)}",
            None if v["passed"] else f"{_subject(run, v)} is {_value(v)}; must be {_limit(v)}",
        )
        for run, v in verdicts
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:SHOWN]) + (", ..." if len(names) > SHOWN else "")


def _subject(run: str, verdict: Verdict) -> str:
    scope = "" if verdict["scope"] == "overall" else f"{verdict['scope']}:"
    regression = " regression" if verdict["bound"] == "max-regression" else ""
    return f"{run} {scope}{verdict['metric']}{regression}".lstrip()


def _limit(verdict: Verdict) -> str:
    return f"{'>=' if verdict['bound'] == 'min' else '<='} {verdict['limit']:.12g}"


def _value(verdict: Verdict) -> str:
    """With enough digits to show on which side of the limit it lies."""
    value, limit = verdict["value"], verdict["limit"]
    if value is None:
        return "undefined"
    digits = next((d for d in range(4, 17) if verdict["passed"] or f"{value:.{d}g}" != f"{limit:.{d}g}"), 17)
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.{digits}g}"
