"""Checking the value of a keyword, or of the flag that stands for it."""

from typing import Any, get_args

from clef_cli.errors import ClefError, option, show
from clef_cli.schema.fields import is_number, is_whole

MAX_THREADS = 1024


def check_choice(keyword: str, value: object, choices: Any, *, optional: bool = False) -> None:
    """Refuse a value that is not among those of the `Literal` type `choices`."""
    if value not in get_args(choices) and not (optional and value is None):
        raise ClefError(f"{option(keyword)} must be {' or '.join(get_args(choices))}, found {show(value)}.")


def check_share(keyword: str, value: Any) -> None:
    """Refuse a value that is given and is not a number from 0 to 1."""
    if value is not None and not (is_number(value) and 0 <= value <= 1):
        raise ClefError(f"{option(keyword)} must be a number from 0 to 1, found {show(value)}.")


def check_whole(keyword: str, value: Any, least: int, most: int) -> int:
    """The value as an int, if it is a whole number in the range."""
    if not (is_whole(value) and least <= value <= most):
        raise ClefError(f"{option(keyword)} must be a whole number from {least} to {most:,}, found {show(value)}.")
    return int(value)


def check_threads(threads: int | None) -> int | None:
    return None if threads is None else check_whole("threads", threads, 1, MAX_THREADS)
