"""The options that say how predictions and labels are read, in every command."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from clef_cli.choices import Join, Missing
from clef_cli.errors import ClefError, option, show, suggest
from clef_cli.files.sources import Fields, PathLike
from clef_cli.logs.names import ROLES
from clef_cli.logs.values import as_text
from clef_cli.schema.catalog import QuestionCatalog
from clef_cli.schema.fields import checked_text

Pairs = Mapping[str, Any] | Sequence[str] | None  # {"id": "ticket"}, {"id": ["ticket", "case"]} or ["id=ticket"]


@dataclass(frozen=True)
class ReadSettings:
    """The attributes are the keywords of `evaluate`, `compare` and `calibrate`."""

    questions: PathLike | Fields | None = None
    join: Join = "id"
    missing: Missing = "error"
    field: Pairs = None
    where: Pairs = None

    @cached_property
    def given_names(self) -> dict[str, list[str]]:
        """The field names that `field` gives, by role."""
        return parse_roles(self.field)

    @cached_property
    def conditions(self) -> dict[str, list[str]]:
        """The values that `where` allows, by field."""
        return parse_pairs("where", self.where)

    @cached_property
    def catalog(self) -> QuestionCatalog | None:
        return None if self.questions is None else QuestionCatalog.read(self.questions)


class OwnFields(NamedTuple):
    """Which of the user's own fields to keep with each answer."""

    names: Sequence[str] = ()
    every: bool = False
    state: bool = False  # a hash of the state, under the name "state"


def parse_pairs(keyword: str, pairs: Pairs) -> dict[str, list[str]]:
    """The values of a repeatable NAME=VALUE option, by name."""
    values: dict[str, list[str]] = {}
    if pairs is None:
        return values
    if isinstance(pairs, Mapping):
        for name, given in pairs.items():
            several = given if isinstance(given, list | tuple) else [given]
            values[checked_text(str(name), option(keyword))] = [as_text(value) or "" for value in several]
        return values
    for pair in pairs if isinstance(pairs, list | tuple) else [pairs]:
        if not isinstance(pair, str) or "=" not in pair[1:]:
            shape = "ROLE=NAME" if keyword == "field" else "NAME=VALUE"
            raise ClefError(f"{option(keyword)} expects {shape}, found {show(pair)}.")
        name, _, value = checked_text(pair, option(keyword)).partition("=")
        values.setdefault(name, []).append(value)
    return values


def parse_roles(pairs: Pairs, roles: Collection[str] = ROLES) -> dict[str, list[str]]:
    """The names that --field gives, by role. An empty name says that no field has the role."""
    given = parse_pairs("field", pairs)
    for role in given:
        if role not in roles:
            hint = suggest(role, roles)
            raise ClefError(f"{option('field')} has no role {show(role)}.{hint} The roles are {', '.join(roles)}.")
    return given
