"""A run's answers as arrays, with their numbers put in their options' places and checked, all at once.

N counts the answers, and O their options.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.errors import ClefError, option, show
from clef_cli.logs.predictions import NO_ANSWER
from clef_cli.logs.question_options import ResolvedFormat
from clef_cli.logs.targets import Target
from clef_cli.ragged import Bools, Doubles, Ints, Ragged
from clef_cli.schema.answers import TIE, Answers, Catalog, Column
from clef_cli.schema.provenance import Origin

ROUNDING = 1e-3  # how far outside 0 to 1 rounding may leave a probability
SUM_TOLERANCE = 0.05
TWO_DECIMALS = 0.01  # the coarsest step that servers round to
MAX_UNWRITTEN = 30_000_000  # options of answers that have no probabilities, which take memory but no room in the file


@dataclass(frozen=True)
class AnswerColumns:
    """A run's answers in the order of `Answers`, with their numbers still as they were written."""

    name: str
    origins: list[Origin]
    record_ids: list[str]
    formats: list[ResolvedFormat]
    targets: list[Target]
    numbers: Doubles
    record: Ints  # [N], into `record_ids`
    format: Ints  # [N], into `formats`
    target: Ints  # [N], into `targets`; -1 for none
    start: Ints  # [N], where its numbers start
    truncated: Bools  # [N]
    input_tokens: Ints  # [N]
    repeat: Column | None
    own: dict[str, Column]
    hashes: dict[str, Column]
    place_of: Callable[[int], tuple[str, ...]]  # where an answer stands in its file

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(sorted({resolved.question for resolved in self.formats}))

    @cached_property
    def question(self) -> Ints:
        """Each answer's question [N] in the catalog."""
        number_of = {question: number for number, question in enumerate(self.catalog.questions)}
        return self.of_format(lambda resolved: number_of[resolved.question])

    @cached_property
    def layout(self) -> Ragged:
        return Ragged(self.catalog.option_counts[self.question])

    def of_format(self, value: Callable[[ResolvedFormat], Any]) -> NDArray[Any]:
        """Something [N] that depends only on an answer's format."""
        return np.array([value(resolved) for resolved in self.formats])[self.format]


def checked_answers(columns: AnswerColumns) -> Answers:
    """Put every answer's numbers in their options' places, check them, and give the run's `Answers`."""
    failed = columns.of_format(lambda resolved: resolved.written is NO_ANSWER)
    top_only = columns.of_format(lambda resolved: resolved.written.has_confidence)
    _check_size(columns, failed | top_only)
    has_logits = columns.of_format(lambda resolved: bool(resolved.logit_indices))
    logits = _gather(columns, lambda resolved: resolved.logit_indices)
    if has_logits.any():
        _refuse(columns, has_logits & columns.layout.max(~np.isfinite(logits)), "logits must be finite", logits)
    probabilities = _given_probabilities(columns)
    layout = columns.layout
    if has_logits.any():
        _use_logits(columns, probabilities, logits, has_logits)
    if failed.any() or top_only.any():
        # A missing answer is uniform. A top choice has its confidence, and the other options have 0.
        np.copyto(probabilities, layout.spread(failed / layout.counts), where=layout.spread(failed | top_only))
        _place_confidences(columns, probabilities, top_only)
    _check_choices(columns, probabilities)
    _check_nouls(columns, probabilities)

    abstains = any(resolved.written.abstained is not None for resolved in columns.formats)
    decides = any(resolved.decision >= 0 for resolved in columns.formats)
    return Answers(
        columns.name,
        columns.origins,
        columns.record_ids,
        columns.catalog,
        columns.record,
        columns.question,
        probabilities,
        logits,
        abstained=columns.of_format(lambda resolved: resolved.written.abstained is True) if abstains else None,
        decision=columns.of_format(lambda resolved: resolved.decision) if decides else None,
        top_only=top_only,
        failed=failed,
        truncated=columns.truncated,
        input_tokens=columns.input_tokens if columns.input_tokens.max() >= 0 else None,
        repeat=columns.repeat,
        columns=columns.own,
        hashes=columns.hashes,
    )


