"""The user's own fields, which --by slices by and --rows writes out."""

from clef_cli.files.sources import Fields
from clef_cli.logs.names import RESERVED, FieldNames
from clef_cli.logs.paths import value_at
from clef_cli.logs.settings import OwnFields
from clef_cli.logs.values import as_text
from clef_cli.schema.fields import checked_text, is_blank, normalise_text, plain
from clef_cli.schema.hashes import state_hash

# These are read for a role, and may still be of use to the user beside each answer.
_OWN_ROLES = ("category", "state", "decision", "truth")
_OWN_NAMES = ("status", "success")


class OwnFieldReader:
    """Reads those of one file's fields that were asked for."""

    def __init__(self, wanted: OwnFields, names: FieldNames) -> None:
        self._wanted, self._names = wanted, names
        self._find_state = names.renamer(("state", "state_hash"))
        self._found: dict[str, None] = {}

    def read_row(self, fields: Fields) -> dict[str, str]:
        """A row's values as text, without those that are empty."""
        values = {}
        for name in self._wanted.names:
            has_field, value = value_at(fields, name, self._names.is_spreadsheet)
            if has_field:
                values[name] = value
        if self._wanted.every:
            values |= {name: value for name, value in fields.items() if isinstance(name, str) and self._is_own(name)}
        texts = {name: as_text(value, self._names.is_spreadsheet) for name, value in values.items()}
        if self._wanted.state:
            texts |= self._state_hash(fields)
        for name in texts:
            if name not in self._found:
                self._found[checked_text(name, "a field's name")] = None
        return {name: text for name, text in texts.items() if text is not None}

    def found(self) -> list[str]:
        """The fields that some row has, in the order in which they came."""
        return [name for name in self._found if name in self._wanted.names or self._is_own(name)]

    def _is_own(self, name: str) -> bool:
        role = self._names.columns.get(name)
        return name not in RESERVED and (role is None or role in _OWN_ROLES or normalise_text(name) in _OWN_NAMES)

    def _state_hash(self, fields: Fields) -> dict[str, str | None]:
        """The hash of a row's state, or else the hash that it has."""
        named = self._find_state(fields)
        # A record has no state, so among its own fields `state` is more likely to be Texas.
        is_record = "provenance" in fields and "state" not in self._names.given
        if "state" in named and not is_record and not is_blank(named["state"]):
            return {"state": state_hash(plain(named["state"]))}
        return {"state": as_text(named["state_hash"])} if "state_hash" in named else {}
