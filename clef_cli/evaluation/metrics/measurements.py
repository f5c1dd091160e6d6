"""A set of metrics over every grouping of some answers."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from clef_cli.evaluation.metrics.definitions import Basis, Estimator, Metric, undefined
from clef_cli.evaluation.metrics.groups import Groupings, Kind
from clef_cli.ragged import Bools, Doubles

Value = TypeVar("Value")
Group = dict[str, float]  # by metric; one that is undefined is absent


class Measurements(Generic[Basis]):
    def __init__(self, basis: Basis, groupings: Groupings, metrics: Sequence[Metric[Basis]]) -> None:
        self.basis, self.groupings = basis, groupings
        self.metrics = {metric.name: metric for metric in metrics}
        self._values: dict[tuple[Kind, str], Doubles] = {}

    def estimator(self, kind: Kind, name: str) -> Estimator:
        metric, groups = self.metrics[name], self.groupings[kind]
        estimate = metric.prepare(self.basis, groups) if metric.fits(groups) else undefined(groups)
        return np.errstate(invalid="ignore", divide="ignore")(estimate)  # 0 / 0 is how a metric is undefined

    def values(self, kind: Kind, name: str) -> Doubles:
        """A metric in each group [G]; NaN where it is undefined."""
        if (kind, name) not in self._values:
            self._values[kind, name] = self.estimator(kind, name)(np.ones((1, self.groupings.records)))[0]
        return self._values[kind, name]

    def rates(self, kind: Kind) -> list[str]:
        """The metrics that are worth an interval: not counts, and defined in some group."""
        measured = (name for name, metric in self.metrics.items() if not metric.is_count)
        return [name for name in measured if not np.isnan(self.values(kind, name)).all()]

    def applies(self, kind: Kind, name: str) -> Bools:
        """The groups [G] that have questions of the kind that a metric is for."""
        metric, groups = self.metrics[name], self.groupings[kind]
        if metric.only_type is None:
            return np.full(len(groups), metric.fits(groups))
        return groups.holding(self.groupings.answers.of_type(metric.only_type))

    def table(self, kind: Kind) -> dict[str, Group]:
        table: dict[str, Group] = {name: {} for name in self.groupings[kind].names}
        for name, metric in self.metrics.items():
            fill(table, name, self.values(kind, name), as_count=metric.is_count)
        return table


def fill(table: dict[str, Group], key: str, values: Doubles, *, as_count: bool = False) -> None:
    """Put each value [G] that is defined into its group."""
    for group, value in zip(table.values(), values.tolist(), strict=True):
        if value == value:
            group[key] = int(value) if as_count else value


def report_key(kind: Kind) -> str:
    return "overall" if kind == "overall" else f"by_{kind}"


def as_reported(kind: Kind, table: dict[str, Value]) -> dict[str, Value | dict[str, Value]]:
    """A table under its key in a report, where the overall group stands alone."""
    return {report_key(kind): table["overall"] if kind == "overall" else table}
