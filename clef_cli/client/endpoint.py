"""A server's URL, and the key that goes to it and nowhere else."""

import ipaddress
import os
import re
from dataclasses import dataclass, field

import httpx

from clef_cli.errors import ClefError, option

KEY_VARIABLE = "CLEF_API_KEY"

_DEFAULT_PATH = "/v1/systemone"
_KEY_PIECE = 8  # characters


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

    def reveals_key(self, text: str) -> bool:
        """A piece counts, since a server that repeats the key may cut it short or escape some of it."""
        size = min(len(self.key), _KEY_PIECE)
        return size > 0 and any(self.key[i : i + size] in text for i in range(len(self.key) - size + 1))

    def quote(self, text: str) -> str:
        """Text that came from the server, for a message."""
        return "(withheld, because it repeats the key)" if self.reveals_key(text) else text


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
