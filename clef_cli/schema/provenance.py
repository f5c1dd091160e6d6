"""What made a record's hidden states, and what made a prediction. Each part is named by a fingerprint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, option, show, show_all
from clef_cli.files.sources import Fields

FINGERPRINT_PREFIX = "sha256:"


class Provenance(NamedTuple):
    """The `provenance` that `extract` writes in a record, and that `score` copies to its prediction."""

    backbone: str | None
    adapter: str | None
    tokenizer: str | None
    dtype: str | None  # that the backbone computed in
    head: str | None  # that the states were extracted for

    @classmethod
    def read(cls, value: Any) -> "Provenance | None":
        """None unless `value` is such an object, since users' own files may use the field's name for other things."""
        if not isinstance(value, dict) or not is_fingerprint(value.get("backbone")):
            return None
        parts = [value.get(key) for key in cls._fields]
        if not all(isinstance(part, str | None) for part in parts):
            raise ClefError(f"the parts of 'provenance' must be text or null, found {show(value)}.")
        return cls(*parts)

    def to_json(self) -> dict[str, str | None]:
        return self._asdict()

    def differences(self, other: "Provenance") -> list[str]:
        """The names of the parts that shape the states and differ between the two."""
        parts = zip(self._fields, self, other, strict=True)
        return [name for name, mine, theirs in parts if name != "head" and mine != theirs]


class Origin(NamedTuple):
    """Which model and calibration made a prediction.

    Those of other tools, and of clef 0.1.0, have at most a `model`.
    """

    model: str | None = None  # the head's fingerprint, or a server's name for its model
    config: str | None = None  # the fingerprint of the head's config
    provenance: Provenance | None = None
    calibration: str | None = None  # the fingerprint of the calibration that shaped its probabilities

    @classmethod
    def read(cls, fields: Fields) -> "Origin":
        """The origin that a prediction's fields state. A field that is no fingerprint is taken to be the user's own."""
        model, config, calibration = fields.get("model"), fields.get("config"), fields.get("calibration")
        return cls(
            model if isinstance(model, str) else None,
            config if is_fingerprint(config) else None,
            Provenance.read(fields.get("provenance")),
            calibration if is_fingerprint(calibration) else None,
        )

    def to_json(self) -> dict[str, Any]:
        parts = self._asdict() | {"provenance": self.provenance and self.provenance.to_json()}
        return {name: part for name, part in parts.items() if part is not None}


def fingerprint(sha256: str) -> str:
    """A hash as records, predictions and signatures carry it."""
    return FINGERPRINT_PREFIX + sha256[:12]


def is_fingerprint(value: object) -> bool:
    return isinstance(value, str) and value.startswith(FINGERPRINT_PREFIX)


def mixed_parts(origins: Sequence[Origin]) -> dict[str, list[str]]:
    """The parts of a model that some predictions name more than one of, such as {"backbones": [..., ...]}."""
    states = [origin.provenance for origin in origins if origin.provenance]
    parts: dict[str, set[str | None]] = {
        "heads": {origin.model for origin in origins if origin.model},
        "configs": {origin.config for origin in origins if origin.config},
        "backbones": {one.backbone for one in states},
        "adapters": {one.adapter for one in states},
        "tokenizers": {one.tokenizer for one in states},
        "dtypes": {one.dtype for one in states},
        "calibrations": {origin.calibration for origin in origins if origin.config or origin.calibration},
    }
    return {part: sorted(name or "none" for name in names) for part, names in parts.items() if len(names) > 1}


def check_one_model(origins: Sequence[Origin], purpose: str) -> None:
    """Refuse predictions that come from several models. `purpose` is what needs one model, such as "a gate"."""
    if mixed := mixed_parts(origins):
        part, names = next(iter(mixed.items()))
        raise ClefError(
            f"{purpose} is for one model, but these predictions come from {len(names):,} {part}: {show_all(names)}. "
            f"Use each model's predictions alone; {option('where')} selects rows of a file."
        )
