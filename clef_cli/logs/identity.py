"""Which rows of several files belong to the same record, and which question a row that names none is about."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from clef_cli.errors import ClefError, count, option, show, show_all
from clef_cli.logs import hints
from clef_cli.logs.reader import LogFile
from clef_cli.logs.settings import ReadSettings

UNNAMED = "answer"  # the question of rows that name none, unless the other files have just one


def identify_records(logs: Sequence[LogFile], labels: LogFile | None, settings: ReadSettings) -> list[str] | None:
    """Set each row's `record`. If that is its position, the result has the name of the record at each position.

    `labels` may be one of the `logs`.
    """
    files = [*logs, *([labels] if labels is not None and labels not in logs else [])]
    need_no_ids = labels in logs and all(log.labels and all(row.id is None for row in log.rows) for log in logs)
    if settings.join == "order" or need_no_ids:
        return _pair_by_order(files)
    for file in files:
        for row in chain(file.rows, file.filtered_rows):
            row.record = row.id
        _check_ids(file, settings)
    return None


def position_name(position: int) -> str:
    """What reports call a record that has no id."""
    return f"#{position + 1}"


def _check_ids(file: LogFile, settings: ReadSettings) -> None:
    """Every row needs an id. Where failures are allowed, one that has no answer or label may be a header."""
    may_have_headers = file.is_predictions and settings.missing != "error"
    rows = file.rows
    if may_have_headers:
        rows = [answer.row for answer in file.all_answers()]
        rows += [label.row for labels in file.labels for label in labels.values()]
    for row in rows:
        if row.id is None:
            raise hints.no_id(file, row)


def _pair_by_order(files: Sequence[LogFile]) -> list[str]:
    """Key every file's records by their position, for `--join order`, and return a name for each position.

    Files with different counts are refused, and so are files whose ids show that their order differs.
    """
    first, *others = files
    ids = _number_records(first)
    position_of = {identifier: position for position, identifier in enumerate(ids) if identifier is not None}
    for row in first.filtered_rows:
        row.record = position_of.get(row.id) if row.id is not None else None
    for file in others:
        their_ids = _number_records(file)
        if len(their_ids) != len(ids):
            found = f"{count(len(their_ids), 'record')} here, {len(ids):,} in {first.name}"
            raise ClefError(f"pairing records by their order needs equal counts: {found}.", file.name)
        for position, identifier in enumerate(their_ids):
            if identifier is not None and identifier in position_of and identifier != ids[position]:
                raise ClefError(
                    f"it has ids of {first.name} in another order: record {position + 1:,} is {show(identifier)} "
                    f"here, and {show(ids[position])} there. If equal ids are the same record, leave out "
                    f"{option('join', 'order')}. If the ids are unrelated, add {option('field', {'id': ''})}.",
                    file.name,
                )
    return [position_name(position) if identifier is None else identifier for position, identifier in enumerate(ids)]


def _number_records(file: LogFile) -> list[str | None]:
    """Give each row its record's position, and return the ids by position.

    Each row is a record, unless the file has a row for each question or repeat of an id.
    """
    has_parts = any(row.question is not None or row.repeat is not None for row in file.rows)
    if not has_parts or any(row.id is None for row in file.rows):
        for position, row in enumerate(file.rows):
            row.record = position
        return [row.id for row in file.rows]
    positions: dict[str | None, int] = {}
    for row in file.rows:
        row.record = positions.setdefault(row.id, len(positions))
    return list(positions)


def name_unnamed_question(logs: Sequence[LogFile], labels: LogFile | None, settings: ReadSettings) -> None:
    """Give a question to the answers and labels that name none: the only one that there is, or else `UNNAMED`."""
    answered = {question for log in logs for question in log.answered_questions}
    labelled = labels.labelled_questions if labels else set()
    defined = set(settings.catalog.definitions) if settings.catalog else set()
    candidates = (labelled - {None}) or (answered - {None}) or defined
    question = next(iter(candidates)) if len(candidates) == 1 else UNNAMED
    if len(candidates) > 1 and UNNAMED not in candidates and (None in answered) != (None in labelled):
        raise ClefError(
            f"its rows name no question, and there are several: {show_all(sorted(map(str, candidates)))}. "
            f"Pass {option('field', {'question': 'NAME'})} for the field that names it, or "
            f"{option('field', {'question': ''})} if 'question' is a field of your own.",
            (labels if labels and None in labelled else logs[0]).name,
        )
    for file in [*logs, *([labels] if labels else [])]:
        _check_named_questions(file)
        if None in file.answered_questions:
            for answer in file.all_answers():
                answer.question = question if answer.question is None else answer.question
        if None in file.answered_questions | file.labelled_questions or file.filtered_labels:
            for by_question in chain[dict[str | None, Any]](file.answers, file.labels, file.filtered_labels):
                if None in by_question:
                    by_question[question] = by_question.pop(None)


def _check_named_questions(file: LogFile) -> None:
    """Flat rows must all name their question, or none. If none does, a failed row's `question` is only prose."""
    if not file.names.used["question"] or all(row.question is None for row in file.rows):
        return
    if not any(answer.is_named_by_row for answer in file.all_answers()):
        for failure in file.failures:
            if failure.question == failure.row.question:
                failure.question = None
    for answer in file.all_answers():
        if answer.question is None:
            raise ClefError("it names no question, while other rows do.", *answer.row.place())
