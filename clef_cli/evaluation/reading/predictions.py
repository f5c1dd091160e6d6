"""Answers as they are written, kept as columns. What they mean is settled once the labels are read too."""

from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from clef_cli.errors import ClefError, show
from clef_cli.evaluation.reading.distributions import by_option, legend_texts, option_ids, typed_probabilities
from clef_cli.evaluation.reading.forms import AnswerRows, failures
from clef_cli.evaluation.reading.growing import Growing
from clef_cli.ragged import Doubles
from clef_cli.schema.fields import is_blank, loose, plain
from clef_cli.schema.frames import Frame, Values
from clef_cli.schema.questions import TYPE_SPELLINGS, name, type_name
from clef_cli.schema.roles import Roles
from clef_cli.schema.values import are_texts, as_number, as_truth, plain_numbers


class Spelling(NamedTuple):
    """One way in which a file writes an answer, without its numbers."""

    question: str | None
    type: str | None = None
    probabilities: tuple[Any, ...] | None = None  # their keys, in the order written
    logits: tuple[Any, ...] | None = None
    options: tuple[Any, ...] | None = None  # listed beside a top choice
    legend: tuple[str, ...] | None = None


class _Numbers(NamedTuple):
    """The probabilities, or the logits, of some answers."""

    keys: list[tuple[Any, ...] | None]  # of each answer
    numbers: Doubles  # of all, end to end


class WrittenAnswers:
    def __init__(self, roles: Roles) -> None:
        self.roles = roles
        self.columns = Growing()  # row, spelling, choice, confidence, noul, abstained, decision
        self.numbers: dict[str, list[Doubles]] = {"probabilities": [], "logits": []}
        self.reasons: dict[int, str] = {}  # why some rows lack an answer

    def add(self, found: AnswerRows, first_row: int, failed: Mapping[int, str]) -> None:
        """An answer is left out if it or its row `failed`, if its type is unknown, or if it is empty."""
        types = _types(found.frame, self.roles.find(found.frame, "type"))
        reasons = {} if found.are_flat else failures(found.frame)
        if unknown := set(types) - {None, *TYPE_SPELLINGS}:
            odd = ((i, type_) for i, type_ in enumerate(types) if type_ in unknown)
            reasons |= {i: f"has the type {show(type_)}, which is not noul, choice or score" for i, type_ in odd}
        if reasons or failed:
            self.reasons |= {first_row + found.rows[i]: reason for i, reason in reasons.items()}
            kept = [i for i, row in enumerate(found.rows) if i not in reasons and row not in failed]
            found, types = found.take(kept), [types[i] for i in kept]
        if found.rows:
            self._add(found, first_row, types)

    def _add(self, found: AnswerRows, first_row: int, stated: Values) -> None:
        frame, columns, nothing = found.frame, self.columns, [None] * len(found.rows)
        options, nouls, legends = self._objects(frame, "options"), frame.column("noul"), frame.column("legend")
        choices, confidences = self.roles.find(frame, "choice"), self.roles.find(frame, "confidence")
        types, probabilities = self._probabilities(frame, stated, options or nothing, nouls)
        logits = self._logits(frame, types, options or nothing)
        pairs = () if all(probabilities.keys) else zip(probabilities.keys, logits.keys, strict=True)
        bare = [i for i, pair in enumerate(pairs) if not any(pair)]  # they have at most a top choice
        if empty := {i for i in bare if not choices or is_blank(choices[i])}:
            if kept := [i for i in range(len(frame)) if i not in empty]:
                self._add(found.take(kept), first_row, [stated[i] for i in kept])
            return

        self.numbers["probabilities"].append(probabilities.numbers)
        self.numbers["logits"].append(logits.numbers)
        listed = frame.each(option_ids, options) if bare and options else nothing
        levels = frame.each(legend_texts, frame.objects(legends), types) if legends else nothing
        columns.put("row", np.array(found.rows, np.int32) + first_row)
        columns.code(
            "spelling", zip(found.questions, types, probabilities.keys, logits.keys, listed, levels, strict=True)
        )
        if choices:
            columns.code("choice", choices if are_texts(choices) else frame.each(_choice, choices))
        if bare and confidences:  # beside probabilities it is ignored, since each tool means another thing by it
            confidence = np.full(len(frame), np.nan)
            confidence[bare] = frame.take(bare).numbers([confidences[i] for i in bare], "confidence")
            columns.put("confidence", confidence)
        if nouls and self.roles.names(frame, "probabilities"):
            columns.put("noul", frame.numbers(nouls, "noul"))
        if abstained := frame.column("abstained"):
            columns.put("abstained", np.array(frame.each(_abstained, abstained, repeat(frame.is_table)), np.int8))
        if (decisions := frame.peek("decision")) and not self.roles.is_taken("decision"):
            # Kept as the place of true or false. A user's own field, or a column of that name, may be anything.
            truths = map(as_truth, decisions, repeat(frame.is_table and not found.are_flat))
            columns.put("decision", np.array([-1 if truth is None else 1 - truth for truth in truths], np.int8))
        columns.advance(len(frame))

    def _probabilities(
        self, frame: Frame, types: Values, options: Values, nouls: Values | None
    ) -> tuple[Values, _Numbers]:
        """With the types, which a noul's one number may add to."""
        if numbers := self._from_columns(frame, "probabilities"):
            return types, numbers
        nothing = [None] * len(frame)
        given = self._objects(frame, "probabilities") or nothing
        if not _are_by_option(given) or (nouls and not all(types)):
            parts = given, options, nouls or nothing, frame.column("probability") or nothing, repeat(frame.is_table)
            types, given = map(list, zip(*frame.each(typed_probabilities, types, *parts), strict=True))
        return types, _from_objects(frame, given, "probabilities")

    def _logits(self, frame: Frame, types: Values, options: Values) -> _Numbers:
        given = self._objects(frame, "logits")
        if given is None:
            return _Numbers([None] * len(frame), np.zeros(0))
        given = given if _are_by_option(given) else frame.each(by_option, repeat("logits"), given, options, types)
        return _from_objects(frame, given, "logits")

    def _from_columns(self, frame: Frame, role: str) -> _Numbers | None:
        """A table's column for each option, if all of them are full of plain numbers. It saves making objects."""
        names = self.roles.names(frame, role) if frame.is_table else []
        family = frame.family(names[0]) if len(names) == 1 else {}
        columns = [plain_numbers(cells, are_cells=True) for cells in family.values()]
        if not columns or any(column is None for column in columns):
            return None
        return _Numbers([tuple(family)] * len(frame), np.array(columns).T.ravel())

    def _objects(self, frame: Frame, role: str) -> Values | None:
        values = self.roles.find(frame, role)
        return values and frame.objects(values)


