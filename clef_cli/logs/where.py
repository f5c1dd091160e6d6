"""Which rows --where keeps."""

from collections.abc import Collection, Mapping

from clef_cli.files.sources import Fields
from clef_cli.logs.names import ROLES
from clef_cli.logs.paths import value_at
from clef_cli.logs.values import as_text, without_point
from clef_cli.schema.fields import normalise_text


class RowFilter:
    """Tests the rows of one file.

    Attributes:
        found: The fields of the conditions that some row has had.
    """

    def __init__(self, conditions: Mapping[str, list[str]], is_spreadsheet: bool) -> None:
        self._allowed = {name: set(map(_comparable, values)) for name, values in conditions.items()}
        self._is_spreadsheet = is_spreadsheet
        self.found: set[str] = set()

    def unmet(self, fields: Fields) -> dict[str, str | None]:
        """The conditions that a row does not meet, each with the row's value."""
        unmet = {}
        for name, allowed in self._allowed.items():
            has_field, value = value_at(fields, name, self._is_spreadsheet)
            if has_field:
                self.found.add(name)
            text = as_text(value, self._is_spreadsheet)
            if _comparable(text or "") not in allowed:
                unmet[name] = text
        return unmet


def keeps_if_failed(unmet: Mapping[str, str | None], given_error_names: Collection[str]) -> bool:
    """Whether a row is kept if it failed, although it misses some conditions.

    A failure often lacks the fields of a response. And `--where status=ok` must not make failures disappear.
    """
    error_names = set(map(normalise_text, (*ROLES["error"], *given_error_names)))

    def reports_failures(path: str) -> bool:
        return not error_names.isdisjoint(map(normalise_text, (path, *path.split("."))))

    return all(text is None or reports_failures(path) for path, text in unmet.items())


def _comparable(text: str) -> str:
    """Text in which TRUE is true and 3.0 is 3, as a spreadsheet and a data frame write them."""
    return normalise_text(text) if normalise_text(text) in ("true", "false") else without_point(text)
