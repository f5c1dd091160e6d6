"""Posting a body to a server and getting its reply: connections, proxies, certificates, retries and limits."""

import random
import ssl
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, NamedTuple

import httpx

from clef_cli.client.endpoint import KEY_VARIABLE, Endpoint
from clef_cli.errors import ClefError, first_line, option
from clef_cli.version import __version__

_OTHER_OPEN_FILES = 64  # for the input, the output, name lookups and whatever a calling program has open
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # a small compressed reply could unpack to any size
    "Content-Type": "application/json",
    "User-Agent": f"clef/{__version__}",
}

TRIES = 5
FIRST_WAIT = 0.5  # seconds; it doubles with each try
LONGEST_WAIT = 300
MAX_REPLY_BYTES = 16 << 20

_SHOWN_CHARACTERS = 400
_CHECK_KEY = f"Check {KEY_VARIABLE}."
_CHECK_URL = "Check the URL's path, and the model's name."
# The statuses that every other request would get too, with what to do about them.
_FATAL = {401: _CHECK_KEY, 402: "Check the account's credit.", 403: _CHECK_KEY, 404: _CHECK_URL, 405: _CHECK_URL}
# 501 is llama.cpp's lasting answer for a model that is not a decision model.
_RETRIED = {408, 429, *range(500, 600)} - {501}


