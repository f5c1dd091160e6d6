"""The metrics of labelled answers, each declared once. Tables, gates and intervals all derive from `METRICS`.

A metric prepares an estimator: a function from weights [B, R], how often each record counts, to the metric's
value in each group [B, G], with NaN where it is undefined. Weights of 1 give the value itself, and the weights
of a bootstrap give its interval.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np

from clef_cli.evaluation.answers import TIE
from clef_cli.evaluation.metrics.groups import Cells, Groups, Runs
from clef_cli.evaluation.metrics.terms import Terms
from clef_cli.ragged import Bools, Doubles, Ints

Estimator = Callable[[Doubles], Doubles]
Basis = TypeVar("Basis")


@dataclass(frozen=True)
class Metric(Generic[Basis]):
    name: str
    better: Literal["higher", "lower"]
    prepare: Callable[[Basis, Groups], Estimator]
    only_type: str | None = None
    per_question: bool = False
    is_count: bool = False

    def fits(self, groups: Groups) -> bool:
        return not self.per_question or groups.kind in ("question", "question_id")


def total(groups: Groups, keep: Bools | None = None) -> Estimator:
    """How many of the answers are kept."""
    rows = groups.rows(keep)
    records, runs = groups.record[rows], Runs(groups.of[rows], len(groups))
    return lambda weights: runs.sum(weights.take(records, axis=1))


def mean(groups: Groups, values: Doubles | Bools, keep: Bools | None = None) -> Estimator:
    """The mean value of the kept answers."""
    rows = groups.rows(keep)
    records, runs, kept = groups.record[rows], Runs(groups.of[rows], len(groups)), values[rows].astype(np.float64)

    def estimate(weights: Doubles) -> Doubles:
        each = weights.take(records, axis=1)
        size = runs.sum(each)
        return runs.sum(np.multiply(each, kept, out=each)) / size

    return estimate


def undefined(groups: Groups) -> Estimator:
    return lambda weights: np.full((len(weights), len(groups)), np.nan)


def coverage(terms: Terms, groups: Groups) -> Estimator:
    """The share of questions that are answered, from 0 to 1. Defined only where abstaining is possible."""
    if terms.answers.abstained is None:
        return undefined(groups)
    return mean(groups, terms.answered)


def confidence_bins(terms: Terms, groups: Groups) -> tuple[Ints, Cells]:
    """The answered questions, sorted by group and then by the bin of their top probability."""
    rows = groups.rows(terms.answered)
    cells = Cells(groups.of[rows], len(groups), terms.bin[rows], terms.bins)
    return rows[cells.order], cells


def ece(terms: Terms, groups: Groups) -> Estimator:
    """The sum over bins of |sum of top p - sum of accuracy|, divided by n. From 0 to 1."""
    rows, cells = confidence_bins(terms, groups)
    records, gaps = groups.record[rows], (terms.answers.confidence - terms.hit)[rows]

    def estimate(weights: Doubles) -> Doubles:
        each = weights.take(records, axis=1)
        size = cells.across.sum(cells.within.sum(each))
        return cells.across.sum(abs(cells.within.sum(np.multiply(each, gaps, out=each)))) / size

    return estimate


def auc(terms: Terms, groups: Groups) -> Estimator:
    """The chance that a true noul has a higher P(true) than a false one, ties counting half. From 0 to 1.

    With the false ones sorted, those below each true one are a running total, so no pairs are formed.
    """
    answers = terms.answers
    first = answers.layout.starts  # a noul's first option is true
    lean = 2 * terms.targets[first] - 1
    rows = groups.rows(terms.answered & answers.of_type("noul") & (abs(lean) > TIE))
    values, rank = np.unique(answers.probabilities[first[rows]], return_inverse=True)
    keys = groups.of[rows] * len(values) + rank
    order = np.argsort(keys)
    rows, keys = rows[order], keys[order]
    true, false = lean[rows] > 0, lean[rows] < 0
    below, up_to = (np.searchsorted(keys[false], keys[true], side) for side in ("left", "right"))
    bounds = np.searchsorted(groups.of[rows[false]], np.arange(len(groups) + 1))
    true_records, false_records = groups.record[rows[true]], groups.record[rows[false]]
    runs = Runs(groups.of[rows[true]], len(groups))

    def estimate(weights: Doubles) -> Doubles:
        running = np.zeros((len(weights), len(false_records) + 1))
        np.cumsum(weights.take(false_records, axis=1), axis=1, out=running[:, 1:])
        each = weights.take(true_records, axis=1)
        trues, before = runs.sum(each), running.take(bounds, axis=1)
        beaten = runs.sum(each * (running.take(below, axis=1) + running.take(up_to, axis=1))) / 2
        result: Doubles = (beaten - trues * before[:, :-1]) / (trues * np.diff(before))
        return result

    return estimate


def macro_f1(terms: Terms, groups: Groups) -> Estimator:
    """The mean of 2 TP / (predicted + labelled) over the options that are either, on hard labels. From 0 to 1.

    Options that tie for the top share the prediction.
    """
    answers, layout = terms.answers, terms.answers.layout
    counted = terms.answered & (layout.max(terms.targets) >= 1 - TIE)
    options = np.flatnonzero(layout.spread(counted) & (answers.top | terms.best))
    rows = layout.questions_of(options)
    cells = Cells(groups.of[rows], len(groups), answers.option_codes()[options], len(answers.catalog.options[0]))
    options, rows = options[cells.order], rows[cells.order]
    predicted, labelled = answers.top[options] / layout.sum(answers.top)[rows], terms.best[options]
    records, both, either = groups.record[rows], 2 * predicted * labelled, predicted + labelled

    def estimate(weights: Doubles) -> Doubles:
        each = weights.take(records, axis=1)
        size = cells.within.sum(each * either)
        f1 = cells.within.sum(each * both) / np.where(size > 0, size, 1)
        return cells.across.sum(f1) / cells.across.sum(size > 0)

    return estimate


def _score_error(terms: Terms, groups: Groups) -> Estimator:
    return mean(groups, terms.level_gap, terms.answered & terms.answers.of_type("score"))


COVERAGE = Metric("coverage", "higher", coverage)
METRICS: list[Metric[Terms]] = [
    Metric("n", "higher", lambda terms, groups: total(groups, terms.answered), is_count=True),
    COVERAGE,
    # The share of p's tied top options that are top options of t; 0 to 1.
    Metric("accuracy", "higher", lambda terms, groups: mean(groups, terms.hit, terms.answered)),
    # sum |p - t| / 2; 0 to 1.
    Metric("distance", "lower", lambda terms, groups: mean(groups, terms.distance, terms.answered)),
    # -sum t ln max(p, 1e-12); 0 to 27.6.
    Metric("log_loss", "lower", lambda terms, groups: mean(groups, terms.log_loss, terms.answered)),
    # sum (p - t)^2; 0 to 2.
    Metric("brier", "lower", lambda terms, groups: mean(groups, terms.brier, terms.answered)),
    Metric("ece", "lower", ece),
    # |expected level of p - expected level of t|; 0 to the top level.
    Metric("score_error", "lower", _score_error, only_type="score"),
    Metric("auc", "higher", auc, only_type="noul"),
    Metric("macro_f1", "higher", macro_f1, per_question=True),
]
