"""An answer's question: its type and options, from the answer itself, from a definition, or from other answers."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from clef_cli.errors import ClefError, option, show
from clef_cli.logs.predictions import AnswerFormat
from clef_cli.logs.targets import TargetResolver, target_resolver
from clef_cli.logs.values import without_point
from clef_cli.schema.catalog import Definition
from clef_cli.schema.fields import is_blank, normalise_text
from clef_cli.schema.questions import NOUL_OPTIONS, NOUL_WORDS, Question, name

_NO_VALUE_MARKS = ("NA", "#N/A", "<NA>", "NULL", "\\N")  # as R, Excel, pandas and databases write a missing value


@dataclass(frozen=True, eq=False)
class ResolvedFormat:
    """An `AnswerFormat` whose keys are resolved against its question. A place is an index into the options."""

    written: AnswerFormat
    question: Question  # with its options in canonical order
    resolver: TargetResolver  # for its labels
    probability_indices: tuple[int, ...]  # for each option, where its probability is among the answer's numbers
    logit_indices: tuple[int, ...]
    choice: int  # a place, or -1 for none, as is the decision
    decision: int


def stated_type(written: AnswerFormat, definition: Definition) -> str | None:
    """The type that an answer or its definition gives, or that follows from a legend or a lone probability."""
    if written.type is None and written.true_only == "probability" and definition.type != "noul":
        raise ClefError(
            "it has a 'probability' but no type. If that is the probability of true, give it the type 'noul'. If it "
            "belongs to a top choice, name those two fields with "
            f"{option('field', {'choice': 'NAME', 'confidence': 'NAME'})}."
        )
    if written.true_only:
        return "noul"
    return written.type or definition.type or (None if written.legend is None else "score")


def resolve_format(
    identifier: str, written: AnswerFormat, definition: Definition, inferred: Definition | None = None
) -> ResolvedFormat | None:
    """None if neither the answer nor its definition gives the options. They must then be `inferred`."""
    type_ = inferred.type if inferred else stated_type(written, definition)
    levels = definition.levels_with(written.legend or ()) if type_ == "score" else ()
    keys = written.probabilities or written.logits or written.options or definition.options
    if written.true_only or (not keys and type_ == "noul"):
        keys = NOUL_OPTIONS
    if inferred:
        keys, levels = inferred.options, levels or inferred.levels
    keys = keys or tuple(range(len(levels)))
    if not keys:
        return None

    type_, options, indices = _canonical_options(type_, *keys)
    if written.legend and type_ == "score" and len(written.legend) != len(options):
        raise ClefError(f"its 'legend' has {len(written.legend)} levels, but its probabilities have {len(options)}.")
    question = Question(identifier, type_, options)
    resolver = target_resolver(question, levels)
    return ResolvedFormat(
        written,
        question,
        resolver,
        # A lone number is the probability of true, from which `answer_columns` works out that of false.
        (0, 0) if written.true_only else indices if written.probabilities else (),
        _logit_indices(written, question),
        -1 if written.choice is None else resolver.place_of_answer(written.choice, "choice"),
        -1 if written.decision is None else resolver.place_of_answer(written.decision, "decision"),
    )


def _logit_indices(written: AnswerFormat, question: Question) -> tuple[int, ...]:
    """For each of the question's options, where its logit is among the answer's numbers."""
    if not written.logits:
        return ()
    _, options, indices = _canonical_options(question.type, *written.logits)
    if options != question.options:
        raise ClefError("'logits' and 'probabilities' name different options.")
    return tuple(written.probability_count + index for index in indices)


@lru_cache(256, typed=True)  # typed, since True == 1
def _canonical_options(type_: str | None, *keys: Any) -> tuple[str, tuple[str, ...], tuple[int, ...]]:
    """A question's type, its options in canonical order, and the index of each among `keys`."""
    texts = [name(key, "an option id") for key in keys]
    words = [text.lower() for text in texts]
    if type_ is None:
        type_ = "noul" if set(words) in ({"true", "false"}, {"yes", "no"}) else "choice"
    if type_ == "noul":
        texts = [NOUL_WORDS.get(word, word) for word in words]
    written = Question.checked("", type_, texts)
    index_of = {text: index for index, text in enumerate(written.options)}
    options = written.canonical().options
    return type_, options, tuple(index_of[text] for text in options)


def infer_options(
    type_: str | None, elsewhere: Collection[Definition], choices: Collection[str], labels: Iterable[Any]
) -> Definition:
    """The options of answers that list none: a lone top choice, or a missing answer that counts as wrong.

    They are the only options that the question has `elsewhere`, or else all that its choices and labels name.
    """
    elsewhere = [definition for definition in elsewhere if type_ in (None, definition.type)]
    if len({(one.type, one.options) for one in elsewhere}) == 1 or {one.type for one in elsewhere} == {"score"}:
        return max(elsewhere, key=lambda definition: (len(definition.options or ()), definition.levels))
    if type_ == "score":
        raise ClefError(f"its levels are not known. Give the answers a 'legend', or pass {option('questions')}.")
    labelled = [named for label in labels for named in _options_named_by(label)]
    for mark in _NO_VALUE_MARKS:
        if mark in labelled and mark not in choices:
            raise ClefError(
                f"the label {show(mark)} may be an option, or stand for no label. Leave such labels empty, or list "
                f"the options with {option('questions')}."
            )
    texts = {without_point(name(text, "a label").strip()) for text in [*choices, *labelled] if not is_blank(text)}
    spellings = {normalise_text(text): text for text in sorted(texts)}  # one of each, whatever the order of the rows
    if type_ is None and spellings.keys() <= NOUL_WORDS.keys() and spellings.keys() - {"0", "1"}:
        return Definition("noul", NOUL_OPTIONS)
    return Definition("choice", Question.checked("", "choice", spellings.values()).options)


def _options_named_by(label: Any) -> list[Any]:
    """The options that a label mentions, in any of its forms."""
    if not isinstance(label, dict | Mapping):
        return [label]
    if "noul" in label:
        return list(NOUL_OPTIONS)
    for wrapper in ("probabilities", "label"):
        if wrapper in label:
            return _options_named_by(label[wrapper])
    return list(label)