def target_weights(columns: AnswerColumns) -> tuple[Ints, Doubles]:
    """Which answers have a label, and those answers' targets as a weight for each option."""
    labelled = np.flatnonzero(columns.target >= 0)
    weights = [{target: 1.0} if isinstance(target, int) else target for target in columns.targets]
    distinct, target = Ragged(np.array([len(one) for one in weights], np.int64)), columns.target[labelled]
    entries = distinct.options_of(target)
    layout = Ragged(columns.layout.counts[labelled])
    places = np.fromiter(chain.from_iterable(weights), np.int64)[entries]
    values = np.fromiter(chain.from_iterable(one.values() for one in weights), np.float64)[entries]
    targets = np.zeros(layout.size)
    targets[layout.starts.repeat(distinct.counts[target]) + places] = values
    return labelled, targets


def _check_size(columns: AnswerColumns, unwritten: Bools) -> None:
    """Refuse a run that would take too much memory to fill in.

    An answer without probabilities is short in the file, but gets a value for each option in memory.
    """
    if (size := columns.layout.counts[unwritten].sum()) > MAX_UNWRITTEN:
        raise ClefError(
            f"the answers without probabilities have {size:,} options in all, which is over the limit of "
            f"{MAX_UNWRITTEN:,}. Are the choices free text?",
            columns.name,
        )


def _gather(columns: AnswerColumns, indices_of: Callable[[ResolvedFormat], Sequence[int]]) -> Doubles:
    """Each option's number [O], given where each format keeps them; NaN for an answer whose format has none."""
    indices = [indices_of(resolved) for resolved in columns.formats]
    if not any(indices):
        return np.broadcast_to(np.nan, columns.layout.size)
    by_format = Ragged(np.array([len(one) for one in indices]))
    counts = by_format.counts[columns.format]
    sources = np.fromiter(chain.from_iterable(indices), np.int64)[by_format.options_of(columns.format)]
    sources += columns.start.repeat(counts)
    found: Doubles = columns.numbers[sources]
    if len(found) == columns.layout.size:
        return found
    values = np.full(columns.layout.size, np.nan)
    values[columns.layout.spread(counts > 0)] = found
    return values


@np.errstate(all="ignore")
def _given_probabilities(columns: AnswerColumns) -> Doubles:
    """The probabilities [O] of the answers that give them, and NaN for the others."""
    layout = columns.layout
    p = np.require(_gather(columns, lambda resolved: resolved.probability_indices), requirements="W")
    false = layout.starts[columns.of_format(lambda resolved: resolved.written.true_only is not None)] + 1
    # Rounded, since 1 - 0.07 falls just short of a threshold of 0.93.
    p[false] = np.where(p[false] < 0.5, np.round(1 - p[false], 15), 1 - p[false])

    given = columns.of_format(lambda resolved: bool(resolved.probability_indices))
    in_range = (p >= -ROUNDING) & (p <= 1 + ROUNDING)
    if not in_range.all():
        rule = "probabilities must lie from 0 to 1 (logits belong under 'logits')"
        _refuse(columns, given & layout.max(~in_range), rule, p)
    excess = layout.sum(p) - 1
    is_off = abs(excess) > SUM_TOLERANCE + TIE
    if is_off.any():
        # Rounding to two decimals may take half a step from every option, and add as much to each that is not 0.
        is_rounded = layout.max(abs(p - p.round(2))) < TIE
        rounding = TWO_DECIMALS / 2 * np.where(excess < 0, layout.counts, layout.sum(p > 0))
        is_off &= ~(is_rounded & (abs(excess) <= rounding + TIE))
        _refuse(columns, is_off, f"probabilities must sum to 1, within {SUM_TOLERANCE}", p)
    clipped: Doubles = np.clip(p, 0, 1, out=p)
    return clipped


