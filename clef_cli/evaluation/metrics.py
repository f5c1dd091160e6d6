"""The metrics of labelled answers, each declared once. Below, p is an answer's probabilities and t its target."""

import math
from typing import Any

import numpy as np

from clef_cli.evaluation.answer_stats import Picks, Terms
from clef_cli.evaluation.groupings import OPTION, Cells, Grouping, Groups, stable_order, sum_by
from clef_cli.evaluation.intervals import Sample
from clef_cli.evaluation.measurements import Metric, by_name, counting
from clef_cli.ragged import Doubles, Ints
from clef_cli.schema.answers import LOG_FLOOR, TIE

_SIMULATIONS = 200
_DRAWS_AT_ONCE = 1 << 17


def coverage(terms: Terms, _: Groups) -> Sample | None:
    """The share of questions that are answered."""
    return None if terms.answers.abstained is None else Sample(terms.answered, np.ones_like(terms.answered))


def log_loss(terms: Terms, _: Groups) -> Sample:
    """-sum t ln max(p, 1e-12). No label could cost more than one on the run's least likely option."""
    return Sample(terms.log_loss, terms.predicted, high=-math.log(max(terms.answers.probabilities.min(), LOG_FLOOR)))


def score_error(terms: Terms, _: Groups) -> Sample | None:
    """|expected level of p - expected level of t|."""
    scores = terms.answers.of_type("score")
    if not scores.any():
        return None
    return Sample(terms.level_gap, terms.predicted & scores, high=terms.answers.layout.counts[scores].max() - 1)


def confidence_bins(terms: Terms, groups: Groups) -> tuple[Ints, Cells]:
    """The predicted answers, and their cells: each group split by the bin of the top probability."""
    rows = np.flatnonzero(terms.predicted)
    return rows, groups.split(terms.bin[rows], rows)


def ece(terms: Terms, groups: Groups) -> Doubles:
    """The sum over bins of |sum of top p - sum of the top option's accuracy|, divided by n."""
    rows, cells = confidence_bins(terms, groups)
    gaps = cells.sum((terms.answers.confidence - terms.top_hit)[rows])
    return cells.sum_groups(abs(gaps)) / groups.sum(terms.predicted)


def ece_floor(terms: Terms, groups: Groups) -> Doubles:
    """The mean ECE, by simulation, of a model with these confidences that is right exactly as often as it says."""
    rows, cells = confidence_bins(terms, groups)
    order = stable_order(cells.of)
    confidence, starts = terms.answers.confidence[rows[order]], np.flatnonzero(np.diff(cells.of[order], prepend=-1))
    expected, gaps = np.add.reduceat(confidence, starts), np.zeros(len(starts))
    random, step = np.random.default_rng(terms.seed), 1 + _DRAWS_AT_ONCE // max(1, len(rows))
    for start in range(0, _SIMULATIONS, step):
        right = random.random((min(step, _SIMULATIONS - start), len(rows))) < confidence
        gaps += abs(np.add.reduceat(right, starts, axis=1, dtype=np.float64) - expected).sum(0)
    return cells.sum_groups(gaps) / _SIMULATIONS / groups.sum(terms.predicted)


def auc(terms: Terms, groups: Groups) -> Sample:
    """The chance that a true noul has a higher P(true) than a false one, ties counting half.

    That is the mean share of its pairs that a true noul wins, and equally that a false one wins (DeLong's form).
    """
    wins, pairs = _noul_pairs(terms, groups.of)
    return Sample(wins / pairs.clip(1), pairs / groups.max(pairs).clip(1)[groups.of], stretch=2)


def auc_within_questions(terms: Terms, groups: Groups) -> Doubles:
    """`auc` over only the pairs that share a question id. Knowing each question's base rate earns nothing here."""
    wins, pairs = _noul_pairs(terms, groups.split(terms.groupings["question_id"].of).of)
    return groups.sum(wins) / groups.sum(pairs)


