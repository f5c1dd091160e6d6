"""The metrics of labelled answers, each declared once. Below, p is an answer's probabilities and t its target."""

import math
from typing import Any

import numpy as np

from clef_cli.evaluation.answer_stats import OptionOutcomes, PerAnswerStats
from clef_cli.evaluation.groupings import OPTION, Cells, Grouping, Groups, sum_by
from clef_cli.evaluation.intervals import Sample
from clef_cli.evaluation.measurements import Metric, by_name, count_metric
from clef_cli.ragged import Doubles, Ints
from clef_cli.schema.answers import LOG_FLOOR, TIE

_SIMULATIONS = 200
_DRAWS_AT_ONCE = 1 << 17


def coverage(stats: PerAnswerStats, _: Groups) -> Sample | None:
    """The share of questions that are answered."""
    return None if stats.answers.abstained is None else Sample(stats.answered, np.ones_like(stats.answered))


def log_loss(stats: PerAnswerStats, _: Groups) -> Sample:
    """-sum t ln max(p, 1e-12). No label could cost more than one on the run's least likely option."""
    return Sample(stats.log_loss, stats.predicted, high=-math.log(max(stats.answers.probabilities.min(), LOG_FLOOR)))


def score_error(stats: PerAnswerStats, _: Groups) -> Sample | None:
    """|expected level of p - expected level of t|."""
    scores = stats.answers.of_type("score")
    if not scores.any():
        return None
    return Sample(stats.level_gap, stats.predicted & scores, high=stats.answers.layout.counts[scores].max() - 1)


def confidence_bins(stats: PerAnswerStats, groups: Groups) -> tuple[Ints, Cells]:
    """The predicted answers, and their cells: each group split by the bin of the top probability."""
    rows = np.flatnonzero(stats.predicted)
    return rows, groups.split(stats.bin[rows], rows)


def ece(stats: PerAnswerStats, groups: Groups) -> Doubles:
    """The sum over bins of |sum of top p - sum of the top option's accuracy|, divided by n."""
    rows, cells = confidence_bins(stats, groups)
    gaps = cells.sum((stats.answers.confidence - stats.top_hit)[rows])
    return cells.sum_groups(abs(gaps)) / groups.sum(stats.predicted)


def ece_floor(stats: PerAnswerStats, groups: Groups) -> Doubles:
    """The mean ECE, by simulation, of a model with these confidences that is right exactly as often as it says."""
    rows, cells = confidence_bins(stats, groups)
    order = np.argsort(cells.of, kind="stable")
    confidence = stats.answers.confidence[rows[order]]
    starts = np.flatnonzero(np.diff(cells.of[order], prepend=-1))  # of each cell
    expected, gaps = np.add.reduceat(confidence, starts), np.zeros(len(starts))
    random, step = np.random.default_rng(stats.seed), 1 + _DRAWS_AT_ONCE // max(1, len(rows))
    for start in range(0, _SIMULATIONS, step):
        right = random.random((min(step, _SIMULATIONS - start), len(rows))) < confidence
        gaps += abs(np.add.reduceat(right, starts, axis=1, dtype=np.float64) - expected).sum(0)
    return cells.sum_groups(gaps) / _SIMULATIONS / groups.sum(stats.predicted)


def auc(stats: PerAnswerStats, groups: Groups) -> Sample:
    """The chance that a true noul has a higher P(true) than a false one, ties counting half.

    That is the mean share of its pairs that a true noul wins, and equally that a false one wins (DeLong's form).
    """
    wins, pairs = _noul_pairs(stats, groups.of)
    return Sample(wins / pairs.clip(1), pairs / groups.max(pairs).clip(1)[groups.of], stretch=2)


def auc_within_questions(stats: PerAnswerStats, groups: Groups) -> Doubles:
    """`auc` over only the pairs that share a question id. Knowing each question's base rate earns nothing here."""
    wins, pairs = _noul_pairs(stats, groups.split(stats.groupings["question_id"].of).of)
    return groups.sum(wins) / groups.sum(pairs)