def _use_logits(columns: AnswerColumns, p: Doubles, logits: Doubles, has_logits: Bools) -> None:
    """Logits give the probabilities of an answer that has none. Any that it has must favour the same option."""
    layout = columns.layout
    only_logits = has_logits & np.isnan(p[layout.starts])
    if only_logits.any():
        np.copyto(p, layout.softmax(logits), where=layout.spread(only_logits))
    is_top_logit = logits >= layout.spread(layout.max(logits))
    disagree = has_logits & (layout.max(np.where(is_top_logit, p, 0)) < layout.max(p) - TWO_DECIMALS - TIE)
    # A calibration's biases may change the top option.
    disagree &= ~columns.of_format(lambda resolved: resolved.written.is_calibrated)
    if disagree.any():
        row = int(disagree.argmax())
        raise ClefError(
            f"its probabilities, {_shown(columns, p, row)}, and its logits, {_shown(columns, logits, row)}, have "
            f"different top options. To go by one of them alone, pass {option('field', {'logits': ''})} or "
            f"{option('field', {'probabilities': ''})}.",
            *columns.place_of(row),
        )


def _place_confidences(columns: AnswerColumns, p: Doubles, top_only: Bools) -> None:
    """Check the confidence of each answer that has only a top choice, and write it into `p` at that option."""
    rows = np.flatnonzero(top_only)
    confidence = columns.numbers[columns.start[rows]]  # it is such an answer's only number
    out_of_range = ~((confidence >= 0) & (confidence <= 1 + ROUNDING))
    if out_of_range.any():
        problem = f"'confidence' must lie from 0 to 1, found {show(float(confidence[out_of_range][0]))}."
        raise ClefError(problem, *columns.place_of(rows[out_of_range][0]))
    too_low = (confidence < 0.5 - ROUNDING) & (columns.layout.counts[rows] == 2)
    if too_low.any():
        raise ClefError(
            f"its 'confidence', {float(confidence[too_low][0])}, is too low for the likelier of two options. If it is "
            "the probability of true, or of one fixed option, give it under 'probabilities'. If the question has more "
            f"options, list them with {option('questions')}.",
            *columns.place_of(rows[too_low][0]),
        )
    chosen = columns.layout.starts[rows] + columns.of_format(lambda resolved: resolved.choice)[rows]
    p[chosen] = confidence.clip(2 * TIE, 1)  # a confidence of 0 still names the top option


def _check_choices(columns: AnswerColumns, p: Doubles) -> None:
    """Refuse an answer whose 'choice' is not its most probable option, allowing for rounding."""
    if all(resolved.choice < 0 for resolved in columns.formats):
        return
    layout, choice = columns.layout, columns.of_format(lambda resolved: resolved.choice)
    is_not_top = (choice >= 0) & (p[layout.starts + choice] < layout.max(p) - TWO_DECIMALS - TIE)
    if is_not_top.any():
        row = int(is_not_top.argmax())
        raise ClefError(
            f"its 'choice' is {show(columns.formats[columns.format[row]].written.choice)}, which is not the top of "
            f"{_shown(columns, p, row)}. To go by the probabilities alone, pass {option('field', {'choice': ''})}.",
            *columns.place_of(row),
        )


def _check_nouls(columns: AnswerColumns, p: Doubles) -> None:
    """A `noul` beside the probabilities must be the probability of true, which is a noul's first option."""
    rows = np.flatnonzero(columns.of_format(lambda resolved: resolved.written.has_noul))
    if not len(rows):
        return
    position = columns.of_format(lambda resolved: resolved.written.probability_count + len(resolved.written.logits))
    noul = columns.numbers[columns.start[rows] + position[rows]]
    differs = abs(noul - p[columns.layout.starts[rows]]) > TWO_DECIMALS + TIE
    if differs.any():
        row = rows[differs][0]
        problem = f"its 'noul' is {float(noul[differs][0])}, but its probabilities are {_shown(columns, p, row)}."
        raise ClefError(problem, *columns.place_of(row))


def _refuse(columns: AnswerColumns, wrong: Bools, rule: str, values: Doubles) -> None:
    """Raise an error for the first of some answers [N], showing its values [O]."""
    if wrong.any():
        row = int(wrong.argmax())
        raise ClefError(f"{rule}; found {_shown(columns, values, row)}.", *columns.place_of(row))


def _shown(columns: AnswerColumns, values: Doubles, row: int) -> str:
    options, start = columns.formats[columns.format[row]].question.options, columns.layout.starts[row]
    return show(dict(zip(options, values[start : start + len(options)].tolist(), strict=True)))
