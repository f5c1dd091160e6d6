"""What made a record's hidden states, and what made a prediction. Each part is named by a fingerprint."""

from typing import Any, NamedTuple

from clef_cli.errors import ClefError, show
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
    """What a prediction says of its making. Those of other tools, and of clef 0.1.0, have at most a `model`."""

    model: str | None = None  # the head's fingerprint, or a server's name for its model
    config: str | None = None  # the fingerprint of the head's config
    provenance: Provenance | None = None
    calibration: str | None = None  # the fingerprint of the calibration that shaped its probabilities

    @classmethod
    def read(cls, fields: Fields) -> "Origin":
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
