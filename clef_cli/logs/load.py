"""The way in: files of predictions and labels to checked arrays."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from clef_cli.errors import ClefError, option
from clef_cli.files.sources import Fields, Source
from clef_cli.logs.answer_columns import checked_answers, target_weights
from clef_cli.logs.pipeline import Joined, join_files, join_labelled, read_files
from clef_cli.logs.settings import OwnFields, ReadSettings
from clef_cli.logs.shortcut import join_flat_log
from clef_cli.schema.answers import Answers, Labels


class Runs(NamedTuple):
    answers: list[Answers]  # of each run, base first, with the same rows
    labels: Labels | None
    unmatched: int  # answers that were left out because not every run has them


def read_labelled(
    predictions: Source,
    labels: Source | None,
    settings: ReadSettings,
    *,
    columns: Sequence[str] = (),
    all_columns: bool = False,
    with_states: bool = False,
) -> tuple[Answers, Labels]:
    """One run's answers, and the labels of those that have one. Without `labels`, the predictions carry them.

    `Answers.columns` gets the fields that `columns` names, and with `all_columns` all of the user's own. With
    `with_states`, it has hashes of the states under "state", if a file has any.
    """
    own = OwnFields(columns, all_columns, with_states)
    with _no_garbage_collection(predictions, labels):
        runs = _read_by_shortcut(predictions, settings, own) if labels is None else None
        runs = runs or _checked_runs(join_labelled(predictions, labels, settings, own))
    assert runs.labels is not None
    return runs.answers[0], runs.labels


def read_runs(
    runs: Sequence[Source],
    labels: Source | None,
    settings: ReadSettings,
    *,
    columns: Sequence[str] = (),
    all_columns: bool = False,
) -> Runs:
    """Several runs' answers to the same questions, and their labels if there are any."""
    by_role = {f"run {number}" if number else "base": run for number, run in enumerate(runs)}
    with _no_garbage_collection(*runs, labels):
        logs, label_file = read_files(by_role, labels, settings, OwnFields(columns, all_columns))
        if label_file is None and settings.missing == "wrong":
            raise ClefError(f"{option('missing', 'wrong')} needs labels.")
        joined = join_files(logs, label_file, settings)
        del logs, label_file  # their rows take more memory than the arrays
        return _checked_runs(joined)


def check_prediction(prediction: Fields) -> None:
    """Raise the error that `eval` would raise for one prediction. Its place is only the question."""
    settings = ReadSettings(join="order", field={"label": ""})
    try:
        logs, _ = read_files({"": [prediction]}, None, settings, OwnFields())
        _checked_runs(join_files(logs, None, settings))
    except ClefError as error:
        raise ClefError(error.problem, *(part for part in error.place if part.startswith("question "))) from None


def _read_by_shortcut(predictions: Source, settings: ReadSettings, own: OwnFields) -> Runs | None:
    joined = join_flat_log(predictions, settings, own)
    with suppress(ClefError):  # only the usual stages know which line a bad number is on
        return None if joined is None else _checked_runs(joined)
    return None


def _checked_runs(joined: Joined) -> Runs:
    answers = [
        replace(checked_answers(columns), ledger=ledger.balanced())
        for columns, ledger in zip(joined.columns, joined.ledgers, strict=True)
    ]
    if joined.categories is None:
        return Runs(answers, None, joined.unmatched)
    rows, targets = target_weights(joined.columns[0])
    labels = Labels(rows, targets, joined.categories, joined.skipped, joined.skipped_questions)
    return Runs(answers, labels, joined.unmatched)


@contextmanager
def _no_garbage_collection(*sources: Source | None) -> Iterator[None]:
    """Reading makes many objects and frees few, so each collection would walk them all for nothing.

    A caller's generator may run a model for hours, and so keeps its collections.
    """
    was_enabled = gc.isenabled()
    if all(isinstance(source, str | os.PathLike | list | None) for source in sources):
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
