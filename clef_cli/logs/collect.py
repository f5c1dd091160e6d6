"""From the joined answers, which are Python objects, to columns in the order of `Answers`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from clef_cli.errors import ClefError, option, show
from clef_cli.logs.answer_columns import AnswerColumns
from clef_cli.logs.log_rows import LogRow, RecordKey
from clef_cli.logs.predictions import Answer
from clef_cli.logs.question_options import ResolvedFormat
from clef_cli.logs.reader import LogFile
from clef_cli.logs.targets import Target
from clef_cli.ragged import Ints
from clef_cli.schema.answers import Categories, Column

Value = TypeVar("Value", bound=Hashable)


class AnswerOrder:
    """Sorts a run's answers by record, question and repeat, so that no result depends on the order of a file's lines.

    Attributes:
        records: The distinct records, sorted.
        record_ids: Their names.
        record: Each sorted answer's place [N] among them.
        repeat: Each sorted answer's repeat, if there are any.
    """

    def __init__(self, answers: Sequence[Answer], names_by_position: list[str] | None, has_repeats: bool) -> None:
        self.records, record = _sorted_codes([answer.row.record for answer in answers])
        _, question = _sorted_codes([answer.question for answer in answers])
        repeat_names, repeat = _sorted_codes([answer.row.repeat for answer in answers] if has_repeats else [])
        self.indices = np.lexsort((repeat, question, record) if repeat_names else (question, record))
        self.record = record[self.indices]
        self.repeat = Column(repeat_names, repeat[self.indices]) if repeat_names else None
        if names_by_position is None:
            self.record_ids = list(map(str, self.records))
        else:
            self.record_ids = [names_by_position[int(position)] for position in self.records]


def collect_columns(
    log: LogFile, answers: Sequence[Answer], order: AnswerOrder, labels: LogFile | None
) -> AnswerColumns:
    """One run's answers, sorted by `order`."""
    indices = order.indices
    formats, format_codes = _codes([answer.resolved for answer in answers])
    targets, target_codes = _target_codes([answer.target for answer in answers], formats)

    def of_rows(role: str, value: Callable[[LogRow], Any], absent: Any) -> NDArray[Any]:
        """Something that each answer's row says, if any row has the field for it."""
        if role not in log.names.columns.values():
            return np.broadcast_to(absent, len(answers))
        return np.array([value(answer.row) for answer in answers])[indices]

    return AnswerColumns(
        name=log.name,
        origins=sorted(filter(any, log.origins), key=repr),
        record_ids=order.record_ids,
        formats=formats,
        targets=targets,
        numbers=np.frombuffer(log.numbers),
        record=order.record,
        format=format_codes[indices],
        target=target_codes[indices],
        start=np.array([answer.start for answer in answers], np.int64)[indices],
        truncated=of_rows("truncated", lambda row: row.truncated, False),
        input_tokens=of_rows("usage", lambda row: row.input_tokens, -1),
        repeat=order.repeat,
        own={name: column.take(indices) for name, column in _own_columns(log, answers, labels).items()},
        hashes={name: column.take(indices) for name, column in _hash_columns(log, answers).items()},
        place_of=lambda row: answers[indices[row]].row.place(answers[indices[row]].question),
    )


def collect_categories(file: LogFile, order: AnswerOrder) -> Categories:
    """Each record's category, on which all its rows in a file must agree."""
    category_of: dict[RecordKey | None, str] = {}
    for row in file.rows:
        if row.category is not None and row.record is not None:
            first = category_of.setdefault(row.record, row.category)
            if first != row.category:
                raise ClefError(
                    f"its category is {show(row.category)}, but {show(first)} on another row of the record. To slice "
                    f"by it, pass {option('field', {'category': ''})} and {option('by')}.",
                    *row.place(),
                )
    return Categories(*_sorted_codes(list(map(category_of.get, order.records))))


def _hash_columns(log: LogFile, answers: Sequence[Answer]) -> dict[str, Column]:
    """A column for each kind of hash that any of the predictions has."""
    texts = {}
    for name in {"state_hash", "fitted_on"} & set(log.names.columns.values()):
        texts[name] = [getattr(answer.row, name) for answer in answers]
    if any(written.question_hash for written in log.formats):
        texts["question_hash"] = [answer.format.question_hash for answer in answers]
    return {name: Column(*_codes(values)) for name, values in texts.items()}


def _own_columns(log: LogFile, answers: Sequence[Answer], labels: LogFile | None) -> dict[str, Column]:
    """A column for each of the user's fields that was asked for.

    A label's row wins over the prediction's, unless the labels come from another run, whose fields describe that run.
    """
    if not log.own_names and not (labels and labels.own_names):
        return {}
    sources = [(log, [answer.row for answer in answers])]
    if labels is not None:
        row_of_record = {row.record: row for row in labels.rows}
        empty = LogRow(labels.name)
        rows = [one.label.row if one.label else row_of_record.get(one.row.record, empty) for one in answers]
        # Where the labels come from a run, its own fields, such as its latency, are only a fallback.
        sources.insert(1 if labels.is_predictions else 0, (labels, rows))
    columns = {}
    for name in dict.fromkeys(name for file, _ in sources for name in file.own_names):
        texts: list[str | None] = [None] * len(answers)
        for rows in [rows for file, rows in sources if name in file.own_names]:
            texts = [
                row.own.get(name) if text is None and row.own else text for text, row in zip(texts, rows, strict=True)
            ]
        columns[name] = Column(*_sorted_codes(texts))
    return columns


def _target_codes(targets: Iterable[Target | None], formats: list[ResolvedFormat]) -> tuple[list[Target], Ints]:
    """A list of targets, and each answer's place in it; -1 for none. It starts with each option's hard target."""
    listed: list[Target] = list(range(max(len(resolved.question.options) for resolved in formats)))
    codes = []
    for target in targets:
        if isinstance(target, dict):
            codes.append(len(listed))
            listed.append(target)
        else:
            codes.append(-1 if target is None else target)
    return listed, np.array(codes, np.int64)


def _codes(values: Sequence[Value | None]) -> tuple[list[Value], Ints]:
    """The distinct values, and each value's place among them; -1 for None."""
    distinct = [value for value in dict.fromkeys(values) if value is not None]
    return distinct, _places(values, distinct)


def _sorted_codes(values: Sequence[Value | None]) -> tuple[list[Value], Ints]:
    """The distinct values in order, and each value's place among them; -1 for None."""
    distinct: list[Value] = sorted(value for value in dict.fromkeys(values) if value is not None)  # type: ignore[type-var]
    return distinct, _places(values, distinct)


def _places(values: Sequence[Value | None], distinct: list[Value]) -> Ints:
    place_of: dict[Value | None, int] = {value: place for place, value in enumerate(distinct)}
    place_of[None] = -1
    return np.fromiter(map(place_of.__getitem__, values), np.int64, len(values))
