"""Checking a record against its model. No array is read here beyond its header."""

import os
import re
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clef_cli.checkpoint.lm_head import LmHead
from clef_cli.checkpoint.model import Model
from clef_cli.choices import HalfFloat, Padding
from clef_cli.errors import ClefError, option, show
from clef_cli.files.arrays import Matrix, NpzMember, matrix_in_memory, open_matrices
from clef_cli.files.rows import Row
from clef_cli.files.sources import Fields, check_path
from clef_cli.forward.inputs import Floats, Ints
from clef_cli.jobs.job import Stamps
from clef_cli.schema.catalog import level_texts
from clef_cli.schema.fields import LABEL_FIELDS, RecordId, is_whole, mapping, pick, plain, record_id
from clef_cli.schema.hashes import tokens_hash
from clef_cli.schema.provenance import Provenance
from clef_cli.schema.questions import (
    MAX_OPTIONS,
    MAX_QUESTIONS,
    MAX_TOKENS,
    Question,
    check_limit,
    default_options,
    record_question_id,
    record_question_type,
)

RowRange = list[int]

_INPUT_IDS = re.compile(rb'"(?:input_)?ids"\s*:\s*\[')


class RecordQuestions(NamedTuple):
    questions: list[Question]
    question_spans: list[RowRange]
    option_spans: list[RowRange]  # of all questions, in order
    levels: dict[str, tuple[str, ...]]
    question_hashes: dict[str, str]  # by question id, of those that have one


def read_questions(listed: Any, rows: int, *, vectors: bool) -> RecordQuestions:
    """A record's `questions`, over `rows` hidden rows. With `vectors`, each span is the one row of a vector."""
    if not isinstance(listed, list | tuple) or not listed:
        raise ClefError(f"'questions' must be a list of at least one question, found {show(listed)}.")
    check_limit(len(listed), MAX_QUESTIONS, "questions")
    schema, seen = RecordQuestions([], [], [], {}, {}), set()
    for number, given in enumerate(listed, 1):
        identifier: str | int = number
        try:
            identifier = record_question_id(mapping(given, "a question"))
            if identifier in seen:
                raise ClefError("two questions have this id.")
            seen.add(identifier)
            _add_question(schema, identifier, given, rows, vectors)
        except ClefError as error:
            raise error.at(f"question {show(identifier)}") from None
    return schema


def _add_question(schema: RecordQuestions, identifier: str, fields: Fields, rows: int, vectors: bool) -> None:
    """Check one of a record's questions and its spans, and add it to `schema`."""
    question_type = record_question_type(fields)
    if question_type is None:
        raise ClefError("'question_type' is missing; it is noul, choice or score.")
    spans = plain(fields.get("option_spans"))
    if not isinstance(spans, list) or not spans:
        raise ClefError(f"'option_spans' must be a list of [start, end] pairs, found {show(spans)}.")
    check_limit(len(schema.option_spans) + len(spans), MAX_OPTIONS, "options")
    options = plain(fields.get("option_ids"))
    # A sysone record has no default, since sysone orders a noul's options the other way round.
    if options is None and question_type != "choice" and not vectors:
        options = list(default_options(question_type, len(spans)))
    if not isinstance(options, list):
        raise ClefError(f"'option_ids' must be a list with an id for each span, found {show(options)}.")
    if len(options) != len(spans):
        raise ClefError(f"there are {len(spans)} option spans, but {len(options)} option ids: {show(options)}.")
    can_be_cached = all(type(option) is str for option in options)  # strings only, since 1 == True
    check = _checked_question if can_be_cached else Question.checked
    question = check(identifier, question_type, tuple(options))

    schema.questions.append(question)
    if question_type == "score" and isinstance(levels := fields.get("criteria"), list) and len(levels) == len(spans):
        schema.levels[identifier] = level_texts(levels)
    if "question_hash" in fields and isinstance(fields["question_hash"], str):
        schema.question_hashes[identifier] = fields["question_hash"]
    schema.question_spans.append(_span(pick(fields, "question_span", "span"), rows, vectors, None))
    schema.option_spans.extend(
        [_span(span, rows, vectors, option) for span, option in zip(spans, question.options, strict=True)]
    )