def _from_objects(frame: Frame, objects: Values, what: str) -> _Numbers:
    """An object that holds only nulls or NaN counts as none."""
    numbers = plain_numbers(list(chain.from_iterable(map(dict.values, filter(None, objects)))), frame.is_table)
    if numbers is None or np.isnan(numbers).any():
        objects = [None if not one or all(map(is_blank, one.values())) else one for one in objects]
        rows = frame.each(lambda one: [as_number(x, what, frame.is_table) for x in (one or {}).values()], objects)
        numbers = np.fromiter(chain.from_iterable(rows), np.float64)
    return _Numbers([one and tuple(one) for one in objects], numbers)


def _are_by_option(values: Values) -> bool:
    return set(map(type, values)) == {dict} and all(values)


def _types(frame: Frame, given: Values | None) -> Values:
    if given is None:
        return [None] * len(frame)
    given = given if are_texts(given) else frame.each(_type_text, given)
    spelt = {text: (text and TYPE_SPELLINGS.get(loose(text), text)) or None for text in set(given)}
    return list(map(spelt.__getitem__, given))


def _type_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    return None if is_blank(value) else type_name(value)


def _choice(value: Any) -> str | None:
    return None if is_blank(value) else name(plain(value), "'choice'")


def _abstained(value: Any, is_cell: bool) -> int:
    flag = as_truth(value, is_cell)
    if flag is None and not is_blank(value):
        raise ClefError(f"'abstained' must be true or false, found {show(value)}.")
    return -1 if flag is None else flag
