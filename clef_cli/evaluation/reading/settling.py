"""Each answer's question: its type and options, from the answer itself, a definition, or the other answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from clef_cli.errors import ClefError, option, show
from clef_cli.evaluation.answers import Catalog
from clef_cli.evaluation.reading.distributions import NOUL_IF_DEFINED
from clef_cli.evaluation.reading.growing import distinct, find, pick
from clef_cli.evaluation.reading.log_sheet import Log
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.predictions import Spelling
from clef_cli.evaluation.reading.reading_settings import Reading
from clef_cli.evaluation.reading.slots import Entries, Slots
from clef_cli.ragged import Ints
from clef_cli.schema.catalog import Definition
from clef_cli.schema.fields import is_blank, loose
from clef_cli.schema.questions import NOUL_OPTIONS, NOUL_WORDS, Question, name
from clef_cli.schema.values import without_point


class Form(NamedTuple):
    """A spelling under a definition."""

    question: Question | None  # None if neither gives the options
    type: str | None
    definition: Definition
    levels: tuple[str, ...]
    probabilities: tuple[int, ...]  # where each option's is written
    logits: tuple[int, ...]


@dataclass
class Settled:
    """One run."""

    log: Log
    slots: Slots
    forms: list[Form]
    form: Ints  # [N]
    question: Ints  # [N], into the catalog

    def place(self, slot: int, question: str) -> tuple[str, ...]:
        row = self.slots.row[slot]
        return *(self.log.place(row) if row >= 0 else [self.log.name]), f"question {show(question)}"


def settle(
    runs: Sequence[tuple[Log, Slots]], numbering: Numbering, entries: Entries | None, reading: Reading
) -> tuple[Catalog, list[Settled]]:
    known: dict[Question, int] = {}
    settled = [_settle(log, slots, numbering, entries, reading, known) for log, slots in runs]
    if any((run.question < 0).any() for run in settled):
        _borrow(settled, numbering)
        _infer(settled, numbering, entries, known)
    questions = sorted(known)
    rank = np.argsort([known[question] for question in questions])
    for run in settled:
        run.question = rank[run.question]
    return Catalog(questions), settled


def _settle(
    log: Log, slots: Slots, numbering: Numbering, entries: Entries | None, reading: Reading, known: dict[Question, int]
) -> Settled:
    firsts, form = distinct(slots.spelling, pick(entries.definition if entries else [], slots.entry))
    run = Settled(log, slots, [], form, form)
    columns = (column[firsts].tolist() for column in (slots.question, slots.spelling, slots.entry))
    for slot, question, spelling, entry in zip(firsts, *columns, strict=True):
        identifier = numbering.question_ids[question]
        definition = reading.definition(identifier, entries.listed(entry) if entries else None)
        try:
            run.forms.append(_form(identifier, log.spellings[spelling], definition))
        except ClefError as error:
            raise error.at(*run.place(slot, identifier)) from None
    numbers = [-1 if one.question is None else known.setdefault(one.question, len(known)) for one in run.forms]
    run.question = pick(numbers, form)
    return run


def _form(identifier: str, spelling: Spelling, definition: Definition) -> Form:
    type_ = spelling.type or definition.type or (None if spelling.legend is None else "score")
    if type_ == NOUL_IF_DEFINED:
        if definition.type != "noul":
            raise ClefError(
                "it has a 'probability' but no type. If that is the probability of true, pass "
                f"{option('field', {'probabilities': 'probability'})}; if it belongs to a top choice, "
                f"{option('field', {'choice': 'NAME', 'confidence': 'probability'})}."
            )
        type_ = "noul"
    levels = definition.levels_with(spelling.legend or ()) if type_ == "score" else ()
    keys = spelling.probabilities or spelling.logits or spelling.options or definition.options
    keys = keys or (NOUL_OPTIONS if type_ == "noul" else tuple(range(len(levels))))
    if not keys:
        return Form(None, type_, definition, levels, (), ())
    type_, options, order = _options(type_, *keys)
    if spelling.legend and type_ == "score" and len(spelling.legend) != len(options):
        raise ClefError(f"its 'legend' has {len(spelling.legend)} levels, but its probabilities have {len(options)}.")
    _, logit_options, logits = _options(type_, *spelling.logits) if spelling.logits else (None, options, ())
    if logit_options != options:
        raise ClefError("'logits' and 'probabilities' name different options.")
    question = Question(identifier, type_, options)
    return Form(question, type_, definition, levels, order if spelling.probabilities else (), logits)


@lru_cache(256, typed=True)  # typed, since True == 1
def _options(type_: str | None, *keys: Any) -> tuple[str, tuple[str, ...], tuple[int, ...]]:
    """A question's type, its options in canonical order, and where each is among `keys`."""
    texts = [name(key, "an option id") for key in keys]
    words = [text.lower() for text in texts]
    if type_ is None:
        type_ = "noul" if set(words) in ({"true", "false"}, {"yes", "no"}) else "choice"
    written = Question.checked("", type_, map(NOUL_WORDS.get, words, words) if type_ == "noul" else texts)
    options, places = written.canonical().options, {text: place for place, text in enumerate(written.options)}
    return type_, options, tuple(places[text] for text in options)


