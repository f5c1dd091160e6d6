"""The connections to a server, with their headers, proxies and certificates."""

import ssl
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import httpx

from clef_cli.client.endpoint import Endpoint
from clef_cli.errors import ClefError, first_line
from clef_cli.version import __version__

_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # a small compressed reply could unpack to any size
    "Content-Type": "application/json",
    "User-Agent": f"clef/{__version__}",
}


class Connections:
    """A client for each request in flight. One shared client scans its whole pool for every request, which with 64
    connections doubled the processor time."""

    def __init__(self, endpoint: Endpoint, timeout: float, count: int) -> None:
        opened = ExitStack()
        weakref.finalize(self, opened.close)
        try:
            certificates = httpx.create_ssl_context()
            self._idle = [opened.enter_context(_client(endpoint, timeout, certificates)) for _ in range(count)]
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise ClefError(f"cannot use the environment's proxy or certificates: {first_line(error)}") from None

    @contextmanager
    def borrow(self) -> Iterator[httpx.Client]:
        client = self._idle.pop()
        try:
            yield client
        finally:
            self._idle.append(client)


def _client(endpoint: Endpoint, timeout: float, certificates: ssl.SSLContext) -> httpx.Client:
    return httpx.Client(
        headers=_HEADERS | ({"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}),
        timeout=timeout,
        follow_redirects=False,
        verify=certificates,
        trust_env=not endpoint.is_loopback,  # a proxy can read plain HTTP, key and all
    )
