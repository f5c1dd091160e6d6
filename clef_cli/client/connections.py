"""The connections to a server, with their headers, proxies and certificates."""

import ssl
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import httpx

from clef_cli.client.endpoint import Endpoint
from clef_cli.errors import ClefError, first_line, option
from clef_cli.version import __version__

_OTHER_OPEN_FILES = 64  # for the input, the output, name lookups and whatever a calling program has open
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # a small compressed reply could unpack to any size
    "Content-Type": "application/json",
    "User-Agent": f"clef/{__version__}",
}


class _Connection:
    """httpx times each read alone, so a reply that trickles in would never time out. Here they share a deadline."""

    def __init__(self, client: httpx.Client, timeout: float) -> None:
        self._client, self._timeout, self._deadline = client, timeout, 0.0

    def post(self, url: httpx.URL, body: bytes) -> AbstractContextManager[httpx.Response]:
        self._deadline = time.monotonic() + self._timeout
        return self._client.stream("POST", url, content=body, extensions={"trace": self._on_event})

    def _on_event(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            stream = details["return_value"]
            stream.read = partial(self._read, stream.read)

    def _read(self, read: Callable[[int, float], bytes], max_bytes: int, timeout: object = None) -> bytes:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise httpx.ReadTimeout("timed out")
        return read(max_bytes, left)


class Connections:
    """A client for each request in flight. One shared client scans its whole pool for every request, which with 64
    connections doubled the processor time."""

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
    """Each connection is an open file, and macOS allows only 256 unless a process asks for more."""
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
    return httpx.Client(
        headers=_HEADERS | ({"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}),
        timeout=timeout,
        follow_redirects=False,
        event_hooks={"response": [_set_location_aside]},
        verify=certificates,
        trust_env=not endpoint.is_loopback,  # a proxy can read plain HTTP, key and all
    )


def _set_location_aside(response: httpx.Response) -> None:
    """httpx parses it even for a redirect that is not followed, and a malformed one raises errors of any type."""
    response.extensions["location"] = response.headers.pop("Location", None)
