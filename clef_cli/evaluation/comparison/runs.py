"""Runs set against a base run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from clef_cli.choices import By
from clef_cli.errors import ClefError
from clef_cli.evaluation.answers import Answers
from clef_cli.evaluation.comparison.shifts import SHIFT_METRICS, Flip, Shifts
from clef_cli.evaluation.metrics.definitions import COVERAGE, METRICS, Estimator, Metric, total
from clef_cli.evaluation.metrics.gates import Gate, Limits, Verdict, parse_gates
from clef_cli.evaluation.metrics.groups import REPORTED, Groupings, Kind
from clef_cli.evaluation.metrics.intervals import Bootstrap
from clef_cli.evaluation.metrics.measurements import Group, Measurements, as_reported, fill
from clef_cli.evaluation.metrics.report import Grader, Report, Settings, Signature, signature
from clef_cli.evaluation.metrics.terms import Terms
from clef_cli.ragged import Doubles


class Pair(NamedTuple):
    base: Terms
    new: Terms


PAIR_METRICS: list[Metric[Pair]] = [
    Metric("fixed", "higher", lambda pair, groups: total(groups, pair.new.right & ~pair.base.right), is_count=True),
    Metric("broken", "lower", lambda pair, groups: total(groups, pair.base.right & ~pair.new.right), is_count=True),
]


class BaseRun(TypedDict):
    name: str
    heads: list[str]
    report: NotRequired[Report]


class NewRun(BaseRun):
    n: int
    flips: int
    flip_rate: float
    max_shift: float
    mean_shift: float
    max_logit_shift: NotRequired[float]
    crossings: NotRequired[int]
    abstention_flips: NotRequired[int]
    fixed: NotRequired[int]
    broken: NotRequired[int]
    shifts: dict[str, dict[str, Group]]  # the metrics that need no labels, under "by_type" or the like
    changes: NotRequired[dict[str, Any]]  # new less base, keyed as a report is
    intervals: NotRequired[dict[str, Any]]  # of the changes, overall and for the chosen grouping
    flipped: list[Flip]
    gates: list[Verdict]


class Comparison(TypedDict):
    n_questions: int
    skipped: dict[str, int]
    threshold: float | None
    base: BaseRun
    runs: list[NewRun]
    signature: Signature
    passed: bool


def comparison_gates(
    minimum: Limits, maximum: Limits, max_regression: Limits, *, labelled: bool, threshold: float | None
) -> list[Gate]:
    shifts, labels = (
        [metric.name for metric in SHIFT_METRICS],
        [metric.name for metric in METRICS if metric is not COVERAGE],
    )
    every = dict.fromkeys([*shifts, *(metric.name for metric in PAIR_METRICS), *labels])
    gates = parse_gates("min", minimum, every) + parse_gates("max", maximum, every)
    gates += parse_gates("max-regression", max_regression, labels)
    for gate in gates:
        if not labelled and (gate.metric not in shifts or gate.bound == "max-regression" or gate.kind == "category"):
            raise ClefError("this gate needs --labels.", gate.flag)
        if gate.metric == "crossings" and threshold is None:
            raise ClefError("this gate needs --threshold.", gate.flag)
    return gates


@dataclass(frozen=True)
class Change:
    """A run's metrics less the base's."""

    base: Measurements[Terms]
    new: Measurements[Terms]

    def values(self, kind: Kind, name: str) -> Doubles:
        return self.new.values(kind, name) - self.base.values(kind, name)

    def regression(self, kind: Kind, name: str) -> Doubles:
        """The change, with worse as positive."""
        return 0 - self.values(kind, name) if self.new.metrics[name].better == "higher" else self.values(kind, name)

    def estimator(self, kind: Kind, name: str) -> Estimator:
        """Paired: both runs see the same resample."""
        base, new = self.base.estimator(kind, name), self.new.estimator(kind, name)
        return lambda weights: new(weights) - base(weights)

    def table(self, kind: Kind) -> dict[str, Group]:
        table: dict[str, Group] = {name: {} for name in self.new.groupings[kind].names}
        for name in self.new.rates(kind):
            fill(table, name, self.values(kind, name))
        return table


class Comparer:
    """Metrics count every answer, abstained or not: a run could otherwise hide its mistakes by abstaining."""

    def __init__(self, base: Answers, grader: Grader | None, threshold: float | None, by: By, details: bool) -> None:
        self.base, self.grader, self.threshold, self.by, self.details = base, grader, threshold, by, details
        self.groupings = Groupings(base, grader.labels.categories if grader else None)
        if grader:
            self.base_scores = grader.scores(grader.labelled.answering_all())
            self.bootstrap = Bootstrap(grader.groupings, grader.settings.seed)

    def comparison(
        self, runs: Sequence[Answers], gates: Sequence[Gate], settings: Settings, unmatched: int
    ) -> Comparison:
        base = BaseRun(name=self.base.name, heads=self.base.models)
        if self.grader:
            base["report"] = self.grader.report(self.base_scores, with_details=self.details)
        compared = [self._run(run, gates) for run in runs]
        heads = sorted({model for run in (self.base, *runs) for model in run.models})
        return Comparison(
            n_questions=len(self.base),
            skipped=({"unmatched": unmatched} if unmatched else {})
            | (self.grader.labels.skipped if self.grader else {}),
            threshold=self.threshold,
            base=base,
            runs=compared,
            signature=signature(settings, heads, self.grader),
            passed=all(verdict["passed"] for run in compared for verdict in run["gates"]),
        )

    def _run(self, new: Answers, gates: Sequence[Gate]) -> NewRun:
        shifts = Measurements(Shifts(self.base, new, self.threshold), self.groupings, SHIFT_METRICS)
        run: dict[str, Any] = {"name": new.name, "heads": new.models, **shifts.table("overall")["overall"]}
        run["shifts"] = {} if self.by == "overall" else as_reported(self.by, shifts.table(self.by))
        measures: list[Measurements[Any]] = [shifts]
        change = None
        if self.grader:
            change = Change(self.base_scores, self.grader.scores(new.take(self.grader.labels.rows).answering_all()))
            pair = Measurements(Pair(change.base.basis, change.new.basis), self.grader.groupings, PAIR_METRICS)
            measures = [change.new, pair, shifts]

        def check(gate: Gate) -> list[Verdict]:
            scores = next(scores for scores in measures if gate.metric in scores.metrics)
            return gate.check(scores, change.regression if change and gate.bound == "max-regression" else None)

        verdicts = [verdict for gate in gates for verdict in check(gate)]
        if self.grader and change:
            run |= pair.table("overall")["overall"] | self._labelled(self.grader, change)
        return cast(NewRun, run | {"flipped": shifts.basis.flips(), "gates": verdicts})

    def _labelled(self, grader: Grader, change: Change) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        intervals: dict[str, Any] = {}
        for kind in REPORTED:
            changes |= as_reported(kind, change.table(kind))
            if kind in ("overall", self.by):
                intervals |= as_reported(kind, self.bootstrap.intervals(kind, change.new.rates(kind), change.estimator))
        return {
            "report": grader.report(change.new, with_details=self.details),
            "changes": changes,
            "intervals": intervals,
        }
