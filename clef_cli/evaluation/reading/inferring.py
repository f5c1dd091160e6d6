"""The options of answers that list none: a lone top choice, or a missing answer that counts as wrong."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from clef_cli.errors import ClefError, at, option, show
from clef_cli.evaluation.reading.growing import distinct, find, pick
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.slots import Entries, Settled
from clef_cli.schema.fields import is_blank, loose
from clef_cli.schema.questions import NOUL_OPTIONS, NOUL_WORDS, Question, name
from clef_cli.schema.values import without_point

_GAPS = ("NA", "#N/A", "<NA>", "NULL", "\\N")  # as R, Excel, pandas and databases write a missing value


def borrow(runs: Sequence[Settled], numbering: Numbering) -> None:
    """Take the options that another run or repeat has for the same record and question."""
    keys = [numbering.key(run.slots.record, run.slots.question) for run in runs]
    questions = np.concatenate([run.question for run in runs])
    lenders, firsts = np.unique(np.concatenate(keys)[questions >= 0], return_index=True)
    lent = questions[questions >= 0][firsts]
    for run, key in zip(runs, keys, strict=True):
        run.question = np.where(run.question < 0, pick(lent, find(key, lenders)), run.question)


def infer(runs: Sequence[Settled], numbering: Numbering, entries: Entries | None, known: dict[Question, int]) -> None:
    """Take the only options that the question has anywhere, or else all that its choices and labels name."""
    choices: dict[int, list[Any]] = defaultdict(list)
    labels: dict[int, list[Any]] = defaultdict(list)
    types: dict[int, str | None] = {}
    for run in runs:
        rows, written = np.flatnonzero(run.question < 0), run.log.answers.columns
        slots, form, chosen = run.slots.take(rows), run.form[rows], [*written.values("choice"), None]
        choice = pick(written.get("choice"), slots.written)
        for first in distinct(slots.question, form, choice)[0]:
            question = int(slots.question[first])
            types[question] = types.get(question) or run.forms[form[first]].type
            choices[question].append(chosen[choice[first]])
        label, given = pick(entries.label if entries else [], slots.entry), [*(entries.labels if entries else []), None]
        for first in distinct(slots.question, label)[0]:
            labels[int(slots.question[first])] += _options_in(given[label[first]])

    answered = defaultdict(list)
    for asked in known:
        answered[asked.id].append(asked)
    inferred = np.full(len(numbering.question_ids), -1)
    for question, type_ in types.items():
        identifier = numbering.question_ids[question]
        with at(runs[0].log.name, f"question {show(identifier)}"):
            found = _inferred(identifier, type_, answered[identifier], choices[question], labels[question])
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


def _inferred(
    identifier: str, type_: str | None, answered: list[Question], choices: list[Any], labels: list[Any]
) -> Question:
    answered = [question for question in answered if type_ in (None, question.type)]
    if len(answered) == 1 or (answered and all(question.type == "score" for question in answered)):
        return max(answered, key=lambda question: len(question.options))
    if type_ == "score":
        raise ClefError(f"its levels are not known. Give the answers a 'legend', or pass {option('questions')}.")
    if gaps := [gap for gap in _GAPS if gap in labels and gap not in choices]:
        raise ClefError(
            f"the label {show(gaps[0])} may be an option, or stand for no label. Leave such labels empty, or list "
            f"the options with {option('questions')}."
        )
    names = choices + labels
    options: dict[str, str] = {}  # one spelling of each, whatever the order of the rows
    for text in sorted({without_point(name(given, "a label").strip()) for given in names if not is_blank(given)}):
        options[loose(text)] = text
    if type_ is None and options.keys() <= NOUL_WORDS.keys() and options.keys() - {"0", "1"}:
        return Question(identifier, "noul", NOUL_OPTIONS)
    return Question.checked(identifier, "choice", options.values()).canonical()
