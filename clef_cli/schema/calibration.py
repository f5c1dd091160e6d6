"""A calibration, and writing and reading its file, in any version. docs/calibration.md describes the keys."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.files.rows import read_object
from clef_cli.files.sources import Fields, PathLike, source_name
from clef_cli.schema.fields import is_number, mapping
from clef_cli.schema.provenance import Origin, fingerprint, is_fingerprint
from clef_cli.schema.questions import Question, type_name

FORMAT = "clef-calibration"
VERSION = 3
DEFAULT_FLOOR = 1e-12

# What a scaling is applied to. "either" means an answer's logits if it has them, and else its probabilities.
Input = Literal["logits", "probabilities", "either"]

Value = TypeVar("Value")

_VERSION_1_KEYS = {"format", "version", "model", "temperatures", "target_accuracy", "thresholds"}
_VERSION_2_KEYS = _VERSION_1_KEYS | {"config", "provenance", "input", "floors", "questions", "cuts", "fitted_on"}
_VERSION_3_KEYS = _VERSION_2_KEYS | {"wordings"}
_LARGEST_BIAS = 1e6


class Scaling(NamedTuple):
    """softmax(z / temperature + biases), where z is the logits, or ln max(probabilities, floor)."""

    temperature: float
    floor: float = DEFAULT_FLOOR
    biases: Mapping[str, float] | None = None  # by option id

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value != self._field_defaults.get(key)}


class FittedOn(NamedTuple):
    """Hashes, in hexadecimal, by which `eval` detects the labels that fitted a calibration."""

    labels: str  # of every label, with its record's and its question's id
    answers: str  # of every label with its prediction, whatever the record's id
    sample: str  # of some single labels, one after another
    records: str = ""  # of each record's id with its state's hash, one after another


@dataclass(frozen=True)
class Calibration:
    origin: Origin  # of the predictions that it was fitted to
    input: Input
    types: Mapping[str, Scaling]
    questions: Mapping[str, Scaling | None]  # by id, in place of the type's; None leaves the probabilities alone
    target_accuracy: float | None = None
    thresholds: Mapping[str, float | None] | None = None  # the least confidence that is accepted, by question id
    cuts: Mapping[str, float] = field(default_factory=dict)  # the least P(true) that is decided true, by question id
    fitted_on: FittedOn | None = None
    wordings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the hashes that it was fitted to, by id

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "model": None,
            **self.origin.to_json(),
            "input": self.input,
            "temperatures": {name: scaling.temperature for name, scaling in self.types.items()},
            "floors": {name: scaling.floor for name, scaling in self.types.items() if scaling.floor != DEFAULT_FLOOR},
            "questions": {name: scaling and scaling.to_json() for name, scaling in self.questions.items()},
            "target_accuracy": self.target_accuracy,
            "thresholds": self.thresholds,
            "cuts": self.cuts,
            "wordings": self.wordings,
            "fitted_on": self.fitted_on and self.fitted_on._asdict(),
        }

    def digest(self) -> str:
        """The fingerprint of all that shapes an answer."""
        fields = self.to_json()
        content = [fields["temperatures"], self.thresholds]
        added = [fields["floors"], fields["questions"], self.cuts]
        if any(added) or self.input != "either":  # a version 1 file has none of these, and keeps its fingerprint
            content += [*added, self.input]
        return fingerprint(hashlib.sha256(json.dumps(content, sort_keys=True, default=float).encode()).hexdigest())

    @cached_property
    def mark(self) -> str:
        """The `calibration` field that it gives to predictions.

        That is its fingerprint, followed by the hash of the labels that it was fitted to.
        """
        return self.digest() + (f"/{self.fitted_on.labels}" if self.fitted_on else "")

    def scaling(self, question: Question) -> Scaling | None:
        """The question's own scaling, or else that of its type; None if its probabilities are left alone."""
        return self.questions.get(question.id, self.types.get(question.type))

    def check_wording(self, identifier: str, question_hash: str) -> None:
        """Refuse an answer to a question that has been reworded since the fit."""
        if identifier in self.wordings and question_hash not in self.wordings[identifier]:
            raise ClefError(
                "its instructions or criteria were reworded after the calibration was fitted, so that no longer "
                "holds. Run `clef calibrate` on answers to the question as it is now.",
                f"question {show(identifier)}",
            )

    def check_origin(self, origin: Origin) -> None:
        """Refuse predictions that are known to be made in another way than those that it was fitted to."""
        if difference := _difference(self.origin, origin):
            raise ClefError(
                "the calibration was fitted for {}, not for {}. ".format(*difference)
                + "Run `clef calibrate` on predictions that are made as these are."
            )


def _difference(one: Origin, other: Origin) -> tuple[str, str] | None:
    """Find a part, such as the head, in which two origins differ.

    The result describes that part in each. A part that only one of them names is not a difference.
    """
    # A server's name for its model cannot be compared with a head's fingerprint.
    comparable = one.model and other.model and is_fingerprint(one.model) == is_fingerprint(other.model)
    if comparable and one.model != other.model:
        noun = "head" if is_fingerprint(one.model) else "model"
        return f"the {noun} {one.model}", f"the {noun} {other.model}"
    if one.config and other.config and one.config != other.config:
        return f"the head's config {one.config}", f"the config {other.config}"
    if one.provenance and other.provenance and (parts := one.provenance.differences(other.provenance)):
        first, second = (
            ", ".join(f"{part} {getattr(origin.provenance, part) or 'none'}" for part in parts)
            for origin in (one, other)
        )
        return f"hidden states made with {first}", f"states made with {second}"
    return None


