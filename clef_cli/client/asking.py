"""The job behind `predict --url`: requests in, a server's answers out, several at a time."""

from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any

import orjson

from clef_cli.client import wire
from clef_cli.client.posting import FatalError, Poster
from clef_cli.errors import ClefError, option, show, show_all
from clef_cli.extraction.requests import Request, RequestReader
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Job, Outcome, digest, encode_line


class Asker(Job):
    kept_journal = ".journal"  # answers may cost money, so resuming a finished output asks only for what is new

    def __init__(self, reader: RequestReader, poster: Poster, model: str | None, *, keep_going: bool) -> None:
        self.reader, self.poster, self.model, self.keep_going = reader, poster, model, keep_going
        self._stopped_by: list[ClefError] = []
        self._earlier_models: frozenset[str | None] = frozenset()  # the server's names, in the lines that are kept

    @property
    def settings(self) -> Mapping[str, Any]:
        # A digest, since a URL may hold a secret.
        return {"url": digest(str(self.poster.endpoint.url).encode()), "model": self.model}

    def key(self, row: Row) -> str:
        """Only the id and what is sent count, so a mended label costs no request."""
        try:
            request = self.reader.read(row)
            return digest(encode_line(request.id) + wire.request_body(request, None))
        except ClefError:
            return super().key(row)

    def reuse(self, row: Row, line: bytes) -> bytes:
        self._earlier_models |= {orjson.loads(line).get("model")}
        return line

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        """After an error that ends the job, nothing more is sent, but the replies on their way are still yielded."""
        pool = ThreadPoolExecutor(self.poster.concurrency, "clef-request")
        in_flight: set[Future[Outcome | None]] = set()
        try:
            while True:
                room = 0 if self._stopped_by else self.poster.concurrency - len(in_flight)
                in_flight.update(pool.submit(self._ask, row, self._read(row)) for row in islice(rows, room))
                if not in_flight:
                    break
                done, in_flight = wait(in_flight, return_when=FIRST_COMPLETED)
                yield from filter(None, (future.result() for future in done))
        finally:
            if in_flight:  # the caller has gone
                self.poster.stopped.set()
            pool.shutdown(wait=False)
        if self._stopped_by:
            raise self._stopped_by[0]

    def _read(self, row: Row) -> Request | ClefError:
        try:
            return self.reader.read(row)
        except ClefError as error:
            return error

    def _ask(self, row: Row, request: Request | ClefError) -> Outcome | None:
        if isinstance(request, ClefError):
            return self._fail(Outcome(row, None, request), fatal=False)
        try:
            reply = self.poster.post(wire.request_body(request, self.model))
            line = wire.prediction(request, reply, self.poster.endpoint)
            self._check_same_model(line.get("model"))
            return Outcome.done(row, line)
        except ClefError as error:
            return self._fail(Outcome.failed(row, request.id, error), fatal=isinstance(error, FatalError))

    def _check_same_model(self, model: str | None) -> None:
        """People serve one quantisation after another at the same URL."""
        if self._earlier_models and model not in self._earlier_models:
            raise FatalError(
                f"cannot resume: the server's model is now {show(model)}, but the earlier answers are from "
                f"{show_all(self._earlier_models)}. Run without {option('resume', True)} to start over."
            )

    def _fail(self, outcome: Outcome, *, fatal: bool) -> Outcome | None:
        assert isinstance(outcome.result, ClefError)
        if self.keep_going and not fatal and not self._stopped_by:
            return outcome
        self._stopped_by.append(outcome.result)
        self.poster.stopped.set()
        return None
