"""The result of `eval`: one run's report, with its baselines, intervals and verdicts."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NotRequired, cast

import numpy as np

from clef_cli.errors import at
from clef_cli.evaluation.answer_rows import answer_columns, asked_columns, graded_columns, write_rows
from clef_cli.evaluation.answer_stats import PerAnswerStats, option_names
from clef_cli.evaluation.gates import Gate, Verdict, check_stored_abstentions, check_unseen_labels
from clef_cli.evaluation.grader import Grader, Report, RunMeasurements, Signature
from clef_cli.evaluation.groupings import sum_by
from clef_cli.evaluation.measurements import Metric
from clef_cli.files.sources import Source
from clef_cli.logs.load import training_sums
from clef_cli.logs.settings import ReadSettings
from clef_cli.ragged import Bools, Doubles, Ragged
from clef_cli.schema.answers import Answers, Categories, Counts
from clef_cli.schema.provenance import check_one_model


def random_guess(answers: Answers) -> Answers:
    """The baseline that gives every option the same probability."""
    return _guessing(answers, np.ones(answers.layout.size))


def commonest_label(answers: Answers, best: Bools) -> Answers:
    """The baseline that gives each option its share of the question's labels.

    `best` [O] marks each label's top options.
    """
    catalog = Ragged(answers.catalog.option_counts)
    options = catalog.options_of(answers.question)
    return _guessing(answers, sum_by(options, best, catalog.size)[options])


def average_answer(answers: Answers, categories: Categories, train: Source, reading: ReadSettings) -> Answers:
    """The baseline that gives the mean training target of the same category and question, or else is uniform."""
    sums = training_sums(answers.catalog, train, reading)
    names, size = [*categories.names, None], len(answers.catalog.questions)
    keys, member = np.unique(categories.of_record[answers.record] * size + answers.question, return_inverse=True)
    category, question = np.divmod(keys, size)
    layout = Ragged(answers.catalog.option_counts[question])
    weights = np.concatenate(
        [
            sums.get((names[c], q)) or [1.0] * options
            for c, q, options in zip(category.tolist(), question.tolist(), layout.counts.tolist(), strict=True)
        ]
    )
    return _guessing(answers, weights[layout.options_of(member)])


def _guessing(answers: Answers, weights: Doubles) -> Answers:
    """Answers to the same questions, in proportion to `weights` [O], with nothing else of the run's own."""
    layout = answers.layout
    none = np.zeros(len(answers), bool)
    return Answers(
        name=answers.name,
        origins=[],
        record_ids=answers.record_ids,
        catalog=answers.catalog,
        record=answers.record,
        question=answers.question,
        probabilities=weights / layout.spread(layout.sum(weights)),
        logits=np.full(layout.size, np.nan),
        top_only=none,
        failed=none,
        truncated=none,
    )


class Evaluation(Report):
    baselines: NotRequired[dict[str, Report]]
    intervals: NotRequired[dict[str, Any]]  # keyed as the report is, with [low, high] for a value
    no_interval: NotRequired[dict[str, str]]  # why a metric has none
    ledger: Counts
    signature: Signature
    gates: list[Verdict]
    passed: bool


def evaluation(
    grader: Grader,
    gates: Sequence[Gate],
    *,
    baselines: bool,
    train: Source | None,
    intervals: bool,
    with_details: bool,
    rows: Path | None,
) -> Evaluation:
    """Measure one run, check its gates, and add what else was asked for: baselines, intervals and a file of rows."""
    grades = grader.measure(grader.labelled)
    report = grader.report(grades, with_details=with_details, with_intervals=intervals)
    if gates:
        with at(grader.labelled.name):
            check_one_model(grader.labelled.origins, "a gate")
        check_unseen_labels(report["fitted_labels"], grader.labelled)
    if grader.settings.abstain is None and grader.settings.calibration is None:
        check_stored_abstentions(grader.labelled, gates, grades.by)
    verdicts = [verdict for gate in gates for verdict in gate.check(grades.by, grader.unlabelled_groups)]
    result: dict[str, Any] = dict(report)
    if baselines or train is not None:
        result["baselines"] = _baselines(grader, grades, train)
    if intervals:
        result["intervals"], result["no_interval"] = {}, no_interval(grades.by("overall").metrics.values())
        for name in grader.reported:
            grades.by(name).put_intervals(result["intervals"])
    result |= {"ledger": grader.labelled.ledger, "signature": grader.signature(), "gates": verdicts}
    if rows:
        _write_rows(rows, grades.stats)
    return cast(Evaluation, result | {"passed": all(verdict["passed"] for verdict in verdicts)})


def no_interval(metrics: Iterable[Metric[Any]]) -> dict[str, str]:
    """For each metric that has no interval, the reason."""
    return {metric.name: metric.no_interval for metric in metrics if metric.no_interval}


def _write_rows(path: Path, stats: PerAnswerStats) -> None:
    answers = stats.answers
    asked = asked_columns(stats.groupings) | {"label": option_names(answers, stats.best)}
    write_rows(path, asked | answer_columns(answers) | graded_columns(stats), answers)


def _baselines(grader: Grader, grades: RunMeasurements, train: Source | None) -> dict[str, Report]:
    """A report for each baseline, on the same labels."""
    answers = grader.labelled
    guesses = {"random guess": random_guess(answers), "commonest label": commonest_label(answers, grades.stats.best)}
    if train is not None:
        guesses["average answer"] = average_answer(answers, grader.labels.categories, train, grader.settings.reading)
    return {name: grader.report(grader.measure(guess)) for name, guess in guesses.items()}
