"""What a report is made of. All text here is literal; each renderer escapes it in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Style = Literal["plain", "strong", "faint", "section", "good", "bad"]


class Line(NamedTuple):
    """A table's row. A section's row has just a title."""

    cells: Sequence[str]
    style: Style = "plain"
    nested: bool = False  # under a section


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    lines: Sequence[Line]
    text_columns: int = 1  # the first few hold text, and the rest numbers


@dataclass(frozen=True)
class Note:
    text: str
    style: Style = "plain"


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    diagonal: bool = False
    x_names: Sequence[str] = ()  # names for x = 0, 1, 2 and so on; without them, x runs from 0 to 1
    log_y: bool = False
    limit: float | None = None  # drawn as a horizontal line


@dataclass(frozen=True)
class Heatmap:
    title: str
    names: Sequence[str]
    counts: Sequence[Sequence[float]]  # by label, then by prediction


class Check(NamedTuple):
    """A JUnit test case."""

    name: str
    failure: str | None


Block = Table | Note | Chart | Heatmap


@dataclass(frozen=True)
class Document:
    """A command's result as blocks, which every format renders."""

    command: str
    blocks: Sequence[Block]
    checks: Sequence[Check] = ()
    verdict: Note | None = None  # leads the formats that are read from the top; a terminal is read from the bottom

    @property
    def verdict_first(self) -> Sequence[Block]:
        return [self.verdict, *self.blocks] if self.verdict else self.blocks


@dataclass(frozen=True)
class View:
    """What to show of a result."""

    everything: bool = False  # all groups and flips, however many
    details: bool = False
    graphic: bool = False  # charts and heatmaps can be drawn


def number(value: float | None) -> str:
    """Format a metric to three decimals, or a count with separators."""
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def precise(value: float | None) -> str:
    """Format a value that may be tiny or huge, to four significant digits."""
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def signed(value: float | None) -> str:
    """Format a change, with its sign."""
    return "" if value is None else f"{value:+.3f}"
