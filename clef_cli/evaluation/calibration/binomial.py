"""The exact binomial test that every guarantee rests on."""

import math

import numpy as np

from clef_cli.ragged import Doubles, Ints

RISK = 0.05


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