def _noul_pairs(stats: PerAnswerStats, pool: Ints) -> tuple[Doubles, Doubles]:
    """For each noul [N], the number of pairs that it wins, and the number that it is in.

    A pair is a true and a false noul of the same pool, and it is won if the true one has the higher P(true). With the
    nouls sorted by pool and P(true), both counts are running totals, so no pairs are formed.
    """
    rows, probability, true = stats.ranked_nouls
    order = np.argsort(pool[rows], kind="stable")
    rows, probability, true = rows[order], probability[order], true[order]
    size, pool = len(pool), pool[rows]
    new_tie = (np.diff(pool, prepend=-1) != 0) | (np.diff(probability, prepend=-1) != 0)
    tie = np.cumsum(new_tie) - 1
    tied_trues, tied_falses = sum_by(tie, true, 0), sum_by(tie, ~true, 0)
    trues, falses = sum_by(pool, true, 0), sum_by(pool, ~true, 0)
    falses_below = (np.cumsum(tied_falses) - tied_falses / 2)[tie] - (np.cumsum(falses) - falses)[pool]
    trues_above = np.cumsum(trues)[pool] - (np.cumsum(tied_trues) - tied_trues / 2)[tie]
    wins, pairs = np.zeros((2, size))
    wins[rows] = np.where(true, falses_below, trues_above)
    pairs[rows] = np.where(true, falses[pool], trues[pool])
    return wins, pairs


def f1(outcomes: OptionOutcomes, groups: Groups) -> Sample:
    """2 TP / (predicted + labelled), where options that tie for the top share the prediction."""
    either = outcomes.predicted + outcomes.labelled
    return Sample(2 * outcomes.predicted * outcomes.labelled / np.where(either > 0, either, 1), either / 2)


def macro_f1(stats: PerAnswerStats, groups: Groups) -> Doubles:
    """The mean `f1` of the options that are predicted or labelled, on hard labels."""
    outcomes = stats.outcomes
    hard = (stats.answers.layout.max(stats.targets) >= 1 - TIE)[outcomes.row]
    cells = groups.split(outcomes.groups.of, outcomes.row)  # one for each option of each group
    labelled = outcomes.labelled & hard
    both = cells.sum(outcomes.predicted * labelled)
    either = cells.sum(outcomes.predicted * hard) + cells.sum(labelled)
    return cells.sum_groups(2 * both / np.where(either > 0, either, 1)) / cells.sum_groups(either > 0)


METRICS: dict[str, Metric[PerAnswerStats]] = by_name(
    count_metric("n", "higher", lambda stats, groups: groups.sum(stats.answered)),
    Metric(
        "coverage",
        "higher",
        coverage,
        fewest_records=1,
        defined="in `eval`, where answers abstain: by a threshold, a calibration, or 'abstained' in the predictions",
    ),
    # The share of the predicted options, usually one, that are top options of t.
    Metric("accuracy", "higher", lambda stats, _: Sample(stats.hit, stats.answered), fewest_records=1),
    # sum |p - t| / 2
    Metric("distance", "lower", lambda stats, _: Sample(stats.distance, stats.predicted), needs_probabilities=True),
    Metric("log_loss", "lower", log_loss, most=-math.log(LOG_FLOOR), needs_probabilities=True),
    # sum (p - t)^2
    Metric(
        "brier", "lower", lambda stats, _: Sample(stats.brier, stats.predicted, high=2), 2, needs_probabilities=True
    ),
    Metric("ece", "lower", ece, no_interval="chance alone raises it, so read it beside ece_floor"),
    Metric("ece_floor", "lower", ece_floor, reported="with intervals"),
    Metric(
        "score_error",
        "lower",
        score_error,
        most=math.inf,
        defined="for score questions",
        only_type="score",
        needs_probabilities=True,
    ),
    Metric(
        "auc",
        "higher",
        auc,
        defined="for nouls with both true and false labels",
        only_type="noul",
        needs_probabilities=True,
        also_gated="auc_within_questions",
    ),
    Metric(
        "auc_within_questions",
        "higher",
        auc_within_questions,
        defined="where some one noul question has both true and false labels",
        only_type="noul",
        needs_probabilities=True,
        reported="never",
    ),
    Metric(
        "macro_f1",
        "higher",
        macro_f1,
        defined="for one question with hard labels, as in question/*:macro_f1",
        per_question=True,
        no_interval="it depends on rare options that a sample may lack, so read each option's interval",
    ),
)

OPTION_METRICS: dict[str, Metric[OptionOutcomes]] = by_name(
    count_metric("n", "higher", lambda outcomes, groups: groups.sum(outcomes.labelled)),
    # TP / predicted
    Metric(
        "precision",
        "higher",
        lambda outcomes, _: Sample(outcomes.labelled, outcomes.predicted),
        fewest_records=1,
        defined="for an option that is predicted",
    ),
    # TP / labelled
    Metric(
        "recall",
        "higher",
        lambda outcomes, _: Sample(outcomes.predicted, outcomes.labelled),
        fewest_records=1,
        defined="for an option that is some answer's label",
    ),
    Metric("f1", "higher", f1, defined="for an option that is predicted or labelled"),
)


def metrics_of(grouping: Grouping) -> dict[str, Metric[Any]]:
    """The metrics that apply to a grouping. Options have their own, such as precision and recall."""
    return OPTION_METRICS if grouping is OPTION else METRICS
