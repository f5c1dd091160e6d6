"""Runs set against a base run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from clef_cli.errors import ClefError, at, option
from clef_cli.evaluation.answer_rows import (
    OutputColumns,
    answer_columns,
    asked_columns,
    graded_columns,
    write_rows,
)
from clef_cli.evaluation.answer_stats import option_names
from clef_cli.evaluation.gates import Gate, Verdict, check_unseen_labels
from clef_cli.evaluation.grader import (
    Cautions,
    Grader,
    Report,
    RunMeasurements,
    Settings,
    Signature,
    cautions,
    signature,
)
from clef_cli.evaluation.groupings import CATEGORY, OPTION, OVERALL, QUESTION_ID, Groupings, grouping
from clef_cli.evaluation.intervals import Sample
from clef_cli.evaluation.measurements import Measurements, Metric, by_name, count_metric
from clef_cli.evaluation.metrics import METRICS
from clef_cli.evaluation.report import no_interval
from clef_cli.evaluation.shifts import SHIFT_METRICS, Findings, Shifts, findings
from clef_cli.logs.load import Runs
from clef_cli.ragged import Doubles
from clef_cli.schema.answers import Answers, Counts
from clef_cli.schema.provenance import check_one_model


class Changes(Measurements):
    """A run's metrics less the base's."""

    def __init__(self, base: Measurements, new: Measurements) -> None:
        super().__init__(new.basis, new.answers, new.grouping, new.groups, new.metrics)
        self.base, self.new = base, new

    def values(self, name: str) -> Doubles:
        return self.new.values(name) - self.base.values(name)

    def sample(self, name: str) -> Sample | None:
        """Paired, answer by answer. Groups by option have other members in each run, and so no such sample."""
        base, new = self.base.sample(name), self.new.sample(name)
        return new.less(base) if base and new and self.base.groups is self.new.groups else None

    def reported(self, *, with_intervals: bool = False) -> list[str]:
        return [name for name in super().reported() if not self.metrics[name].is_count]


class Pair(NamedTuple):
    """A base run and a new run, both measured on the same labels."""

    base: RunMeasurements
    new: RunMeasurements

    def changes(self, name: str) -> Changes:
        """The new run's metrics minus the base's, over the grouping of this name."""
        return Changes(self.base.by(name), self.new.by(name))

    def by(self, name: str) -> Measurements:
        """The counts of fixed and broken answers, over the grouping of this name."""
        stats = self.new.stats
        return Measurements(self, stats.answers, grouping(name), stats.groupings[name], PAIR_METRICS)


PAIR_METRICS: dict[str, Metric[Pair]] = by_name(
    count_metric("fixed", "higher", lambda pair, groups: groups.sum(pair.new.stats.right & ~pair.base.stats.right)),
    count_metric("broken", "lower", lambda pair, groups: groups.sum(pair.base.stats.right & ~pair.new.stats.right)),
)


COMPARED: dict[str, Metric[Any]] = {**SHIFT_METRICS, **PAIR_METRICS, **METRICS}


@dataclass(frozen=True)
class Plan:
    """What a comparison is asked to find out."""

    gates: Sequence[Gate]
    threshold: float | None
    margin: float
    by: list[str]  # the names of groupings
    metric: Metric[Any] | None
    details: bool

    def check_without_labels(self) -> None:
        """Refuse the gates, metrics and groupings that need labels, when there are none."""
        asked = [(gate.place, gate.metric, gate.groupings, gate.bound == "max-regression") for gate in self.gates]
        asked += [(option("metric", self.metric.name), self.metric.name, [], False)] if self.metric else []
        asked += [(option("by", name), "n", [name], False) for name in self.by]
        for place, metric, groupings, is_regression in asked:
            if is_regression or metric not in SHIFT_METRICS or {CATEGORY.name, OPTION.name} & {*groupings}:
                raise ClefError(f"this needs {option('labels')}.", place)


class BaseRun(Cautions):
    name: str
    heads: list[str]
    ledger: Counts
    report: NotRequired[Report]


class NewRun(BaseRun, Findings):
    rank: int  # among the new runs, from 1
    n: int
    token_mismatches: NotRequired[int]
    confident_flips: NotRequired[int]
    flips: int
    flip_rate: float
    mean_kl: NotRequired[float]
    mean_shift: NotRequired[float]
    p99_shift: NotRequired[float]
    max_shift: NotRequired[float]
    max_logit_shift: NotRequired[float]
    crossings: NotRequired[int]
    abstention_flips: NotRequired[int]
    fixed: NotRequired[int]
    broken: NotRequired[int]
    shifts: dict[str, Any]  # the metrics that need no labels, for the chosen groupings, keyed as a report is
    changes: NotRequired[dict[str, Any]]  # new less base, keyed as a report is
    intervals: NotRequired[dict[str, Any]]  # of the changes, overall and for the chosen groupings
    gates: list[Verdict]


class Comparison(TypedDict):
    n_questions: int
    skipped: dict[str, int]
    threshold: float | None
    margin: float
    metric: str  # that the runs are ranked by
    by: list[str]
    base: BaseRun
    runs: list[NewRun]  # in the order given
    no_interval: NotRequired[dict[str, str]]
    signature: Signature
    passed: bool


class Comparer:
    """Metrics count every answer, abstained or not: a run could otherwise hide its mistakes by abstaining."""

    def __init__(self, runs: Runs, settings: Settings, plan: Plan) -> None:
        (self.base, *self.others), self.unmatched = runs.answers, runs.unmatched
        self.settings, self.plan = settings, plan
        if runs.labels is None:
            plan.check_without_labels()
        self.grader = None if runs.labels is None else Grader(self.base, runs.labels, settings)
        self.groupings = Groupings(self.base, runs.labels.categories if runs.labels else None)
        self.base_grades = self._grades(self.base)
        self.metric = plan.metric or (METRICS["accuracy"] if self.grader else SHIFT_METRICS["mean_kl"])

    def comparison(self) -> Comparison:
        """Compare every new run with the base, rank them, and check the gates."""
        plan, grader = self.plan, self.grader
        base = cast(BaseRun, _described(self.base))
        if grader and self.base_grades:
            base["report"] = grader.report(self.base_grades, with_details=plan.details)
        runs, badness = zip(*map(self._compare, self.others), strict=True)
        if plan.gates:
            for answers, run in zip([self.base, *self.others], [base, *runs], strict=True):
                with at(answers.name):
                    check_one_model(answers.origins, "a gate")
                check_unseen_labels("report" in run and run["report"]["fitted_labels"], answers)
        for rank, number in enumerate(sorted(range(len(runs)), key=badness.__getitem__), 1):
            runs[number]["rank"] = rank
        result = Comparison(
            n_questions=len(self.base),
            skipped=({"unmatched": self.unmatched} if self.unmatched else {})
            | (grader.labels.skipped if grader else {}),
            threshold=plan.threshold,
            margin=plan.margin,
            metric=self.metric.name,
            by=plan.by,
            base=base,
            runs=list(runs),
            signature=signature(self.settings, [self.base, *self.others], grader),
            passed=all(verdict["passed"] for run in runs for verdict in run["gates"]),
        )
        if grader:
            result["no_interval"] = no_interval(METRICS.values())
        return result

    def write_rows(self, path: Path) -> None:
        """Each run's answer, in columns that start with base_ and new_, or with new1_, new2_ and so on."""
        columns = asked_columns(self.groupings)
        if self.base_grades:
            stats = self.base_grades.stats
            columns |= self._on_all_rows({"label": option_names(stats.answers, stats.best)})
        for number, run in enumerate([self.base, *self.others]):
            prefix = "base" if not number else "new" if len(self.others) == 1 else f"new{number}"
            own = answer_columns(run)
            if grades := self._grades(run):
                own |= self._on_all_rows(graded_columns(grades.stats))
            if number:
                own["flipped"] = self._shifts(run).flipped.tolist()
            columns |= {f"{prefix}_{name}": cells for name, cells in own.items()}
        write_rows(path, columns, self.base)

    def _compare(self, new: Answers) -> tuple[NewRun, tuple[float, float]]:
        """A run's entry, and the key that sorts better runs first."""
        shifts, grades = self._shifts(new), self._grades(new)
        pair = Pair(self.base_grades, grades) if self.base_grades and grades else None

        def source(metric: str) -> Callable[[str], Measurements]:
            """Where a metric is measured: on the shifts, on the pair of runs, or on the new run alone."""
            if pair is None or metric in SHIFT_METRICS.keys() - METRICS.keys():
                return shifts.by
            return pair.by if metric in PAIR_METRICS else pair.new.by

        verdicts: list[Verdict] = []
        for gate in self.plan.gates:
            measure = pair.changes if pair and gate.bound == "max-regression" else source(gate.metric)
            needs_labels = measure != shifts.by
            verdicts += gate.check(measure, self.grader.unlabelled_groups if self.grader and needs_labels else None)
        shifted: dict[str, Any] = {}
        for name in [OVERALL.name, *self.plan.by]:
            if name != OPTION.name:
                shifts.by(name).put_values(shifted)
        overall = shifted.pop(OVERALL.name)
        run = {**_described(new), **overall, "shifts": shifted}
        run |= self._labelled(self.grader, pair) if self.grader and pair else {}
        run |= {**findings(shifts, overall), "gates": verdicts}
        return cast(NewRun, run), (self._badness(source(self.metric.name)), overall["flip_rate"])

    def _labelled(self, grader: Grader, pair: Pair) -> dict[str, Any]:
        """The parts of a run's entry that need labels: its report, and its changes from the base with intervals."""
        counts: dict[str, Any] = {}
        changes: dict[str, Any] = {}
        intervals: dict[str, Any] = {}
        pair.by(OVERALL.name).put_values(counts)
        for name in grader.reported:
            pair.changes(name).put_values(changes)
        for name in [OVERALL.name, *self.plan.by]:
            pair.changes(name).put_intervals(intervals)
        report = grader.report(pair.new, with_details=self.plan.details)
        return {**counts[OVERALL.name], "report": report, "changes": changes, "intervals": intervals}

    def _badness(self, measure: Callable[[str], Measurements]) -> float:
        """The value that runs are ranked by, with lower being better.

        A metric with no overall value is averaged over its groups.
        """
        metric = self.metric
        if metric not in COMPARED.values():
            over = OPTION
        elif metric.per_question:
            over = QUESTION_ID
        else:
            over = OVERALL
        values = measure(over.name).values(metric.name)
        if np.isnan(values).all():
            return math.inf
        return float(np.nanmean(values)) * (-1 if metric.better == "higher" else 1)

    def _shifts(self, new: Answers) -> Shifts:
        return Shifts(self.base, new, self.groupings, self.plan.threshold, self.plan.margin)

    def _grades(self, run: Answers) -> RunMeasurements | None:
        """A run's measurements, counting the answers that it abstained from too; None without labels."""
        return self.grader.measure(run.take(self.grader.labels.rows).answering_all()) if self.grader else None

    def _on_all_rows(self, labelled: OutputColumns) -> OutputColumns:
        """Columns of the labelled answers, with empty cells for the others."""
        assert self.grader
        cells = np.full((len(labelled), len(self.base)), None)
        cells[:, self.grader.labels.rows] = np.array(list(labelled.values()), object)
        return dict(zip(labelled, cells.tolist(), strict=True))


def _described(run: Answers) -> dict[str, Any]:
    """The part of a run's entry that the base has too."""
    return {"name": run.name, "heads": run.models, "ledger": run.ledger, **cautions(run)}
