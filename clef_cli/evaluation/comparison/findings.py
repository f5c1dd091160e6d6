"""The records and questions behind a comparison's numbers."""

from typing import TypedDict

import numpy as np

from clef_cli.evaluation.comparison.shifts import Shifts, margins
from clef_cli.evaluation.metrics.answer_rows import known
from clef_cli.evaluation.metrics.measurements import Group
from clef_cli.evaluation.metrics.terms import chosen_options, flags, option_names
from clef_cli.schema.answers import TIE
from clef_cli.schema.hashes import TEXT_PREFIX

_BAND_EDGES = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1)


class Flip(TypedDict):
    id: str
    question: str
    base: str | None  # the predicted option; tied ones are joined by " = ", and a failed answer has none
    new: str | None
    base_margin: float | None  # the top probability less the next, if that is known
    new_margin: float | None


class Band(TypedDict):
    low: float  # of the base's confidence
    high: float
    n: int
    flips: int
    flip_rate: float


class TokenMismatch(TypedDict):
    id: str
    base: int
    new: int


class AnswerId(TypedDict):
    id: str
    question: str


class Findings(TypedDict):
    mismatched: list[TokenMismatch]
    reworded: list[str]  # the questions whose wording is not the base's
    other_texts: list[str]  # the records whose state is not the base's
    maxima: dict[str, AnswerId]  # by metric
    flips_by_confidence: list[Band]
    flipped: list[Flip]  # those that the base was surest of first


def findings(shifts: Shifts, overall: Group) -> Findings:
    return Findings(
        mismatched=_mismatched(shifts),
        reworded=_reworded(shifts),
        other_texts=_other_texts(shifts),
        maxima=_maxima(shifts, overall),
        flips_by_confidence=_bands(shifts),
        flipped=_flips(shifts),
    )


def _mismatched(shifts: Shifts) -> list[TokenMismatch]:
    rows = np.flatnonzero(shifts.tokens_differ)
    records, first = np.unique(shifts.base.record[rows], return_index=True)
    columns = zip(records.tolist(), *(tokens[rows[first]].tolist() for tokens in shifts.tokens), strict=True)
    return [TokenMismatch(id=shifts.base.record_ids[record], base=was, new=now) for record, was, now in columns]


def _reworded(shifts: Shifts) -> list[str]:
    rows = _differing_hashes(shifts, "question_hash")
    return sorted({shifts.base.identify(row)[1].id for row in rows})


def _other_texts(shifts: Shifts) -> list[str]:
    rows = _differing_hashes(shifts, "state_hash", TEXT_PREFIX)
    return list(dict.fromkeys(shifts.base.identify(row)[0] for row in rows))


def _differing_hashes(shifts: Shifts, name: str, prefix: str = "") -> list[int]:
    """The answers for which both runs have a hash that starts with `prefix`, but not the same one."""
    if name not in shifts.base.hashes or name not in shifts.new.hashes:
        return []
    pairs = enumerate(zip(shifts.base.hashes[name].texts(), shifts.new.hashes[name].texts(), strict=True))
    differing = ((row, was, now) for row, (was, now) in pairs if was != now and was and now)
    return [row for row, was, now in differing if was.startswith(prefix) and now.startswith(prefix)]


def _maxima(shifts: Shifts, overall: Group) -> dict[str, AnswerId]:
    places = {}
    for metric, values in (("max_shift", shifts.shift), ("max_logit_shift", shifts.logit_shift)):
        if metric in overall:
            record, question = shifts.base.identify(int(np.where(shifts.paired, values, -1).argmax()))
            places[metric] = AnswerId(id=record, question=question.id)
    return places


def _bands(shifts: Shifts) -> list[Band]:
    rows = ~flags(shifts.base, shifts.base.failed)
    band = np.searchsorted(_BAND_EDGES[1:-1], shifts.base.confidence[rows] + TIE)
    sizes, flips = np.bincount(band).tolist(), np.bincount(band, shifts.flipped[rows]).tolist()
    return [
        Band(low=_BAND_EDGES[i], high=_BAND_EDGES[i + 1], n=n, flips=int(flips[i]), flip_rate=flips[i] / n)
        for i, n in enumerate(sizes)
        if n
    ]


def _flips(shifts: Shifts) -> list[Flip]:
    rows = np.flatnonzero(shifts.flipped)
    if not len(rows):
        return []
    runs = base, _ = shifts.base.take(rows), shifts.new.take(rows)
    columns = zip(
        map(base.identify, range(len(rows))),
        *(option_names(run, chosen_options(run)) for run in runs),
        *(known(margins(run), ~flags(run, run.failed) & ~flags(run, run.top_only)) for run in runs),
        strict=True,
    )
    flips = [
        Flip(id=record, question=question.id, base=was, new=now, base_margin=margin, new_margin=new_margin)
        for (record, question), was, now, margin, new_margin in columns
    ]
    return sorted(flips, key=lambda flip: -(flip["base_margin"] or 0))
