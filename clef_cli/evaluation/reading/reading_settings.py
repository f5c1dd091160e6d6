"""How predictions and labels are read, in every command."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from clef_cli.choices import Join, Missing
from clef_cli.files.rows import Fields, PathLike
from clef_cli.schema.catalog import UNDEFINED, Definition, QuestionCatalog
from clef_cli.schema.roles import Pairs, read_pairs, read_roles


@dataclass(frozen=True)
class Reading:
    questions: PathLike | Fields | None = None
    join: Join = "id"
    missing: Missing = "error"
    field: Pairs = None
    where: Pairs = None

    @cached_property
    def roles(self) -> dict[str, list[str]]:
        """The names that `field` gives, by role."""
        return read_roles(self.field)

    @cached_property
    def conditions(self) -> dict[str, list[str]]:
        """The values that `where` allows, by field."""
        return read_pairs("where", self.where)

    @cached_property
    def catalog(self) -> QuestionCatalog | None:
        return None if self.questions is None else QuestionCatalog.read(self.questions)

    def definition(self, question: str, listed: Definition | None) -> Definition:
        """What a row of labels says about a question, or else what the catalog says."""
        if listed is not None and listed != UNDEFINED:
            return listed
        return UNDEFINED if self.catalog is None else self.catalog.definitions.get(question, UNDEFINED)


class Wanted(NamedTuple):
    """Which of the user's own fields to keep."""

    names: Sequence[str] = ()
    every: bool = False
    states: bool = False  # as digests
