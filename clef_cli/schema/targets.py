"""What a label says about a question's options."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from clef_cli.errors import ClefError, option, show, show_all, suggest
from clef_cli.schema.fields import decoded, is_blank, is_number, loose, plain
from clef_cli.schema.questions import NOUL_WORDS, Question, name
from clef_cli.schema.values import without_point

Target = int | dict[int, float]  # the one right option, or weights by option that sum to 1

WRAPPERS = frozenset(("probabilities", "label", "noul"))  # the keys under which an object may hold its label

_DECIMAL = re.compile(r"[0-9]{1,9}([.,][0-9]{1,20})?")


def resolver(question: Question, levels: tuple[str, ...] = ()) -> "Resolver":
    """Questions that differ only in their ids share one."""
    return _shared_resolver(question.type, question.options, levels)


@lru_cache(256)
def _shared_resolver(type_: str, options: tuple[str, ...], levels: tuple[str, ...]) -> "Resolver":
    return Resolver(Question("", type_, options), levels)


@dataclass
class Resolver:
    """Turns labels into targets over one question's options."""

    question: Question
    levels: tuple[str, ...] = ()

    def __call__(self, label: Any) -> Target | None:
        """None for an empty cell or NaN, unless an option has that name."""
        if isinstance(label, dict | Mapping):
            return self._object(label)
        label = plain(label)
        if is_blank(label) and label not in self._places and label not in self.levels:
            return None
        if not isinstance(label, str | int | float):
            raise ClefError(f"a label must be one option, or weights by option; found {show(label)}.")
        return self._hard(label)

    def choice(self, choice: str) -> int | None:
        """The place of the option that an answer says it chose. A level's number wins over a level's text."""
        try:
            target = self._places[choice] if choice in self._places else self(choice)
        except ClefError:
            target = {}
        if isinstance(target, dict):
            raise ClefError(f"its 'choice', {show(choice)}, is not one of {show_all(self.question.options)}.")
        if choice not in self._places and choice in self.levels and not self._places.keys().isdisjoint(self.levels):
            raise ClefError(
                f"its 'choice', {show(choice)}, is a level's text, but other texts would be read as levels' numbers. "
                "Give each choice as its level's number, counted from 0."
            )
        return target

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {text: place for place, text in enumerate(self.question.options)}

    @cached_property
    def _loose_places(self) -> Mapping[str, list[int]]:
        places = defaultdict(list)
        for place, text in enumerate(self.levels if self.question.type == "score" else self.question.options):
            places[loose(text)].append(place)
        return places

    def _object(self, label: Mapping[Any, Any]) -> Target | None:
        weights = decoded(label.get("probabilities"))
        if isinstance(weights, dict | Mapping):
            return self._soft(weights)
        if self.question.type == "noul" and (share := label.get("noul")) is not None:
            if not (is_number(share) and 0 <= share <= 1):
                raise ClefError(f"'noul' is the weight of true, from 0 to 1; found {show(share)}.")
            return self._soft({"true": share, "false": 1 - share})
        if "label" in label and not ("label" in self._places and is_number(label["label"])):
            return self(label["label"])
        return self._soft(label)

    def _soft(self, weights: Mapping[Any, Any]) -> Target:
        target: dict[int, float] = {}
        for key, weight in weights.items():
            if weight is None:
                continue
            place = self._places[key] if key in self._places else self._hard(plain(key))
            if not isinstance(place, int):
                raise ClefError(f"a weight belongs to one option, and {show(key)} lies between two.")
            if not is_number(weight) or weight < 0:
                raise ClefError(f"the weight of {show(key)} must be a number, 0 or more; found {show(weight)}.")
            if place in target:
                raise ClefError(f"the option {show(self.question.options[place])} is given two weights.")
            target[place] = float(weight)
        total = sum(target.values())
        if not 0 < total < math.inf:
            raise ClefError("the label's weights are all zero." if not total else "the label's weights are too large.")
        if self.question.type == "noul" and len(target) == 1 and total < 1:
            raise ClefError(
                f"the label {show(weights)} may be a probability, or the only weight and so 100%. "
                "Give the weights of both 'true' and 'false'."
            )
        return {place: weight / total for place, weight in target.items()}

    def _hard(self, label: Any) -> Target:
        written = name(label, "a label")
        if self.question.type == "score":
            return self._level(label)
        text = without_point(written)
        if self.question.type == "noul":
            if word := NOUL_WORDS.get(loose(text)):
                return self._places[word]
            raise ClefError(f"the label {show(label)} is not true, false, yes, no, 1 or 0.")
        for spelling in (written, text):
            if spelling in self._places:
                return self._places[spelling]
        matches = self._loose_places.get(loose(written), [])
        if len(matches) == 1:
            return matches[0]
        problem, options = "fits several" if matches else "is not one", self.question.options
        raise ClefError(
            f"the label {show(label)} {problem} of the options {show_all(options)}.{suggest(text, options)}"
        )

    def _level(self, label: str | float) -> Target:
        top = len(self.question.options) - 1
        number, named = label, []
        if isinstance(label, str):
            alike = self._loose_places.get(loose(label), [])
            named = [place for place in alike if self.levels[place] == label] or alike
            number = float(label.replace(",", ".")) if _DECIMAL.fullmatch(label.strip()) else math.nan
        numbered = not isinstance(number, str | bool) and 0 <= number <= top
        if len(named) > 1:
            raise ClefError(f"the label {show(label)} is the text of several levels. Give the level's number.")
        if named and numbered and named[0] != number:
            raise ClefError(
                f"the label {show(label)} is the text of level {named[0]}, but also numbers another level. "
                f"Count levels from 0, and give it as a JSON number or, in a table, as {named[0]}.0."
            )
        if not named and not numbered:
            needs = f"a level's text (which needs {option('questions')})"
            texts = f"one of {show_all(self.levels)}" if self.levels else needs
            raise ClefError(f"the label {show(label)} is neither a level from 0 to {top} nor {texts}.")
        low, fraction = divmod(float(named[0] if named else number), 1)
        return {int(low): 1 - fraction, int(low) + 1: fraction} if fraction else int(low)
