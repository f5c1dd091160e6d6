"""Requests to records whose arrays are in memory. `extract` saves those records, and `predict` scores them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, option
from clef_cli.extraction.backbone import Backbone, Encoded
from clef_cli.extraction.requests import Request, RequestReader
from clef_cli.files.rows import Row
from clef_cli.files.sources import Fields
from clef_cli.jobs.job import digest
from clef_cli.schema.fields import record_place

RecordFields = dict[str, Any]

_ENCODED_FIELDS = ("hidden", "lexical", "input_ids", "questions", "usage", "truncated")
# Reading further ahead finds more prompts of like length, but all their states are held until they are in order.
_BATCHES_AHEAD = 8


@dataclass(frozen=True)
class _Pending:
    """A row on its way through the backbone."""

    row: Row
    request: Request
    prompt: Any
    tokens: int


class Encoder:
    """Call it with rows of requests. It gives each row's record, or its error, in the same order."""

    def __init__(self, reader: RequestReader, backbone: Backbone[Any], store: Dtype | None) -> None:
        self._reader, self._backbone = reader, backbone
        self._batch_tokens = backbone.batch_tokens
        provenance = backbone.provenance
        self.settings: Mapping[str, Any] = {
            "the backbone": provenance.backbone,
            "the adapter": provenance.adapter,
            "the tokenizer": provenance.tokenizer,
            "dtype": provenance.dtype,
            "store": store,
            "max_length": backbone.max_length,
        }

    def __call__(self, rows: Iterator[Row]) -> Iterator[tuple[Row, RecordFields | ClefError]]:
        """Read ahead a window of requests, so that prompts of similar length can share a batch."""
        window: list[_Pending] = []
        tokens = 0
        for row in rows:
            prepared = self._prepare(row)
            if isinstance(prepared, ClefError):
                yield from self._encode(window)
                yield row, prepared
                window, tokens = [], 0
                continue
            window.append(prepared)
            tokens += prepared.tokens
            if tokens >= self._batch_tokens * _BATCHES_AHEAD:
                yield from self._encode(window)
                window, tokens = [], 0
        yield from self._encode(window)

    def key(self, row: Row) -> str:
        """A digest of what the backbone sees of a row, and of its id. Labels and the user's columns are no part."""
        try:
            request = self._reader.read(row)
        except ClefError as error:
            return digest(str(error).encode())
        questions = [(asked.question, asked.instructions, asked.descriptions) for asked in request.questions]
        return digest(json.dumps([request.id, request.state, questions]).encode())

    def refresh(self, row: Row, record: Fields) -> RecordFields:
        """An earlier record with the row's `key`, brought up to date with its labels and columns."""
        return self._record(self._reader.read(row), record)

    def _prepare(self, row: Row) -> _Pending | ClefError:
        """Read a row's request and build its prompt, or give the error that prevents it."""
        try:
            request = self._reader.read(row)
        except ClefError as error:
            return error
        try:
            return _Pending(row, request, *self._backbone.prepare(request))
        except ClefError as error:
            return error.at(*record_place(row, request.id))

    def _encode(self, window: list[_Pending]) -> Iterator[tuple[Row, RecordFields | ClefError]]:
        """Run a window of prompts in batches of similar length, and give the results in input order."""
        results: dict[int, RecordFields | ClefError] = {}
        waiting = sorted(window, key=lambda pending: -pending.tokens)  # the longest first, to meet a limit early
        while waiting:
            size = self._batch_size(waiting)
            batch, waiting = waiting[:size], waiting[size:]
            for pending, result in zip(batch, self._run(batch), strict=True):
                results[pending.row.number] = (
                    result.at(*record_place(pending.row, pending.request.id))
                    if isinstance(result, ClefError)
                    else self._record(pending.request, vars(result))
                )
        return ((pending.row, results.pop(pending.row.number)) for pending in window)

    def _batch_size(self, waiting: list[_Pending]) -> int:
        """How many of the `waiting` prompts, longest first, go in the next batch.

        They must fit the budget once padded to the first one's length, and none may be more padding than tokens.
        """
        longest = waiting[0].tokens
        fitting = waiting[: max(1, self._batch_tokens // longest)]
        return sum(2 * pending.tokens >= longest for pending in fitting)

    def _run(self, batch: list[_Pending]) -> list[Encoded | ClefError]:
        """Run a batch.

        One that fails is run in halves, which finds the prompt at fault or a size that fits in memory.
        """
        try:
            return [*self._backbone.run([pending.prompt for pending in batch])]
        except MemoryError:
            if len(batch) == 1:
                problem = f"the backbone runs out of memory on these {batch[0].tokens:,} tokens."
                return [ClefError(f"{problem} Lower {option('max_length')}.")]
            self._batch_tokens = min(self._batch_tokens, len(batch) * batch[0].tokens // 2)
        except ClefError as error:
            if len(batch) == 1:
                return [error]
        half = len(batch) // 2  # outside `except`, whose traceback would keep the failed batch's memory
        return self._run(batch[:half]) + self._run(batch[half:])

    def _record(self, request: Request, encoded: Fields) -> RecordFields:
        """Join what the backbone gave with the request's id, hashes and labels, as a record's fields."""
        found = {name: encoded.get(name) for name in _ENCODED_FIELDS}
        present = {name: value for name, value in found.items() if value is not None and value is not False}
        pairs = zip(encoded["questions"], request.questions, strict=True)
        present["questions"] = [{**placed, "question_hash": asked.question_hash} for placed, asked in pairs]
        provenance = self._backbone.provenance.to_json()
        return {
            "id": request.id,
            **present,
            "state_hash": request.state_hash,
            "provenance": provenance,
            **request.carried,
        }
