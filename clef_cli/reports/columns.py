"""Fitting a table's columns to a terminal. Nothing is ever cut: headers break, names fold, and tables are split.

rich's tables won't do (measured on rich 15). In 80 columns they cut eval's 0.245 to 0.24, and they take 30 times as
long a row, which is 12 s for the 50,000 rows that `--all` may list.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rich.cells import cell_len, chop_cells

_NARROWEST_TEXT = 12


@dataclass(frozen=True)
class Columns:
    """Some of a table's columns, as they are laid out. The first `texts` hold text, and the rest numbers."""

    indices: Sequence[int]
    headers: Sequence[Sequence[str]]  # each as its lines
    needs: Sequence[int]  # the width of each one's body
    texts: int
    gap: int = 2

    @cached_property
    def sizes(self) -> list[int]:
        return [max(need, *map(cell_len, header)) for need, header in zip(self.needs, self.headers, strict=True)]

    @property
    def width(self) -> int:
        return sum(self.sizes) + self.gap * (len(self.indices) - 1)

    def fit(self, width: int) -> list["Columns"]:
        """The first of several ever more cramped layouts that fits; else several tables, one below another."""
        broken = replace(
            self, headers=[_broken(name, need) for [name], need in zip(self.headers, self.needs, strict=True)]
        )
        for layout in (self, broken, replace(broken, gap=1)._narrowed(width)):
            if layout.width <= width:
                return [layout]
        return [broken._only(part)._narrowed(width) for part in broken._split(width)]

    def _split(self, width: int) -> list[list[int]]:
        """The columns of each of several tables: all the text, and as many numbers as fit beside it."""
        texts = list(range(self.texts))
        parts = [texts]
        for column in range(self.texts, len(self.indices)):
            wider = [*parts[-1], column]
            if parts[-1] == texts or self._only(wider)._narrowed(width, least=width // 3).width <= width:
                parts[-1] = wider
            else:
                parts.append([*texts, column])
        return parts

    def _only(self, columns: list[int]) -> "Columns":
        return Columns(columns, [self.headers[i] for i in columns], [self.needs[i] for i in columns], self.texts)

    def _narrowed(self, width: int, least: int = _NARROWEST_TEXT) -> "Columns":
        """With the text columns narrower, the widest first, as far as `width` asks and `least` allows."""
        needs = list(self.needs)
        for _ in range(self.width - width):
            if (widest := max(needs[: self.texts])) > max(least, _NARROWEST_TEXT):
                needs[needs.index(widest)] -= 1
        return replace(self, needs=needs)


def _broken(header: str, need: int) -> list[str]:
    """A header that is wider than its column's body, as a line for each word."""
    words = re.findall(r"[^_ ]+[_ ]*|[_ ]+", header) if cell_len(header) > need else [header]
    return [piece for word in words for piece in chop_cells(word.rstrip(), max(need, _NARROWEST_TEXT))] or [""]
