"""A confidence threshold whose accepted answers reach a target accuracy on new data, with 95% confidence.

Each candidate, "the k most confident answers", gets an exact binomial test. They are tested in a fixed order,
from few to many, and a test that passes hands its level on to the next (the fallback procedure), so all the
tests together are wrong at most 5% of the time. A chain that fails is restarted further on with a fresh share of
the 5%, since one early mistake would otherwise end it; the last restart is at all the answers.
"""

import math
from functools import lru_cache

import numpy as np

from clef_cli.ragged import Bools, Doubles

RISK = 0.05

_GROWTH = 1.02  # between one candidate and the next
_CHAIN_GROWTH = 3  # at most, between the starts of chains


def answers_needed(target: float, risk: float = RISK) -> int:
    """The fewest answers that can show `target`, which they do if all of them are right."""
    return math.ceil(math.log(risk) / math.log(target))


def guaranteed_threshold(confidence: Doubles, right: Bools, target: float) -> float | None:
    """The lowest threshold that is shown to reach `target`, or None."""
    if len(confidence) < answers_needed(target):
        return None
    order = np.argsort(-confidence, kind="stable")
    ranked, mistakes = confidence[order], np.cumsum(~right[order])
    sizes, shares = _plan(len(ranked), target)
    whole = np.searchsorted(-ranked, -ranked[np.array(sizes) - 1], "right")  # a threshold takes all of a tie
    distinct, candidate = np.unique(whole, return_inverse=True)
    level, threshold = 0.0, None
    for size, share in zip(distinct.tolist(), np.bincount(candidate, shares).tolist(), strict=True):
        level += share
        if level and _chance_of_at_most(int(mistakes[size - 1]), size, target) <= level:
            threshold = float(ranked[size - 1])
        else:
            level = 0
    return threshold


@lru_cache(maxsize=1024)
def _plan(answers: int, target: float) -> tuple[list[int], list[float]]:
    """The candidates' sizes, and the share of the risk that each is given. It depends on no label."""
    chains = 1 + math.ceil(math.log(answers / answers_needed(target), _CHAIN_GROWTH))
    while (first := answers_needed(target, RISK / chains)) > answers:
        chains -= 1
    starts = [round(first * (answers / first) ** (chain / max(1, chains - 1))) for chain in range(chains)]
    steps = math.ceil(math.log(answers / first) / math.log(_GROWTH))
    sizes = sorted({*starts, answers, *(int(first * _GROWTH**step) for step in range(steps))})
    return sizes, [starts.count(size) * RISK / chains for size in sizes]


@lru_cache(maxsize=1 << 16)
def _chance_of_at_most(mistakes: int, answers: int, accuracy: float) -> float:
    """The binomial lower tail, with each term found from the one before."""
    i = np.arange(1, mistakes + 1)
    log_ratios = np.log((answers - i + 1) / i) + math.log1p(-accuracy) - math.log(accuracy)
    return float(np.exp(answers * math.log(accuracy) + np.append(0, np.cumsum(log_ratios))).sum())
