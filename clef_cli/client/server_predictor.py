"""The job behind `predict --url`: requests in, a server's answers out, several at a time."""

from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, NamedTuple

import orjson

from clef_cli.client import wire
from clef_cli.client.transport import FatalError, Poster, Reply
from clef_cli.errors import ClefError, option, show
from clef_cli.extraction.requests import Request, RequestReader
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Job, Outcome, digest, encode_line


class _Answered(NamedTuple):
    row: Row
    request: Request
    reply: Reply


class ServerPredictor(Job):
    """The job behind `predict --url`."""

    kept_journal = ".journal"  # answers may cost money, so resuming a finished output asks only for what is new

    def __init__(self, reader: RequestReader, poster: Poster, model: str | None, *, keep_going: bool) -> None:
        self.reader, self.poster, self.model, self.keep_going = reader, poster, model, keep_going
        self._stopped_by: list[ClefError] = []
        self._served_models: list[str | None] = []  # the server's name for its model, once any answer has shown it

    @property
    def settings(self) -> Mapping[str, Any]:
        # A digest, since a URL may hold a secret.
        return {"url": digest(str(self.poster.endpoint.url).encode()), "model": self.model}

    def key(self, row: Row) -> str:
        """A digest of the id and of what is sent, so that a mended label costs no new request."""
        try:
            request = self.reader.read(row)
            return digest(encode_line(request.id) + wire.request_body(request, None))
        except ClefError:
            return super().key(row)

    def continue_from(self, line: bytes) -> None:
        """Take the server's model from a saved answer, so that new answers must come from the same one."""
        self._served_models = [_model_of(line)]

    def outlasts_fresh_start(self, line: bytes) -> bool:
        """Keep an answer from before a fresh start only if it names the same model.

        People often start afresh because they have changed the server's model.
        """
        return _model_of(line) is not None and _model_of(line) in self._served_models

    def reuse(self, row: Row, line: bytes) -> bytes | None:
        """Keep a saved answer only if it is from the server's present model."""
        return line if _model_of(line) in self._served_models else None

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        """Send the requests, several at a time, and yield the outcomes as they arrive.

        After an error that ends the job, nothing more is sent, but the replies on their way are still yielded. The
        workers only post, and each has its next request waiting, so no connection idles while a reply is checked.
        """
        pool = ThreadPoolExecutor(self.poster.concurrency, "clef-request")
        pending: set[Future[_Answered | Outcome | None]] = set()
        try:
            while True:
                room = 0 if self._stopped_by else 2 * self.poster.concurrency - len(pending)
                pending.update(pool.submit(self._ask, row, self._read(row)) for row in islice(rows, room))
                if not pending:
                    break
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                for result in map(Future.result, done):
                    outcome = self._check(*result) if isinstance(result, _Answered) else result
                    if outcome is not None:
                        yield outcome
        finally:
            if pending:  # the caller has gone
                self.poster.stopped.set()
            pool.shutdown(wait=False)
        if self._stopped_by:
            raise self._stopped_by[0]

    def _read(self, row: Row) -> Request | ClefError:
        """A row's request, or its error."""
        try:
            return self.reader.read(row)
        except ClefError as error:
            return error

    def _ask(self, row: Row, request: Request | ClefError) -> _Answered | Outcome | None:
        """Post one request, on a worker thread. None if the job has stopped."""
        if self.poster.stopped.is_set():
            return None
        if isinstance(request, ClefError):
            return self._fail(Outcome(row, None, request), fatal=False)
        try:
            return _Answered(row, request, self.poster.post(wire.request_body(request, self.model)))
        except ClefError as error:
            return self._fail(Outcome.failed(row, request.id, error), fatal=isinstance(error, FatalError))

    def _check(self, row: Row, request: Request, reply: Reply) -> Outcome | None:
        """Check a reply, and turn it into an outcome."""
        try:
            line = wire.prediction(request, reply, self.poster.endpoint)
            self._check_same_model(line.get("model"))
            return Outcome.done(row, line)
        except ClefError as error:
            return self._fail(Outcome.failed(row, request.id, error), fatal=isinstance(error, FatalError))

    def _check_same_model(self, model: str | None) -> None:
        """Stop the job if a reply names another model than the earlier replies did."""
        if not self._served_models:
            self._served_models = [model]
        if model not in self._served_models:
            raise FatalError(
                f"the server's model is now {show(model)}, but the earlier answers are from "
                f"{show(self._served_models[0])}. Serve that one again and pass {option('resume', True)}, or run "
                "without it to start over."
            )

    def _fail(self, outcome: Outcome, *, fatal: bool) -> Outcome | None:
        """The outcome to report under `keep_going`; else None, and the job stops with its error."""
        assert isinstance(outcome.result, ClefError)
        if self.keep_going and not fatal and not self._stopped_by:
            return outcome
        self._stopped_by.append(outcome.result)
        self.poster.stopped.set()
        return None


def _model_of(line: bytes) -> str | None:
    """The server's name for its model, from a saved line."""
    model: str | None = orjson.loads(line).get("model")
    return model
