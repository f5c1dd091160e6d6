"""The prompt that Clef was trained on. Its text and the places where it is cut into pieces are a wire format:
each piece is tokenised alone, and one token's difference changes every logit."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clef_cli.errors import ClefError, option, show
from clef_cli.extraction.requests import Request, RequestQuestion
from clef_cli.schema.questions import Question

Span = tuple[int, int]
Tokenise = Callable[[str], Sequence[int]]

_OPENING = (
    "<|im_start|>system\nRead the complete state and schema. Decide every field jointly. Each answer must be "
    "exactly one of that field's allowed options.<|im_end|>\n<|im_start|>user\nSTATE:\n"
)
_CLOSING = "\n<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\nJOINT SCHEMA DECISIONS:"
_NOUL_DESCRIPTIONS = {
    "true": "The proposition is true or the answer is yes.",
    "false": "The proposition is false or the answer is no.",
}


@dataclass(frozen=True)
class PlacedQuestion:
    """A question, and the hidden rows that stand for it."""

    question: Question
    span: Span
    option_spans: list[Span]
    levels: tuple[str, ...]  # a score's texts, for the prediction's legend and for labels

    def to_json(self, offset: int = 0) -> dict[str, Any]:
        """The question as a record holds it, with its spans moved by `offset` tokens."""
        return {
            "question_id": self.question.id,
            "question_type": self.question.type,
            "question_span": [edge + offset for edge in self.span],
            "option_spans": [[start + offset, end + offset] for start, end in self.option_spans],
            "option_ids": list(self.question.options),
        } | ({"criteria": list(self.levels)} if self.levels else {})


@dataclass(frozen=True)
class Prompt:
    input_ids: list[int]
    questions: list[dict[str, Any]]  # as a record holds them
    option_tokens: tuple[tuple[int, ...], ...]
    truncated: bool


def build_prompt(request: Request, tokenise: Tokenise, max_length: int) -> Prompt:
    """Tokenise a request's prompt.

    The state is cut at its end so that all fits in `max_length`; the questions never are.
    """
    schema = _Schema(tokenise)
    placed = [schema.add_field(number, asked) for number, asked in enumerate(request.questions, 1)]
    opening, closing, state = tokenise(_OPENING), tokenise(_CLOSING), tokenise(_text(request.state))
    room = max_length - len(opening) - len(schema.ids) - len(closing)
    if room < 0:
        limit = option("max_length", max_length)
        raise ClefError(f"the questions alone take {max_length - room:,} tokens, over {limit}.")
    before = [*opening, *state[:room]]
    return Prompt(
        [*before, *schema.ids, *closing],
        [field.to_json(len(before)) for field in placed],
        tuple(tuple(schema.ids[start:end]) for field in placed for start, end in field.option_spans),
        len(state) > room,
    )


class _Schema:
    """The tokens of the part of a prompt that lists the questions."""

    def __init__(self, tokenise: Tokenise) -> None:
        self._tokenise = tokenise
        self.ids = list(tokenise("\n\nSCHEMA FIELDS:\n"))

    def add_field(self, number: int, asked: RequestQuestion) -> PlacedQuestion:
        """Append one question's text, and give the spans of its instructions and options."""
        question = asked.question.canonical()
        described = (_NOUL_DESCRIPTIONS if question.type == "noul" else {}) | asked.descriptions
        self._add(f"\nFIELD {number}\nID: {question.id}\nTYPE: {question.type}\nINSTRUCTION: ")
        span = self._add(question.id if asked.instructions in (None, "") else _text(asked.instructions))
        if span[0] == span[1]:
            raise ClefError("its instructions have no tokens.", f"question {show(question.id)}")
        self._add("\nALLOWED OPTIONS:\n")
        option_spans = []
        for place, option_id in enumerate(question.options, 1):
            meaning = {"option_id": option_id, "description": described.get(option_id)}
            self._add(f"OPTION {place}: ")
            option_spans.append(self._add(_text({key: part for key, part in meaning.items() if part is not None})))
            self._add("\n")
        self._add("END FIELD\n")
        return PlacedQuestion(question, span, option_spans, asked.levels)

    def _add(self, piece: str) -> Span:
        """Tokenise and append a piece of text, and give its span."""
        start = len(self.ids)
        self.ids += self._tokenise(piece)
        return start, len(self.ids)


def _text(value: Any) -> str:
    """A value as the prompt spells it: text as it is, and anything else as compact JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
