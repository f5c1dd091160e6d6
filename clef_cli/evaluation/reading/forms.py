"""The forms that a line of predictions may take, brought to one."""

from collections.abc import Mapping
from typing import Any

from clef_cli.errors import ClefError, show
from clef_cli.files.rows import Fields
from clef_cli.schema.fields import decoded, is_number, mapping, pick, plain, record_id
from clef_cli.schema.labels import LABEL_FIELDS
from clef_cli.schema.questions import Question, name, type_name

ByOption = Mapping[Any, Any]


def as_response(fields: Fields) -> tuple[Fields, bool]:
    """A row as a response with `answers`, and whether it holds just one of its record's questions."""
    if type(fields.get("answers")) is dict:
        return fields, False
    if fields.get("answers") is not None:
        return {**fields, "answers": mapping(decoded(fields["answers"]), "'answers'")}, False
    if "result" in fields:  # Workers AI's wrapper
        inner = fields["result"]
        if not isinstance(inner, Mapping) or "answers" not in inner:
            raise ClefError(f"the response has no answers; its errors are {show(fields.get('errors'))}.")
        outer = record_id(fields)
        return as_response(inner if outer is None else {**inner, "id": outer, "record_id": None})
    if "question_id" in fields and fields.keys() & {"probs", "probabilities", "logits", "noul"}:
        if record_id(fields) is None:
            raise ClefError("'record_id' is null, so this question belongs to no record. Give the records ids.")
        return {**fields, "answers": {name(fields["question_id"], "'question_id'"): fields}}, True
    if fields.keys() & {"input_ids", "hidden"}:
        raise ClefError(
            "this is a record, not a prediction. `clef score` turns records into predictions; "
            "or the files are in the wrong order: predictions come first, then labels."
        )
    if fields.keys() & {*LABEL_FIELDS, "questions", "state"}:
        raise ClefError(
            "these are labels, not predictions. Are the files in the wrong order? Predictions come first, "
            "and `clef compare` takes labels as --labels."
        )
    raise ClefError("a prediction needs 'answers', an object with an answer for each question.")


def distributions(identifier: str, answer: Any) -> tuple[str, ByOption | None, ByOption | None]:
    """An answer's type, and its probabilities and logits by option. At least one of the two is there."""
    answer = mapping(answer, "an answer")
    number = answer.get("noul")
    kind = type_name(answer.get("type", None if number is None else "noul"))
    option_ids = plain(answer.get("option_ids"))

    def by_option(values: Any, what: str) -> ByOption | None:
        if values is None or isinstance(values, Mapping):
            return values
        if not isinstance(values, list) or not isinstance(option_ids, list):
            raise ClefError(f"'{what}' must be an object by option id, or a list beside 'option_ids': {show(values)}.")
        if len(values) != len(option_ids):
            raise ClefError(f"there are {len(option_ids)} option ids, but {len(values)} {what}.")
        return dict(zip(Question.checked(identifier, kind, option_ids).options, values, strict=True))

    probabilities = by_option(pick(answer, "probabilities", "probs"), "probabilities")
    logits = by_option(plain(answer.get("logits")), "logits")
    if probabilities is None and kind == "noul" and number is not None:
        if not is_number(number) or not 0 <= number <= 1:
            raise ClefError(f"'noul' is the probability of true, from 0 to 1; found {show(number)}.")
        # Rounded, since 1 - 0.07 falls just short of a threshold of 0.93.
        probabilities = {"true": number, "false": round(1 - number, 15) if number < 0.5 else 1 - number}
    if probabilities is None and logits is None:
        raise ClefError("the answer has neither 'probabilities' nor 'logits'.")
    return kind, probabilities, logits
