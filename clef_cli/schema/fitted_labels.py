"""Detecting evaluation on the labels that fitted a calibration, in any order and file format."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.ragged import Doubles
from clef_cli.schema.answers import Answers
from clef_cli.schema.calibration import Calibration, FittedOn
from clef_cli.schema.hashes import short_hash

Hashes = NDArray[Any]  # of uint64

_SAMPLE = 512
_DIGITS = 12  # of a hash in the file
_LABEL_BITS = 8  # the last bits of a sampled label stand for its value, and the others for its record and question
_AGREEMENT = 0.98  # allows for a few mended labels
_CHANCE = 1e-4
# A prediction's `fitted_on` says that its id and state fitted the calibration, or gives the sampled labels of its id.
_SAME_RECORD, _SAMPLED = "record", "labels:"


def are_fitted_labels(labelled: Answers, targets: Doubles, calibration: Calibration | None) -> bool:
    """Whether any of these labels fitted `calibration`, or the calibration that `score` applied to the predictions."""
    marks = labelled.hashes.get("fitted_on")
    said = set() if marks is None else {marks.values[code] for code in np.unique(marks.of[marks.of >= 0]).tolist()}
    fitted = calibration.fitted_on if calibration else None
    if _SAME_RECORD in said or (fitted and not set(_split(fitted.records)).isdisjoint(_record_hashes(labelled))):
        return True
    # Without the states' hashes, it takes the labels themselves to tell these records from others with their ids.
    whole_sets = {origin.calibration.partition("/")[2] for origin in labelled.origins if origin.calibration} - {""}
    sample = [mark.removeprefix(_SAMPLED) for mark in said if re.fullmatch(f"{_SAMPLED}(?:[0-9a-f]{{12}})+", mark)]
    if fitted is not None:
        whole_sets.add(fitted.labels)
        sample.append(fitted.sample)
    if not whole_sets:
        return False
    hashed = _HashedLabels(labelled, targets)
    same_answers = fitted is not None and hashed.answers() == fitted.answers
    return hashed.labels() in whole_sets or same_answers or hashed.agree_with("".join(sample))


def fitted_on(labelled: Answers, targets: Doubles) -> FittedOn:
    """The hashes that a calibration keeps of the labelled answers that it is fitted to."""
    hashed = _HashedLabels(labelled, targets)
    sample = "".join(map(_text, hashed.entries[:_SAMPLE].tolist()))
    return FittedOn(hashed.labels(), hashed.answers(), sample, "".join(sorted(_record_hashes(labelled))))


class FittedRecords:
    """Tells `score` what to write in a prediction, so that `eval` can refuse its labels without the calibration."""

    def __init__(self, fitted: FittedOn) -> None:
        self._records = set(_split(fitted.records))
        self._sample = {int(entry, 16) >> _LABEL_BITS: entry for entry in _split(fitted.sample)}

    def mark(self, identifier: str, state_hash: str | None, questions: Sequence[str]) -> str | None:
        """The `fitted_on` field for a prediction; None if its record shows no sign of having fitted the calibration."""
        if state_hash is not None and _record_hash(identifier, state_hash) in self._records:
            return _SAME_RECORD
        places = _places(_text_hashes([identifier]), _text_hashes(questions)) >> _LABEL_BITS
        entries = "".join(self._sample.get(place, "") for place in places.tolist())
        return _SAMPLED + entries if entries else None


def _record_hashes(answers: Answers) -> set[str]:
    """The hash of each record's id and state, for the records that have a `state_hash`."""
    states = answers.hashes.get("state_hash")
    pairs = set() if states is None else set(zip(answers.record.tolist(), states.texts(), strict=True))
    return {_record_hash(answers.record_ids[record], state) for record, state in pairs if state is not None}


def _record_hash(identifier: str, state_hash: str) -> str:
    return short_hash(f"{state_hash} {identifier}".encode(), _DIGITS)


def _places(records: Hashes, questions: Hashes) -> Hashes:
    """The part of a label's hash that stands for its record and its question, with zeros where its value goes."""
    places: Hashes = _mixed(records + _mixed(questions)) >> (64 - 4 * _DIGITS + _LABEL_BITS) << _LABEL_BITS
    return places


def _split(hashes: str) -> list[str]:
    """Split hashes that are stored as one string."""
    return [hashes[start : start + _DIGITS] for start in range(0, len(hashes), _DIGITS)]


class _HashedLabels:
    """A hash of each label, with its record and question, from which the hashes of a whole set are made."""

    def __init__(self, labelled: Answers, targets: Doubles) -> None:
        self._labelled, self._values = labelled, _value_hashes(labelled, targets)
        places = _places(_text_hashes(labelled.record_ids)[labelled.record], _question_hashes(labelled))
        entries = places | (self._values >> (64 - _LABEL_BITS))
        self.entries, self._rows = np.unique(entries, return_index=True)  # repeats of a record count once

    def labels(self) -> str:
        """A hash of all the labels with their ids, whatever their order."""
        return _text(int(_mixed(self.entries).sum()))

    def answers(self) -> str:
        """A hash of all the labels with their predictions, whatever their order and their record ids."""
        labelled = self._labelled
        predicted = np.where(np.isnan(labelled.logits), labelled.probabilities, labelled.logits)
        return _text(int(_mixed(self._values + _mixed(_value_hashes(labelled, predicted))).sum()))

    def agree_with(self, sample: str) -> bool:
        """Whether the records that share an id with the sample have its labels, beyond what chance explains.

        Ids alone say little, since two files may both count from 1.
        """
        theirs = np.array([int(entry, 16) for entry in _split(sample)], np.uint64)
        shared = np.isin(self.entries >> _LABEL_BITS, theirs >> _LABEL_BITS)
        agreeing = self._rows[np.isin(self.entries, theirs)]
        # The chance of a label is its share among its question's labels.
        chances = _occurrences(self._values)[agreeing] / _occurrences(_question_hashes(self._labelled))[agreeing]
        differing = int(shared.sum()) - len(agreeing)
        ways_to_differ = max(1, int(shared.sum())) ** differing
        return len(agreeing) >= _AGREEMENT * int(shared.sum()) and float(chances.prod()) < _CHANCE / ways_to_differ


def _value_hashes(answers: Answers, values: Doubles) -> Hashes:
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
    """For each hash, how many times it occurs."""
    _, place, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[place].astype(np.float64)


def _text(number: int) -> str:
    """A hash as the hexadecimal digits that a calibration file stores."""
    return f"{number % 16**_DIGITS:0{_DIGITS}x}"
