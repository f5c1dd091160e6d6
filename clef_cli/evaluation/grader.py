"""Measuring runs against one set of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from clef_cli.choices import Join, Missing
from clef_cli.evaluation.answer_stats import PerAnswerStats
from clef_cli.evaluation.calibrated_answers import calibrated_answers
from clef_cli.evaluation.details import Details, details
from clef_cli.evaluation.groupings import (
    FIELD_PREFIX,
    GROUPINGS,
    NO_VALUE,
    OPTION,
    QUESTION_ID,
    Groupings,
    grouping,
)
from clef_cli.evaluation.measurements import Group, Measurements, Metric
from clef_cli.evaluation.metrics import metrics_of
from clef_cli.logs.settings import ReadSettings
from clef_cli.schema.answers import Answers, Labels
from clef_cli.schema.calibration import Calibration
from clef_cli.schema.fitted_labels import are_fitted_labels
from clef_cli.schema.provenance import mixed_parts
from clef_cli.version import __version__

MAX_BINS = 10_000
MAX_SEED = (1 << 32) - 1


@dataclass(frozen=True)
class Settings:
    """How labels are read and metrics computed, in every command."""

    reading: ReadSettings
    bins: int
    seed: int
    abstain: float | None = None
    calibration: Calibration | None = None
    fields: Sequence[str] = ()  # the user's own, to slice by

    def decide(self, answers: Answers) -> Answers:
        """Apply the calibration and the threshold for abstaining, if there are any."""
        calibrated = answers if self.calibration is None else calibrated_answers(answers, self.calibration)
        return calibrated if self.abstain is None else calibrated.abstaining_below(self.abstain)


class Signature(TypedDict):
    """All that is needed to tell whether two reports can be set side by side."""

    version: str
    bins: int
    seed: int
    join: Join
    missing: Missing
    where: dict[str, list[str]]
    heads: list[str]
    origins: list[dict[str, Any]]  # what the predictions say of their head, config, provenance and calibration
    labels: str | None
    abstain: float | None
    calibration: str | None


class Cautions(TypedDict):
    """What a reader of a run's numbers should know about its answers."""

    truncated: int  # records whose state was cut
    failed: int  # missing predictions that count as wrong
    top_only: int  # answers with only a top choice and its confidence
    mixed: dict[str, list[str]]  # the parts of a model, such as heads, that the predictions name several of


class Report(Cautions):
    """It holds all of sysone's report."""

    n_questions: int
    skipped: dict[str, int]
    overall: Group
    by_type: dict[str, Group]
    by_category: dict[str, Group]
    by_question_id: dict[str, Group]
    by_question: dict[str, Group]  # by category/question
    by_option: dict[str, dict[str, Group]]  # by question id, then by option
    by_field: NotRequired[dict[str, dict[str, Group]]]  # by field, then by value
    log_loss_floored: int  # questions whose label was given a probability under 1e-12
    fitted_labels: bool  # these very labels fitted the calibration, which flatters the numbers
    details: NotRequired[Details]


class RunMeasurements:
    """One run's `Measurements`, by the name of their grouping."""

    def __init__(self, stats: PerAnswerStats) -> None:
        self.stats = stats
        self._made: dict[str, Measurements] = {}

    def by(self, name: str) -> Measurements:
        """The measurements over the grouping of this name."""
        if name not in self._made:
            stats, how = self.stats, grouping(name)
            basis, groups = (stats.outcomes, stats.outcomes.groups) if how is OPTION else (stats, stats.groupings[name])
            self._made[name] = Measurements(basis, stats.answers, how, groups, metrics_of(how))
        return self._made[name]


class Grader:
    """Measures any run that has the rows that the labels were joined to."""

    def __init__(self, answers: Answers, labels: Labels, settings: Settings) -> None:
        self.settings, self.labels = settings, labels
        given = answers if len(labels.rows) == len(answers) else answers.take(labels.rows)
        # A calibration knows its answers by their probabilities as they were before it.
        calibration = settings.calibration
        self._fitted = calibration is not None and are_fitted_labels(given, labels.targets, calibration)
        self.labelled = settings.decide(given)
        self.groupings = Groupings(self.labelled, labels.categories)
        self._unlabelled = None if given is answers else answers.take(np.delete(np.arange(len(answers)), labels.rows))
        self.reported = [*GROUPINGS, *(FIELD_PREFIX + field for field in settings.fields)]

    def measure(self, labelled: Answers) -> RunMeasurements:
        """Prepare to measure a run, given its labelled answers."""
        return RunMeasurements(
            PerAnswerStats(labelled, self.labels.targets, self.groupings, self.settings.bins, self.settings.seed)
        )

    def unlabelled_groups(self, measured: Measurements, metric: Metric[Any]) -> list[str]:
        """The groups that a metric is for, but that cannot be measured, since none of their answers has a label."""
        by = QUESTION_ID if measured.grouping is OPTION else measured.grouping
        names = set(self.labels.skipped_questions) if by is QUESTION_ID else set()
        if self._unlabelled is not None:
            groups = Groupings(self._unlabelled, self.labels.categories)[by.name]
            applies = Measurements(None, self._unlabelled, by, groups, measured.metrics).applies(metric.name)
            names.update(compress(groups.names, applies))
        # Unlabelled records often have no row among the labels, and so none of its fields.
        return sorted(names - {NO_VALUE, *self.groupings[by.name].names})

    def report(self, grades: RunMeasurements, *, with_details: bool = False, with_intervals: bool = False) -> Report:
        """A run's metrics in every grouping, as the JSON report has them."""
        stats = grades.stats
        report: dict[str, Any] = {"n_questions": len(stats.answers), "skipped": self.labels.skipped}
        for name in self.reported:
            grades.by(name).put_values(report, with_intervals=with_intervals)
        report |= {"log_loss_floored": int(stats.floored.sum()), **cautions(stats.answers)}
        report["fitted_labels"] = self._fitted or are_fitted_labels(stats.answers, stats.targets, None)
        if with_details:
            report["details"] = details(stats)
        return cast(Report, report)

    def signature(self) -> Signature:
        return signature(self.settings, [self.labelled], self)


def cautions(answers: Answers) -> Cautions:
    """Count what makes the numbers of a run less trustworthy: cut states, failures, top choices and mixed models."""
    return Cautions(
        truncated=len(np.unique(answers.record[answers.truncated])),
        failed=int(answers.failed.sum()),
        top_only=int(answers.top_only.sum()),
        mixed=mixed_parts(answers.origins),
    )


def signature(settings: Settings, runs: Sequence[Answers], grader: Grader | None) -> Signature:
    """The settings, models and labels behind a report."""
    return Signature(
        version=__version__,
        bins=settings.bins,
        seed=settings.seed,
        join=settings.reading.join,
        missing=settings.reading.missing,
        where=settings.reading.conditions,
        heads=sorted({model for run in runs for model in run.models}),
        origins=[origin.to_json() for origin in dict.fromkeys(origin for run in runs for origin in run.origins)],
        labels=grader.labels.digest(grader.labelled) if grader else None,
        abstain=settings.abstain,
        calibration=settings.calibration.digest() if settings.calibration else None,
    )
