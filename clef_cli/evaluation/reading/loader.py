"""The one way in: files of predictions and labels to aligned answers with their labels.

Each file is read once into a `Sheet` of columns. The sheets then share one numbering, answers meet their labels,
each answer's question is settled, and the numbers are put in place and checked.
"""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from clef_cli.errors import ClefError, option, show, show_all, suggest
from clef_cli.evaluation.answers import Answers, Catalog
from clef_cli.evaluation.reading import complaints
from clef_cli.evaluation.reading.alignment import align
from clef_cli.evaluation.reading.filling import fill
from clef_cli.evaluation.reading.growing import find, first_true, pick
from clef_cli.evaluation.reading.joining import Absences, answered_slots
from clef_cli.evaluation.reading.labelling import Labels, categories, own_columns, targets
from clef_cli.evaluation.reading.log_sheet import Log
from clef_cli.evaluation.reading.numbering import UNNAMED, Numbering, number_all
from clef_cli.evaluation.reading.reading_settings import Reading, Wanted
from clef_cli.evaluation.reading.settling import settle
from clef_cli.evaluation.reading.sheets import Sheet
from clef_cli.evaluation.reading.slots import Entries, Settled, Slots
from clef_cli.files.rows import Fields, Source
from clef_cli.ragged import Doubles, Ints, Ragged
from clef_cli.schema.labels import Known
from clef_cli.schema.proposals import field_names
from clef_cli.schema.questions import Question
from clef_cli.schema.roles import check_used


class Runs(NamedTuple):
    answers: list[Answers]  # of each run, base first, with the same rows
    labels: Labels | None
    unmatched: int  # answers that were left out because not every run has them


@contextmanager
def _no_garbage_collection(*sources: Source | None) -> Iterator[None]:
    """A chunk's rows outlive several collections, each of which would walk them all and free nothing.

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


def read_labelled(
    predictions: Source,
    labels: Source | None,
    reading: Reading,
    *,
    columns: Sequence[str] = (),
    all_columns: bool = False,
    with_states: bool = False,
) -> tuple[Answers, Labels]:
    """One run's answers, and the labels of those that have one. Without `labels`, the predictions carry them.

    `Answers.columns` gets the fields that `columns` names, and with `all_columns` all of the user's own. With
    `with_states`, it has digests of the states under "state", if a file has any.
    """
    wanted = Wanted(columns, all_columns, with_states)
    with _no_garbage_collection(predictions, labels):
        logs, sheet = _read_sheets({"predictions": predictions}, labels, reading, wanted)
        if sheet is None:
            raise complaints.no_labels(logs[0])
        [answers], joined, _ = _join(logs, sheet, reading)
    assert joined is not None
    return answers, joined


def read_runs(
    runs: Sequence[Source],
    labels: Source | None,
    reading: Reading,
    *,
    columns: Sequence[str] = (),
    all_columns: bool = False,
) -> Runs:
    """Several runs' answers to the same questions, and their labels if there are any."""
    named = {f"run {i}" if i else "base": run for i, run in enumerate(runs)}
    with _no_garbage_collection(*runs, labels):
        logs, sheet = _read_sheets(named, labels, reading, Wanted(columns, all_columns))
        if sheet is None and reading.missing == "wrong":
            raise ClefError(f"{option('missing', 'wrong')} needs labels.")
        return _join(logs, sheet, reading)


def questions_answered(prediction: Fields) -> list[Question]:
    """The questions of one prediction, each checked as `eval` would check it. An error's place is the question."""
    reading = Reading(join="order", field={"label": ""})
    try:
        logs, _ = _read_sheets({"": [prediction]}, None, reading, Wanted())
        return _join(logs, None, reading).answers[0].catalog.questions
    except ClefError as error:
        raise ClefError(error.problem, *(part for part in error.place if part.startswith("question "))) from None


def _read_sheets(
    runs: dict[str, Source], labels: Source | None, reading: Reading, wanted: Wanted
) -> tuple[list[Log], Sheet | None]:
    """The logs, and the sheet that has the labels, which may be one of them."""
    known = Known(set(reading.catalog.definitions) if reading.catalog else set())
    logs = [Log(run, role, reading, known, wanted, with_labels=labels is None) for role, run in runs.items()]
    for log in logs:
        log.read()
        if untested := [name for name in reading.conditions if name not in log.tested]:
            _refuse_unknown("where", untested[0], [log])
        if not log.spellings:
            raise complaints.no_answers(log)
    sheets: list[Sheet] = [*logs]
    if labels is not None:
        known.questions |= {UNNAMED for log in logs for spelling in log.spellings if spelling.question is None}
        sheets.append(Sheet(labels, "labels", reading, known, wanted))
        sheets[-1].read()
    named = {role: names for role, names in reading.roles.items() if role != "state"}
    check_used(named, [sheet.roles for sheet in sheets], field_names(*(sheet.sample for sheet in sheets)))
    if unknown := [name for name in wanted.names if not any(name in sheet.own for sheet in sheets)]:
        _refuse_unknown("by", unknown[0], sheets)
    if labels is not None and not sheets[-1].entries.size:
        raise complaints.no_labels(sheets[-1])
    return logs, sheets[-1] if labels is not None else next((log for log in logs if log.has_labels), None)