_checked_question = lru_cache(maxsize=256)(Question.checked)


def _span(given: Any, rows: int, one_row: bool, option: str | None) -> RowRange:
    """Check a span of hidden rows. `option` names its option, or is None for the question's own span."""
    span = given if type(given) is list else plain(given)
    if isinstance(span, list) and len(span) == 2:
        start, end = span
        if not (type(start) is int and type(end) is int) and all(map(is_whole, span)):
            start, end = span = [int(start), int(end)]
        if type(start) is int and type(end) is int and 0 <= start < end <= rows and (end == start + 1 or not one_row):
            return span
    rule = f"0 <= start < end <= {rows}" + (", covering one row, as a sysone head reads vectors" if one_row else "")
    what, place = ("'question_span'", ()) if option is None else ("the span", (f"option {show(option)}",))
    raise ClefError(f"{what} must be whole numbers [start, end] with {rule}; found {show(given)}.", *place)


def refuse_too_many_ids(line: bytes) -> None:
    """Count a very long line's ids in its text, since parsing millions of them takes seconds."""
    if len(line) > 16 * MAX_TOKENS and (ids := _INPUT_IDS.search(line)):
        check_limit(line.count(b",", ids.end(), line.find(b"]", ids.end())) + 1, MAX_TOKENS, "tokens")


def read_token_ids(fields: Fields) -> Ints:
    """A record's `input_ids`, checked to be whole numbers within the limit."""
    ids = _unbatched(pick(fields, "input_ids", "ids"))
    if not isinstance(ids, list) or not ids:
        raise ClefError(f"'input_ids' must be a list with a token id for each hidden row, found {show(ids)}.")
    check_limit(len(ids), MAX_TOKENS, "tokens")
    try:
        if set(map(type, ids)) == {int}:
            return np.frombuffer(array("q", ids), np.int64)
    except OverflowError:
        pass
    if wrong := [value for value in ids if not is_whole(value)]:
        raise ClefError(f"'input_ids' must hold whole numbers, found {show(wrong[0])}.")
    return np.array(ids, np.int64)


def unpadded_length(given: Any, ids: int, rows: int) -> int:
    """How many tokens an `attention_mask` keeps, for a record with so many input ids and hidden rows."""
    mask = _unbatched(plain(given))
    kept = mask.count(1) if isinstance(mask, list) else 0
    if not kept or mask != [1] * kept + [0] * (len(mask) - kept):
        raise ClefError(
            "'attention_mask' must be ones and then zeros, as padding on the right gives. Save the states of the "
            f"tokens alone, with spans that count from the first. Found {show(mask)}."
        )
    if ids not in (kept, len(mask)) or rows not in (kept, len(mask)):
        raise ClefError(
            f"'attention_mask' keeps {kept} of {len(mask)} tokens, but there are {ids} input ids and {rows} rows."
        )
    return kept


def check_option_tokens(token_ids: Ints, schema: RecordQuestions, vocabulary: int | None) -> None:
    """Refuse an option's token that has no row in the lm_head.

    Other tokens are not looked up, so they may be placeholders.
    """
    outside = token_ids.view(np.uint64) >= (vocabulary or 1 << 63)  # as unsigned, a negative id is huge
    if not np.count_nonzero(outside):
        return
    options = ((question.id, option) for question in schema.questions for option in question.options)
    for (question, option_id), (start, end) in zip(options, schema.option_spans, strict=True):
        if outside[start:end].any():
            allowed = "negative" if vocabulary is None else f"outside the lm_head's rows, 0 to {vocabulary - 1}"
            raise ClefError(
                f"the token id {token_ids[start + outside[start:end].argmax()]} is {allowed}.",
                f"question {show(question)}",
                f"option {show(option_id)}",
            )


def _unbatched(values: Any) -> Any:
    """Remove a batch axis of length 1 from a list, as a tokenizer leaves it."""
    return values[0] if isinstance(values, list) and len(values) == 1 and isinstance(values[0], list) else values


