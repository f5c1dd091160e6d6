"""A server's URL, and the key that goes to it and nowhere else."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote, unquote_plus

import httpx

from clef_cli.errors import ClefError, option

KEY_VARIABLE = "CLEF_API_KEY"

_DEFAULT_PATH = "/v1/systemone"
_PIECE = 8  # characters
_SHORTEST_SECRET = 6


@dataclass(frozen=True)
class Endpoint:
    url: httpx.URL = field(repr=False)
    key: str = field(repr=False)  # empty for none

    @classmethod
    def checked(cls, url: str) -> "Endpoint":
        """The endpoint at `url`, with the key from the environment."""
        endpoint = cls(_parse(url), os.environ.get(KEY_VARIABLE, "").strip())
        if not re.fullmatch("[!-~]*", endpoint.key):
            raise ClefError(f"{KEY_VARIABLE} has a space or a character that is not ASCII. Set it to the key alone.")
        if endpoint.key and endpoint.url.scheme == "http" and not endpoint.is_loopback:
            raise ClefError(
                f"{KEY_VARIABLE} is set, and plain HTTP would expose it on the way to {endpoint}. "
                "Use https://, or unset it if this server needs no key."
            )
        return endpoint

    def __str__(self) -> str:
        """For messages. A query is left out, since some gateways take a secret there."""
        path = self.url.path.replace(self.key, f"${KEY_VARIABLE}") if self.key else self.url.path
        return f"{self.url.scheme}://{self.url.netloc.decode()}{path}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.url.host).is_loopback
        except ValueError:
            return self.url.host == "localhost"

    def reveals_secret(self, text: str) -> bool:
        """A piece counts, since a server that repeats a secret may cut it short or escape some of it."""
        return any(piece in text for piece in self._secret_pieces)

    def quote(self, text: str) -> str:
        """Text that came from the server, for a message."""
        return "(withheld, because it repeats the key or the URL's query)" if self.reveals_secret(text) else text

    @cached_property
    def _secret_pieces(self) -> set[str]:
        """Of the key, and of each value in the URL's query, both as it is sent and decoded."""
        secrets = {self.key}
        for pair in self.url.query.decode().split("&"):
            value = pair.partition("=")[2]
            # A short value, such as the 1 of version=1, is in many a harmless text, so it counts only with its name.
            sent = value if len(value) >= _SHORTEST_SECRET else pair[-_PIECE:]
            secrets |= {sent, unquote(sent), unquote_plus(sent)}
        pieces = set()
        for secret in filter(None, secrets):
            size = min(len(secret), _PIECE)
            pieces |= {secret[start : start + size] for start in range(len(secret) - size + 1)}
        return pieces


def _parse(text: str) -> httpx.URL:
    """No message repeats the text, which may hold a password."""
    try:
        url = httpx.URL(text)
        is_valid = url.scheme in ("http", "https") and url.host.encode("idna") and 0 < (url.port or 1) < 1 << 16
    except (httpx.InvalidURL, TypeError, UnicodeError):
        is_valid = False
    if not is_valid:
        raise ClefError(f"{option('url')} must be an http:// or https:// address, such as http://localhost:8080.")
    if url.userinfo:
        raise ClefError(f"{option('url')} must not hold a user name or a password. Put the key in {KEY_VARIABLE}.")
    return url.copy_with(path=_DEFAULT_PATH) if url.path == "/" else url
