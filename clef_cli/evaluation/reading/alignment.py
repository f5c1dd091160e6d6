"""Bringing several runs to the same records, questions and options."""

from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np

from clef_cli.choices import Join, Missing
from clef_cli.errors import ClefError, count, show, show_all
from clef_cli.evaluation.answers import Answers, number
from clef_cli.ragged import Ints


def align(runs: Sequence[Answers], join: Join, missing: Missing) -> tuple[list[Answers], int]:
    """The runs, base first, cut to the answers that all of them have; and how many answers that leaves out."""
    base, *others = runs
    records: dict[Hashable, int] = {}
    questions: dict[Hashable, int] = {}
    ids: dict[Hashable, int] = {}
    size = sum(len(run.catalog.questions) for run in runs)
    keys, asked = [], []
    for run in runs:
        if join == "order" and len(run.record_ids) != len(base.record_ids):
            found = f"{count(len(run.record_ids), 'record')} here, {len(base.record_ids):,} in {base.name}"
            raise ClefError(f"--join order needs equal counts: {found}.", run.name)
        record = number(run.record_ids if join == "id" else range(len(run.record_ids)), records)
        keys.append(record[run.record] * size + number(run.catalog.questions, questions)[run.question])
        asked.append(record[run.record] * size + number((q.id for q in run.catalog.questions), ids)[run.question])
    shared = reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), keys)
    if missing == "error":
        for run, key in zip(others, keys[1:], strict=True):
            _check_covered(base, keys[0], run, key, join)
            _check_covered(run, key, base, keys[0], join)
    if not len(shared):
        raise ClefError("nothing is left to compare: the runs have no record, question and options in common.")
    left_out = len(np.unique(np.concatenate(asked))) - len(shared) if missing == "skip" else 0
    # Every run is sorted in the same way, so the rows that remain are in step.
    return [run.take(np.flatnonzero(np.isin(key, shared))) for run, key in zip(runs, keys, strict=True)], left_out


def _check_covered(run: Answers, keys: Ints, other: Answers, other_keys: Ints, join: Join) -> None:
    absent = np.flatnonzero(~np.isin(keys, other_keys))
    if not len(absent):
        return
    record, question = run.identify(int(absent[0]))
    advice = "Pass --missing skip to compare only what the runs share."
    ids = set(other.record_ids)
    if records := [identifier for identifier in run.record_ids if identifier not in ids and join == "id"]:
        raise ClefError(
            f"it lacks {count(len(records), 'record')} of {run.name}: {show_all(records)}. {advice}", other.name
        )
    paired = other.record_ids.index(record) if join == "id" else run.record[absent[0]]
    answered = (other.identify(int(row))[1] for row in np.flatnonzero(other.record == paired))
    theirs = next((candidate for candidate in answered if candidate.id == question.id), None)
    found = "no answer" if theirs is None else f"a {theirs.type} over {show_all(theirs.options)}"
    raise ClefError(
        f"there is {found}, but {run.name} has a {question.type} over {show_all(question.options)}. {advice}",
        other.name,
        f"record {show(record)}",
        f"question {show(question.id)}",
    )