class LmHeadRows(NamedTuple):
    """The tokens and spans from which a record's lexical vectors are computed.

    Only the part from the first option to the last is kept, so that records with the same questions compare equal and
    share the work.
    """

    lm_head: LmHead
    token_ids: bytes  # of int64
    spans: bytes  # of int64 [O, 2]

    def load(self) -> Floats:
        """Each option's mean lm_head row [O, H]."""
        return self.lm_head.means(
            np.frombuffer(self.token_ids, np.int64), np.frombuffer(self.spans, np.int64).reshape(-1, 2)
        )


class Record(NamedTuple):
    """A record that has been checked against its model. Its arrays are opened, but not yet read."""

    id: RecordId
    questions: list[Question]
    levels: Mapping[str, tuple[str, ...]]  # the texts of the score questions that give them
    question_spans: Ints  # [Q, 2]
    option_spans: Ints  # [O, 2]
    hidden: Matrix
    token_ids: Ints | None  # [T]; None for a head that reads no tokens, as is `lexical`
    lexical: Matrix | LmHeadRows | None
    input_tokens: int | None
    truncated: bool
    provenance: Provenance | None
    state_hash: str | None
    question_hashes: Mapping[str, str]  # by question id, of those that have one

    @property
    def files(self) -> Stamps:
        """The path and stamp of each of the record's array files, by which `--resume` sees that one changed."""
        return self.hidden.files + (self.lexical.files if isinstance(self.lexical, Matrix) else ())

    def without_bad_arrays(self) -> tuple["Record", ClefError | None]:
        """The record with zeros in place of any array whose values are bad, and the error that says so."""
        record, error = self, None
        try:
            if self.lexical is not None:
                self.lexical.load()
        except ClefError as found:
            record, error = record._replace(lexical=Matrix.zeros(len(self.option_spans), self.hidden.width)), found
        try:
            self.hidden.check()
        except ClefError as found:
            record, error = record._replace(hidden=Matrix.zeros(self.hidden.rows, self.hidden.width)), found
        return record, error


