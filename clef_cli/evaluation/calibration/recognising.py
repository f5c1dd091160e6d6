"""Knowing again the labels that fitted a calibration, in any order and file format."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.ragged import Doubles
from clef_cli.schema.answers import Answers
from clef_cli.schema.calibration import Calibration, FittedOn

Hashes = NDArray[Any]  # of uint64

_SAMPLE = 512
_DIGITS = 12  # of a hash in the file
_LABEL_BITS = 8  # the last bits of a sampled label stand for its value, and the others for its record and question
_AGREEMENT = 0.98  # allows for a few mended labels
_CHANCE = 1e-4


def are_fitted_labels(labelled: Answers, targets: Doubles, calibration: Calibration | None) -> bool:
    """Whether these labels fitted `calibration`, or the calibration that `score` applied to the predictions.

    With the calibration at hand, a part of its labels is known too, alone or among others.
    """
    marks = {origin.calibration.partition("/")[2] for origin in labelled.origins if origin.calibration} - {""}
    fitted = calibration.fitted_on if calibration else None
    if not marks and fitted is None:
        return False
    hashed = _HashedLabels(labelled, targets)
    if hashed.labels() in marks:
        return True
    return fitted is not None and (
        hashed.labels() == fitted.labels or hashed.answers() == fitted.answers or hashed.agree_with(fitted.sample)
    )


def fitted_on(labelled: Answers, targets: Doubles) -> FittedOn:
    hashed = _HashedLabels(labelled, targets)
    return FittedOn(hashed.labels(), hashed.answers(), "".join(map(_text, hashed.entries[:_SAMPLE].tolist())))


class _HashedLabels:
    def __init__(self, labelled: Answers, targets: Doubles) -> None:
        self._labelled, self._values = labelled, value_hashes(labelled, targets)
        places = _mixed(_text_hashes(labelled.record_ids)[labelled.record] + _mixed(_question_hashes(labelled)))
        entries = (places >> (64 - 4 * _DIGITS + _LABEL_BITS) << _LABEL_BITS) | (self._values >> (64 - _LABEL_BITS))
        self.entries, self._rows = np.unique(entries, return_index=True)  # repeats of a record count once

    def labels(self) -> str:
        return _text(int(_mixed(self.entries).sum()))

    def answers(self) -> str:
        labelled = self._labelled
        predicted = np.where(np.isnan(labelled.logits), labelled.probabilities, labelled.logits)
        return _text(int(_mixed(self._values + _mixed(value_hashes(labelled, predicted))).sum()))

    def agree_with(self, sample: str) -> bool:
        """Whether the records that share an id with the sample have its labels, beyond what chance explains.

        Ids alone say little, since two files may both count from 1.
        """
        theirs = np.array([int(sample[i : i + _DIGITS], 16) for i in range(0, len(sample), _DIGITS)], np.uint64)
        shared = np.isin(self.entries >> _LABEL_BITS, theirs >> _LABEL_BITS)
        agreeing = self._rows[np.isin(self.entries, theirs)]
        # The chance of a label is its share among its question's labels.
        chances = _occurrences(self._values)[agreeing] / _occurrences(_question_hashes(self._labelled))[agreeing]
        differing = int(shared.sum()) - len(agreeing)
        ways_to_differ = max(1, int(shared.sum())) ** differing
        return len(agreeing) >= _AGREEMENT * int(shared.sum()) and float(chances.prod()) < _CHANCE / ways_to_differ


def value_hashes(answers: Answers, values: Doubles) -> Hashes:
    """A hash [N] of each answer's question id and its values [O] to nine decimals, by option id."""
    options = _text_hashes(answers.catalog.options[0])[answers.option_codes()]
    rounded = (np.clip(values, -1e9, 1e9) * 1e9).round().astype(np.int64).view(np.uint64)
    return _mixed(_question_hashes(answers) + np.add.reduceat(options * rounded, answers.layout.starts))


def _question_hashes(answers: Answers) -> Hashes:
    ids, id_of = answers.catalog.ids
    return _text_hashes(ids)[id_of[answers.question]]


def _text_hashes(texts: Sequence[str]) -> Hashes:
    digests = [hashlib.blake2s(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(digests), "<u8")


def _mixed(hashes: Hashes) -> Hashes:
    """SplitMix64's finaliser, after which every bit depends on every other. A sum of these ignores their order."""
    hashes = (hashes ^ (hashes >> 30)) * 0xBF58476D1CE4E5B9
    hashes = (hashes ^ (hashes >> 27)) * 0x94D049BB133111EB
    mixed: Hashes = hashes ^ (hashes >> 31)
    return mixed


def _occurrences(hashes: Hashes) -> Doubles:
    _, place, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[place].astype(np.float64)


def _text(number: int) -> str:
    return f"{number % 16**_DIGITS:0{_DIGITS}x}"
