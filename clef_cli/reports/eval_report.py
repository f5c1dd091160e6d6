"""The report of `clef eval`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from clef_cli.errors import count, show_all
from clef_cli.evaluation.metrics.report import Evaluation
from clef_cli.reports import parts
from clef_cli.reports.detail_blocks import detail_blocks
from clef_cli.reports.document import Block, Document, Line, Note, Table, View
from clef_cli.schema.targets import loose


def describe_evaluation(result: Evaluation, view: View) -> Document:
    blocks: list[Block] = [
        parts.summary(result["n_questions"], result["skipped"], result["signature"]),
        *parts.mixed_heads("The predictions", result["signature"]["heads"]),
        *_lookalikes(result["by_category"]),
        *_metrics(result, view),
    ]
    if floored := result["log_loss_floored"]:
        blocks.append(
            Note(f"{count(floored, 'question')} met log_loss's floor: the label's probability is under 1e-12.")
        )
    if (guesses := result.get("baselines")) and guesses.get("average answer") == guesses["random guess"]:
        blocks.append(Note("The average answer is uniform. Does --train have the same categories and questions?"))
    if "intervals" in result:
        blocks.append(Note("ece_floor is the ece of a perfectly calibrated model at this size.", "faint"))
    if "details" in result:
        blocks += detail_blocks({"predictions": result["details"]}, view)
    verdicts = [("", verdict) for verdict in result["gates"]]
    blocks += [parts.signature_note(result["signature"]), *parts.gate_blocks(verdicts, view)]
    return Document("eval", blocks, parts.gate_checks(verdicts))


def _lookalikes(categories: Iterable[str]) -> list[Note]:
    """Categories are taken as written, as sysone takes them, so a slip of case or spacing makes a new one."""
    spellings = defaultdict(list)
    for name in categories:
        spellings[loose(name)].append(name)
    alike = [names for names in spellings.values() if len(names) > 1][: parts.SHOWN]
    return [Note(f"These categories look alike, but are counted apart: {show_all(names)}", "bad") for names in alike]


def _metrics(result: Evaluation, view: View) -> list[Block]:
    intervals = result.get("intervals", {})
    sections = {"type": result["by_type"], "category": result["by_category"], "question": result["by_question"]}
    guesses = {name: guess["overall"] for name, guess in result.get("baselines", {}).items()}
    columns = parts.metric_columns([result["overall"], *guesses.values(), *result["by_question"].values()])
    lines = [parts.metric_line("overall", result["overall"], columns)._replace(style="strong")]
    lines += parts.interval_lines(intervals.get("overall", {}), columns)
    lines += [parts.metric_line(name, guess, columns) for name, guess in guesses.items()]
    left_out = 0
    for kind, groups in sections.items():
        shown, hidden = parts.worst(groups.items(), lambda item: _badness(item[1]), view)
        left_out += hidden
        if shown:
            lines.append(
                Line([f"by {kind}" + (f": worst {len(shown)} of {len(groups):,}" if hidden else "")], "section")
            )
        for name, group in shown:
            lines.append(parts.metric_line(name, group, columns)._replace(nested=True))
            lines += parts.interval_lines(intervals.get(f"by_{kind}", {}).get(name, {}), columns)
    return [Table("", ["", *columns], lines), *parts.more(left_out, "groups")]


def _badness(group: Mapping[str, float]) -> float:
    """The lowest accuracy first, and of equals the largest group."""
    return -group.get("accuracy", 0) + 1e-12 * group["n"]
