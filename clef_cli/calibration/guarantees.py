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
    """The fewest answers that can certify the rate `target`, which they do if all of them are right."""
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

    A place [N] is a position in that order. It stands for the threshold that just accepts its answer, and with it all
    that tie. `sizes` and `mistakes` count the answers that each place accepts, and the wrong ones among them.
    """

    def __init__(self, question: Ints, values: Doubles, right: Bools) -> None:
        keys = question * (2 * _STEPS) + (_STEPS - (values * _STEPS).round().astype(np.int64))
        order = np.argsort(keys, kind="stable")
        self._keys, self._wrong = keys[order], np.append(0, np.cumsum(~right[order]))
        self.layout = Ragged(np.bincount(question))
        self.sizes, self.mistakes = self.accepted(self)

    def thresholds(self, places: Ints) -> Doubles:
        """The threshold at each of some places.

        It lies just below the value there, so that rounding cannot reject that answer.
        """
        halfway: Doubles = (_STEPS - self._keys[places] % (2 * _STEPS) - 0.5) / _STEPS
        return halfway.clip(0, 1)

    def accepted(self, by: "Ranking") -> tuple[Ints, Ints]:
        """How many of these answers each threshold of the ranking `by` accepts, and how many of those are wrong."""
        starts = by.layout.spread(self.layout.starts)
        ends = np.searchsorted(self._keys, by._keys, "right")
        return ends - starts, self._wrong[ends] - self._wrong[starts]

    def apply_error_rate_of(self, more: "Ranking") -> None:
        """At each threshold, raise the count of mistakes to the error rate that it has in `more`, if that is higher.

        `more` also has the repeats and copies, which are no new evidence but must not hide mistakes.
        """
        sizes, mistakes = more.accepted(self)
        self.mistakes = np.maximum(self.mistakes, (mistakes / sizes * self.sizes).round().astype(np.int64))

    def apply_error_counts_of(self, other: "Ranking") -> None:
        """At each k, count the mistakes in the top k of `other` instead, if there are more.

        `other` ranks the same answers in another way.
        """
        starts = self.layout.spread(self.layout.starts)
        self.mistakes = np.maximum(self.mistakes, other._wrong[starts + self.sizes] - other._wrong[starts])

    def passing(self, questions: Ints, targets: Doubles) -> tuple[Ints, Ints]:
        """Find the thresholds that are certified to reach their target.

        The result has their places, and for each one the index of its question in `questions`.
        """
        counts, starts = self.layout.counts[questions], self.layout.starts[questions]
        plans = [_plan(*pair) for pair in zip(counts.tolist(), targets.tolist(), strict=True)]
        owner = np.repeat(np.arange(len(plans)), [len(sizes) for sizes, _ in plans])
        planned = starts[owner] + np.array([size - 1 for sizes, _ in plans for size in sizes], np.int64)
        shares = np.array([share for _, shares in plans for share in shares])
        # The candidates within a tie are one test, which has all their shares.
        places, first, test = np.unique(starts[owner] + self.sizes[planned] - 1, return_index=True, return_inverse=True)
        owner = owner[first]
        chances = p_values(self.mistakes[places], self.sizes[places], targets[owner])
        is_first = np.diff(owner, prepend=-1) != 0
        test_shares = np.bincount(test, shares)
        passed, level = [], 0.0
        for chance, share, starts_question in zip(
            chances.tolist(), test_shares.tolist(), is_first.tolist(), strict=True
        ):
            level = share if starts_question else level + share
            if chance > level:  # a test that fails uses up its level, and one that passes hands it on
                level = 0
            passed.append(level > 0)
        kept = np.array(passed, bool)
        return places[kept], owner[kept]

    def lowest_certified(self, questions: Ints, targets: Doubles) -> Ints:
        """The place of each question's lowest certified threshold, or -1 if it has none.

        `questions` must be in ascending order.
        """
        places, owner = self.passing(questions, targets)
        lowest = np.full(len(questions), -1)
        np.maximum.at(lowest, owner, places)
        return lowest

    def best_targets(self, questions: Ints, missed: float, is_useful: Callable[[Ints], Bools] | None = None) -> Doubles:
        """For questions that missed a target, the highest of `TARGETS` that can be certified, by bisection; or NaN."""
        low, high = np.full(len(questions), -1), np.full(len(questions), np.searchsorted(TARGETS, missed))
        best = np.full(len(questions), -1)
        while len(left := np.flatnonzero(high - low > 1)):
            middle = (low[left] + high[left]) // 2
            places = self.lowest_certified(questions[left], TARGETS[middle])
            certified = places >= 0
            low[left[certified]] = middle[certified]
            best[left[certified]] = places[certified]
            high[left[~certified]] = middle[~certified]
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
    """Into how many chains, or sequences of tests, the risk is split.

    Each share must be large enough for a test to pass.
    """
    chains = 1 + math.ceil(math.log(max(1, answers / answers_needed(target)), _CHAIN_GROWTH))
    while chains > 1 and answers_needed(target, RISK / chains) > answers:
        chains -= 1
    return chains


@lru_cache(maxsize=4096)
def _plan(answers: int, target: float) -> tuple[list[int], list[float]]:
    """The numbers of top answers to test, and the share of the risk that each test starts with.

    The plan depends on no label, as the guarantee requires.
    """
    if answers < answers_needed(target):
        return [], []
    chains = _chains(answers, target)
    first = answers_needed(target, RISK / chains)
    starts = [round(first * (answers / first) ** (chain / max(1, chains - 1))) for chain in range(chains)]
    steps = math.ceil(math.log(answers / first) / math.log(_GROWTH))
    sizes = sorted({*starts, answers, *(int(first * _GROWTH**step) for step in range(steps))})
    return sizes, [starts.count(size) * RISK / chains for size in sizes]
