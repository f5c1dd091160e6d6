"""Finding the records that are copies of others under another id. A copy is no new evidence.

Two records with the same probabilities need not be copies, since rounding makes many ties. Taking a tie for a copy
only weakens a guarantee, whereas missing a copy can break it.
"""

import numpy as np

from clef_cli.evaluation.answers import TIE, Answers
from clef_cli.evaluation.calibration.applying import has_failed
from clef_cli.evaluation.calibration.recognising import value_hashes
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.calibrated import scaling_inputs

_TELLING_DIGITS = 10  # records whose predictions have this many seldom tie by chance
_CERTAIN_DIGITS = 40
_DISAGREEMENT = 0.05  # copies have one label; if more of the ties than this have several, the ties are chance
_FEWEST_PATTERNS = 8  # fewer counts than this may have a common factor by chance
_FLOAT32_NOISE = 1e-5  # a head's logits for one record differ by less than this between batches


def originals(answers: Answers, targets: Doubles, record: Ints) -> Ints:
    """For each record [R], the first of its copies. `record` [N] numbers them without gaps; none has repeats."""
    labels = np.add.reduceat(value_hashes(answers, targets), np.flatnonzero(np.diff(record, prepend=-1)))
    prediction = _equal_predictions(answers, record)
    pattern = _numbered_pairs(prediction, np.unique(labels, return_inverse=True)[1])
    digits = np.bincount(record, _digits(answers))
    telling = digits >= _TELLING_DIGITS
    if not _labels_agree(prediction[telling], pattern[telling]):
        telling = digits >= _CERTAIN_DIGITS
    copy = np.where(telling, -1 - prediction, _multiples(pattern))
    _, first, place = np.unique(copy, return_index=True, return_inverse=True)
    return first[place]


def _equal_predictions(answers: Answers, record: Ints) -> Ints:
    """A number [R] that records share if their predictions are equal, as two random projections tell."""
    values = np.clip(scaling_inputs("either", answers.logits, answers.probabilities), -1e9, 1e9)
    tolerance = _FLOAT32_NOISE if (values == values.astype(np.float32)).all() else 0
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


def _labels_agree(prediction: Ints, pattern: Ints) -> bool:
    first_of_pattern = np.unique(pattern, return_index=True)[1]
    disagreeing = np.count_nonzero(np.bincount(prediction[first_of_pattern]) > 1)
    return bool(disagreeing <= _DISAGREEMENT * np.count_nonzero(np.bincount(prediction) > 1))


def _multiples(pattern: Ints) -> Ints:
    """A number [R] that is shared by every k records of one pattern, if each pattern occurs a multiple of k times."""
    counts = np.bincount(pattern)
    times = np.gcd.reduce(counts) if len(counts) >= _FEWEST_PATTERNS else 1
    numbers: Ints = np.argsort(np.argsort(pattern, kind="stable")) // times
    return numbers


def _numbered_pairs(first: Ints, second: Ints) -> Ints:
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
