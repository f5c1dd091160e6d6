"""Finding a field by its name, which may be a dotted path such as `meta.case`, or a pattern such as `p_{option}`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from clef_cli.errors import ClefError, show
from clef_cli.files.sources import Fields
from clef_cli.logs.values import as_object
from clef_cli.schema.fields import is_blank, normalise_text

QUESTION, OPTION = "{question}", "{option}"


@dataclass(frozen=True)
class Family:
    """Several columns that together hold one object, as `p.keep` and `p.drop` do."""

    keys: dict[str, str]  # the column of each of the object's keys

    def __call__(self, fields: Fields) -> dict[str, Any] | None:
        return {inner: fields[key] for inner, key in self.keys.items() if not is_blank(fields[key])} or None


class Keys:
    """The keys of a row. In a spreadsheet they are matched without regard to case."""

    def __init__(self, keys: Iterable[Any], is_spreadsheet: bool) -> None:
        self.exact = dict.fromkeys(key for key in keys if isinstance(key, str))
        self.normalise_text = {normalise_text(key): key for key in self.exact}
        self.is_spreadsheet = is_spreadsheet

    def find(self, name: str) -> str | None:
        """The key that has this name."""
        if name in self.exact:
            return name
        return self.normalise_text.get(normalise_text(name)) if self.is_spreadsheet else None

    def family(self, name: str) -> Family | None:
        """The keys that fit a name with {option} in it, or else those that start with the name and a dot."""
        keys = self.matching(name if OPTION in name else f"{name}.{OPTION}", OPTION)
        return Family(keys) if keys else None

    def matching(self, pattern: str, placeholder: str) -> dict[str, str]:
        """The keys that fit a pattern, by the text that stands in place of the placeholder."""
        expression = _compiled(pattern, placeholder, self.is_spreadsheet)
        found: dict[str, str] = {}
        for key in self.exact:
            if match := expression.fullmatch(key):
                first = found.setdefault(match[1], key)
                if first != key and placeholder == OPTION:
                    raise ClefError(f"the columns {show(first)} and {show(key)} differ only in case. Rename one.")
        return found


def flatten_paths(fields: Fields, paths: Iterable[str], is_spreadsheet: bool) -> Fields:
    """A row with the values at some dotted paths added to it, each under its whole path.

    After this, `{"meta": {"case": 1}}` can be read like a spreadsheet that has the column `meta.case`.
    """
    nested = {key: value for path in paths for key, value in _values_inside(fields, path, is_spreadsheet)}
    return nested | dict(fields) if nested else fields


def value_at(fields: Fields, path: str, is_spreadsheet: bool) -> tuple[bool, Any]:
    """Whether a row has a field, and its value."""
    if path in fields:
        return True, fields[path]
    fields = flatten_paths(fields, [path], is_spreadsheet)
    keys = Keys(fields, is_spreadsheet)
    if (key := keys.find(path)) is not None:
        return True, fields[key]
    family = keys.family(path)
    return (True, family(fields)) if family else (False, None)


def _values_inside(fields: Fields, path: str, is_spreadsheet: bool) -> Iterator[tuple[str, Any]]:
    """The nested values that fit a path. Every dot is tried as the step down, since a key may hold dots too."""
    for dot in re.finditer(r"\.", path):
        outer_name, inner_path = path[: dot.start()], path[dot.end() :]
        for outer in _keys_named(fields, outer_name, is_spreadsheet):
            inside = as_object(fields[outer], is_spreadsheet)
            if isinstance(inside, list):
                inside = {str(index): item for index, item in enumerate(inside)}
            if isinstance(inside, Mapping):
                for inner in _keys_named(inside, inner_path, is_spreadsheet):
                    yield f"{outer}.{inner}", inside[inner]
                for inner, value in _values_inside(inside, inner_path, is_spreadsheet):
                    yield f"{outer}.{inner}", value


def _keys_named(fields: Fields, name: str, is_spreadsheet: bool) -> list[str]:
    if is_spreadsheet or QUESTION in name or OPTION in name:
        expression = _compiled(name, QUESTION, is_spreadsheet)
        return [key for key in fields if isinstance(key, str) and expression.fullmatch(key)]
    return [name] if name in fields else []


@lru_cache(1024)
def _compiled(pattern: str, placeholder: str, ignore_case: bool) -> re.Pattern[str]:
    """A pattern as a regular expression whose one group is the placeholder."""
    expression = re.escape(pattern).replace(re.escape(placeholder), "(.+?)", 1).replace(re.escape(OPTION), ".+")
    return re.compile(expression, re.DOTALL | (re.IGNORECASE if ignore_case else 0))