class _Connection:
    """One HTTP connection whose timeout covers the whole reply.

    httpx times each read alone, so a reply that trickles in would never time out. Here the reads share a deadline.
    """

    def __init__(self, client: httpx.Client, timeout: float) -> None:
        self._client, self._timeout, self._deadline = client, timeout, 0.0

    def post(self, url: httpx.URL, body: bytes) -> AbstractContextManager[httpx.Response]:
        self._deadline = time.monotonic() + self._timeout
        return self._client.stream("POST", url, content=body, extensions={"trace": self._on_event})

    def _on_event(self, event: str, details: dict[str, Any]) -> None:
        """Wrap a new socket's `read`, so that it keeps to the deadline."""
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            stream = details["return_value"]
            stream.read = partial(self._read, stream.read)

    def _read(self, read: Callable[[int, float], bytes], max_bytes: int, timeout: object = None) -> bytes:
        """Read from the socket, for no longer than the time that is left."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise httpx.ReadTimeout("timed out")
        return read(max_bytes, left)


class Connections:
    """A client for each request in flight.

    One shared client scans its whole pool for every request, which with 64 connections doubled the processor time.
    """

    def __init__(self, endpoint: Endpoint, timeout: float, count: int) -> None:
        _allow_open_files(count)
        self._url, opened = endpoint.url, ExitStack()
        weakref.finalize(self, opened.close)
        try:
            certificates = httpx.create_ssl_context()
            clients = [opened.enter_context(_client(endpoint, timeout, certificates)) for _ in range(count)]
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise ClefError(f"cannot use the environment's proxy or certificates: {first_line(error)}") from None
        self._idle = [_Connection(client, timeout) for client in clients]

    @contextmanager
    def post(self, body: bytes) -> Iterator[httpx.Response]:
        """A response whose body is still to be read. The timeout covers all of it."""
        connection = self._idle.pop()
        try:
            with connection.post(self._url, body) as response:
                yield response
        finally:
            self._idle.append(connection)


def _allow_open_files(connections: int) -> None:
    """Raise the limit on open files to fit the connections, or refuse.

    macOS allows only 256 unless a process asks for more.
    """
    if sys.platform == "win32":
        return
    import resource

    needed = connections + _OTHER_OPEN_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < needed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        except (OSError, ValueError):
            raise ClefError(
                f"{option('concurrency', connections)} needs {needed} open files, but this process may have only "
                f"{hard}. Lower it, or raise the limit with `ulimit -n`."
            ) from None


def _client(endpoint: Endpoint, timeout: float, certificates: ssl.SSLContext) -> httpx.Client:
    """An HTTP client that sends the key, follows no redirect, and uses no proxy for loopback."""
    return httpx.Client(
        headers=_HEADERS | ({"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}),
        timeout=timeout,
        follow_redirects=False,
        event_hooks={"response": [_set_location_aside]},
        verify=certificates,
        trust_env=not endpoint.is_loopback,  # a proxy can read plain HTTP, key and all
    )


def _set_location_aside(response: httpx.Response) -> None:
    """Hide the Location header from httpx.

    httpx parses it even when it follows no redirect, and a malformed one can raise an error of any type.
    """
    response.extensions["location"] = response.headers.pop("Location", None)


class FatalError(ClefError):
    """No other request would fare better, so the job stops even under `keep_going`."""


class _RetryableError(ClefError):
    """Another try may succeed."""


class Reply(NamedTuple):
    body: bytes
    seconds: float  # of the try that succeeded


class Poster:
    """Posts to one endpoint, from up to `concurrency` threads at once."""

    def __init__(self, endpoint: Endpoint, timeout: float, concurrency: int) -> None:
        self.endpoint, self.timeout, self.concurrency = endpoint, timeout, concurrency
        self.stopped = threading.Event()  # once it is set, nothing is tried again
        self._paused_until = 0.0  # one Retry-After holds every thread back
        self._connections = Connections(endpoint, timeout, concurrency)

    def post(self, body: bytes) -> Reply:
        """Post a body, trying again with growing waits after errors that may pass."""
        for number in range(TRIES):
            # The random part keeps threads that failed together from trying again together.
            self._wait(FIRST_WAIT * 2 ** (number - 1) * random.uniform(0.75, 1) if number else 0)
            try:
                return self._try(body)
            except (_RetryableError, httpx.HTTPError) as error:
                last = error
        raise self._after_last_try(last)

    def _wait(self, seconds: float) -> None:
        """Wait for `seconds`, or for as long as a server's Retry-After asked, unless the job is stopped."""
        end = time.monotonic() + seconds
        while (left := max(end, self._paused_until) - time.monotonic()) > 0:
            if self.stopped.wait(left):
                raise ClefError("the job was stopped.")

    def _try(self, body: bytes) -> Reply:
        """Post once, and give the reply or raise the error for its status."""
        start = time.monotonic()
        with self._connections.post(body) as response:
            content = _read(response)
        if not response.is_success:
            raise self._refusal(response, content)
        if len(content) > MAX_REPLY_BYTES:
            raise ClefError(f"the server's reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB.")
        return Reply(content, time.monotonic() - start)

    def _refusal(self, response: httpx.Response, content: bytes) -> ClefError:
        """The error for an HTTP status. Its type says whether to try again, fail the request, or stop the job."""
        status = response.status_code
        said = f"{self.endpoint} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if response.is_redirect and (location := response.extensions["location"]):
            target = self.endpoint.quote(location.partition("?")[0][:_SHOWN_CHARACTERS])
            return FatalError(f"{said}, to {target}. Redirects are not followed; give that URL if you trust it.")
        said += f": {self.endpoint.quote(excerpt(content))}" if content.strip() else ""
        if status in _FATAL:
            return FatalError(f"{said}. {_FATAL[status]}")
        if status not in _RETRIED:
            return ClefError(f"{said}.")
        pause = _retry_after(response.headers.get("Retry-After", ""))
        if pause > LONGEST_WAIT:
            return FatalError(f"{said}. It asks for a wait of {pause:,.0f} s, over the limit of {LONGEST_WAIT} s.")
        self._paused_until = max(self._paused_until, time.monotonic() + pause)
        return _RetryableError(said)

    def _after_last_try(self, error: Exception) -> ClefError:
        """The error to report once every try has failed. A server that cannot be reached stops the job."""
        cause, tries = self.endpoint.quote(first_line(error)), f"Gave up after {TRIES} tries."
        match error:
            case httpx.ConnectError() | httpx.ConnectTimeout() | httpx.ProxyError():
                return FatalError(f"cannot connect to {self.endpoint}: {cause.rstrip('.')}. {tries}")
            case httpx.TimeoutException():
                return ClefError(f"{self.endpoint} gave no reply within {option('timeout', self.timeout)}. {tries}")
            case httpx.HTTPError():
                return ClefError(f"the connection to {self.endpoint} broke: {cause.rstrip('.')}. {tries}")
        return ClefError(f"{error}. {tries}")


def excerpt(content: bytes) -> str:
    """The start of a reply, on one line."""
    text = " ".join(content[: 8 * _SHOWN_CHARACTERS].decode(errors="replace").split())
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def _read(response: httpx.Response) -> bytes:
    """The body, up to just past the limit."""
    content = bytearray()
    for chunk in response.iter_raw():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            break
    return bytes(content)


def _retry_after(value: str) -> float:
    """The seconds to wait, from a number of seconds or a date; 0 from anything else."""
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(value):
            return max(0.0, mktime_tz(date) - time.time())
    return 0.0
