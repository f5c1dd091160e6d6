"""For each question, the least confidence at which its answers reach a target accuracy."""

import math
from collections.abc import Collection
from typing import TypedDict

import numpy as np

from clef_cli.calibration.calibration_set import CalibrationSet
from clef_cli.calibration.guarantees import FEWEST_FOR_ADVICE, RISK, Ranking, answers_needed, p_values
from clef_cli.errors import count, option, show
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.answers import Answers


class ThresholdFit(TypedDict):
    n: int
    threshold: float | None
    coverage: float  # on the labels that it was fitted to, as is the accuracy
    accuracy: float | None
    best_target: float | None  # without a threshold, the highest target that these labels do show
    labels_needed: int | None  # without a threshold, about how many labels would show the target, if any would
    note: str | None


def fit_thresholds(
    data: CalibrationSet,
    scaled: Answers,
    held_out: Answers,
    with_biases: Bools,
    target: float,
    with_cuts: Collection[str],
) -> dict[str, ThresholdFit]:
    """Find each question's lowest threshold that is certified for the target accuracy, or say why it has none.

    `scaled` holds the answers under the calibration, and `held_out` under fits that did not see them. Questions in
    `with_cuts` are skipped.
    """
    every, ranking = _rankings(data, scaled, held_out, with_biases)
    commonest = _Commonest(data, ranking)
    counts, questions = ranking.layout.counts, np.arange(len(data.names))
    places = ranking.lowest_certified(questions, np.full(len(questions), target))
    useful = commonest.is_beaten(places)
    best = np.full(len(questions), np.nan)
    missed = np.flatnonzero((places < 0) & (counts >= FEWEST_FOR_ADVICE))
    best[missed] = ranking.best_targets(missed, target, commonest.is_beaten)

    sizes, mistakes = (column[places] for column in every.accepted(ranking))
    thresholds, needed = ranking.thresholds(places), ranking.labels_needed(target).tolist()
    fewest = answers_needed(target)
    too_few = f"too few labels: it takes at least {count(fewest, 'accepted answer')}"
    totals, fits = every.layout.counts.tolist(), {}
    for i, (name, n, place) in enumerate(zip(data.names, totals, places.tolist(), strict=True)):
        if name in with_cuts:
            continue
        fit = fits[name] = ThresholdFit(
            n=n, threshold=None, coverage=0.0, accuracy=None, best_target=None, labels_needed=None, note=None
        )
        if place < 0:
            fit["note"] = too_few if counts[i] < fewest else "no threshold can be shown to reach the target"
            fit["best_target"] = None if math.isnan(best[i]) else float(best[i])
            fit["labels_needed"] = None if math.isinf(needed[i]) else int(needed[i])
        elif useful[i]:
            fit["threshold"], fit["coverage"] = float(thresholds[i]), float(sizes[i] / n)
            fit["accuracy"] = float(1 - mistakes[i] / sizes[i])
        else:
            fit["note"] = commonest.advice(i)
    return fits


def _judged(data: CalibrationSet, answers: Answers) -> tuple[Doubles, Bools]:
    """Each answer's confidence [N], and whether it is wholly right: neither it nor its label is a tie, and they agree.

    A missing prediction that counts as wrong does so at every threshold.
    """
    layout, failed = answers.layout, answers.failed
    agrees = layout.max(answers.top & (answers.option_codes() == layout.spread(data.label)))
    return np.where(failed, 1, answers.confidence), agrees & (layout.sum(answers.top) == 1) & ~failed


def _rankings(data: CalibrationSet, scaled: Answers, held_out: Answers, with_biases: Bools) -> tuple[Ranking, Ranking]:
    """Rank the answers by confidence twice: all of them for the report, and the independent ones for the tests.

    The second ranking counts mistakes conservatively. It takes the worst of the fitted, the held-out and the repeated
    answers.
    """
    kept = data.independent
    confidence, right = _judged(data, scaled)
    every = Ranking(data.question, confidence, right)
    ranking = Ranking(data.question[kept], confidence[kept], right[kept])
    ranking.apply_error_rate_of(every)
    # Biases change which option is on top, so they look better on the labels that fitted them than they are.
    biased = with_biases[data.question]
    unseen_confidence, unseen_right = _judged(data, held_out)
    confidence = np.where(biased, unseen_confidence, confidence)
    right = np.where(biased, unseen_right, right)
    ranking.apply_error_counts_of(Ranking(data.question[kept], confidence[kept], right[kept]))
    return every, ranking


class _Commonest:
    """Each question's commonest label. Always answering it takes no model, so a threshold has to do better."""

    def __init__(self, data: CalibrationSet, ranking: Ranking) -> None:
        self._data, self._ranking = data, ranking
        kept, options = data.independent & (data.label >= 0), len(data.answers.catalog.options[0])
        pairs, counts = np.unique(data.question[kept] * options + data.label[kept], return_counts=True)
        most = np.zeros(len(data.names), np.int64)  # the count, then the option
        np.maximum.at(most, pairs // options, counts * options + pairs % options)
        self._share: Doubles = (most // options).clip(1) / ranking.layout.counts
        self._label = most % options
        self._is_noul = data.count(~data.answers.of_type("noul")) == 0

    def is_beaten(self, places: Ints) -> Bools:
        """Whether the accuracy at each of some places of the ranking is shown to be above the label's share."""
        ranking = self._ranking
        shares = ranking.layout.spread(self._share)[places]
        return p_values(ranking.mistakes[places], ranking.sizes[places], shares) <= RISK

    def advice(self, question: int) -> str:
        """The message for a question whose accepted answers do not beat its commonest label."""
        name, share = self._data.names[question], self._share[question]
        label = self._data.answers.catalog.options[0][self._label[question]]
        problem = f"its accepted answers do no better than always answering {show(label)}, which is {share:.1%} right"
        if share == 1:
            return f"{problem}. Add records with other labels"
        cuts = f"{option('target_recall', {name: 0.9})} or {option('target_precision', {name: 0.9})}, or "
        return f"{problem}. Use {cuts if self._is_noul[question] else ''}a target above that"
