"""The way in: files of predictions and labels to checked arrays."""

import gc
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from clef_cli.errors import ClefError, option
from clef_cli.files.sources import Fields, Source
from clef_cli.logs.answer_columns import checked_answers, target_weights
from clef_cli.logs.identity import UNNAMED
from clef_cli.logs.labels import KnownNames
from clef_cli.logs.log_rows import LogSource
from clef_cli.logs.pipeline import Joined, join_files, join_labelled, read_files
from clef_cli.logs.reader import read_labels
from clef_cli.logs.settings import OwnFields, ReadSettings
from clef_cli.logs.shortcut import join_flat_log
from clef_cli.logs.targets import target_resolver
from clef_cli.schema.answers import Answers, Catalog, Labels
from clef_cli.schema.catalog import UNDEFINED, Definition
from clef_cli.schema.questions import Question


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
    """Check the joined columns' numbers and ledgers, and turn them into answers and labels."""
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


def training_sums(catalog: Catalog, train: Source, settings: ReadSettings) -> dict[tuple[str | None, int], list[float]]:
    """The sum of the training targets, by category and by the number of the evaluated question."""
    questions, ids = catalog.questions, catalog.ids[0]
    known = KnownNames(set(ids), set(catalog.options[0]))
    file = read_labels(LogSource(train, "training labels", settings.given_names), settings, known, OwnFields())
    if not file.has_labels:
        raise ClefError("there are no labels to average.", file.name)
    defined = settings.catalog.definitions if settings.catalog else {}
    evaluated = _EvaluatedQuestions(questions)

    sums: dict[tuple[str | None, int], list[float]] = {}
    for question, label in chain.from_iterable(map(dict.items, file.labels)):
        identifier = question or (ids[0] if len(ids) == 1 else UNNAMED)
        definition = defined.get(identifier, UNDEFINED) if label.definition is UNDEFINED else label.definition
        try:
            number = None if label.value is None else evaluated.find(identifier, definition)
            if number is None:
                continue
            target = target_resolver(questions[number], definition.levels).target(label.value)
        except ClefError as error:
            raise error.at(*label.row.place(identifier)) from None
        if target is not None:
            total = sums.setdefault((label.row.category, number), [0.0] * len(questions[number].options))
            for place, weight in [(target, 1.0)] if isinstance(target, int) else target.items():
                total[place] += weight
    return sums


class _EvaluatedQuestions:
    """Finds the evaluated question that a training label belongs to, from as much as its definition says."""

    def __init__(self, questions: list[Question]) -> None:
        self._numbers: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for number, (identifier, type_, options) in enumerate(questions):
            for said in ((None, None), (type_, None), (type_, frozenset(options))):
                self._numbers[identifier, *said].append(number)

    def find(self, identifier: str, definition: Definition) -> int | None:
        numbers = self._numbers[identifier, definition.type, definition.options and frozenset(definition.options)]
        if len(numbers) > 1:
            raise ClefError("it is asked with several sets of options, so training rows must give its 'criteria'.")
        return numbers[0] if numbers else None
