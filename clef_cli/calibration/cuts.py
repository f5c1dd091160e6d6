"""For a noul, the cut on P(true) from which it is decided true, so as to reach a target recall or precision.

A scaling keeps the order of P(true), so fitting one to the same labels takes nothing from these guarantees.
"""

import math
from typing import TypedDict

import numpy as np

from clef_cli.calibration.calibration_set import CalibrationSet
from clef_cli.calibration.guarantees import RISK, TARGETS, Ranking, answers_needed, p_values
from clef_cli.errors import count
from clef_cli.ragged import Bools, Doubles
from clef_cli.schema.answers import TIE, Answers


class TargetFit(TypedDict):
    target: float
    shown: bool
    best_target: float | None  # if it is not shown, the highest that these labels do show
    labels_needed: int | None  # if it is not shown, about how many labels would show it, if any would


class CutFit(TypedDict):
    n: int
    cut: float | None
    recall: float | None  # on the labels that it was fitted to, as is the precision
    precision: float | None
    targets: dict[str, TargetFit]  # "recall", "precision" or both
    note: str | None


class _Noul:
    """One noul's answers. A failed answer is never decided true."""

    def __init__(self, data: CalibrationSet, scaled: Answers, question: int) -> None:
        rows = np.flatnonzero(data.question == question)
        first = scaled.layout.starts[rows]  # true is a noul's first option
        self.p: Doubles = scaled.probabilities[first]
        self.true: Bools = data.targets[first] > 0.5 + TIE
        self.independent, self.failed = data.independent[rows], scaled.failed[rows]
        self.trues = int(np.count_nonzero(self.true & self.independent))

    def ranking(self, kept: Bools) -> Ranking:
        """The `kept` answers ranked by P(true), where an answer is right if its label is true."""
        return Ranking(np.zeros(np.count_nonzero(kept), np.int64), self.p[kept], self.true[kept])

    def cut_for_recall(self, target: float) -> float | None:
        """The highest certified cut, which misses as many true labels as the binomial test allows; or None."""
        trues = self.trues
        passing = p_values(np.arange(trues), np.full(trues, trues), np.full(trues, target)) <= RISK
        if not passing.any():
            return None
        found, cuts = trues - int(passing.sum()) + 1, []
        for kept in (self.true & self.independent, self.true):  # repeats and copies must reach the same rate
            last = round(found / trues * np.count_nonzero(kept)) - 1
            if last >= np.count_nonzero(kept & ~self.failed):
                return None
            cuts.append(float(self.ranking(kept & ~self.failed).thresholds(np.array([last]))[0]))
        return min(cuts)

    def for_recall(self, target: float) -> tuple[float | None, TargetFit]:
        """The cut for a target recall.

        If there is none, the fit gives the best target that can be certified, and the labels needed for this one.
        """
        if (cut := self.cut_for_recall(target)) is not None:
            return cut, TargetFit(target=target, shown=True, best_target=None, labels_needed=None)
        lower = (one for one in reversed(TARGETS.tolist()) if one < target)
        best, needed = next((one for one in lower if self.cut_for_recall(one) is not None), None), None
        if 0 < self.trues < answers_needed(target):
            needed = math.ceil(answers_needed(target) * self.independent.sum() / self.trues)
        return None, TargetFit(target=target, shown=False, best_target=best, labels_needed=needed)

    def for_precision(self, target: float) -> tuple[float | None, TargetFit]:
        """The lowest cut that is certified for a target precision; or None, with advice as for a recall."""
        fit = TargetFit(target=target, shown=False, best_target=None, labels_needed=None)
        if not (kept := self.independent & ~self.failed).any():
            return None, fit
        ranking, only = self.ranking(kept), np.array([0])
        ranking.apply_error_rate_of(self.ranking(~self.failed))
        places = ranking.lowest_certified(only, np.array([target]))
        if places[0] >= 0:
            return float(ranking.thresholds(places)[0]), fit | {"shown": True}
        best, needed = float(ranking.best_targets(only, target)[0]), float(ranking.labels_needed(target)[0])
        fit["best_target"] = None if math.isnan(best) else best
        fit["labels_needed"] = None if math.isinf(needed) else int(needed)
        return None, fit


def fit_cut(data: CalibrationSet, scaled: Answers, name: str, recall: float | None, precision: float | None) -> CutFit:
    """Find one cut for the noul `name` that reaches its target recall and precision, or say why there is none."""
    noul = _Noul(data, scaled, data.names.index(name))
    fit = CutFit(n=len(noul.p), cut=None, recall=None, precision=None, targets={}, note=None)
    highest = lowest = None
    if recall is not None:
        highest, fit["targets"]["recall"] = noul.for_recall(recall)
    if precision is not None:
        lowest, fit["targets"]["precision"] = noul.for_precision(precision)
    if missed := [measure for measure, target in fit["targets"].items() if not target["shown"]]:
        trues = count(noul.trues, "true label")
        fit["note"] = f"no cut can be shown to reach the target {' or '.join(missed)}, with {trues}"
    elif lowest is not None and highest is not None and lowest > highest:
        fit["note"] = f"the recall needs a cut of at most {highest:.3g}, but the precision one of at least {lowest:.3g}"
    else:
        # Recall only grows as a cut falls, but precision was shown for its own cut alone.
        fit["cut"] = cut = min(one for one in (lowest, highest) if one is not None)
        decided = (noul.p >= cut) & ~noul.failed
        fit["recall"], fit["precision"] = float(decided[noul.true].mean()), float(noul.true[decided].mean())
    return fit