def _borrow(runs: Sequence[Settled], numbering: Numbering) -> None:
    """An answer with no options takes those that another run or repeat has for its record."""
    keys = [numbering.key(run.slots.record, run.slots.question) for run in runs]
    questions = np.concatenate([run.question for run in runs])
    lenders, firsts = np.unique(np.concatenate(keys)[questions >= 0], return_index=True)
    for run, key in zip(runs, keys, strict=True):
        run.question = np.where(
            run.question < 0, pick(questions[questions >= 0][firsts], find(key, lenders)), run.question
        )


def _infer(runs: Sequence[Settled], numbering: Numbering, entries: Entries | None, known: dict[Question, int]) -> None:
    """The others take their question's only options, or else all that its choices and labels name."""
    named: dict[int, list[Any]] = defaultdict(list)
    types: dict[int, str | None] = {}
    for run in runs:
        slots = run.slots.take(rows := np.flatnonzero(run.question < 0))
        choices = run.log.answers.columns.values("choice")
        choice = pick(run.log.answers.columns.get("choice"), slots.written)
        for first in distinct(slots.question, choice, run.form[rows])[0]:
            question = int(slots.question[first])
            named[question] += [choices[choice[first]]] if choice[first] >= 0 else []
            types[question] = types.get(question) or run.forms[run.form[rows[first]]].type
    for run in runs if entries else ():  # after all the choices, whose spelling wins
        assert entries is not None
        slots = run.slots.take(np.flatnonzero(run.question < 0))
        label = pick(entries.label, slots.entry)
        for first in distinct(slots.question, label)[0]:
            named[int(slots.question[first])] += _options_in(entries.labels[label[first]]) if label[first] >= 0 else []

    by_id = defaultdict(list)
    for asked in known:
        by_id[asked.id].append(asked)
    inferred = np.full(len(numbering.question_ids), -1)
    for question, names in named.items():
        identifier = numbering.question_ids[question]
        try:
            found = _inferred(identifier, types[question], by_id[identifier], names)
        except ClefError as error:
            raise error.at(runs[0].log.name, f"question {show(identifier)}") from None
        inferred[question] = known.setdefault(found, len(known))
    for run in runs:
        run.question = np.where(run.question < 0, inferred[run.slots.question], run.question)


def _options_in(label: Any) -> list[Any]:
    if not isinstance(label, dict):
        return [label]
    if "noul" in label:
        return list(NOUL_OPTIONS)
    inner = [label[key] for key in ("probabilities", "label") if key in label]
    return _options_in(inner[0]) if inner else list(label)


def _inferred(identifier: str, type_: str | None, answered: list[Question], names: list[Any]) -> Question:
    answered = [question for question in answered if type_ in (None, question.type)]
    if len(answered) == 1 or (answered and all(question.type == "score" for question in answered)):
        return max(answered, key=lambda question: len(question.options))
    if type_ == "score":
        raise ClefError(f"its levels are not known. Give the answers a 'legend', or pass {option('questions')}.")
    options: dict[str, str] = {}
    for text in (name(given, "a label") for given in names if not is_blank(given)):
        options.setdefault(loose(without_point(text)), without_point(text).strip())
    if type_ is None and options.keys() <= NOUL_WORDS.keys() and options.keys() - {"0", "1"}:
        return Question(identifier, "noul", NOUL_OPTIONS)
    return Question.checked(identifier, "choice", options.values()).canonical()
