"""The report of `clef calibrate`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

from clef_cli.calibration.calibration_set import FOLDS
from clef_cli.calibration.cuts import CutFit, TargetFit
from clef_cli.calibration.fit import CalibrationResult, TemperatureFit
from clef_cli.calibration.thresholds import ThresholdFit
from clef_cli.errors import count
from clef_cli.reports import parts
from clef_cli.reports.document import Block, Document, Line, Note, Table, View, number, precise
from clef_cli.reports.parts import detail_blocks

_GAINS = ("log_loss", "ece")
_ADVICE = ("best target", "labels needed")
_METHODS = {"none": "none", "type": "its type's", "temperature": "its own", "biases": "its own, with biases"}


def describe_calibration(result: CalibrationResult, view: View) -> Document:
    before, after = result["before"], result["after"]
    blocks: list[Block] = [parts.summary(before["n_questions"], before["skipped"], result["signature"])]
    blocks += parts.ledger(result["ledger"])
    blocks += parts.cautions(before)
    if result["copies"]:
        blocks.append(Note(f"{count(result['copies'], 'record')} had another's state, and counted once with it."))
    blocks += _scalings(result, view)
    if result["thresholds"]:
        blocks += _thresholds(result["thresholds"], result["calibration"]["target_accuracy"], view)
    if result["cuts"]:
        blocks += _cuts(result["cuts"])
    if "details" in before:
        same_answers = all(fit["method"] != "biases" for fit in result["questions"].values())
        details = {"before": before["details"], "after": after["details"]}
        blocks += detail_blocks(details, view, same_answers=same_answers)
    return Document("calibrate", [*blocks, parts.signature_note(result["signature"])])


def _scalings(result: CalibrationResult, view: View) -> list[Block]:
    """The table of fitted temperatures, with log loss and ECE before and after."""

    def gains(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
        return [number(group.get(metric)) for metric in _GAINS for group in (before, after)]

    def line(name: str, method: str, fit: TemperatureFit, key: Literal["by_type", "by_question_id"]) -> Line:
        return Line(
            [name, method, number(fit["n"]), number(fit["temperature"]), *gains(before[key][name], after[key][name])]
        )

    before, after = result["before"], result["after"]
    questions, hidden = parts.worst(result["questions"].items(), lambda item: item[1]["n"], view)
    lines = [line(name, "", fit, "by_type") for name, fit in result["temperatures"].items()]
    if questions:
        lines.append(Line(["by question"], "section"))
        lines += [
            line(name, _METHODS[fit["method"]], fit, "by_question_id")._replace(nested=True) for name, fit in questions
        ]
    overall = ["overall", "", number(before["n_questions"]), "", *gains(before["overall"], after["overall"])]
    columns = ["", "fit", "n", "temperature", *(name for metric in _GAINS for name in (f"{metric} before", "after"))]
    notes = [(name, fit["note"]) for name, fit in (*result["temperatures"].items(), *questions)]
    return [
        Table("Temperatures", columns, [Line(overall, "strong"), *lines], text_columns=2),
        *parts.more(hidden, "questions"),
        *(Note(f"{names}: {note}.") for note, names in _by_note(notes)),
        Note(
            f"'after' is measured on held-out records: each of {FOLDS} folds gets the others' choice and fit.", "faint"
        ),
    ]


def _thresholds(fits: Mapping[str, ThresholdFit], target: float, view: View) -> list[Block]:
    """The table of each question's threshold, with notes on those that have none."""
    shown, hidden = parts.worst(fits.items(), lambda item: item[1]["n"], view)
    lines = [
        Line(
            [
                name,
                number(fit["n"]),
                number(fit["threshold"]) or "none",
                number(fit["coverage"]),
                number(fit["accuracy"]),
                *_advice(fit),
            ]
        )
        for name, fit in shown
    ]
    columns = ["", "n", "threshold", "coverage", "accuracy", *_ADVICE]
    return [
        _without_empty_advice(Table(f"Thresholds for accuracy {target:g}, with 95% confidence", columns, lines)),
        Note("Coverage and accuracy are measured on the labels that the thresholds were fitted to.", "faint"),
        *(
            Note(f"Nothing is accepted for {names}; {note}.")
            for note, names in _by_note((name, fit["note"]) for name, fit in shown)
        ),
        *parts.more(hidden, "questions"),
    ]


def _cuts(fits: Mapping[str, CutFit]) -> list[Block]:
    """The table of each noul's cut, with notes on those that have none."""
    lines = [
        Line(
            [
                name,
                f"{measure} {target['target']:g}",
                number(fit["n"]),
                precise(fit["cut"]) or "none",
                number(fit["recall"]),
                number(fit["precision"]),
                *_advice(target),
            ]
        )
        for name, fit in fits.items()
        for measure, target in fit["targets"].items()
    ]
    columns = ["", "target", "n", "cut", "recall", "precision", *_ADVICE]
    return [
        _without_empty_advice(Table("Cuts on P(true), with 95% confidence", columns, lines, text_columns=2)),
        Note("Recall and precision are measured on the labels that the cuts were fitted to.", "faint"),
        *(Note(f"No decision is made for {name}; {fit['note']}.") for name, fit in fits.items() if fit["note"]),
    ]


def _advice(fit: ThresholdFit | TargetFit) -> list[str]:
    """The cells for a target that was missed: the best target, and the labels needed."""
    return [precise(fit["best_target"]), number(fit["labels_needed"])]


def _without_empty_advice(table: Table) -> Table:
    """Drop the columns of advice if all their cells are empty."""
    if any(cell for line in table.lines for cell in line.cells[-len(_ADVICE) :]):
        return table
    kept = slice(-len(_ADVICE))
    return replace(table, columns=table.columns[kept], lines=[Line(line.cells[kept]) for line in table.lines])


def _by_note(notes: Iterable[tuple[str, str | None]]) -> list[tuple[str, str]]:
    """Each distinct note, with the names that have it."""
    names: dict[str, list[str]] = {}
    for name, note in notes:
        if note:
            names.setdefault(note, []).append(name)
    return [(note, ", ".join(these)) for note, these in names.items()]
