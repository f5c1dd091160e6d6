"""The ways in which one answer may give its numbers and its levels, brought to one."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from clef_cli.errors import ClefError, option, show
from clef_cli.schema.catalog import level_texts
from clef_cli.schema.fields import is_blank
from clef_cli.schema.questions import default_options, name
from clef_cli.schema.values import as_number

ByOption = dict[Any, Any]

ROUNDING = 1e-3  # how far outside 0 to 1 rounding may leave a probability
NOUL_IF_DEFINED = "?"  # the type of a lone `probability`, which may as well be the confidence of some other field


def typed_probabilities(
    type_: str | None, given: Any, options: Any, noul: Any, probability: Any, is_cell: bool
) -> tuple[str | None, ByOption | None]:
    """An answer's type and its probabilities, as far as it gives them. One number is the probability of true."""
    if type_ is None and noul is not None and not is_blank(noul):
        type_ = "noul"
    if type(given) is dict:
        return type_, given or None
    if type_ not in (None, "noul") or (given is not None and isinstance(given, list | Mapping)):
        return type_, by_option("probabilities", given, options, type_)
    for what, value in (("probabilities", given), ("noul", noul), ("probability", probability)):
        if value is not None and not is_blank(value):
            p = value if type(value) is float else as_number(value, what, is_cell)
            if not -ROUNDING <= p <= 1 + ROUNDING:
                raise ClefError(f"'{what}' is the probability of true, from 0 to 1; found {show(value)}.")
            # Rounded, since 1 - 0.07 falls just short of a threshold of 0.93.
            both = {"true": p, "false": round(1 - p, 15) if p < 0.5 else 1 - p}
            return type_ or (NOUL_IF_DEFINED if what == "probability" else "noul"), both
    return type_, None


def by_option(what: str, values: Any, options: Any, type_: str | None) -> ByOption | None:
    """From an object, or from a list beside the options' ids. A score's levels need none."""
    if not isinstance(values, list):
        if isinstance(values, dict | Mapping):
            return dict(values) or None
        if is_blank(values):
            return None
    elif not values:
        return None
    elif ids := option_ids(options) or (default_options("score", len(values)) if type_ == "score" else None):
        if len(values) != len(ids):
            raise ClefError(f"there are {len(ids)} option ids, but {len(values)} {what}.")
        if len(numbers := dict(zip(ids, values, strict=True))) < len(ids):
            raise ClefError(f"an option id is given twice in {show(options)}.")
        return numbers
    raise ClefError(
        f"'{what}' must be an object by option id, or a list beside 'option_ids' or the field that "
        f"{option('field', {'options': 'NAME'})} names; found {show(values)}."
    )


def option_ids(options: Any) -> tuple[str, ...] | None:
    if not isinstance(options, list | dict) or not options:
        return None
    return tuple([text if type(text) is str else name(text, "an option id") for text in options])


def legend_texts(legend: Any, type_: str | None) -> tuple[str, ...] | None:
    """A score's level texts. A legend that only numbers the levels has none."""
    if not legend or type_ not in (None, "score") or is_blank(legend):
        return None
    if not isinstance(legend, dict | list | Mapping):
        raise ClefError(f"'legend' must give the text of each level, found {show(legend)}.")
    items = tuple(enumerate(legend) if isinstance(legend, list) else legend.items())
    try:
        return _remembered_texts(items)
    except TypeError:  # a level is an object
        return _texts(items)


def _texts(items: tuple[tuple[Any, Any], ...]) -> tuple[str, ...]:
    numbers, by_level = default_options("score", len(items)), {str(level): text for level, text in items}
    if by_level.keys() != set(numbers):
        raise ClefError(f"'legend' must count its levels from 0, found {show(dict(items))}.")
    texts = level_texts([by_level[number] for number in numbers])
    return () if texts == numbers else texts


_remembered_texts = lru_cache(256)(_texts)