def _refuse_unknown(keyword: str, name: str, sheets: Sequence[Sheet]) -> None:
    if names := field_names(*(sheet.sample for sheet in sheets)):
        raise ClefError(
            f"{option(keyword)} names {show(name)}, which no row has.{suggest(name, names)} "
            f"The fields are {show_all(names)}.",
            *([sheets[0].name] if len(sheets) == 1 else []),
        )


def _join(logs: list[Log], sheet: Sheet | None, reading: Reading) -> Runs:
    numbering = number_all(logs, sheet, reading)
    entries = None if sheet is None else Entries(sheet, numbering, reading)
    slots, unpredicted = zip(*(_slots(log, logs, numbering, entries, reading) for log in logs), strict=True)
    catalog, runs = settle(list(zip(logs, slots, strict=True)), numbering, entries, reading)
    answers = [fill(run, catalog, numbering, own_columns(run, entries, numbering)) for run in runs]
    shared, unmatched = [np.arange(len(answers[0]))], 0
    labelled = [pick(entries.is_labelled if entries else [], one.entry) == 1 for one in slots]
    if len(runs) > 1:
        needed = labelled if reading.missing == "wrong" else [np.ones(len(one), bool) for one in answers]
        shared, unmatched = align(runs, catalog, numbering, reading.missing, needed)
        answers = [one.take(rows) for one, rows in zip(answers, shared, strict=True)]
    if entries is None:
        return Runs(answers, None, unmatched)

    entry = slots[0].entry[shared[0]]
    try:
        rows, values = targets(runs[0], catalog, shared[0], entries, entry)
    except ClefError as error:
        paired = " (Rows are paired in order.)" if reading.join == "order" else ""
        raise ClefError(error.problem + paired, *error.place) from None
    if not len(rows):
        raise complaints.no_labels(entries.sheet)
    for run, own in zip(runs, shared, strict=True):
        if run.log is not sheet and run.log.has_labels:
            _check_same_labels(run, own[rows], values, catalog, numbering, reading, entries.sheet)
    skipped = {
        "unlabeled": len(entry) - len(rows) + _listed_only(entries, slots[0]),
        "unpredicted": unpredicted[0] + int(labelled[0].sum() - labelled[0][shared[0]].sum()),
    }
    found = categories([entries.sheet, *logs], numbering)
    return Runs(answers, Labels(rows, values, found, {why: n for why, n in skipped.items() if n}), unmatched)


def _slots(
    log: Log, logs: list[Log], numbering: Numbering, entries: Entries | None, reading: Reading
) -> tuple[Slots, int]:
    slots = answered_slots(log, numbering, entries)
    if entries is not None:
        return Absences(log, numbering, entries, reading).handle(slots, logs)
    if reading.missing == "error":
        attempts = numbering.key(numbering.records[log], np.zeros(1, np.int64), numbering.repeats[log])
        if (row := first_true(~np.isin(attempts, attempts[slots.row]))) is not None:
            raise complaints.failed_row(log, row, may_be_wrong=False)
    return slots, 0


def _listed_only(entries: Entries, slots: Slots) -> int:
    """How many questions of predicted records are listed, but neither labelled nor answered."""
    listed = ~entries.is_labelled & (entries.definition >= 0)
    listed[slots.entry[slots.entry >= 0]] = False
    return int(np.isin(entries.record[listed], slots.record).sum()) if listed.any() else 0


def _check_same_labels(
    run: Settled, slots: Ints, values: Doubles, catalog: Catalog, numbering: Numbering, reading: Reading, first: Sheet
) -> None:
    """Runs that each carry labels must agree on them, or they are not runs on the same records."""
    entries = Entries(run.log, numbering, reading)
    entry = find(numbering.key(run.slots.record[slots], run.slots.question[slots]), entries.keys)
    rows, own = targets(run, catalog, slots, entries, entry)
    layout = Ragged(catalog.option_counts[run.question[slots]])
    options = layout.options_of(rows)
    if (place := first_true(~np.isclose(own, values[options]))) is not None:
        raise ClefError(
            f"its label is not the one in {first.name}. Are these the same records, and in the same order if they "
            f"have no ids? To use one file's labels, pass it as {option('labels')}.",
            *entries.place(entry[layout.questions_of(options[place : place + 1])[0]]),
        )
