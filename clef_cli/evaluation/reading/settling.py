"""Each answer's question: its type and options, from the answer itself, a definition, or the other answers."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from clef_cli.errors import ClefError, option
from clef_cli.evaluation.answers import Catalog
from clef_cli.evaluation.reading.distributions import NOUL_IF_DEFINED
from clef_cli.evaluation.reading.growing import distinct, pick
from clef_cli.evaluation.reading.inferring import borrow, infer
from clef_cli.evaluation.reading.log_sheet import Log
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.predictions import Spelling
from clef_cli.evaluation.reading.reading_settings import Reading
from clef_cli.evaluation.reading.slots import Entries, Form, Settled, Slots
from clef_cli.schema.catalog import Definition
from clef_cli.schema.questions import NOUL_OPTIONS, NOUL_WORDS, Question, name


def settle(
    runs: Sequence[tuple[Log, Slots]], numbering: Numbering, entries: Entries | None, reading: Reading
) -> tuple[Catalog, list[Settled]]:
    known: dict[Question, int] = {}
    settled = [_settle(log, slots, numbering, entries, reading, known) for log, slots in runs]
    if any((run.question < 0).any() for run in settled):
        borrow(settled, numbering)
        infer(settled, numbering, entries, known)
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
