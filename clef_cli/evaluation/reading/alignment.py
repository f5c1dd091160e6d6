"""Bringing several runs to the same records, questions, options and repeats."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from clef_cli.choices import Missing
from clef_cli.errors import ClefError, count, option, show, show_all
from clef_cli.evaluation.answers import Catalog
from clef_cli.evaluation.reading.growing import first_true
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.slots import Settled
from clef_cli.ragged import Bools, Ints


def align(
    runs: Sequence[Settled], catalog: Catalog, numbering: Numbering, missing: Missing, needed: Sequence[Bools]
) -> tuple[list[Ints], int]:
    """The answers of each run that all of them have, and how many that leaves out.

    Unless missing answers are skipped, every run must have those that are `needed` of any other.
    """
    width = len(numbering.repeat_names) + 1
    keys = [(run.slots.record * len(catalog.questions) + run.question) * width + run.slots.repeat for run in runs]
    shared = reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), keys)
    for other in range(1, len(runs)) if missing != "skip" else ():
        for has, lacks in ((0, other), (other, 0)):
            if (slot := first_true(needed[has] & ~np.isin(keys[has], keys[lacks]))) is not None:
                raise _uncovered(runs[has], slot, runs[lacks], catalog, numbering)
    if not len(shared):
        raise ClefError("nothing is left to compare: the runs have no record, question and options in common.")
    asked = np.concatenate([numbering.key(run.slots.record, run.slots.question, run.slots.repeat) for run in runs])
    left_out = 0 if missing == "error" else len(np.unique(asked)) - len(shared)
    # Every run is sorted in the same way, so the rows that remain are in step.
    return [np.flatnonzero(np.isin(key, shared)) for key in keys], left_out


def _uncovered(run: Settled, slot: int, other: Settled, catalog: Catalog, numbering: Numbering) -> ClefError:
    advice = f"Pass {option('missing', 'skip')} to compare only what the runs share."
    ids, record, repeat = numbering.record_ids, run.slots.record[slot], run.slots.repeat[slot]
    if records := [ids[number] for number in np.setdiff1d(run.slots.record, other.slots.record).tolist()]:
        lacked = f"{count(len(records), 'record')} of {run.log.name}: {show_all(records)}"
        return ClefError(f"it lacks {lacked}. {advice}", other.log.name)
    question = catalog.questions[run.question[slot]]
    same = (other.slots.record == record) & (other.slots.repeat == repeat)
    answered = [catalog.questions[number] for number in other.question[same]]
    found = [f"a {theirs.type} over {show_all(theirs.options)}" for theirs in answered if theirs.id == question.id]
    return ClefError(
        f"there is {found[0] if found else 'no answer'}, but {run.log.name} has a {question.type} over "
        f"{show_all(question.options)}. {advice}",
        other.log.name,
        f"record {show(ids[record])}",
        *([f"repeat {show(numbering.repeat_names[repeat])}"] if repeat >= 0 else []),
        f"question {show(question.id)}",
    )
