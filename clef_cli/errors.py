"""The one error type, and the helpers that word its messages."""

import difflib
import importlib.util
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

# C0 and C1 controls, line separators, direction overrides, surrogates and the two characters that XML bans.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_SHOWN_CHARACTERS = 80
_SHOWN_ITEMS = 8
_FLAGS = {"minimum": "--min", "maximum": "--max", "output": "-o"}  # the keywords that are not named after their flag

_options_are_flags = False


class ClefError(Exception):
    """Bad usage, bad input, or a file that could not be read or written.

    `str(error)` is the whole message: the place, from the file inwards, then the problem.
    """

    def __init__(self, problem: str, *place: str) -> None:
        super().__init__(problem, *place)
        self.problem = problem
        self.place = place

    def __str__(self) -> str:
        return printable(f"{', '.join(self.place)}: {self.problem}" if self.place else self.problem)

    def at(self, *place: str) -> "ClefError":
        """The same error, inside a wider place."""
        return ClefError(self.problem, *place, *self.place)


@contextmanager
def at(*place: str) -> Iterator[None]:
    """Say where any `ClefError` of the block happened."""
    try:
        yield
    except ClefError as error:
        raise error.at(*place) from error.__cause__


@contextmanager
def os_errors(verb: str, name: object) -> Iterator[None]:
    """Turn the block's `OSError` into "cannot VERB NAME". A closed pipe is no error, and passes."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ClefError(f"cannot {verb} {name}: {error.strerror or error}") from error


def use_flags() -> None:
    """From now on, `option` names the command line's flags. The `clef` command calls this as it starts."""
    global _options_are_flags
    _options_are_flags = True


def option(keyword: str, value: object = None) -> str:
    """An option as its user types it: `--missing skip` for the command, and `missing='skip'` in Python.

    Leave `value` out to name the option alone. True stands for a switch, and a mapping for NAME=VALUE pairs.
    """
    if not _options_are_flags:
        return f"{keyword}=" if value is None else f"{keyword}={value!r}"
    flag = _FLAGS.get(keyword, "--" + keyword.replace("_", "-"))
    if value is None or value is True:
        return flag
    values = [f"{name}={part}" for name, part in value.items()] if isinstance(value, Mapping) else [value]
    return " ".join(f"{flag} {shlex.quote(str(part))}" for part in values)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse, with the install command, unless an optional extra's modules are installed."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise ClefError(
            f'{purpose} needs {" and ".join(missing)}. In a clone of the project, run: pip install ".[{extra}]"'
        )


def printable(text: str) -> str:
    """`text` with the characters that a terminal or a parser would act on written as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def show(value: object) -> str:
    """A value from a user's file, quoted and short enough for a message."""
    if value is None or isinstance(value, bool):
        return "nothing" if value is None else str(value).lower()
    try:
        text = f"'{value}'" if isinstance(value, str) else repr(value)
    except ValueError:  # Python refuses to write out an integer of thousands of digits
        return "a value with a huge number"
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def show_all(values: Collection[object]) -> str:
    """The first few of `values`, and how many more there are."""
    shown = ", ".join(map(show, islice(values, _SHOWN_ITEMS)))
    return f"{shown} and {len(values) - _SHOWN_ITEMS:,} more" if len(values) > _SHOWN_ITEMS else shown


def suggest(name: str, known: Collection[str]) -> str:
    """A hint that names the nearest of `known` to a mistyped name, with a space before it; empty if none is near."""
    nearest = difflib.get_close_matches(name[:_SHOWN_CHARACTERS], list(islice(known, 10_000)), n=1)
    return f" Did you mean {show(nearest[0])}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """The first line of a library's error, or its type if it has no message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 record" or "2,000 records"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
