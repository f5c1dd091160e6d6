"""The file of `--rows`: a row for each answer, for a spreadsheet or for pandas."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from clef_cli.errors import ClefError, option
from clef_cli.evaluation.answer_stats import PerAnswerStats, chosen_options, option_names
from clef_cli.evaluation.groupings import FIELD_PREFIX, Groupings
from clef_cli.files.output_files import write_whole
from clef_cli.files.sources import PathLike, check_path
from clef_cli.ragged import Bools, Doubles
from clef_cli.schema.answers import Answers, Column

OutputColumns = dict[str, list[Any]]

# What a spreadsheet would take for a formula. A signed number is not one.
_FORMULA = re.compile(r"(?![-+]\d*\.?\d+(?:[eE][-+]?\d+)?\Z)(?:\s*[=+@-]|[\t\r])")


def check_rows_path(rows: PathLike | None) -> Path | None:
    """The path for `--rows`, once it is known to name a format that can be written."""
    if rows is None:
        return None
    path = Path(check_path(rows, "the rows"))
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise ClefError("the name must end in .csv or .jsonl.", option("rows", str(rows)))
    return path


def asked_columns(groupings: Groupings) -> OutputColumns:
    """The columns that identify an answer: its id, repeat, question and category."""
    answers = groupings.answers
    ids, id_of = answers.catalog.ids
    columns = {
        "id": Column(answers.record_ids, answers.record),
        "repeat": answers.repeat,
        "question": Column(ids, id_of[answers.question]),
        "category": groupings.category,
    }
    return {name: column.texts() for name, column in columns.items() if column and column.values}


def answer_columns(answers: Answers) -> OutputColumns:
    """What a run predicts, and with what probability."""
    chosen = chosen_options(answers)
    confidence = answers.layout.max(answers.probabilities * chosen)
    columns: OutputColumns = {
        "prediction": option_names(answers, chosen),
        "confidence": values_or_none(confidence, ~answers.failed),
    }
    marks = {"abstained": answers.abstained, "truncated": answers.truncated if answers.truncated.any() else None}
    return columns | {name: values.tolist() for name, values in marks.items() if values is not None}


def graded_columns(stats: PerAnswerStats) -> OutputColumns:
    """The columns with each answer's accuracy and log loss."""
    answers = stats.answers
    has_loss = ~answers.failed & ~answers.top_only
    return {"accuracy": stats.hit.tolist(), "loss": values_or_none(stats.log_loss, has_loss)}


def values_or_none(values: Doubles, where: Bools) -> list[float | None]:
    """The values as a list, with None wherever `where` is false."""
    cells: list[float | None] = np.where(where, values, np.array(None)).tolist()
    return cells


def write_rows(path: Path, columns: OutputColumns, answers: Answers) -> None:
    """`columns`, then the user's own fields. One that shares a name with ours is written as field/NAME."""
    own = {FIELD_PREFIX + name if name in columns else name: column.texts() for name, column in answers.columns.items()}
    names, rows = [*columns, *own], zip(*columns.values(), *own.values(), strict=True)
    with write_whole(path) as file:
        if path.suffix.lower() == ".jsonl":
            file.writelines(orjson.dumps(dict(zip(names, row, strict=True))) + b"\n" for row in rows)
        else:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            writer = csv.writer(text)
            writer.writerow(map(_as_text, names))
            writer.writerows(map(_as_text, row) for row in rows)
            text.detach()


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
