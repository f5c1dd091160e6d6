"""What a comparison is asked to find out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clef_cli.errors import ClefError, option
from clef_cli.evaluation.comparison.changes import PAIR_METRICS
from clef_cli.evaluation.comparison.shifts import SHIFT_METRICS
from clef_cli.evaluation.metrics.definitions import METRICS
from clef_cli.evaluation.metrics.gates import Gate
from clef_cli.evaluation.metrics.groupings import CATEGORY, OPTION
from clef_cli.evaluation.metrics.measurements import Metric

COMPARED: dict[str, Metric[Any]] = {**SHIFT_METRICS, **PAIR_METRICS, **METRICS}


@dataclass(frozen=True)
class Plan:
    gates: Sequence[Gate]
    threshold: float | None
    margin: float
    by: list[str]  # the names of groupings
    metric: Metric[Any] | None
    details: bool

    def check_without_labels(self) -> None:
        asked = [(gate.place, gate.metric, gate.groupings, gate.bound == "max-regression") for gate in self.gates]
        asked += [(option("metric", self.metric.name), self.metric.name, [], False)] if self.metric else []
        asked += [(option("by", name), "n", [name], False) for name in self.by]
        for place, metric, groupings, is_regression in asked:
            if is_regression or metric not in SHIFT_METRICS or {CATEGORY.name, OPTION.name} & {*groupings}:
                raise ClefError(f"this needs {option('labels')}.", place)
