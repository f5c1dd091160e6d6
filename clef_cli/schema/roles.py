"""Which of a file's fields plays which role."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from clef_cli.errors import ClefError, option, show, show_all, suggest
from clef_cli.schema.fields import RecordId, checked_id, checked_text, is_blank, loose
from clef_cli.schema.frames import QUESTION, Frame, Values
from clef_cli.schema.values import are_texts, as_text

Pairs = Mapping[str, Any] | Sequence[str] | None  # {"id": "ticket"}, {"id": ["ticket", "case"]} or ["id=ticket"]

# Each role, and the names that it has unless --field gives another.
ROLES = {
    "id": ("id", "record_id"),
    "repeat": ("repeat",),
    "question": ("question_id",),
    "type": ("type",),
    "answers": ("answers",),
    "answer": ("answer",),
    "probabilities": ("probabilities", "probs"),
    "logits": ("logits",),
    "options": ("option_ids",),
    "choice": ("choice",),
    "confidence": ("confidence",),
    "label": ("expected", "labels", "gold"),
    "category": ("category",),
    "state": ("state",),
    "rows": ("rows",),
}
# These roles go by their own name only where no name above is present, since beside one it may hold prose.
_LAST_RESORTS = ("question", "options", "label")
# The fields of clef's own records and predictions, which are never the user's.
RESERVED = frozenset(
    {"id", "record_id", "questions", "hidden", "lexical", "input_ids", "ids", "attention_mask", "provenance"}
    | {"expected", "labels", "gold", "answers", "result", "model", "config", "calibration", "usage", "truncated"}
)


def read_pairs(keyword: str, pairs: Pairs) -> dict[str, list[str]]:
    """The values of a repeatable NAME=VALUE option, by name."""
    values: dict[str, list[str]] = {}
    if isinstance(pairs, Mapping):
        for name, given in pairs.items():
            several = given if isinstance(given, list | tuple) else [given]
            values[checked_text(str(name), option(keyword))] = [as_text(value) or "" for value in several]
        return values
    if pairs is None:
        return values
    for pair in pairs if isinstance(pairs, list | tuple) else [pairs]:
        if not isinstance(pair, str) or "=" not in pair[1:]:
            shape = "ROLE=NAME" if keyword == "field" else "NAME=VALUE"
            raise ClefError(f"{option(keyword)} expects {shape}, found {show(pair)}.")
        name, _, value = checked_text(pair, option(keyword)).partition("=")
        values.setdefault(name, []).append(value)
    return values


def read_roles(pairs: Pairs, allowed: Collection[str] = ROLES) -> dict[str, list[str]]:
    """The names that --field gives, by role. An empty name says that no field has the role."""
    named = read_pairs("field", pairs)
    if unknown := [role for role in named if role not in allowed]:
        hint = suggest(unknown[0], allowed)
        raise ClefError(f"{option('field')} has no role {show(unknown[0])}.{hint} The roles are {', '.join(allowed)}.")
    return named


@dataclass
class Roles:
    """Finds the roles in one file. Where it has none of a role's given names, the role keeps its usual ones.

    That is decided for the file and not for each row, so a gap in a named field is never filled from another.
    """

    named: Mapping[str, list[str]]
    chosen: dict[str, str] = field(default_factory=dict)  # the given name that this file has, by role
    _usual: dict[str, str] = field(default_factory=dict)  # the usual name that stood in for a given one

    def find(self, frame: Frame, role: str) -> Values | None:
        """Each row's value for a role; None if no row has the field."""
        columns = [(name, values) for name in self.names(frame, role) if (values := frame.get(name)) is not None]
        if len(columns) < 2:
            return columns[0][1] if columns else None
        return frame.each(partial(_agreed, [name for name, _ in columns]), *(values for _, values in columns))

    def has(self, frame: Frame, role: str) -> bool:
        """Whether some rows have the field that was given for a role."""
        return any(_has(frame, name) for name in self.named[role])

    def is_taken(self, usual: str) -> bool:
        """Whether --field gives a usual name to some role, so that it no longer means what it usually does."""
        return any(loose(name) == usual for given in self.named.values() for name in given)

    def names(self, frame: Frame, role: str) -> list[str]:
        """Where to look for a role in some rows."""
        if role not in self.chosen:
            given = self.named.get(role, [])
            self._choose(frame, role, [name for name in given if not name or _has(frame, name)])
        if role in self.chosen:
            name = self.chosen[role]
            return [name] if name and (frame.question or QUESTION not in name) else []
        usual = self._usual_names(frame, ROLES[role])
        usual = usual or self._usual_names(frame, [role] if role in _LAST_RESORTS else [])
        if usual and role in self.named:
            self._usual[role] = usual[0]
        return usual

    def questions_in(self, frame: Frame, roles: Iterable[str], known: Collection[str]) -> list[str]:
        """The questions that have columns of their own. A bare {question} fits any column, so it needs others."""
        patterns = [name for role in roles for name in self.named.get(role, []) if QUESTION in name]
        found = [question for name in patterns if name != QUESTION for question in frame.questions_in(name)]
        if QUESTION in patterns and not found:
            others = (name for names in self.named.values() for name in names if QUESTION in name and name != QUESTION)
            found = [*known] or [question for name in others for question in frame.questions_in(name)]
            found = found or [name for name in frame.questions_in(QUESTION) if name not in frame.read]
        spelt = {loose(question): question for question in known} if frame.is_table and found else {}
        return list(dict.fromkeys(q if q in known else spelt.get(loose(q), q) for q in found))

    def ids(self, frame: Frame, keys: Sequence[str] | None) -> list[RecordId | None] | None:
        """Each row's id. A file's stem or a document's key wins over an `id` inside, which may be a response's."""
        values = self.find(frame, "id")
        if keys is not None and "id" not in self.chosen:
            values = list(keys)
        if values is None:
            return None
        if frame.is_table:
            return list(frame.texts(values))
        if are_texts(values):
            return values
        return frame.each(lambda value: None if is_blank(value) else checked_id(value), values)

    def _choose(self, frame: Frame, role: str, present: list[str]) -> None:
        if present and role in self._usual:
            raise ClefError(
                f"its {role} is {show(present[0])}, but earlier rows have only {show(self._usual[role])}.",
                *frame.place(frame.has(present[0]).index(True) if QUESTION not in present[0] else 0),
            )
        if present:
            self.chosen[role] = present[0]

    def _usual_names(self, frame: Frame, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.is_taken(name) and frame.offers(name)]


def check_used(named: Mapping[str, list[str]], files: Sequence[Roles], fields: Collection[str]) -> None:
    """Refuse a name that played its role in no file, as a typing mistake would."""
    for role, names in named.items():
        for name in filter(None, names):
            if not any(file.chosen.get(role) == name for file in files):
                earlier = [file.chosen[role] for file in files if role in file.chosen]
                if earlier and name in fields:
                    why = f"a file has one {role}, and {show(earlier[0])} was named first."
                elif name in fields:
                    why = f"the {role} is not read from the file that has that field."
                else:
                    why = f"no file has that field.{suggest(name, fields)} The fields are {show_all(fields)}."
                raise ClefError(f"{option('field', {role: name})} was not used: {why}")


def _has(frame: Frame, name: str) -> bool:
    return frame.offers(name) if frame.question or QUESTION not in name else bool(frame.questions_in(name))


def _agreed(names: list[str], *values: Any) -> Any:
    """The value of a field that has several spellings. 17 and "17" agree."""
    given = [value for value in values if not is_blank(value)]
    if len(given) > 1 and len(set(map(as_text, given))) > 1:
        raise ClefError(f"{' and '.join(map(show, names))} are one field, but disagree: {show_all(given)}.")
    return given[0] if given else None
