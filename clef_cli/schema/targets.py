"""What a label says about a question's options."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from clef_cli.errors import ClefError, show, show_all, suggest
from clef_cli.schema.fields import decoded, is_number, plain
from clef_cli.schema.questions import Question, name

Target = int | dict[int, float]  # the one right option, or weights by option that sum to 1

_NOUL_WORDS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}
_DECIMAL = re.compile(r"[0-9]{1,9}(\.[0-9]{1,20})?")


@dataclass
class Resolver:
    """Turns labels into targets over one question's options."""

    question: Question
    levels: tuple[str, ...] = ()
    _known: dict[tuple[type, Any], Target] = field(default_factory=dict)  # with the type, since True == 1

    def __call__(self, label: Any) -> Target:
        if isinstance(label, str | int | float):
            key = type(label), label
            if (target := self._known.get(key)) is None:
                target = self._known[key] = self._hard(label)
            return target
        if isinstance(label, Mapping):
            inner = decoded(label.get("probabilities"))
            return self._soft(inner if isinstance(inner, Mapping) else label)
        if isinstance(plain(label), str | int | float):
            return self(plain(label))
        raise ClefError(f"a label must be one option, or weights by option; found {show(label)}.")

    def _soft(self, weights: Mapping[Any, Any]) -> Target:
        target: dict[int, float] = {}
        for key, weight in weights.items():
            if weight is None:
                continue
            option = self._weighted_option(key)
            if not is_number(weight) or weight < 0:
                raise ClefError(f"the weight of {show(key)} must be a number, 0 or more; found {show(weight)}.")
            if option in target:
                raise ClefError(f"the option {show(self.question.options[option])} is given two weights.")
            target[option] = float(weight)
        total = sum(target.values())
        if not 0 < total < math.inf:
            raise ClefError("the label's weights are all zero." if not total else "the label's weights are too large.")
        return {option: weight / total for option, weight in target.items()}

    def _weighted_option(self, key: Any) -> int:
        by_number = self.question.type == "score" and key in self.question.options
        option = self.question.options.index(key) if by_number else self(key)
        if not isinstance(option, int):
            raise ClefError(f"a weight belongs to one option, and {show(key)} lies between two.")
        return option

    def _hard(self, label: str | float) -> Target:
        options = self.question.options
        if self.question.type == "score":
            return self._level(label)
        text = name(int(label) if isinstance(label, float) and label.is_integer() else label, "a label")
        if self.question.type == "noul":
            if word := _NOUL_WORDS.get(loose(text)):
                return options.index(word)
            raise ClefError(f"the label {show(label)} is not true, false, yes, no, 1 or 0.")
        for spelling in (name(label, "a label"), text):
            if spelling in options:
                return options.index(spelling)
        matches = _loose_matches(text, options)
        if len(matches) == 1:
            return matches[0]
        problem = "fits several" if matches else "is not one"
        raise ClefError(
            f"the label {show(label)} {problem} of the options {show_all(options)}.{suggest(text, options)}"
        )

    def _level(self, label: str | float) -> Target:
        top = len(self.question.options) - 1
        number, named = label, []
        if isinstance(label, str):
            named = [i for i, text in enumerate(self.levels) if text == label] or _loose_matches(label, self.levels)
            number = float(label) if _DECIMAL.fullmatch(label.strip()) else math.nan
        numbered = not isinstance(number, str | bool) and 0 <= number <= top
        if len(named) > 1:
            raise ClefError(f"the label {show(label)} is the text of several levels. Give the level's number.")
        if named and numbered and named[0] != number:
            raise ClefError(
                f"the label {show(label)} is the text of level {named[0]}, but also numbers another level. "
                "Give the level as a JSON number, counting from 0."
            )
        if not named and not numbered:
            texts = f"one of {show_all(self.levels)}" if self.levels else "a level's text (which needs --questions)"
            raise ClefError(f"the label {show(label)} is neither a level from 0 to {top} nor {texts}.")
        low, fraction = divmod(float(named[0] if named else number), 1)
        return {int(low): 1 - fraction, int(low) + 1: fraction} if fraction else int(low)


def loose(text: str) -> str:
    """Text without regard to case, outer spaces, or how its accents are encoded."""
    return unicodedata.normalize("NFC", text).strip().casefold()


def _loose_matches(text: str, among: tuple[str, ...]) -> list[int]:
    return [i for i, candidate in enumerate(among) if loose(candidate) == loose(text)]
