"""The report of `clef calibrate`."""

from collections.abc import Mapping

from clef_cli.evaluation.calibration.fitting import FOLDS, CalibrationResult, ThresholdFit
from clef_cli.reports import parts
from clef_cli.reports.detail_blocks import detail_blocks
from clef_cli.reports.document import Block, Document, Line, Note, Table, View, number

_GAINS = ("log_loss", "ece")


def describe_calibration(result: CalibrationResult, view: View) -> Document:
    before, after = result["before"], result["after"]
    blocks: list[Block] = [
        parts.summary(before["n_questions"], before["skipped"], result["signature"]),
        _temperatures(result),
        *(Note(f"{kind}: {fit['note']}.") for kind, fit in result["temperatures"].items() if fit["note"]),
        Note(f"'after' is measured on held-out records: each of {FOLDS} folds gets the others' temperatures.", "faint"),
    ]
    if result["thresholds"] is not None:
        blocks += _thresholds(result["thresholds"], result["calibration"]["target_accuracy"], view)
    if "details" in before:
        blocks += detail_blocks({"before": before["details"], "after": after["details"]}, view, same_answers=True)
    return Document("calibrate", [*blocks, parts.signature_note(result["signature"])])


def _temperatures(result: CalibrationResult) -> Table:
    def gains(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
        return [number(group[metric]) for metric in _GAINS for group in (before, after)]

    before, after = result["before"], result["after"]
    lines = [
        Line(
            [
                kind,
                number(fit["n"]),
                number(fit["temperature"]),
                *gains(before["by_type"][kind], after["by_type"][kind]),
            ]
        )
        for kind, fit in result["temperatures"].items()
    ]
    lines.append(
        Line(["overall", number(before["n_questions"]), "", *gains(before["overall"], after["overall"])], "strong")
    )
    columns = ["", "n", "temperature", *(name for metric in _GAINS for name in (f"{metric} before", "after"))]
    return Table("Temperatures", columns, lines)


def _thresholds(fits: Mapping[str, ThresholdFit], target: float, view: View) -> list[Block]:
    shown, hidden = parts.worst(fits.items(), lambda item: item[1]["n"], view)
    lines = [
        Line(
            [
                name,
                number(fit["n"]),
                number(fit["threshold"]) or "none",
                number(fit["coverage"]),
                number(fit["accuracy"]),
            ]
        )
        for name, fit in shown
    ]
    reasons: dict[str, list[str]] = {}
    for name, fit in shown:
        if fit["note"]:
            reasons.setdefault(fit["note"], []).append(name)
    title = f"Thresholds for accuracy {target:g}, with 95% confidence"
    return [
        Table(title, ["", "n", "threshold", "coverage", "accuracy"], lines),
        Note("Coverage and accuracy are measured on the labels that the thresholds were fitted to.", "faint"),
        *(Note(f"Nothing is accepted for {', '.join(names)}; {reason}.") for reason, names in reasons.items()),
        *parts.more(hidden, "questions"),
    ]