@dataclass(frozen=True)
class RecordReader:
    """Checks a row's fields against a model, and opens its arrays, to give a `Record`."""

    model: Model
    folder: Path  # that a record's paths start from
    hidden_dtype: HalfFloat | None = None
    padding: Padding | None = None

    def __call__(self, identifier: RecordId, fields: Fields) -> Record:
        token_ids = read_token_ids(fields) if self.model.architecture.reads_tokens else None
        source = fields.get("hidden")
        arrays = self._arrays(f"{identifier}.npy" if source is None else source, "hidden", "lexical")
        hidden = self._fitted(arrays["hidden"])
        if token_ids is not None:
            hidden = self._unpadded(hidden, len(token_ids), fields.get("attention_mask"))
            token_ids = token_ids[: hidden.rows]
        schema = read_questions(fields.get("questions"), hidden.rows, vectors=token_ids is None)
        spans = np.array(schema.question_spans + schema.option_spans, np.int64)
        question_spans, option_spans = spans[: len(schema.questions)], spans[len(schema.questions) :]
        lexical = None
        if token_ids is not None:
            lexical = self._lexical(fields, arrays.get("lexical"), token_ids, schema, option_spans)
        return Record(
            identifier,
            schema.questions,
            schema.levels,
            question_spans,
            option_spans,
            hidden,
            token_ids,
            lexical,
            _stated_tokens(fields) if token_ids is None else len(token_ids),
            fields.get("truncated") is True,
            Provenance.read(fields.get("provenance")),
            _state_hash(fields, token_ids),
            schema.question_hashes,
        )

    def _arrays(self, source: Any, *names: str) -> dict[str, Matrix]:
        """Open the arrays `names` from a path or from memory. Only the first has to be there."""
        if isinstance(source, str | os.PathLike):
            relative = os.fspath(check_path(source, "an array"))
            try:  # records get written on Windows and scored elsewhere
                return open_matrices(self.folder / relative.replace("\\", "/"), names, self.hidden_dtype)
            except ClefError as error:
                if not isinstance(error.__cause__, FileNotFoundError):
                    raise
                hint = f"Paths start in {self.folder.absolute()}; {option('hidden_dir')} changes that."
                raise ClefError(f"{error}. {hint}") from None
        if not hasattr(source, "shape"):
            raise ClefError(f"'{names[0]}' must be the path of an .npy or .npz file, found {show(source)}.")
        return {names[0]: matrix_in_memory(source, f"'{names[0]}'", self.hidden_dtype)}

    def _fitted(self, hidden: Matrix) -> Matrix:
        """Check that hidden states have the head's width, and no more rows than the limit."""
        check_limit(hidden.rows, MAX_TOKENS, "tokens")
        if hidden.width != self.model.hidden_size:
            raise ClefError(
                f"{hidden.name} has hidden size {hidden.width}, but the head reads {self.model.hidden_size}. "
                "Are the states from this head's backbone?"
            )
        return hidden

    def _unpadded(self, hidden: Matrix, ids: int, mask: Any) -> Matrix:
        """The hidden states without any padding, if they fit so many input ids."""
        if mask is None and isinstance(hidden.source, NpzMember):
            mask = hidden.source.sibling("attention_mask")
        rows = min(hidden.rows, ids) if self.padding == "right" else hidden.rows
        if mask is not None:
            rows = unpadded_length(mask, ids, rows)
        elif rows != ids:
            hint = (
                f" If the extra rows are padding at the end, pass {option('padding', 'right')}." if rows > ids else ""
            )
            raise ClefError(f"{hidden.name} has {rows} rows, but there are {ids} input ids.{hint}")
        return hidden if rows == hidden.rows else replace(hidden, rows=rows)

    def _lexical(
        self, fields: Fields, packed: Matrix | None, token_ids: Ints, schema: RecordQuestions, spans: Ints
    ) -> Matrix | LmHeadRows:
        """Choose where the options' lexical vectors come from.

        An lm_head that the user gave comes first, then the record's own array, then the model's lm_head.
        """
        given = fields.get("lexical")
        if self.model.given_lm_head or (given is None and packed is None):
            lm_head = self.model.lm_head()
            check_option_tokens(token_ids, schema, len(lm_head))
            first, last = min(schema.option_spans)[0], max(end for _, end in schema.option_spans)
            return LmHeadRows(lm_head, token_ids[first:last].tobytes(), (spans - first).tobytes())
        check_option_tokens(token_ids, schema, None)
        lexical = packed if packed is not None and given is None else self._arrays(given, "lexical")["lexical"]
        if (lexical.rows, lexical.width) != (len(spans), self.model.hidden_size):
            raise ClefError(
                f"{lexical.name} has shape [{lexical.rows}, {lexical.width}], but 'lexical' needs a row for each "
                f"option: [{len(spans)}, {self.model.hidden_size}]."
            )
        return lexical


def record_fields(row: Row) -> Fields:
    """Parse a record's row, after a quick refusal of one that has far too many tokens."""
    if isinstance(row.content, bytes):
        refuse_too_many_ids(row.content)
    return row.fields()


def identify(fields: Fields) -> RecordId:
    """The id of a row that is a record, rather than a line of one of the other files."""
    questions = fields.get("questions")
    if not isinstance(questions, list | tuple):
        if isinstance(questions, Mapping) or "state" in fields:
            raise ClefError(
                "this is a request (a state and questions), not a record with spans and hidden states. "
                "`clef extract` turns requests into records, and `clef predict` answers them."
            )
        if questions is None and "answers" in fields:
            raise ClefError("this is a prediction, not a record. `clef eval` and `clef compare` read predictions.")
        if questions is None and fields.keys() & set(LABEL_FIELDS):
            raise ClefError("these are labels, not a record. `clef eval` reads them, after the predictions.")
    if (identifier := record_id(fields)) is None:
        raise ClefError("the record has no 'id'.")
    return identifier


def _state_hash(fields: Fields, token_ids: Ints | None) -> str | None:
    """The record's own `state_hash`, or else a hash of its tokens."""
    given = fields.get("state_hash")
    if isinstance(given, str):
        return given
    return None if token_ids is None else tokens_hash(token_ids)


def _stated_tokens(fields: Fields) -> int | None:
    """A sysone record holds vectors and no ids, so only its `usage` can say how many tokens were read."""
    usage = fields.get("usage")
    tokens = usage.get("input_tokens") if isinstance(usage, Mapping) else None
    return int(tokens) if tokens is not None and is_whole(tokens) else None