def _noul_pairs(terms: Terms, pool: Ints) -> tuple[Doubles, Doubles]:
    """For each noul [N]: how many of the other label in its pool [N] it is rightly ranked against, and of how many.

    With the nouls sorted by pool and P(true), those are running totals, so no pairs are formed.
    """
    rows, probability, true = terms.ranked_nouls
    order = stable_order(pool[rows])
    rows, probability, true = rows[order], probability[order], true[order]
    size, pool = len(pool), pool[rows]
    new_tie = (np.diff(pool, prepend=-1) != 0) | (np.diff(probability, prepend=-1) != 0)
    tie = np.cumsum(new_tie) - 1
    tied_trues, tied_falses, trues, falses = (sum_by(of, labels, 0) for of in (tie, pool) for labels in (true, ~true))
    falses_below = (np.cumsum(tied_falses) - tied_falses / 2)[tie] - (np.cumsum(falses) - falses)[pool]
    trues_above = np.cumsum(trues)[pool] - (np.cumsum(tied_trues) - tied_trues / 2)[tie]
    wins, pairs = np.zeros((2, size))
    wins[rows], pairs[rows] = np.where(true, falses_below, trues_above), np.where(true, falses[pool], trues[pool])
    return wins, pairs


def f1(picks: Picks, groups: Groups) -> Sample:
    """2 TP / (predicted + labelled), where options that tie for the top share the prediction."""
    either = picks.predicted + picks.labelled
    return Sample(2 * picks.predicted * picks.labelled / np.where(either > 0, either, 1), either / 2)


def macro_f1(terms: Terms, groups: Groups) -> Doubles:
    """The mean `f1` of the options that are predicted or labelled, on hard labels."""
    picks = terms.picks
    hard = (terms.answers.layout.max(terms.targets) >= 1 - TIE)[picks.row]
    cells, labelled = groups.split(picks.groups.of, picks.row), picks.labelled & hard
    both, either = cells.sum(picks.predicted * labelled), cells.sum(picks.predicted * hard) + cells.sum(labelled)
    return cells.sum_groups(2 * both / np.where(either > 0, either, 1)) / cells.sum_groups(either > 0)


METRICS: dict[str, Metric[Terms]] = by_name(
    counting("n", "higher", lambda terms, groups: groups.sum(terms.answered)),
    Metric(
        "coverage",
        "higher",
        coverage,
        fewest_records=1,
        defined="in `eval`, where answers abstain: by a threshold, a calibration, or 'abstained' in the predictions",
    ),
    # The share of the predicted options, usually one, that are top options of t.
    Metric("accuracy", "higher", lambda terms, _: Sample(terms.hit, terms.answered), fewest_records=1),
    # sum |p - t| / 2
    Metric("distance", "lower", lambda terms, _: Sample(terms.distance, terms.predicted), needs_probabilities=True),
    Metric("log_loss", "lower", log_loss, most=-math.log(LOG_FLOOR), needs_probabilities=True),
    # sum (p - t)^2
    Metric(
        "brier", "lower", lambda terms, _: Sample(terms.brier, terms.predicted, high=2), 2, needs_probabilities=True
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

OPTION_METRICS: dict[str, Metric[Picks]] = by_name(
    counting("n", "higher", lambda picks, groups: groups.sum(picks.labelled)),
    # TP / predicted
    Metric(
        "precision",
        "higher",
        lambda picks, _: Sample(picks.labelled, picks.predicted),
        fewest_records=1,
        defined="for an option that is predicted",
    ),
    # TP / labelled
    Metric(
        "recall",
        "higher",
        lambda picks, _: Sample(picks.predicted, picks.labelled),
        fewest_records=1,
        defined="for an option that is some answer's label",
    ),
    Metric("f1", "higher", f1, defined="for an option that is predicted or labelled"),
)


def metrics_of(grouping: Grouping) -> dict[str, Metric[Any]]:
    return OPTION_METRICS if grouping is OPTION else METRICS
