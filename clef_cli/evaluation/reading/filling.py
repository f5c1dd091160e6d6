"""A run's numbers, put in their options' places and checked, all at once."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from clef_cli.errors import ClefError, option, show
from clef_cli.evaluation.answers import TIE, Answers, Catalog, Column
from clef_cli.evaluation.reading import complaints
from clef_cli.evaluation.reading.distributions import ROUNDING
from clef_cli.evaluation.reading.growing import Growing, distinct, first_true, pick
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.slots import Settled
from clef_cli.ragged import Bools, Doubles, Ints, Ragged
from clef_cli.schema.questions import NOUL_OPTIONS, TYPES
from clef_cli.schema.targets import resolver

SUM_TOLERANCE = 0.05
CHOICE_TOLERANCE = 0.01  # one step of two decimals
MAX_UNWRITTEN = 30_000_000  # options of answers that have no probabilities, which take memory but no room in the file

_PLACE_OF_FALSE: dict[tuple[str, ...], int] = {NOUL_OPTIONS: 1, ("0", "1"): 0}  # among these options


def fill(run: Settled, catalog: Catalog, numbering: Numbering, columns: Mapping[str, Column]) -> Answers:
    log, slots, written = run.log, run.slots, run.log.answers.columns
    has_probabilities = np.array([bool(form.probabilities) for form in run.forms])[run.form]
    has_logits = np.array([bool(form.logits) for form in run.forms])[run.form]
    failed = slots.written < 0
    top_only = ~(has_probabilities | has_logits | failed)
    counts, is_noul = catalog.option_counts[run.question], (catalog.types == TYPES.index("noul"))[run.question]
    if (unwritten := counts[top_only | failed].sum()) > MAX_UNWRITTEN:
        raise ClefError(
            f"the answers without probabilities have {unwritten:,} options in all, which is over the limit of "
            f"{MAX_UNWRITTEN:,}. Are the choices free text?",
            log.name,
        )
    layout, size = Ragged(counts), int(counts.sum())
    abstained, truncated = _column(written, "abstained", slots.written), _column(log.rows, "truncated", slots.row)
    answers = Answers(
        log.name,
        sorted(filter(any, log.origins), key=repr),
        numbering.record_ids,
        catalog,
        slots.record,
        run.question,
        _placed(run, "probabilities", layout, has_probabilities),
        _placed(run, "logits", layout, has_logits) if has_logits.any() else np.broadcast_to(np.nan, size),
        None if abstained is None else abstained == 1,
        decision=_column(written, "decision", np.where(is_noul, slots.written, -1)),
        top_only=_if_any(top_only),
        failed=_if_any(failed),
        truncated=None if truncated is None else _if_any(truncated == 1),
        input_tokens=_column(log.rows, "input_tokens", slots.row),
        repeat=Column(numbering.repeat_names, slots.repeat) if numbering.repeat_names else None,
        columns=columns,
    )
    _check_numbers(run, answers, has_probabilities, has_logits)
    p = answers.probabilities
    np.clip(p, 0, 1, out=p)
    if (only_logits := has_logits & ~has_probabilities).any():
        np.copyto(p, layout.softmax(answers.logits), where=layout.spread(only_logits))
    if unwritten:
        np.copyto(p, layout.spread(failed / counts), where=layout.spread(failed | top_only))
    if "choice" in written:
        _place_choices(run, answers, top_only)
    if "noul" in written:
        _check_nouls(run, answers, is_noul & has_probabilities)
    return answers


def _column(columns: Growing, name: str, places: Ints) -> Ints | None:
    """A column's values at some places; None if there are none."""
    values = pick(columns.get(name), places) if name in columns else None
    return None if values is None or values.max() < 0 else values


def _if_any(flags: Bools) -> Bools | None:
    return flags if flags.any() else None


def _placed(run: Settled, what: str, layout: Ragged, present: Bools) -> Doubles:
    """The probabilities or the logits [O] in canonical order; NaN for an answer that has none."""
    sizes = np.array([len(getattr(spelling, what) or ()) for spelling in run.log.spellings])
    starts = Ragged(sizes[run.log.answers.columns.get("spelling")]).starts[run.slots.written]
    orders = [getattr(form, what) for form in run.forms]
    forms = Ragged(np.array(list(map(len, orders))))
    source = np.fromiter(chain.from_iterable(orders), np.int64)[forms.options_of(run.form)]
    source += starts.repeat(forms.counts[run.form])
    values: Doubles = np.concatenate(run.log.answers.numbers.pop(what))[source]
    if present.all():
        return values
    placed = np.full(layout.size, np.nan)
    placed[layout.spread(present)] = values
    return placed


