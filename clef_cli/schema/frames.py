"""Rows that are read a field at a time, which in Python is several times as fast as a row at a time."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from types import NoneType
from typing import Any, TypeVar

import numpy as np

from clef_cli.errors import ClefError
from clef_cli.files.rows import Fields
from clef_cli.files.spreadsheets import TableChunk
from clef_cli.ragged import Doubles
from clef_cli.schema.fields import loose
from clef_cli.schema.values import are_texts, as_number, as_object, as_text, plain_numbers

Result = TypeVar("Result")
Values = list[Any]  # one for each row

QUESTION, OPTION = "{question}", "{option}"
ABSENT = object()


@dataclass
class Frame:
    rows: Sequence[Fields]
    place: Callable[[int], tuple[str, ...]] = lambda _: ()  # of a row, for messages
    is_table: bool = False  # every value is text, and names are matched without regard to case
    question: str = ""  # what {question} stands for in a name
    read: set[str] = field(default_factory=set)  # the names that `get` has read

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> set[Any]:
        return set(self.rows.columns) if isinstance(self.rows, TableChunk) else set().union(*self.rows)

    def take(self, indices: Sequence[int]) -> "Frame":
        if len(indices) == len(self):
            return self
        return replace(self, rows=[self.rows[i] for i in indices], place=lambda i: self.place(indices[i]))

    def about(self, question: str) -> "Frame":
        return replace(self, question=question)

    def get(self, path: str, absent: Any = None) -> Values | None:
        """Each row's value at a dotted path; None if no row has it.

        A family of columns, such as p_{option} or a flattened object's p.keep and p.drop, comes as one object.
        """
        frame, name, _ = self._locate(path)
        if name is not None:
            frame.read.add(name)
            return frame._column(name, absent)
        family = self.family(path)
        rows = (zip(family, values, strict=True) for values in zip(*family.values(), strict=True))
        return [{key: value for key, value in row if value is not None} or None for row in rows] or None

    def family(self, path: str) -> dict[str, Values]:
        """The columns of a family, by option."""
        frame, _, names = self._locate(path)
        frame.read.update(names.values())
        return {key: frame._column(name) for key, name in names.items()}

    def peek(self, path: str) -> Values | None:
        """`get` for a field that stays the user's own."""
        return replace(self, read=set()).get(path)

    def offers(self, path: str) -> bool:
        """Whether any row has a field."""
        _, name, family = self._locate(path)
        return name is not None or bool(family)

    def among(self, names: Collection[str]) -> list[str]:
        """Those of some names that the rows have as fields."""
        if self.is_table:
            return sorted(name for name in names if self._spelt(name) is not None)
        return sorted(name for name in self.names if name in names)

    def column(self, name: str) -> Values | None:
        """`get` for a plain name."""
        return None if self._spelt(name) is None else self.get(name)

    def has(self, path: str) -> list[bool]:
        """Which rows have a field, even if it is null."""
        return [value is not ABSENT for value in self.get(path, ABSENT) or [ABSENT] * len(self)]

    def questions_in(self, pattern: str) -> list[str]:
        """What {question} can stand for in a name."""
        head, dot, rest = pattern.partition(".")
        if dot and (name := self._spelt(head)) is not None:
            return self._inside(name).questions_in(rest)
        return list(self._matches(pattern, QUESTION) or (self._matches(head, QUESTION) if QUESTION in head else ()))

    def each(self, function: Callable[..., Result], *columns: Iterable[Any]) -> list[Result]:
        """`function` of each row's values. An error gains the row's place."""
        results: list[Result] = []
        try:
            results += map(function, *columns)
        except ClefError as error:
            raise error.at(*self.place(len(results))) from None
        return results

    def texts(self, values: Values) -> list[str | None]:
        """The values as text; None where there is none."""
        texts = values if are_texts(values) else self.each(as_text, values)
        return [text and (text.strip() or None) for text in texts] if self.is_table else texts

    def objects(self, values: Values) -> Values:
        """The values, with those that hold an object or an array as text decoded."""
        types = set(map(type, values))
        text = "".join(values) if types == {str} else "{"
        if types <= {dict, list, NoneType} or ("{" not in text and "[" not in text):
            return values
        return self.each(as_object, values, repeat(self.is_table))

    def numbers(self, values: Values, what: str) -> Doubles:
        """The values as numbers; NaN where there is none."""
        numbers, rows = np.full(len(self), np.nan), [row for row, value in enumerate(values) if value is not None]
        given = [values[row] for row in rows]
        found = plain_numbers(given, self.is_table)
        numbers[rows] = (
            self.take(rows).each(as_number, given, repeat(what), repeat(self.is_table)) if found is None else found
        )
        return numbers

    def _locate(self, path: str) -> tuple["Frame", str | None, dict[str, str]]:
        """The frame that has a path's last part; and that part's name, or else its family's names by option."""
        path = path.replace(QUESTION, self.question)
        if (name := self._spelt(path)) is not None:
            return self, name, {}
        for dot in re.finditer(r"\.", path):
            if (head := self._spelt(path[: dot.start()])) is not None:
                return self._inside(head)._locate(path[dot.end() :])
        return self, None, self._matches(path if OPTION in path else f"{path}.{OPTION}", OPTION)

    def _column(self, name: str, absent: Any = None) -> Values:
        return (
            self.rows.columns[name]
            if isinstance(self.rows, TableChunk)
            else [row.get(name, absent) for row in self.rows]
        )

    def _inside(self, name: str) -> "Frame":
        rows = [value if type(value) is dict else _as_fields(value) for value in self.objects(self._column(name))]
        return Frame(rows, self.place, self.is_table)

    def _spelt(self, name: str) -> str | None:
        if name in self.names:
            return name
        return self._loose_names.get(loose(name)) if self.is_table else None

    @cached_property
    def _loose_names(self) -> dict[str, str]:
        return {loose(name): name for name in sorted(self.names, key=str) if isinstance(name, str)}

    def _matches(self, pattern: str, slot: str) -> dict[str, str]:
        """The names that fit a pattern, by the text in its `slot`."""
        start, flags = pattern.partition("{")[0].lower(), re.DOTALL | (re.IGNORECASE if self.is_table else 0)
        fitting = sorted(name for name in self.names if isinstance(name, str) and name.lower().startswith(start))
        if not fitting:
            return {}
        expression = re.escape(pattern).replace(re.escape(slot), "(.+?)", 1).replace(re.escape(OPTION), ".+")
        return {match[1]: name for name in fitting if (match := re.fullmatch(expression, name, flags))}


def _as_fields(value: Any) -> Fields:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, Mapping) else {}