def read_calibration(source: PathLike | Fields) -> Calibration:
    """Read and check a calibration of any version, from a file or a dict."""
    fields = read_object(source, "a calibration")
    with at(source_name(source, "calibration")):
        fields = _migrated(fields)
        _check_keys(fields, _VERSION_3_KEYS)
        if fields.get("input") not in get_args(Input):
            raise ClefError(f"'input' must be {' or '.join(get_args(Input))}, found {show(fields.get('input'))}.")
        temperatures = _entries(fields.get("temperatures"), "temperatures", _temperature)
        floors = _entries(fields.get("floors", {}), "floors", _floor)
        if stray := floors.keys() - temperatures.keys():
            raise ClefError(f"{show_all(sorted(stray))} has a floor but no temperature.")
        thresholds = fields.get("thresholds")
        return Calibration(
            _origin(fields),
            fields["input"],
            {type_name(key): Scaling(value, floors.get(key, DEFAULT_FLOOR)) for key, value in temperatures.items()},
            _entries(fields.get("questions", {}), "questions", _scaling),
            fields.get("target_accuracy"),
            None if thresholds is None else _entries(thresholds, "thresholds", _threshold),
            _entries(fields.get("cuts", {}), "cuts", _probability),
            _fitted_on(fields.get("fitted_on")),
            _entries(fields.get("wordings", {}), "wordings", _hashes),
        )


def check_temperature(value: Any, what: str) -> None:
    if not is_number(value) or value <= 0:
        raise ClefError(f"the temperature of {what} must be a positive number, found {show(value)}.")


def _migrated(fields: Fields) -> Fields:
    """A file of any version as the latest. Each version has only added keys."""
    if fields.get("format") != FORMAT:
        raise ClefError("this is not a calibration. `clef calibrate -o FILE` writes one.")
    version = fields.get("version")
    if version == 1:
        _check_keys(fields, _VERSION_1_KEYS)
        return {**fields, "input": "either"}
    if version == 2:
        _check_keys(fields, _VERSION_2_KEYS)
    elif version != VERSION:
        raise ClefError(f"the calibration is version {show(version)}; this clef reads versions 1 to {VERSION}.")
    return fields


def _check_keys(fields: Fields, known: Iterable[str]) -> None:
    if unknown := fields.keys() - known:
        raise ClefError(f"unknown keys: {show_all(sorted(unknown, key=str))}.")


def _entries(given: Any, key: str, read: Callable[[Any], Value]) -> dict[str, Value]:
    """Check each value of the object under `key` with `read`, naming the entry in any error."""
    entries = {}
    for name, value in mapping(given, f"'{key}'").items():
        try:
            entries[str(name)] = read(value)
        except ClefError as error:
            raise error.at(f"'{key}'", show(name)) from None
    return entries


def _number(value: Any, rule: str, holds: Callable[[float], bool]) -> float:
    """The value, if it is a number for which `holds` is true. `rule` says the same in words, for the error."""
    if not (is_number(value) and holds(value)):
        raise ClefError(f"the value must be {rule}, found {show(value)}.")
    number: float = value
    return number


def _temperature(value: Any) -> float:
    return _number(value, "a positive number", lambda number: number > 0)


def _floor(value: Any) -> float:
    return _number(value, "above 0 and at most 1", lambda number: 0 < number <= 1)


def _bias(value: Any) -> float:
    return _number(value, f"within {_LARGEST_BIAS:,.0f} of 0", lambda number: abs(number) <= _LARGEST_BIAS)


def _probability(value: Any) -> float:
    return _number(value, "from 0 to 1", lambda number: 0 <= number <= 1)


def _threshold(value: Any) -> float | None:
    return None if value is None else _probability(value)


def _hashes(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(text, str) for text in value):
        raise ClefError(f"the value must be a list of hashes, found {show(value)}.")
    return value


def _scaling(value: Any) -> Scaling | None:
    """Check one entry of the file's `questions`."""
    if value is None:
        return None
    fields = mapping(value, "a question's scaling")
    _check_keys(fields, Scaling._fields)
    with at("'temperature'"):
        temperature = _temperature(fields.get("temperature"))
    with at("'floor'"):
        floor = _floor(fields.get("floor", DEFAULT_FLOOR))
    return Scaling(temperature, floor, _entries(fields["biases"], "biases", _bias) if "biases" in fields else None)


def _origin(fields: Fields) -> Origin:
    """What the file says of the model that it was fitted for. A malformed part is an error, not an absent one."""
    origin = Origin.read(fields)
    for key in ("model", "config", "provenance"):
        if fields.get(key) is not None and getattr(origin, key) is None:
            raise ClefError(f"'{key}' must be as a prediction has it, or null; found {show(fields[key])}.")
    return origin


def _fitted_on(value: Any) -> FittedOn | None:
    """Check the file's `fitted_on`."""
    if value is None:
        return None
    given = {**FittedOn._field_defaults, **mapping(value, "'fitted_on'")}
    hashes = [given.get(key) for key in FittedOn._fields]
    if not all(isinstance(text, str) and re.fullmatch("(?:[0-9a-f]{12})*", text) for text in hashes):
        raise ClefError(f"'fitted_on' must be as `clef calibrate` wrote it, found {show(value)}.")
    return FittedOn(*map(str, hashes))