@np.errstate(all="ignore")
def _check_numbers(run: Settled, answers: Answers, has_probabilities: Bools, has_logits: Bools) -> None:
    layout, p = answers.layout, answers.probabilities
    outside = layout.max(~((p >= -ROUNDING) & (p <= 1 + ROUNDING)))
    checks: list[tuple[Bools, Doubles, str]] = [
        (has_logits & layout.max(~np.isfinite(answers.logits)), answers.logits, "logits must be finite"),
        (has_probabilities & outside, p, "probabilities must lie from 0 to 1 (logits belong under 'logits')"),
        (abs(layout.sum(p) - 1) > SUM_TOLERANCE + TIE, p, f"probabilities must sum to 1, within {SUM_TOLERANCE}"),
    ]
    for wrong, values, rule in checks:
        if (row := first_true(wrong)) is not None:
            raise _error(run, answers, row, f"{rule}; found {_shown(answers, values, row)}.")


def _place_choices(run: Settled, answers: Answers, top_only: Bools) -> None:
    """Give a lone top choice its confidence. Any other choice must be the top of its probabilities."""
    written, layout, p = run.log.answers.columns, answers.layout, answers.probabilities
    choices, choice = written.values("choice"), pick(written.get("choice"), run.slots.written)
    firsts, members = distinct(run.question, run.form, choice)
    places = []
    for first in firsts:
        question, levels = answers.identify(first)[1], run.forms[run.form[first]].levels
        try:
            place = None if choice[first] < 0 else resolver(question, levels).choice(choices[choice[first]])
        except ClefError as error:
            raise _error(run, answers, first, error.problem) from None
        places.append(-1 if place is None else place)
    place_of = pick(places, members)
    chosen = layout.starts + np.maximum(place_of, 0)

    confidence = written.get("confidence", np.nan)[run.slots.written]
    if (row := first_true(top_only & np.isnan(confidence))) is not None:
        raise _error(run, answers, row, complaints.no_confidence(run.log))
    if (row := first_true(top_only & ~((confidence >= 0) & (confidence <= 1 + ROUNDING)))) is not None:
        raise _error(run, answers, row, f"'confidence' must lie from 0 to 1, found {show(float(confidence[row]))}.")
    _check_confidences(run, answers, top_only, place_of, confidence)
    p[chosen[top_only]] = confidence[top_only].clip(2 * TIE, 1)  # a confidence of 0 still names the top option

    if (row := first_true((place_of >= 0) & (p[chosen] < layout.max(p) - CHOICE_TOLERANCE - TIE))) is not None:
        raise _error(
            run,
            answers,
            row,
            f"its 'choice' is {show(choices[choice[row]])}, which is not the top of {_shown(answers, p, row)}. "
            f"To go by the probabilities alone, pass {option('field', {'choice': ''})}.",
        )


def _check_confidences(run: Settled, answers: Answers, top_only: Bools, place_of: Ints, confidence: Doubles) -> None:
    """Refuse a confidence that is really P(true): it is low for all of a question's falses, and for no true."""
    low = top_only & (confidence < 0.5)
    if not low.any():
        return
    false = np.array([_PLACE_OF_FALSE.get(question.options, -1) for question in answers.catalog.questions])
    unlike = top_only & np.where(place_of == false[run.question], confidence > 0.5, low)
    if (row := first_true(low & ~np.isin(run.question, run.question[unlike]))) is not None:
        problem = (
            f"its 'confidence', {float(confidence[row])}, is too low for the likelier of two options. If that field is "
            f"the probability of true, name it with {option('field', {'probabilities': 'NAME'})}."
        )
        raise _error(run, answers, row, problem)


def _check_nouls(run: Settled, answers: Answers, checked: Bools) -> None:
    noul = run.log.answers.columns.get("noul", np.nan)[run.slots.written]
    p = answers.probabilities
    if (row := first_true(checked & (abs(noul - p[answers.layout.starts]) > CHOICE_TOLERANCE + TIE))) is not None:
        problem = f"its 'noul' is {float(noul[row])}, but its probabilities are {_shown(answers, p, row)}."
        raise _error(run, answers, row, problem)


def _shown(answers: Answers, values: Doubles, row: int) -> str:
    options = answers.identify(row)[1].options
    return show(dict(zip(options, values[answers.layout.starts[row] :][: len(options)].tolist(), strict=True)))


def _error(run: Settled, answers: Answers, row: int, problem: str) -> ClefError:
    return ClefError(problem, *run.place(row, answers.identify(row)[1].id))
