"""The report of `clef trace`."""

from clef_cli.errors import count, show
from clef_cli.reports.document import Block, Chart, Check, Document, Line, Note, Series, Table, View, number
from clef_cli.tracing.divergence import StageResult
from clef_cli.tracing.stages import INTEGER_STAGES
from clef_cli.tracing.tracer import Trace

_COLUMNS = ["", "stage", "record", "question", "option", "row", "relative_error", "max_error"]


def describe_trace(result: Trace, view: View) -> Document:
    records, stages = count(result["n_records"], "record"), result["stages"]
    if result["output"] is not None:
        return Document("trace", [Note(f"Wrote the stages of {records} to {result['output']}.")])
    verdict = Note(_verdict(result), "good" if result["passed"] else "bad")
    blocks: list[Block] = [
        Note(f"{records} against {result['against']}; each stage's worst record and row", "strong"),
        *([_chart(result)] if view.graphic else []),
        Table("", _COLUMNS, [*map(_line, stages)], text_columns=5),
        *([Note(f"Not compared: {', '.join(result['not_dumped'])}.", "faint")] if result["not_dumped"] else []),
        *([] if view.graphic else [verdict]),
    ]
    checks = [Check(stage["name"], None if stage["passed"] else _finding(stage)) for stage in stages]
    return Document("trace", blocks, checks, verdict)


def _verdict(result: Trace) -> str:
    """One sentence on the first divergent stage, which tells a backbone's error from the head's."""
    failed = [stage for stage in result["stages"] if not stage["passed"]]
    if not failed:
        return f"No stage diverges: {count(len(result['stages']), 'stage')} within {result['tolerance']:g}."
    text = f"First divergent stage: {failed[0]['name']}. {_finding(failed[0])}"
    on_own_states = failed[0]["name"] == "hidden" and failed[0]["relative_error"] is not None  # NaNs are not used
    if on_own_states and result["stages"][-1] is not failed[0]:
        head = f"diverges too, at {failed[1]['name']}" if failed[1:] else "agrees"
        text += f" That is the backbone's error. On the port's own states, its head {head}."
    return text


def _finding(stage: StageResult) -> str:
    """Say where and by how much a stage differs."""
    record = f"record {stage['record']} ({show(stage['id'])})"
    if stage["name"] in INTEGER_STAGES:
        return f"In {record}, it first differs at position {stage['row']}."
    if stage["relative_error"] is None:
        return f"In {record}, row {stage['row']} holds NaN or inf, or is not zero as it should be."
    return f"In {record}, its relative error is {stage['relative_error']:.1e}."


def _line(stage: StageResult) -> Line:
    """A stage's row. An exact stage names no worst record."""
    errors = [
        "NaN" if error is None else f"{error:.1e}" if error else "0"
        for error in (stage["relative_error"], stage["max_error"])
    ]
    worst = [f"{stage['record']}: {stage['id']}", stage["question"] or "", stage["option"] or "", number(stage["row"])]
    exact = stage["relative_error"] == 0
    cells = ["passed" if stage["passed"] else "FAILED", stage["name"], *([""] * 4 if exact else worst), *errors]
    return Line(cells, "plain" if stage["passed"] else "bad")


def _chart(result: Trace) -> Chart:
    """Relative error by stage. One that is not finite is drawn as 1."""
    names = [stage["name"] for stage in result["stages"]]
    errors = [1.0 if stage["relative_error"] is None else stage["relative_error"] for stage in result["stages"]]
    series = [Series("port", range(len(names)), errors)]
    return Chart("Error by stage", "", "relative error", series, x_names=names, log_y=True, limit=result["tolerance"])
