"""Checking a record against its model. No array is read here beyond its header."""

import os
import re
from array import array
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from clef_cli.checkpoint.model import Model
from clef_cli.checkpoint.table import Table
from clef_cli.choices import HalfFloat, Padding
from clef_cli.errors import ClefError, show
from clef_cli.files.arrays import Matrix, held_matrix, open_matrices
from clef_cli.files.rows import Fields
from clef_cli.forward.inputs import Ints
from clef_cli.schema.fields import RecordId, is_whole, pick
from clef_cli.schema.questions import MAX_TOKENS, Question, check_limit
from clef_cli.scoring.spans import Schema, read_schema

_INPUT_IDS = re.compile(rb'"(?:input_)?ids"\s*:\s*\[')


@dataclass(frozen=True)
class TableRows:
    """The part of a record from its first option's tokens to its last's. Records of one schema have equal parts."""

    table: Table
    token_ids: bytes  # of int64
    spans: bytes  # of int64 [O, 2]


@dataclass(frozen=True)
class Record:
    id: RecordId
    questions: list[Question]
    question_spans: Ints  # [Q, 2]
    option_spans: Ints  # [O, 2]
    hidden: Matrix
    lexical: Matrix | TableRows | None  # None for a head that uses none


@dataclass(frozen=True)
class RecordReader:
    model: Model
    folder: Path  # that a record's paths start from
    hidden_dtype: HalfFloat | None = None
    padding: Padding | None = None

    def __call__(self, identifier: RecordId, fields: Fields) -> Record:
        reads_tokens = self.model.architecture.reads_tokens
        token_ids = _token_ids(fields) if reads_tokens else None
        arrays = self._arrays(self.hidden_source(identifier, fields), "hidden", "lexical")
        hidden = self._fitted(arrays["hidden"], token_ids)
        schema = read_schema(fields.get("questions"), hidden.rows, vectors=not reads_tokens)
        spans = np.array(schema.question_spans + schema.option_spans, np.int64)
        question_spans, option_spans = spans[: len(schema.questions)], spans[len(schema.questions) :]
        lexical = None
        if token_ids is not None:
            lexical = self._lexical(fields, arrays.get("lexical"), token_ids, schema, option_spans)
        return Record(identifier, schema.questions, question_spans, option_spans, hidden, lexical)

    def hidden_source(self, identifier: RecordId, fields: Fields) -> Any:
        hidden = fields.get("hidden")
        return f"{identifier}.npy" if hidden is None else hidden

    def path(self, given: str | os.PathLike[str]) -> Path:
        text = os.fspath(given)
        if "\0" in text:
            raise ClefError(f"{show(text)} is not a file name.")
        return self.folder / text.replace("\\", "/")  # records get written on Windows and scored elsewhere

    def _arrays(self, source: Any, *names: str) -> dict[str, Matrix]:
        if isinstance(source, str | os.PathLike):
            try:
                return open_matrices(self.path(source), names, self.hidden_dtype)
            except ClefError as error:
                if not isinstance(error.__cause__, FileNotFoundError):
                    raise
                raise ClefError(
                    f"{error}. Paths start in {self.folder.absolute()}; --hidden-dir changes that."
                ) from None
        if not hasattr(source, "shape"):
            raise ClefError(f"'{names[0]}' must be the path of an .npy or .npz file, found {show(source)}.")
        return {names[0]: held_matrix(source, f"'{names[0]}'", self.hidden_dtype)}

    def _fitted(self, hidden: Matrix, token_ids: Ints | None) -> Matrix:
        """The hidden states, if they fit the head and the ids, without any padding."""
        check_limit(hidden.rows, MAX_TOKENS, "tokens")
        if hidden.width != self.model.hidden_size:
            raise ClefError(
                f"{hidden.name} has hidden size {hidden.width}, but the head reads {self.model.hidden_size}. "
                "Are the states from this head's backbone?"
            )
        if token_ids is None or hidden.rows == len(token_ids):
            return hidden
        padded = hidden.rows > len(token_ids)
        if padded and self.padding == "right":
            return replace(hidden, rows=len(token_ids))
        hint = " If the extra rows are padding at the end, pass --padding right." if padded else ""
        raise ClefError(f"{hidden.name} has {hidden.rows} rows, but there are {len(token_ids)} input ids.{hint}")

    def _lexical(
        self, fields: Fields, packed: Matrix | None, token_ids: Ints, schema: Schema, spans: Ints
    ) -> Matrix | TableRows:
        given = fields.get("lexical")
        if self.model.given_table or (given is None and packed is None):
            table = self.model.table()
            _check_option_tokens(token_ids, schema, table.stored.shape[0])
            first = spans.min()
            return TableRows(table, token_ids[first : spans.max()].tobytes(), (spans - first).tobytes())
        _check_option_tokens(token_ids, schema, None)
        lexical = packed if packed is not None and given is None else self._arrays(given, "lexical")["lexical"]
        if (lexical.rows, lexical.width) != (len(spans), self.model.hidden_size):
            raise ClefError(
                f"{lexical.name} has shape [{lexical.rows}, {lexical.width}], but 'lexical' needs a row for each "
                f"option: [{len(spans)}, {self.model.hidden_size}]."
            )
        return lexical


def refuse_too_many_ids(line: bytes) -> None:
    """Count a very long line's ids in its text, since parsing millions of them takes seconds."""
    if len(line) > 16 * MAX_TOKENS and (ids := _INPUT_IDS.search(line)):
        check_limit(line.count(b",", ids.end(), line.find(b"]", ids.end())) + 1, MAX_TOKENS, "tokens")


def _token_ids(fields: Fields) -> Ints:
    ids = pick(fields, "input_ids", "ids")
    if isinstance(ids, list) and len(ids) == 1 and isinstance(ids[0], list):  # a batch of one
        ids = ids[0]
    if not isinstance(ids, list) or not ids:
        raise ClefError(f"'input_ids' must be a list with a token id for each hidden row, found {show(ids)}.")
    check_limit(len(ids), MAX_TOKENS, "tokens")
    try:
        return np.frombuffer(array("q", ids), np.int64)
    except (TypeError, OverflowError):
        for wrong in (value for value in ids if not is_whole(value)):
            raise ClefError(f"'input_ids' must hold whole numbers, found {show(wrong)}.") from None
        return np.array(ids, np.int64)


def _check_option_tokens(token_ids: Ints, schema: Schema, vocabulary: int | None) -> None:
    """Only the ids in option spans are looked up, so placeholders elsewhere do no harm."""
    outside = token_ids.view(np.uint64) >= (vocabulary or 1 << 63)  # as unsigned, a negative id is huge
    if not outside.any():
        return
    options = ((question.id, option) for question in schema.questions for option in question.options)
    for (question, option), (start, end) in zip(options, schema.option_spans, strict=True):
        if outside[start:end].any():
            allowed = "negative" if vocabulary is None else f"outside the table's rows, 0 to {vocabulary - 1}"
            raise ClefError(
                f"the token id {token_ids[start + outside[start:end].argmax()]} is {allowed}.",
                f"question {show(question)}",
                f"option {show(option)}",
            )
