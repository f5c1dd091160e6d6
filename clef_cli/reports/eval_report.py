"""The report of `clef eval`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from clef_cli.errors import count, option, show_all
from clef_cli.evaluation.groupings import FIELD_PREFIX, GROUPINGS, OPTION, OVERALL, QUESTION, Grouping, grouping
from clef_cli.evaluation.metrics import OPTION_METRICS
from clef_cli.evaluation.report import Evaluation
from clef_cli.reports import parts
from clef_cli.reports.document import Block, Document, Line, Note, Table, View
from clef_cli.reports.parts import detail_blocks
from clef_cli.schema.fields import normalise_text


def describe_evaluation(result: Evaluation, view: View) -> Document:
    blocks: list[Block] = [
        parts.summary(result["n_questions"], result["skipped"], result["signature"]),
        *parts.ledger(result["ledger"]),
        *parts.cautions(result),
        *parts.fitted_labels(result["fitted_labels"]),
        *_lookalikes(result["by_category"]),
        *_metrics(result, view),
        *_options(result, view),
    ]
    if floored := result["log_loss_floored"]:
        blocks.append(
            Note(f"{count(floored, 'question')} met log_loss's floor: the label's probability is under 1e-12.")
        )
    if (guesses := result.get("baselines")) and guesses.get("average answer") == guesses["random guess"]:
        blocks.append(
            Note(f"The average answer is uniform. Does {option('train')} have the same categories and questions?")
        )
    if "intervals" in result:
        blocks += parts.no_interval(result["no_interval"], {*result["overall"], "macro_f1"})
        blocks.append(Note("ece_floor is the ece of a perfectly calibrated model at this size.", "faint"))
    if "details" in result:
        blocks += detail_blocks({"predictions": result["details"]}, view)
    blocks.append(parts.signature_note(result["signature"]))
    return parts.gated("eval", blocks, [("", verdict) for verdict in result["gates"]], view)


def _lookalikes(categories: Iterable[str]) -> list[Note]:
    """Warn of categories that differ only in case or spacing. They are counted apart, as sysone counts them."""
    spellings = defaultdict(list)
    for name in categories:
        spellings[normalise_text(name)].append(name)
    alike = [names for names in spellings.values() if len(names) > 1][: parts.SHOWN]
    return [Note(f"These categories look alike, but are counted apart: {show_all(names)}", "bad") for names in alike]


def _metrics(result: Evaluation, view: View) -> list[Block]:
    """The main table: the overall metrics, any baselines, and a section for each grouping.

    The user's own fields come first.
    """
    sections = [grouping(FIELD_PREFIX + field) for field in result.get("by_field", ())]
    left_out = (OVERALL, OPTION) if result["by_category"] else (OVERALL, OPTION, QUESTION)
    sections += [one for one in GROUPINGS.values() if one not in left_out]
    guesses = {name: guess["overall"] for name, guess in result.get("baselines", {}).items()}
    shown = {one: _worst(one, result, "accuracy", view) for one in sections}
    groups = [group for worst, _ in shown.values() for _, group in worst]
    columns = parts.metric_columns([result["overall"], *guesses.values(), *groups])

    lines = [parts.metric_line("overall", result["overall"], columns)._replace(style="strong")]
    lines += parts.interval_lines(result.get("intervals", {}).get("overall", {}), columns)
    lines += [parts.metric_line(name, guess, columns) for name, guess in guesses.items()]
    for one, (worst, hidden) in shown.items():
        lines += _section(one, result, worst, hidden, columns)
    return [Table("", ["", *columns], lines), *parts.more(sum(hidden for _, hidden in shown.values()), "groups")]


def _options(result: Evaluation, view: View) -> list[Block]:
    """The table of precision, recall and F1 for each option."""
    worst, hidden = _worst(OPTION, result, "f1", view)
    lines = _section(OPTION, result, worst, hidden, list(OPTION_METRICS))
    return [Table("", ["", *OPTION_METRICS], lines), *parts.more(hidden, "options")] if lines else []


Named = list[tuple[str, Mapping[str, float]]]


def _worst(by: Grouping, result: Evaluation, metric: str, view: View) -> tuple[Named, int]:
    """The groups to show, and how many are left out.

    Of many, those with the lowest `metric` are kept; size breaks ties.
    """
    return parts.worst(by.get(result), lambda item: (-item[1].get(metric, 0), item[1]["n"]), view)


def _section(by: Grouping, result: Evaluation, groups: Named, hidden: int, columns: list[str]) -> list[Line]:
    """A grouping's rows in a table, under a title."""
    title = f"by {by.title}" + (f": worst {len(groups)} of {len(groups) + hidden:,}" if hidden else "")
    lines, intervals = [Line([title], "section")] if groups else [], dict(by.get(result.get("intervals", {})))
    for name, group in groups:
        lines.append(parts.metric_line(name, group, columns)._replace(nested=True))
        lines += parts.interval_lines(intervals.get(name, {}), columns)
    return lines
