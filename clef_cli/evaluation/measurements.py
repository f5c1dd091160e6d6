"""What a metric is, and a table of metrics measured over one grouping."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from clef_cli.evaluation.groupings import Grouping, Groups
from clef_cli.evaluation.intervals import Sample
from clef_cli.ragged import Bools, Doubles
from clef_cli.schema.answers import Answers

Basis = TypeVar("Basis")
Group = dict[str, float]  # by metric; one that is undefined is absent


@dataclass(frozen=True)
class Metric(Generic[Basis]):
    """All that tables, gates, intervals and comparisons know of a metric."""

    name: str
    better: Literal["higher", "lower"]
    # Its value in each group [G], NaN where it is undefined; or the `Sample` that it is the mean of, which also
    # gives it an interval; or None if the answers lack what it needs.
    measure: Callable[[Basis, Groups], Doubles | Sample | None]
    most: float = 1  # it runs from 0 to this
    is_count: bool = False
    defined: str = "where some question is answered"  # completes "... is defined only"
    only_type: str | None = None
    per_question: bool = False
    needs_probabilities: bool = False  # a top choice and its confidence are not enough
    fewest_records: int = 5  # for an interval; with fewer, that of a loss would be most of its range
    no_interval: str | None = None  # why it has none
    reported: Literal["always", "with intervals", "never"] = "always"
    also_gated: str | None = None  # another metric that must meet the same limit for a gate to pass


def count_metric(
    name: str, better: Literal["higher", "lower"], measure: Callable[[Basis, Groups], Doubles | None], **more: Any
) -> Metric[Basis]:
    """A metric whose value is a count, so it has no upper limit and is shown as a whole number."""
    return Metric(name, better, measure, most=math.inf, is_count=True, **more)


def by_name(*metrics: Metric[Basis]) -> dict[str, Metric[Basis]]:
    return {metric.name: metric for metric in metrics}


class Measurements:
    """Some metrics over one grouping, each computed when it is first asked for."""

    def __init__(
        self, basis: Any, answers: Answers, grouping: Grouping, groups: Groups, metrics: dict[str, Metric[Any]]
    ) -> None:
        self.basis, self.answers, self.grouping, self.groups, self.metrics = basis, answers, grouping, groups, metrics
        self._values: dict[str, Doubles] = {}

    @np.errstate(invalid="ignore", divide="ignore")  # 0 / 0 is how a metric is undefined
    def values(self, name: str) -> Doubles:
        """A metric in each group [G]; NaN where it is undefined."""
        if name not in self._values:
            self._values[name] = self._compute(self.metrics[name])
        return self._values[name]

    @np.errstate(invalid="ignore", divide="ignore")
    def sample(self, name: str) -> Sample | None:
        """The per-answer values that a metric averages; None if the metric has no interval."""
        metric = self.metrics[name]
        measured = None if metric.no_interval or not self._fits(metric) else metric.measure(self.basis, self.groups)
        return measured if isinstance(measured, Sample) else None

    def applies(self, name: str) -> Bools:
        """The groups [G] that have questions of the type that a metric is for."""
        metric = self.metrics[name]
        return self.groups.contains_any(self._of_type(metric)) & self._fits(metric)

    def lacks_probabilities(self, name: str) -> Bools:
        """The groups [G] in which a metric would need more than the top choice that some answer gives."""
        metric, top_only = self.metrics[name], self.answers.top_only
        if not top_only.any() or not metric.needs_probabilities:
            return np.zeros(len(self.groups), bool)
        return self.groups.contains_any(top_only & self._of_type(metric))

    def reported(self, *, with_intervals: bool = False) -> list[str]:
        """The names of the metrics that appear in a report."""
        wanted = ("always", "with intervals") if with_intervals else ("always",)
        return [name for name, metric in self.metrics.items() if metric.reported in wanted]

    def put_values(self, report: dict[str, Any], *, with_intervals: bool = False) -> None:
        """Write every group's defined metrics into `report`, under this grouping's key."""
        columns = []
        for name in self.reported(with_intervals=with_intervals):
            defined = ~np.isnan(values := self.values(name))
            columns.append((name, defined, values[defined].astype(int if self.metrics[name].is_count else float)))
        self._put(report, columns)

    def put_intervals(self, report: dict[str, Any]) -> None:
        """Write every group's 95% intervals into `report`, under this grouping's key."""
        columns = []
        for name in self.reported():
            defined = ~np.isnan(self.values(name))
            if defined.any() and (sample := self.sample(name)):
                ends = sample.interval(self.groups, self.metrics[name].fewest_records)
                defined &= ~np.isnan(ends[:, 0])
                columns.append((name, defined, ends[defined]))
        self._put(report, columns)

    def _put(self, report: dict[str, Any], columns: Iterable[tuple[str, Bools, Any]]) -> None:
        """Turn columns into a dict for each group, and store those.

        A column is a metric's name, the groups in which it is defined, and its values there.
        """
        entries: list[dict[str, Any]] = [{} for _ in range(len(self.groups))]
        for name, defined, values in columns:
            for entry, value in zip(compress(entries, defined.tobytes()), values.tolist(), strict=False):
                entry[name] = value
        self.grouping.put(report, self.groups, entries)

    def _compute(self, metric: Metric[Any]) -> Doubles:
        """A metric in each group [G], with NaN where it cannot be measured."""
        measured = metric.measure(self.basis, self.groups) if self._fits(metric) else None
        if measured is None:
            return np.full(len(self.groups), np.nan)
        values = measured.mean(self.groups) if isinstance(measured, Sample) else measured
        return np.where(self.lacks_probabilities(metric.name), np.nan, values)

    def _fits(self, metric: Metric[Any]) -> bool:
        """Whether a metric can be measured over this grouping.

        One that is per question cannot, if groups mix questions.
        """
        return self.grouping.one_question or not metric.per_question

    def _of_type(self, metric: Metric[Any]) -> Bools:
        """The answers [N] whose question type a metric is for."""
        return self.answers.of_type(metric.only_type) if metric.only_type else np.ones(len(self.groups.of), bool)
