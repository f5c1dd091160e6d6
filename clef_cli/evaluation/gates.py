"""Limits on metrics. They fail closed: what cannot be measured does not pass, and what would mislead is refused."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from clef_cli.errors import ClefError, at, option, show, show_all, suggest
from clef_cli.evaluation.groupings import FIELD_PREFIX, GROUPINGS, NO_VALUE, OPTION, OVERALL, QUESTION_ID, TYPE
from clef_cli.evaluation.measurements import Measurements, Metric
from clef_cli.evaluation.metrics import METRICS, OPTION_METRICS
from clef_cli.ragged import Bools
from clef_cli.schema.answers import TIE, Answers
from clef_cli.schema.questions import TYPES

Bound = Literal["min", "max", "max-regression"]
Limits = Mapping[str, float] | Iterable[str]  # {"type/noul:auc": 0.9}, or ["type/noul:auc=0.9"]
Unlabelled = Callable[[Measurements, Metric[Any]], list[str]]  # the groups that a lack of labels has left out

_KEYWORDS: dict[Bound, str] = {"min": "minimum", "max": "maximum", "max-regression": "max_regression"}
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)  # float() also reads 0_1, as 1
_EVERY = "*"
_ROUNDING = 1e-14


class Verdict(TypedDict):
    bound: Bound
    scope: str
    metric: str
    limit: float
    value: float | None  # None where the metric is undefined, which fails
    passed: bool
    reason: NotRequired[str]  # for a failure that the value doesn't explain


@dataclass(frozen=True)
class Gate:
    """A limit on one metric, in one group or in each group of a scope."""

    bound: Bound
    groupings: list[str]  # those that the scope may mean; the first that has the group is taken
    group: str
    metric: str
    limit: float
    place: str  # the gate as it was written

    def check(self, measure: Callable[[str], Measurements], unlabelled: Unlabelled | None = None) -> list[Verdict]:
        """A verdict for each group in the scope. For a regression, `measure` gives the changes from the base."""
        with at(self.place):
            measured, chosen = self._find([measure(name) for name in self.groupings])
            metric = measured.metrics[self.metric]
            if math.isinf(metric.most) and (sample := measured.sample(self.metric)) and sample.weights.any():
                _check_range(self.bound, self.limit, self.metric, sample.high)
        verdicts = [self._group_verdict(measured, name, number, metric) for name, number in chosen]
        if self.group == _EVERY and unlabelled is not None:
            for name in unlabelled(measured, metric):
                verdicts.append(self._verdict(measured, name, None, metric))
                verdicts[-1]["reason"] = "A group that has no labelled answers cannot pass a gate."
        return verdicts or [self._verdict(measured, self.group, None, metric)]

    def scope(self, measure: Callable[[str], Measurements]) -> Bools:
        """The answers [N] that the gate is about. A gate on an option is about all answers to its question."""
        with at(self.place):
            measured, chosen = self._find([measure(name) for name in self.groupings])
        groups, numbers = measured.groups, [number for _, number in chosen]
        if groups.parents is None:
            return np.isin(groups.of, numbers)
        questions, by_question = {groups.parents[number] for number in numbers}, measure(QUESTION_ID.name).groups
        return np.array([name in questions for name in by_question.names])[by_question.of]

    def _find(self, candidates: list[Measurements]) -> tuple[Measurements, list[tuple[str, int]]]:
        """The groups in the scope, by name and number."""
        for measured in candidates:
            names, applies = _names(measured), measured.applies(self.metric)
            if self.group == _EVERY:
                numbers = [] if names == [NO_VALUE] else np.flatnonzero(applies).tolist()
                return measured, [(names[i], i) for i in numbers]
            if self.group in names or measured.grouping is TYPE:
                return measured, [(name, i) for i, name in enumerate(names) if name == self.group]
            if self.group.endswith(f"/{_EVERY}") and (question := self.group[:-2]) in (measured.groups.parents or ()):
                numbers = np.flatnonzero(applies & (np.array(measured.groups.parents, object) == question)).tolist()
                return measured, [(names[i], i) for i in numbers]
        names, title = _names(candidates[0]), candidates[0].grouping.title
        known = "none" if names == [NO_VALUE] else show_all(names)
        raise ClefError(f"there is no {title} {show(self.group)}; the data has {known}.{suggest(self.group, names)}")

    def _group_verdict(self, measured: Measurements, name: str, number: int, metric: Metric[Any]) -> Verdict:
        """The verdict on one group. It fails too if the metric has a companion, `also_gated`, that misses the limit."""
        verdict = self._verdict(measured, name, number, metric)
        if verdict["passed"] and metric.also_gated and self.bound != "max":
            second = self._verdict(measured, name, number, measured.metrics[metric.also_gated])
            if not second["passed"]:
                second.setdefault("reason", f"A gate on {metric.name} also holds {metric.also_gated} to its limit.")
                return second
        return verdict

    def _verdict(self, measured: Measurements, name: str, number: int | None, metric: Metric[Any]) -> Verdict:
        """Compare one group's value with the limit. `number` is the group's index, or None if it cannot be measured."""
        value = math.nan if number is None else float(measured.values(metric.name)[number])
        if self.bound == "max-regression" and metric.better == "higher":
            value = 0 - value
        within = value >= self.limit if self.bound == "min" else value <= self.limit
        verdict = Verdict(
            bound=self.bound,
            scope=name if measured.grouping is OVERALL else f"{measured.grouping.scope}/{name}",
            metric=metric.name,
            limit=self.limit,
            value=None if math.isnan(value) else value,
            passed=within or math.isclose(value, self.limit, rel_tol=TIE, abs_tol=_ROUNDING),
        )
        if math.isnan(value):
            more = ", and where answers give every option's probability" if metric.needs_probabilities else ""
            verdict["reason"] = f"{metric.name} is defined only {metric.defined}{more}."
        return verdict


def parse_gates(
    bound: Bound, limits: Limits, metrics: Mapping[str, Metric[Any]] = METRICS, fields: Collection[str] = ()
) -> list[Gate]:
    """Parse and check gates written as [SCOPE:]METRIC=VALUE.

    `metrics` are those that a group of answers may be gated on. `fields` are the known fields, whose names may then
    hold a slash.
    """
    keyword = _KEYWORDS[bound]
    if not isinstance(limits, Iterable):
        raise ClefError(f"{option(keyword)} expects gates such as {{'accuracy': 0.9}}, found {show(limits)}.")
    if isinstance(limits, Mapping):
        limits = [f"{key}={limit}" for key, limit in limits.items()]
    gates = []
    for text in map(str, [limits] if isinstance(limits, str) else limits):
        with at(place := option(keyword, text)):
            subject, equals, number = text.rpartition("=")
            if not equals:
                raise ClefError("expected [SCOPE:]METRIC=VALUE, such as accuracy=0.9 or type/noul:auc=0.95.")
            scope, colon, name = subject.rpartition(":")
            groupings, group = _parse_scope(scope if colon else OVERALL.name, fields)
            metric = find_metric(name.strip(), metrics, of_options=groupings == [OPTION.name])
            if not _NUMBER.fullmatch(number) or math.isinf(float(number)):
                raise ClefError(f"the limit must be a finite number, found {show(number)}.")
            _check_range(bound, float(number), metric.name, metric.most)
        gates.append(Gate(bound, groupings, group, metric.name, float(number), place))
    return gates


def find_metric(name: str, metrics: Mapping[str, Metric[Any]], *, of_options: bool) -> Metric[Any]:
    """Look up a metric by name, or raise an error that lists the ones that apply."""
    known = OPTION_METRICS if of_options else metrics
    if name in known:
        return known[name]
    if name in OPTION_METRICS:
        raise ClefError(f"{name} is measured for each option, as in option/QUESTION/OPTION:{name}.")
    whose = "An option's" if of_options else "The"
    raise ClefError(f"unknown metric {show(name)}. {whose} metrics are {', '.join(known)}.{suggest(name, known)}")


def _parse_scope(scope: str, fields: Collection[str]) -> tuple[list[str], str]:
    """Split a gate's scope, such as type/noul, into the groupings that it may mean and the group's name."""
    if scope == OVERALL.name:
        return [scope], scope
    prefix, slash, group = scope.partition("/")
    if prefix + slash == FIELD_PREFIX and "/" in group:
        field = max((name for name in fields if group.startswith(f"{name}/")), key=len, default=group.split("/")[0])
        return [FIELD_PREFIX + field], group[len(field) + 1 :]
    groupings = [name for name, one in GROUPINGS.items() if one.scope == prefix and one is not OVERALL]
    if not (groupings and slash) or (prefix == TYPE.scope and group not in (*TYPES, _EVERY)):
        raise ClefError(
            f"unknown scope {show(scope)}. A scope is type/choice, type/score, type/noul, category/NAME, question/ID, "
            "option/QUESTION/OPTION or field/NAME/VALUE, with * as the last part for each one."
        )
    return groupings, group


def _check_range(bound: Bound, limit: float, metric: str, most: float) -> None:
    """Refuse a limit outside the metric's range, since such a gate could never fail or never pass."""
    least = -most if bound == "max-regression" else 0
    if not least <= limit <= most:
        span = f"is at least {least:g}" if math.isinf(most) else f"runs from {least:g} to {most:.4g}"
        subject = f"a change of {metric}" if least else metric
        hint = f" For {limit:g}%, write {limit / 100:g}." if most == 1 and 1 < limit <= 100 else ""
        raise ClefError(f"{subject} {span}, so a limit of {limit:g} tests nothing.{hint}")


