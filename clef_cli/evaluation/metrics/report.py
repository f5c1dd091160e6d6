"""The report on one run's labelled answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, cast

from clef_cli.choices import Join
from clef_cli.evaluation.answers import Answers
from clef_cli.evaluation.calibration.applying import calibrated_answers
from clef_cli.evaluation.metrics.baselines import average_answer, random_guess
from clef_cli.evaluation.metrics.definitions import METRICS
from clef_cli.evaluation.metrics.details import Details, details
from clef_cli.evaluation.metrics.gates import Gate, Verdict
from clef_cli.evaluation.metrics.groups import REPORTED, Groupings
from clef_cli.evaluation.metrics.intervals import Bootstrap, ece_floor, widen_unanimous
from clef_cli.evaluation.metrics.measurements import Group, Measurements, as_reported, fill
from clef_cli.evaluation.metrics.terms import Terms
from clef_cli.evaluation.reading.joining import Labels
from clef_cli.evaluation.reading.loader import Reading
from clef_cli.files.rows import Source
from clef_cli.schema.calibration import Calibration
from clef_cli.version import __version__

MAX_BINS = 10_000
MAX_SEED = (1 << 32) - 1


@dataclass(frozen=True)
class Settings:
    """How labels are read and metrics computed, in every command."""

    reading: Reading
    bins: int
    seed: int
    abstain: float | None = None
    calibration: Calibration | None = None

    def decide(self, answers: Answers) -> Answers:
        """The answers under any calibration and threshold."""
        calibrated = answers if self.calibration is None else calibrated_answers(answers, self.calibration)
        return calibrated if self.abstain is None else calibrated.abstaining_below(self.abstain)


class Signature(TypedDict):
    """All that is needed to tell whether two reports can be set side by side."""

    version: str
    bins: int
    seed: int
    join: Join
    heads: list[str]
    labels: str | None
    abstain: float | None
    calibration: str | None


class Report(TypedDict):
    """sysone's report."""

    n_questions: int
    skipped: dict[str, int]
    overall: Group
    by_type: dict[str, Group]
    by_category: dict[str, Group]
    by_question: dict[str, Group]
    log_loss_floored: int  # questions whose label was given a probability under 1e-12
    details: NotRequired[Details]


class Evaluation(Report):
    baselines: NotRequired[dict[str, Report]]
    intervals: NotRequired[dict[str, Any]]  # keyed as the report is, with [low, high] for a value
    signature: Signature
    gates: list[Verdict]
    passed: bool


class Grader:
    """Measurements any run that has the rows that the labels were joined to."""

    def __init__(self, answers: Answers, labels: Labels, settings: Settings) -> None:
        self.settings = settings
        self.labels = labels
        self.labelled = answers.take(self.labels.rows)
        self.groupings = Groupings(self.labelled, self.labels.categories)

    def scores(self, labelled: Answers) -> Measurements[Terms]:
        return Measurements(Terms(labelled, self.labels.targets, self.settings.bins), self.groupings, METRICS)

    def report(self, scores: Measurements[Terms], *, with_details: bool = False, with_floor: bool = False) -> Report:
        terms = scores.basis
        report: dict[str, Any] = {"n_questions": len(terms.answers), "skipped": self.labels.skipped}
        for kind in REPORTED:
            table = scores.table(kind)
            if with_floor:
                fill(table, "ece_floor", ece_floor(terms, self.groupings[kind], self.settings.seed))
            report |= as_reported(kind, table)
        report["log_loss_floored"] = int((terms.floored & terms.answered).sum())
        if with_details:
            report["details"] = details(terms, self.groupings)
        return cast(Report, report)

    def baselines(self, train: Source | None) -> dict[str, Report]:
        guesses = {"random guess": random_guess(self.labelled)}
        if train is not None:
            reader = self.settings.reading.label_reader()
            guesses["average answer"] = average_answer(self.labelled, self.labels.categories, train, reader)
        return {name: self.report(self.scores(guess)) for name, guess in guesses.items()}


def signature(settings: Settings, heads: list[str], grader: Grader | None) -> Signature:
    labels = grader.labels.digest(grader.labelled) if grader else None
    return Signature(
        version=__version__,
        bins=settings.bins,
        seed=settings.seed,
        join=settings.reading.join,
        heads=heads,
        labels=labels,
        abstain=settings.abstain,
        calibration=settings.calibration.digest() if settings.calibration else None,
    )


def evaluation(
    grader: Grader,
    gates: Sequence[Gate],
    *,
    baselines: bool,
    train: Source | None,
    intervals: bool,
    with_details: bool,
) -> Evaluation:
    scores = grader.scores(grader.labelled)
    verdicts = [verdict for gate in gates for verdict in gate.check(scores)]
    result: dict[str, Any] = dict(grader.report(scores, with_details=with_details, with_floor=intervals))
    if baselines or train is not None:
        result["baselines"] = grader.baselines(train)
    if intervals:
        bootstrap, result["intervals"] = Bootstrap(grader.groupings, grader.settings.seed), {}
        for kind in REPORTED:
            found = bootstrap.intervals(kind, scores.rates(kind), scores.estimator)
            widen_unanimous(found, scores.basis, grader.groupings[kind])
            result["intervals"] |= as_reported(kind, found)
    result["signature"] = signature(grader.settings, grader.labelled.models, grader)
    return cast(Evaluation, result | {"gates": verdicts, "passed": all(verdict["passed"] for verdict in verdicts)})
