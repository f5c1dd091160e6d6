"""Typed questions and their options."""

from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, show, show_all
from clef_cli.files.sources import Fields
from clef_cli.schema.fields import checked_text, is_number, pick

TYPES = ("choice", "score", "noul")  # in the order of reports
TYPE_SPELLINGS = {type_: type_ for type_ in TYPES} | {"boolean": "noul"}
RELEASE_TYPES = ("noul", "choice", "score")  # what a type's number means in a record, and in Clef's head
NOUL_OPTIONS = ("true", "false")
NOUL_WORDS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}

MAX_TOKENS = 262_144
MAX_QUESTIONS = 1_024
MAX_OPTIONS = 16_384


class Question(NamedTuple):
    id: str
    type: str
    options: tuple[str, ...]

    @classmethod
    def checked(cls, identifier: str, type_: str, option_ids: Iterable[Any]) -> "Question":
        """A question whose options, in the order given, are those that its type allows."""
        options = tuple(name(option, "an option id") for option in option_ids)
        if type_ == "noul":
            options = tuple(option.lower() for option in options)
        if not options:
            raise ClefError("there are no options.")
        if len(set(options)) < len(options):
            raise ClefError(f"the option id {show(Counter(options).most_common(1)[0][0])} is given twice.")
        if type_ != "choice" and set(options) != set(expected := default_options(type_, len(options))):
            raise ClefError(f"a {type_} question's options are {show_all(expected)}; found {show_all(options)}.")
        return cls(identifier, type_, options)

    def canonical(self) -> "Question":
        """The same question with its options in the release's order, whatever order they came in."""
        if self.type == "choice":
            return self._replace(options=tuple(sorted(self.options)))
        return self._replace(options=default_options(self.type, len(self.options)))


def default_options(type_: str, count: int) -> tuple[str, ...]:
    """A noul's two options, or a score's levels."""
    return NOUL_OPTIONS if type_ == "noul" else tuple(map(str, range(count)))


def name(value: Any, what: str) -> str:
    """An id, which may be given as text, a number, true or false, as text. `what` names it in the error."""
    if isinstance(value, str):
        return value if value.isascii() else checked_text(value, what)
    if isinstance(value, bool) or is_number(value):
        return str(value).lower()
    found = "a number too large to be read" if isinstance(value, int) else show(value)
    raise ClefError(f"{what} must be a string or a number, found {found}.")


def type_name(value: Any) -> str:
    """A question's type, under any accepted spelling, as noul, choice or score."""
    if isinstance(value, str) and value in TYPE_SPELLINGS:
        return TYPE_SPELLINGS[value]
    raise ClefError(f"the type must be noul, choice or score, found {show(value)}.")


def record_question_id(fields: Fields) -> str:
    """The id of one of a record's `questions`."""
    return name(pick(fields, "question_id", "id"), "'question_id'")


def record_question_type(fields: Fields) -> str | None:
    """The type of one of a record's `questions`, where a number is the release's."""
    named = {}
    for spelling in ("question_type", "type", "type_id"):
        if (value := fields.get(spelling)) is not None:
            numbered = isinstance(value, int | Integral) and value in (0, 1, 2) and not isinstance(value, bool)
            named[spelling] = RELEASE_TYPES[int(value)] if numbered else type_name(value)
    found: str | None = pick(named, *named)
    return found


def check_limit(found: int, limit: int, what: str) -> None:
    """Refuse a record that has more tokens, questions or options than the limit."""
    if found > limit:
        raise ClefError(f"{found:,} {what} is over the limit of {limit:,} {what} in a record.")
