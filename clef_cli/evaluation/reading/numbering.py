"""One numbering of records, questions and repeats for all the files of a command."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from clef_cli.errors import ClefError, count, option, show, show_all
from clef_cli.evaluation.answers import number
from clef_cli.evaluation.reading.complaints import no_id
from clef_cli.evaluation.reading.growing import first_true, pick
from clef_cli.evaluation.reading.log_sheet import Log
from clef_cli.evaluation.reading.reading_settings import Reading
from clef_cli.evaluation.reading.sheets import Sheet
from clef_cli.ragged import Ints

UNNAMED = "answer"  # the question of rows that name none, unless the other files have just one


class Numbering(NamedTuple):
    record_ids: list[str]  # sorted, or in the files' order if they are paired by it
    question_ids: list[str]  # sorted
    repeat_names: list[str]  # sorted
    questions: dict[str | None, int]  # None stands for the question of rows that name none
    records: dict[Sheet, Ints]  # of each row; -1 for one that has no id and nothing else that counts
    repeats: dict[Sheet, Ints]  # of each row; -1 for none

    def key(self, record: Ints, question: Ints, repeat: Ints | int = -1) -> Ints:
        """One number that sorts by record, then question, then repeat."""
        keys: Any = (record * len(self.question_ids) + question) * (len(self.repeat_names) + 1) + repeat + 1
        return np.asarray(keys, np.int64)


def number_all(logs: Sequence[Log], labels: Sheet | None, reading: Reading) -> Numbering:
    """`labels` may be one of the `logs`."""
    sheets: list[Sheet] = [*logs, *([] if labels is None or labels in logs else [labels])]
    need_no_ids = labels in logs and all(log.entries.size and not any(log.ids) for log in logs)
    by_order = reading.join == "order" or need_no_ids
    record_ids, records = _by_order(sheets) if by_order else _by_id(sheets, reading)

    unnamed = _unnamed_question(logs, labels, reading)
    named = {spelling.question for log in logs for spelling in log.spellings}
    named.update(*(sheet.entries.values("question") for sheet in sheets))
    question_ids = sorted({unnamed, *(question for question in named if question is not None)})
    questions: dict[str | None, int] = {question: place for place, question in enumerate(question_ids)}
    questions[None] = questions[unnamed]

    repeat_names = sorted({name for log in logs for name in log.rows.values("repeat")})
    known = {name: place for place, name in enumerate(repeat_names)}
    repeats: dict[Sheet, Ints] = {
        log: pick([known[name] for name in log.rows.values("repeat")], log.rows.get("repeat")) for log in logs
    }
    records_of = dict(zip(sheets, records, strict=True))
    return Numbering(record_ids, question_ids, repeat_names, questions, records_of, repeats)


def _unnamed_question(logs: Sequence[Log], labels: Sheet | None, reading: Reading) -> str:
    answered = {spelling.question for log in logs for spelling in log.spellings}
    labelled = set(labels.entries.values("question")) if labels else set()
    defined = set(reading.catalog.definitions) if reading.catalog else set()
    candidates = labelled or {question for question in answered if question is not None} or defined
    if len(candidates) == 1:
        return str(candidates.pop())
    unnamed_labels = labels is not None and bool((labels.entries.get("question") < 0).any())
    if len(candidates) > 1 and UNNAMED not in candidates and (None in answered) != unnamed_labels:
        sheet = labels if labels and unnamed_labels else logs[0]
        raise ClefError(
            f"its rows name no question, and there are several: {show_all(sorted(candidates))}. "
            f"Pass {option('field', {'question': 'NAME'})} for the field that names it, or "
            f"{option('field', {'question': ''})} if 'question' is a field of your own.",
            sheet.name,
        )
    return UNNAMED


def _by_id(sheets: Sequence[Sheet], reading: Reading) -> tuple[list[str], list[Ints]]:
    ids = np.array(list(chain.from_iterable(sheet.ids for sheet in sheets)), object)
    has_id = np.not_equal(ids, np.array(None))
    ends = np.cumsum([len(sheet.ids) for sheet in sheets])[:-1]
    for sheet, identified in zip(sheets, np.split(has_id, ends), strict=True):
        if (row := first_true(~identified & _rows_that_count(sheet, reading))) is not None:
            raise no_id(sheet, row)
    # Sorting once is quicker and smaller than a dict of every id.
    given: list[Any] = ids[has_id].tolist()
    order = np.flatnonzero(has_id)[sorted(range(len(given)), key=given.__getitem__)]
    ordered = ids[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    records = np.full(len(ids), -1)
    records[order] = np.cumsum(is_new) - 1
    return ordered[is_new].tolist(), np.split(records, ends)


def _rows_that_count(sheet: Sheet, reading: Reading) -> Any:
    """Unless a missing prediction is an error, a log's header or summary is passed over."""
    counts = np.full(len(sheet.ids), reading.missing == "error" or not isinstance(sheet, Log))
    counts[sheet.entries.get("row")] = True
    if isinstance(sheet, Log):
        counts[sheet.answers.columns.get("row")] = True
    return counts


def _by_order(sheets: Sequence[Sheet]) -> tuple[list[str], list[Ints]]:
    ids, records = zip(*map(_in_order, sheets), strict=True)
    for sheet, theirs in zip(sheets[1:], ids[1:], strict=True):
        if len(theirs) != len(ids[0]):
            found = f"{count(len(theirs), 'record')} here, {len(ids[0]):,} in {sheets[0].name}"
            raise ClefError(f"pairing records by their order needs equal counts: {found}.", sheet.name)
        if theirs != ids[0] and set(theirs) == set(ids[0]):
            first = next(place for place, name in enumerate(theirs) if name != ids[0][place])
            raise ClefError(
                f"it has the ids of {sheets[0].name} in another order: record {first + 1:,} is {show(theirs[first])} "
                f"here, and {show(ids[0][first])} there. Leave out {option('join', 'order')} to match them by id.",
                sheet.name,
            )
    return [f"#{place}" if name is None else name for place, name in enumerate(ids[0], 1)], list(records)


def _in_order(sheet: Sheet) -> tuple[list[str | None], Ints]:
    """Each row is a record, unless a record has a row for each question or repeat."""
    if None in sheet.ids or not (sheet.names_questions or "repeat" in sheet.rows):
        return sheet.ids, np.arange(len(sheet.ids))
    known: dict[str | None, int] = {}
    records = number(sheet.ids, known)
    return list(known), records
