"""A file of predictions: a sheet that also has answers."""

from dataclasses import replace
from itertools import compress, groupby, repeat
from typing import Any

import numpy as np

from clef_cli.errors import ClefError
from clef_cli.evaluation.reading.forms import AnswerRows, answer_rows, failures, unwrapped
from clef_cli.evaluation.reading.predictions import Spelling, WrittenAnswers
from clef_cli.evaluation.reading.reading_settings import Reading, Wanted
from clef_cli.evaluation.reading.sheets import Sheet
from clef_cli.files.rows import Source
from clef_cli.schema.fields import is_whole, loose
from clef_cli.schema.frames import Frame, Values
from clef_cli.schema.labels import Known, LabelReader, check_spelling
from clef_cli.schema.provenance import Origin
from clef_cli.schema.roles import ROLES
from clef_cli.schema.values import as_truth, without_point


class Log(Sheet):
    carries_answers = True

    def __init__(
        self, source: Source, role: str, reading: Reading, known: Known, wanted: Wanted, *, with_labels: bool
    ) -> None:
        super().__init__(source, role, reading, known, wanted)
        self.label_reader = LabelReader(self.roles, known, by_column=False) if with_labels else None
        self.answers = WrittenAnswers(self.roles)
        self.spellings: list[Spelling] = []
        self.origins: set[Origin] = set()
        self.tested: set[str] = set()  # the fields of --where that some row has
        self.left_out: set[tuple[str, str | None]] = set()  # the ids, and flat rows' questions, that --where dropped

    def _unwrapped(self, frame: Frame) -> Frame:
        return replace(frame, rows=list(map(unwrapped, frame.rows))) if "result" in frame.names else frame

    def _kept(self, frame: Frame, ids: Values, questions: Values | None) -> list[int] | None:
        if not self.reading.conditions:
            return None
        keep, failed = np.ones(len(frame), bool), list(failures(frame))
        for key, allowed in self.reading.conditions.items():
            values = frame.peek(key)
            self.tested |= {key} if values else set()
            texts = frame.texts(values) if values else [None] * len(frame)
            accepted = {text for text in set(texts) if _comparable(text or "") in map(_comparable, allowed)}
            matches = np.array([text in accepted for text in texts])
            # A failure often lacks the fields of a response. To drop it for that would hide a missing prediction.
            matches[[row for row in failed if texts[row] is None]] = True
            keep &= matches
        self.left_out.update(compress(zip(ids, questions or repeat(None), strict=False), ~keep))
        return list(compress(range(len(frame)), keep))

    def _add_answers(self, frame: Frame, questions: Values | None) -> Values | None:
        failed, labels = failures(frame), None
        self.answers.reasons |= {self.rows.size + row: reason for row, reason in failed.items()}
        for found in answer_rows(frame, self.roles, questions, self.known.questions):
            self.answers.add(found, self.rows.size, failed)
            if self.label_reader is not None and not found.are_flat:
                labels = self._labels_inside(found, labels, len(frame))
        for spelling in map(Spelling._make, self.answers.columns.values("spelling", start=len(self.spellings))):
            self.spellings.append(spelling)
            self.known.questions.update([] if spelling.question is None else [spelling.question])
            self.known.options.update(spelling.probabilities or spelling.logits or spelling.options or ())
        self._add_origins(frame)
        if truncated := frame.column("truncated"):
            self.rows.put("truncated", np.array([as_truth(value, frame.is_table) is True for value in truncated]))
        if tokens := frame.get("usage.input_tokens"):
            counts = [n if type(n) is int and 0 <= n < 1 << 53 else _token_count(n) for n in tokens]
            self.rows.put("input_tokens", np.array(counts, np.int64))
        return labels

    def _labels_inside(self, found: AnswerRows, labels: Values | None, size: int) -> Values | None:
        """Add the labels that stand inside some answers to those of their rows."""
        if "label" not in self.roles.chosen:
            check_spelling(found.frame, ROLES["label"] + ("label",))
        for key in self.roles.names(found.frame, "label"):
            if values := found.frame.get(key):
                labels = labels or [None] * size
                given = zip(found.rows, found.questions, found.frame.objects(values), strict=True)
                for row, question, label in compress(given, found.frame.has(key)):
                    labels[row] = labels[row] or {}
                    labels[row][question] = label
        return labels

    def _add_origins(self, frame: Frame) -> None:
        keys, row = [key for key in Origin._fields if key in frame.names], 0
        for parts, same in groupby(zip(*(frame.column(key) or () for key in keys), strict=True)):
            try:
                self.origins.add(Origin.read(dict(zip(keys, parts, strict=True))))
            except ClefError as error:
                raise error.at(*frame.place(row)) from None
            row += len(list(same))


def _comparable(text: str) -> str:
    """Text in which TRUE is true and 3.0 is 3, as a spreadsheet and a data frame write them."""
    return loose(text) if loose(text) in ("true", "false") else without_point(text)


def _token_count(value: Any) -> int:
    number = float(value) if isinstance(value, str) and without_point(value).isdecimal() else value
    return int(number) if is_whole(number) and number >= 0 else -1
