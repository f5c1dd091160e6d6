"""Thresholds whose accepted answers reach a target rate on new records, with 95% confidence, for many questions.

Each candidate, "the k highest answers", gets an exact binomial test. They are tested in a fixed order, from few to
many, and a test that passes hands its level on to the next (the fallback procedure), so all of a question's tests
together are wrong at most 5% of the time. A chain that fails is restarted further on with a fresh share of the 5%,
since one early mistake would otherwise end it; the last restart is at all the answers.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from clef_cli.ragged import Bools, Doubles, Ints, Ragged

RISK = 0.05

TARGETS = np.append(np.arange(1, 100) / 100, np.arange(991, 1000) / 1000)  # among which the best one is looked for
FEWEST_FOR_ADVICE = 10

_STEPS = 10**12  # values are ranked to 12 decimals, so that their last bits cannot split a tie
_GROWTH = 1.02  # between one candidate and the next
_CHAIN_GROWTH = 3  # at most, between the starts of chains


def answers_needed(target: float, risk: float = RISK) -> int:
    """The fewest answers that can show `target`, which they do if all of them are right."""
    return math.ceil(math.log(risk) / math.log(target))


def p_values(mistakes: Ints, answers: Ints, target: Doubles) -> Doubles:
    """The chance of at most so many mistakes, if answers are right at just the target rate.

    It is given as 1 where the mistakes are as many as expected, since no test passes there.
    """
    chances = np.ones(len(answers))
    left = np.flatnonzero(mistakes < answers * (1 - target))
    m, n, rate = mistakes[left], answers[left], target[left]
    log_factorial = np.append(0, np.log(np.arange(1, n.max(initial=0) + 1)).cumsum())
    ways = log_factorial[n] - log_factorial[m] - log_factorial[n - m]
    chances[left] = term = np.exp(ways + m * np.log1p(-rate) + (n - m) * np.log(rate))
    while len(left):  # the chance of one mistake fewer follows from the last, and they soon become negligible
        term = term * m / (n - m + 1) * rate / (1 - rate)
        chances[left] += term
        going = term > 1e-14
        left, term, m, n, rate = left[going], term[going], m[going] - 1, n[going], rate[going]
    return chances


class Ranking:
    """Answers sorted by question, then from the highest value down. Questions are numbered without gaps.

    Each place [N] stands for the threshold that just accepts its answer, and with it all that tie.
    """

    def __init__(self, question: Ints, values: Doubles, right: Bools) -> None:
        keys = question * (2 * _STEPS) + (_STEPS - (values * _STEPS).round().astype(np.int64))
        order = np.argsort(keys, kind="stable")
        self._keys, self._wrong = keys[order], np.append(0, np.cumsum(~right[order]))
        self.layout = Ragged(np.bincount(question))
        self.sizes, self.mistakes = self.accepted(self)

    def thresholds(self, places: Ints) -> Doubles:
        """Halfway between each place's value and the next lower one that there can be."""
        halfway: Doubles = (_STEPS - self._keys[places] % (2 * _STEPS) - 0.5) / _STEPS
        return halfway.clip(0, 1)

    def accepted(self, by: "Ranking") -> tuple[Ints, Ints]:
        """How many of these answers each place of a ranking accepts, and how many of those are wrong."""
        starts, ends = by.layout.spread(self.layout.starts), np.searchsorted(self._keys, by._keys, "right")
        return ends - starts, self._wrong[ends] - self._wrong[starts]

    def count_rate_of(self, more: "Ranking") -> None:
        """Count at least the rate of mistakes that each threshold has among more answers, such as repeats."""
        sizes, mistakes = more.accepted(self)
        self.mistakes = np.maximum(self.mistakes, (mistakes / sizes * self.sizes).round().astype(np.int64))

    def count_mistakes_of(self, other: "Ranking") -> None:
        """Count at least the mistakes among as many of the highest of the same answers, ranked in another way."""
        starts = self.layout.spread(self.layout.starts)
        self.mistakes = np.maximum(self.mistakes, other._wrong[starts + self.sizes] - other._wrong[starts])

    def passing(self, questions: Ints, targets: Doubles) -> tuple[Ints, Ints]:
        """The places that are shown to reach their question's target, and the index of each one's question."""
        counts, starts = self.layout.counts[questions], self.layout.starts[questions]
        plans = [_plan(*pair) for pair in zip(counts.tolist(), targets.tolist(), strict=True)]
        owner = np.repeat(np.arange(len(plans)), [len(sizes) for sizes, _ in plans])
        planned = starts[owner] + np.array([size - 1 for sizes, _ in plans for size in sizes], np.int64)
        shares = np.array([share for _, shares in plans for share in shares])
        # The candidates within a tie are one test, which has all their shares.
        places, first, test = np.unique(starts[owner] + self.sizes[planned] - 1, return_index=True, return_inverse=True)
        owner, chances = owner[first], p_values(self.mistakes[places], self.sizes[places], targets[owner[first]])
        is_first = np.diff(owner, prepend=-1) != 0
        passed, level = [], 0.0
        for chance, share, fresh in zip(
            chances.tolist(), np.bincount(test, shares).tolist(), is_first.tolist(), strict=True
        ):
            level = share if fresh else level + share
            level = level if chance <= level else 0
            passed.append(level > 0)
        kept = np.array(passed, bool)
        return places[kept], owner[kept]

    def lowest_shown(self, questions: Ints, targets: Doubles) -> Ints:
        """The place of the lowest threshold that is shown for each of some questions, in ascending order; or -1."""
        places, owner = self.passing(questions, targets)
        lowest = np.full(len(questions), -1)
        np.maximum.at(lowest, owner, places)
        return lowest

    def best_targets(self, questions: Ints, missed: float, is_useful: Callable[[Ints], Bools] | None = None) -> Doubles:
        """For questions that missed a target, the highest of `TARGETS` that can be shown, by bisection; or NaN."""
        low, high = np.full(len(questions), -1), np.full(len(questions), np.searchsorted(TARGETS, missed))
        best = np.full(len(questions), -1)
        while len(left := np.flatnonzero(high - low > 1)):
            middle = (low[left] + high[left]) // 2
            places = self.lowest_shown(questions[left], TARGETS[middle])
            shown = places >= 0
            low[left[shown]], best[left[shown]], high[left[~shown]] = middle[shown], places[shown], middle[~shown]
        found = (best >= 0) & (is_useful(best) if is_useful else True)
        return np.where(found, TARGETS[low], np.nan)

    def labels_needed(self, target: float) -> Doubles:
        """About how many answers [Q] would show the target, if they were like these. Infinite if none would.

        By Chernoff's bound a rate r is told from the target t by ln(1 / risk) / KL(r, t) accepted answers.
        """
        counts = self.layout.spread(self.layout.counts)
        wrong, allowed = self.mistakes / self.sizes, 1 - target
        hopeful = (wrong < allowed) & (self.sizes >= np.minimum(counts, FEWEST_FOR_ADVICE))
        wrong = np.where(hopeful, wrong, 0)
        divergence = (1 - wrong) * np.log((1 - wrong) / target) + wrong * np.log(np.maximum(wrong / allowed, 1e-300))
        risks = RISK / np.array([_chains(answers, target) for answers in self.layout.counts.tolist()])
        accepted = self.layout.spread(-np.log(risks)) / divergence.clip(1e-18)
        fewest: Doubles = -self.layout.max(np.where(hopeful, -accepted * counts / self.sizes, -np.inf))
        return np.ceil(fewest).clip(self.layout.counts + 1)


@lru_cache(maxsize=4096)
def _chains(answers: int, target: float) -> int:
    """Among how many chains the risk is shared. Each share must be large enough for a test to pass."""
    chains = 1 + math.ceil(math.log(max(1, answers / answers_needed(target)), _CHAIN_GROWTH))
    while chains > 1 and answers_needed(target, RISK / chains) > answers:
        chains -= 1
    return chains


@lru_cache(maxsize=4096)
def _plan(answers: int, target: float) -> tuple[list[int], list[float]]:
    """The candidates' sizes, and the share of the risk that each is given. It depends on no label."""
    if answers < answers_needed(target):
        return [], []
    chains = _chains(answers, target)
    first = answers_needed(target, RISK / chains)
    starts = [round(first * (answers / first) ** (chain / max(1, chains - 1))) for chain in range(chains)]
    steps = math.ceil(math.log(answers / first) / math.log(_GROWTH))
    sizes = sorted({*starts, answers, *(int(first * _GROWTH**step) for step in range(steps))})
    return sizes, [starts.count(size) * RISK / chains for size in sizes]
