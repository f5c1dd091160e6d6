"""Reading and checking a calibration file, of any version."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.files.rows import read_object
from clef_cli.files.sources import Fields, PathLike, source_name
from clef_cli.schema.calibration import DEFAULT_FLOOR, FORMAT, VERSION, Calibration, FittedOn, Input, Scaling
from clef_cli.schema.fields import is_number, mapping
from clef_cli.schema.provenance import Origin
from clef_cli.schema.questions import type_name

Value = TypeVar("Value")

_VERSION_1_KEYS = {"format", "version", "model", "temperatures", "target_accuracy", "thresholds"}
_VERSION_2_KEYS = _VERSION_1_KEYS | {"config", "provenance", "input", "floors", "questions", "cuts", "fitted_on"}
_VERSION_3_KEYS = _VERSION_2_KEYS | {"wordings"}
_LARGEST_BIAS = 1e6


def read_calibration(source: PathLike | Fields) -> Calibration:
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
    entries = {}
    for name, value in mapping(given, f"'{key}'").items():
        try:
            entries[str(name)] = read(value)
        except ClefError as error:
            raise error.at(f"'{key}'", show(name)) from None
    return entries


def _number(value: Any, rule: str, holds: Callable[[float], bool]) -> float:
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
    origin = Origin.read(fields)
    for key in ("model", "config", "provenance"):
        if fields.get(key) is not None and getattr(origin, key) is None:
            raise ClefError(f"'{key}' must be as a prediction has it, or null; found {show(fields[key])}.")
    return origin


def _fitted_on(value: Any) -> FittedOn | None:
    if value is None:
        return None
    given = {**FittedOn._field_defaults, **mapping(value, "'fitted_on'")}
    hashes = [given.get(key) for key in FittedOn._fields]
    if not all(isinstance(text, str) and re.fullmatch("(?:[0-9a-f]{12})*", text) for text in hashes):
        raise ClefError(f"'fitted_on' must be as `clef calibrate` wrote it, found {show(value)}.")
    return FittedOn(*map(str, hashes))
