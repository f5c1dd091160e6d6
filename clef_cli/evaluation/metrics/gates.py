"""Limits on metrics. They fail closed: whatever cannot be measured does not pass."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from clef_cli.errors import ClefError, at, show, show_all, suggest
from clef_cli.evaluation.answers import TIE
from clef_cli.evaluation.metrics.groups import Kind
from clef_cli.evaluation.metrics.measurements import Measurements
from clef_cli.ragged import Doubles
from clef_cli.schema.questions import TYPES

Bound = Literal["min", "max", "max-regression"]
Limits = Mapping[str, float] | Iterable[str]  # {"type/noul:auc": 0.9}, or ["type/noul:auc=0.9"]

_SCOPES: dict[str, Kind] = {"type": "type", "category": "category", "question": "question_id"}
_EVERY = "*"
_ROUNDING = 1e-14


class Verdict(TypedDict):
    bound: Bound
    scope: str
    metric: str
    limit: float
    value: float | None  # None where the metric is undefined, which fails
    passed: bool


class Gate(NamedTuple):
    bound: Bound
    kind: Kind
    group: str
    metric: str
    limit: float
    flag: str  # as it was written

    def check(self, scores: Measurements[Any], values: Callable[[Kind, str], Doubles] | None = None) -> list[Verdict]:
        """A verdict for each group in the scope, on `values` if they are not the scores' own."""
        kind, names = self.kind, scores.groupings[self.kind].names
        if kind == "question_id" and self.group not in names and self.group in scores.groupings["question"].names:
            kind, names = "question", scores.groupings["question"].names  # as a report keys it, with its category
        if self.group == _EVERY:
            chosen = np.flatnonzero(scores.applies(kind, self.metric)).tolist()
        elif self.group in names or kind == "type":
            chosen = [number for number, name in enumerate(names) if name == self.group]
        else:
            known = f"the data has {show_all(names)}" if names else "the data has none"
            problem = f"there is no {self._prefix} {show(self.group)}; {known}.{suggest(self.group, names)}"
            raise ClefError(problem, self.flag)
        measured = (values or scores.values)(kind, self.metric)
        return [self._verdict(names[i], float(measured[i])) for i in chosen] or [self._verdict(self.group, math.nan)]

    @property
    def _prefix(self) -> str:
        return self.kind.removesuffix("_id")

    def _verdict(self, group: str, value: float) -> Verdict:
        within = value >= self.limit if self.bound == "min" else value <= self.limit
        return Verdict(
            bound=self.bound,
            scope=group if self.kind == "overall" else f"{self._prefix}/{group}",
            metric=self.metric,
            limit=self.limit,
            value=None if math.isnan(value) else value,
            passed=within or math.isclose(value, self.limit, rel_tol=TIE, abs_tol=_ROUNDING),
        )


def parse_gates(bound: Bound, limits: Limits, metrics: Collection[str]) -> list[Gate]:
    if not isinstance(limits, Iterable):
        raise ClefError(f"--{bound} expects gates such as {{'accuracy': 0.9}}, found {show(limits)}.")
    if isinstance(limits, Mapping):
        limits = [f"{key}={limit}" for key, limit in limits.items()]
    gates = []
    for text in [limits] if isinstance(limits, str) else limits:
        with at(f"--{bound} {text}"):
            gates.append(_parse(bound, str(text), metrics))
    return gates


def check_metric(name: str, metrics: Collection[str]) -> str:
    if name not in metrics:
        raise ClefError(f"unknown metric {show(name)}. The metrics are {', '.join(metrics)}.{suggest(name, metrics)}")
    return name


def _parse(bound: Bound, text: str, metrics: Collection[str]) -> Gate:
    subject, equals, number = text.rpartition("=")
    scope, _, metric = subject.rpartition(":")
    if not equals:
        raise ClefError("expected [SCOPE:]METRIC=VALUE, such as accuracy=0.9 or type/noul:auc=0.95.")
    metric = check_metric(metric.strip(), metrics)
    try:
        limit = float(number)
    except ValueError:
        limit = math.nan
    if not math.isfinite(limit):
        raise ClefError(f"the limit must be a finite number, found {show(number)}.")
    if scope == "overall" or ":" not in subject:
        return Gate(bound, "overall", "overall", metric, limit, f"--{bound} {text}")
    prefix, slash, group = scope.partition("/")
    if prefix not in _SCOPES or not slash or (prefix == "type" and group not in (*TYPES, _EVERY)):
        raise ClefError(
            f"unknown scope {show(scope)}. A scope is type/choice, type/score, type/noul, category/NAME or "
            "question/ID, with * for each one."
        )
    return Gate(bound, _SCOPES[prefix], group, metric, limit, f"--{bound} {text}")
