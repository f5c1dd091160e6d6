"""What a label says about a question's options."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from clef_cli.errors import ClefError, option, show, show_all, suggest
from clef_cli.logs.values import without_point
from clef_cli.schema.fields import decoded, is_blank, is_number, normalise_text, plain
from clef_cli.schema.questions import NOUL_WORDS, Question, name

# The place of the one right option among a question's options, or weights by place that sum to 1.
Target = int | dict[int, float]

_SCALARS = frozenset((str, int, bool, float))
_DECIMAL = re.compile(r"[0-9]{1,9}([.,][0-9]{1,20})?")


def target_resolver(question: Question, levels: tuple[str, ...] = ()) -> "TargetResolver":
    """Questions that differ only in their ids share a resolver, and with it the labels that it remembers."""
    return _shared_resolver(question.type, question.options, levels)


class TargetResolver:
    """Turns labels into targets over one question's options. `levels` are a score's texts."""

    def __init__(self, type_: str, options: tuple[str, ...], levels: tuple[str, ...]) -> None:
        self.type, self.options, self.levels = type_, options, levels
        self._places: dict[Any, int] = {text: place for place, text in enumerate(options)}
        self._remembered = lru_cache(4096, typed=True)(self._scalar_target)  # typed, since True == 1

    def target(self, label: Any) -> Target | None:
        """None for an empty cell or NaN, unless an option has that name."""
        if type(label) in _SCALARS:
            return self._remembered(label)
        if isinstance(label, dict | Mapping):
            return self._object_target(label)
        return self._scalar_target(plain(label))

    def place_of_answer(self, text: str, field: str) -> int:
        """The place of the option that an answer names in `field`. A level's number wins over a level's text."""
        if text in self._places:
            return self._places[text]
        if text in self.levels and not self._places.keys().isdisjoint(self.levels):
            raise ClefError(
                f"its '{field}', {show(text)}, is a level's text, but other texts would be read as levels' numbers. "
                "Give each as its level's number, counted from 0."
            )
        try:
            target = self.target(text)
        except ClefError:
            target = None
        if not isinstance(target, int):
            raise ClefError(f"its '{field}', {show(text)}, is not one of {show_all(self.options)}.")
        return target

    @cached_property
    def _normalised_places(self) -> Mapping[str, list[int]]:
        places = defaultdict(list)
        for place, text in enumerate(self.levels if self.type == "score" else self.options):
            places[normalise_text(text)].append(place)
        return places

    def _scalar_target(self, label: Any) -> Target | None:
        """The target of a label that is a single value; None if it is blank."""
        is_a_name = isinstance(label, str) and (label in self._places or label in self.levels)
        if is_blank(label) and not is_a_name:
            return None
        if not isinstance(label, str | int | float):
            raise ClefError(f"a label must be one option, or weights by option; found {show(label)}.")
        if isinstance(label, str) and label.startswith("{") and not is_a_name:
            return self._object_target(decoded(label))  # published data sets keep an object as JSON text
        return self._named_target(label)

    def _object_target(self, label: Mapping[Any, Any]) -> Target | None:
        """The target of a label that is an object.

        It holds weights by option, or has the label under 'probabilities', 'noul' or 'label'.
        """
        weights = decoded(label.get("probabilities"))
        if isinstance(weights, dict | Mapping):
            return self._soft_target(weights)
        if self.type == "noul" and (share := label.get("noul")) is not None:
            if not (is_number(share) and 0 <= share <= 1):
                raise ClefError(f"'noul' is the weight of true, from 0 to 1; found {show(share)}.")
            return self._soft_target({"true": share, "false": 1 - share})
        is_weight_of_an_option = "label" in self._places and is_number(label.get("label"))
        if "label" in label and not is_weight_of_an_option:
            return self.target(label["label"])
        return self._soft_target(label)

    def _soft_target(self, weights: Mapping[Any, Any]) -> Target:
        """The target of a label that gives weights by option, scaled to sum to 1."""
        target: dict[int, float] = {}
        for key, weight in weights.items():
            if weight is None:
                continue
            place = self._places[key] if key in self._places else self._named_target(plain(key))
            if not isinstance(place, int):
                raise ClefError(f"a weight belongs to one option, and {show(key)} lies between two.")
            if not is_number(weight) or weight < 0:
                raise ClefError(f"the weight of {show(key)} must be a number, 0 or more; found {show(weight)}.")
            if place in target:
                raise ClefError(f"the option {show(self.options[place])} is given two weights.")
            target[place] = float(weight)
        total = sum(target.values())
        if not 0 < total < math.inf:
            raise ClefError("the label's weights are all zero." if not total else "the label's weights are too large.")
        if self.type == "noul" and len(target) == 1 and total < 1:
            raise ClefError(
                f"the label {show(weights)} may be a probability, or the only weight and so 100%. "
                "Give the weights of both 'true' and 'false'."
            )
        return {place: weight / total for place, weight in target.items()}

    def _named_target(self, label: Any) -> Target:
        """The target of a label that names one option: exactly if possible, and else regardless of case and spacing."""
        written = name(label, "a label")
        if self.type == "score":
            return self._level_target(label)
        text = without_point(written)
        if self.type == "noul":
            if word := NOUL_WORDS.get(normalise_text(text)):
                return self._places[word]
            raise ClefError(f"the label {show(label)} is not true, false, yes, no, 1 or 0.")
        for spelling in (written, text):
            if spelling in self._places:
                return self._places[spelling]
        matches = self._normalised_places.get(normalise_text(written), [])
        if len(matches) == 1:
            return matches[0]
        problem = "fits several" if matches else "is not one"
        hint = suggest(text, self.options)
        raise ClefError(f"the label {show(label)} {problem} of the options {show_all(self.options)}.{hint}")

    def _level_target(self, label: str | float) -> Target:
        """A number counts levels from 0, and a fraction splits its weight between two. Text may also name a level."""
        top = len(self.options) - 1
        number = _decimal(label) if isinstance(label, str) else label
        is_a_level = not isinstance(number, bool) and 0 <= number <= top
        named = self._levels_named(label) if isinstance(label, str) else []
        if len(named) > 1:
            raise ClefError(f"the label {show(label)} is the text of several levels. Give the level's number.")
        if is_a_level and isinstance(label, str):
            self._check_one_reading(label, int(number))
        if named:
            return named[0]
        if not is_a_level:
            texts = f"one of {show_all(self.levels)}"
            if not self.levels:
                texts = f"a level's text (which needs {option('questions')})"
            raise ClefError(f"the label {show(label)} is neither a level from 0 to {top} nor {texts}.")
        low, fraction = divmod(float(number), 1)
        return {int(low): 1 - fraction, int(low) + 1: fraction} if fraction else int(low)

    def _levels_named(self, text: str) -> list[int]:
        alike = self._normalised_places.get(normalise_text(text)) or self._normalised_places.get(
            without_point(text.strip()), []
        )
        return [place for place in alike if self.levels[place] == text] or alike

    def _check_one_reading(self, label: str, number: int) -> None:
        """Where the levels' texts are numerals, such as "1" to "5", a cell of 2 or 2.0 may mean either."""
        for place, text in enumerate(self.levels):
            if place != number and _decimal(text) in (number, _decimal(label)):
                raise ClefError(
                    f"the label {show(label)} may be the text of level {place}, but it also numbers another level, "
                    f"{show(self.levels[number])}. Give the level's number, counted from 0, as a JSON number or, in a "
                    f'spreadsheet, as {{"label": {place}}}.'
                )


_shared_resolver = lru_cache(256)(TargetResolver)


def _decimal(text: str) -> float:
    """NaN for text that is not a plain decimal number."""
    return float(text.replace(",", ".")) if _DECIMAL.fullmatch(text.strip()) else math.nan