def _names(measured: Measurements) -> list[str]:
    """The groups' names as a scope spells them. An option's is QUESTION/OPTION."""
    names, parents = measured.groups.names, measured.groups.parents
    return names if parents is None else [f"{parent}/{name}" for parent, name in zip(parents, names, strict=True)]


def check_unseen_labels(fitted_labels: bool, answers: Answers) -> None:
    """Refuse to gate on the labels that fitted the calibration."""
    if fitted_labels:
        raise ClefError(
            "these labels fitted the calibration, so a gate on them says nothing about new records. "
            "Gate on records that `clef calibrate` has not seen.",
            answers.name,
        )


def check_stored_abstentions(answers: Answers, gates: Sequence[Gate], measure: Callable[[str], Measurements]) -> None:
    """Metrics count only the answered questions, so abstaining from all but the easiest would pass any gate.

    Every abstention that a gate would not see must therefore be in the scope of a gate on coverage.
    """
    if answers.abstained is None:
        return
    unseen = np.zeros(len(answers), bool)
    for gate in gates:
        if gate.metric not in ("n", "coverage"):
            unseen |= answers.abstained & gate.scope(measure)
    for gate in gates:
        if gate.metric == "coverage" and gate.bound == "min":
            unseen &= ~gate.scope(measure)
    if unseen.any():
        raise ClefError(
            f"'abstained' leaves out {unseen.sum():,} of {len(answers):,} answers, and the gates would see "
            f"only the rest. Add a gate that covers them, such as {option('minimum', {'coverage': 0.8})}, or count "
            f"every answer with {option('abstain', 0)}.",
            answers.name,
        )
