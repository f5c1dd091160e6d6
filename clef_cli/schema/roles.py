"""Which of a file's fields plays which role."""

from collections.abc import Mapping, Sequence
from typing import Any

from clef_cli.errors import ClefError, option, show

Pairs = Mapping[str, Any] | Sequence[str] | None  # {"id": "ticket"}, {"id": ["ticket", "case"]} or ["id=ticket"]


def read_pairs(keyword: str, pairs: Pairs) -> dict[str, list[str]]:
    """The values of a repeatable NAME=VALUE option, by name."""
    if isinstance(pairs, Mapping):
        return {name: [str(value)] for name, value in pairs.items()}
    values: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise ClefError(f"{option(keyword)} expects NAME=VALUE, found {show(pair)}.")
        values.setdefault(name, []).append(value)
    return values
