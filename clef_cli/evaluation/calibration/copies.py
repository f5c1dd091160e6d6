"""Finding the records that are copies of others under another id. A copy is no new evidence.

Copies have the same state, where a file gives it, or the same predictions. But two records with the same
probabilities need not be copies, since rounding makes many ties. Taking a tie for a copy only weakens a guarantee,
whereas missing a copy can break it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.evaluation.calibration.applying import has_failed
from clef_cli.evaluation.calibration.recognising import value_hashes
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.answers import TIE, Answers
from clef_cli.schema.calibrated import scaling_inputs

_TELLING_DIGITS = 10  # records whose predictions have this many seldom tie by chance
_CERTAIN_DIGITS = 40
_SOME_DIGITS = 4  # with this many, chance ties the common values but leaves many rare ones single
_NEARLY_ALL = 0.9  # a copied set may since have lost or gained a few records
_MOST_COPIES = 100
_DISAGREEMENT = 0.05  # copies have one label; if more of the ties than this have several, the ties are chance
_FEWEST_PATTERNS = 8  # fewer counts than this may have a common factor by chance
_FLOAT32_NOISE = 1e-5  # a head's logits for one record differ by less than this between batches


def originals(answers: Answers, targets: Doubles, record: Ints) -> Ints:
    """For each record [R], the first of its copies. `record` [N] numbers them without gaps; none has repeats."""
    starts = np.flatnonzero(np.diff(record, prepend=-1))
    labels = np.unique(np.add.reduceat(value_hashes(answers, targets), starts), return_inverse=True)[1]
    states = answers.columns["state"].of[starts] if "state" in answers.columns else np.full(len(starts), -1)
    known = states >= 0
    known &= _labels_agree(states[known], labels[known])  # they do not if the state is a placeholder
    by_state = _first_equal(np.where(known, -1 - _pairs(states, labels), np.arange(len(starts))))

    distinct, place = np.unique(by_state, return_inverse=True)
    predictions, digits = _equal_predictions(answers, record), np.bincount(record, _digits(answers))
    by_prediction = _same_predictions(predictions[distinct], labels[distinct], digits[distinct])
    found: Ints = distinct[by_prediction[place]]
    return found


def _same_predictions(predictions: Ints, labels: Ints, digits: NDArray[Any]) -> Ints:
    """For each record, the first whose predictions are equal to its own beyond what chance explains."""
    telling = digits >= (_SOME_DIGITS if _nearly_all_tie(predictions[digits >= _SOME_DIGITS]) else _TELLING_DIGITS)
    if not _labels_agree(predictions[telling], labels[telling]):
        telling = digits >= _CERTAIN_DIGITS
    return _first_equal(np.where(telling, -1 - predictions, _multiples(_pairs(predictions, labels))))


def _equal_predictions(answers: Answers, record: Ints) -> Ints:
    """A number [R] that records share if their predictions are equal, as two random projections tell."""
    values = np.clip(scaling_inputs("either", answers.logits, answers.probabilities), -1e9, 1e9)
    given = np.where(np.isnan(answers.logits), answers.probabilities, answers.logits.clip(-1e9, 1e9))
    is_float32 = answers.layout.max(given == given.astype(np.float32)).all()  # a noul's false is worked out in float64
    tolerance = _FLOAT32_NOISE if is_float32 else 0
    of_option, places = answers.layout.spread(record), answers.catalog.option_counts
    option = answers.layout.spread((np.cumsum(places) - places)[answers.question]) + answers.layout.positions
    directions = np.random.default_rng(0).uniform(0.5, 1.5, (2, places.sum()))
    sums = np.array([np.bincount(of_option, direction[option] * values) for direction in directions])
    projections = sums / np.sqrt(np.bincount(of_option))
    order = np.argsort(projections[0])
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum((abs(np.diff(projections[:, order])) > tolerance).any(axis=0))
    return numbers


def _digits(answers: Answers) -> Doubles:
    """Roughly how many digits [N] of each answer are free to differ from another's."""
    layout, p = answers.layout, answers.probabilities
    given = np.where(np.isnan(answers.logits), p, np.clip(answers.logits, -1e6, 1e6))

    def is_rounded(decimals: int) -> Bools:
        return layout.max(abs(given - given.round(decimals))) < TIE

    uncertain = layout.sum((p > 0) & (p < 1)) * ~has_failed(answers)
    free = np.where(uncertain > 1, uncertain - 1, uncertain)  # the last follows from the others
    return free * np.where(is_rounded(2), 2, np.where(is_rounded(4), 4, _TELLING_DIGITS))


def _labels_agree(groups: Ints, labels: Ints) -> bool:
    """Whether nearly every group of several records has one set of labels."""
    one_of_each = np.unique(_pairs(groups, labels), return_index=True)[1]
    disagreeing = np.count_nonzero(np.bincount(groups[one_of_each]) > 1)
    return bool(disagreeing <= _DISAGREEMENT * np.count_nonzero(np.bincount(groups) > 1))


def _nearly_all_tie(predictions: Ints) -> bool:
    counts = np.bincount(predictions)
    distinct = np.count_nonzero(counts)
    return bool(distinct >= _FEWEST_PATTERNS and np.count_nonzero(counts > 1) >= _NEARLY_ALL * distinct)


def _multiples(pattern: Ints) -> Ints:
    """A number [R] that is shared by every k records of one pattern, if nearly all occur a multiple of k times."""
    counts = np.bincount(pattern)
    sizes, patterns = np.unique(counts, return_counts=True)
    factors = np.union1d(np.arange(1, _MOST_COPIES), np.gcd.reduce(sizes))
    common = (sizes % factors[:, None] == 0) @ patterns >= _NEARLY_ALL * len(counts)
    times = factors[common].max() if len(counts) >= _FEWEST_PATTERNS else 1
    if times == 1:
        return np.arange(len(pattern))
    place = np.argsort(np.argsort(pattern, kind="stable")) - (np.cumsum(counts) - counts)[pattern]
    return _pairs(pattern, place // times)


def _pairs(first: Ints, second: Ints) -> Ints:
    """A number for each distinct pair, without gaps."""
    return np.unique(first * (second.max(initial=0) + 1) + second, return_inverse=True)[1]


def _first_equal(numbers: Ints) -> Ints:
    _, first, place = np.unique(numbers, return_index=True, return_inverse=True)
    return first[place]
