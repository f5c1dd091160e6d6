"""The SystemOne wire format: a request's body, and the prediction that a reply gives.

Both are built from named fields, never copied whole. So a label cannot reach the server, and the server's free text,
which may repeat the key, cannot reach a file.
"""

import json
from typing import Any

from clef_cli.client.endpoint import Endpoint
from clef_cli.client.transport import Reply, excerpt
from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.extraction.requests import Request, RequestQuestion
from clef_cli.files.json_text import parse
from clef_cli.files.sources import Fields
from clef_cli.jobs.job import digest
from clef_cli.logs.failures import failure_in, unwrap_result
from clef_cli.logs.load import check_prediction
from clef_cli.schema.fields import is_number, mapping

_BY_OPTION = ("probabilities", "logits")
_USAGE_FIELDS = ("input_tokens", "output_tokens")  # kept even if a local server's key is "token"
_SWITCHES = ("abstained", "decision")
_ANSWER_FIELDS = ("choice", "noul", "score", "confidence", "answer_confidence", *_BY_OPTION, *_SWITCHES)


def request_body(request: Request, model: str | None) -> bytes:
    """The JSON that is sent: the state and the questions, and nothing else of the row."""
    questions = {asked.question.id: _question(asked) for asked in request.questions}
    body = ({} if model is None else {"model": model}) | {"state": request.state, "questions": questions}
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()  # orjson refuses a long integer


def _question(asked: RequestQuestion) -> dict[str, Any]:
    """A question in the form that SystemOne servers take."""
    described = {option: asked.descriptions.get(option) for option in asked.question.options}
    criteria = {"choice": described, "score": list(described.values()), "noul": asked.descriptions or None}
    fields = {"type": asked.question.type, "instructions": asked.instructions}
    fields["criteria"] = criteria[asked.question.type]
    return {name: value for name, value in fields.items() if value is not None}


def prediction(request: Request, reply: Reply, endpoint: Endpoint) -> dict[str, Any]:
    """The line of output for a reply, if that answers just what was asked."""
    try:
        response = _response(reply.body)
        line: dict[str, Any] = {"id": request.id}
        if isinstance(model := response.get("model"), str):
            # A name that must be withheld still has to tell one model from another.
            line["model"] = f"withheld-{digest(model.encode())[:8]}" if endpoint.reveals_secret(model) else model
        line["state_hash"] = request.state_hash
        line["answers"] = _answers(request, mapping(response["answers"], "'answers'"))
        if isinstance(usage := response.get("usage"), dict):
            harmless = (name for name in usage if name in _USAGE_FIELDS or not endpoint.reveals_secret(name))
            line["usage"] = {name: usage[name] for name in harmless if is_number(usage[name])}
        if isinstance(response.get("truncated"), bool):
            line["truncated"] = response["truncated"]
        check_prediction(line)  # eval's checks of the numbers, lest one bad reply make it refuse the whole file
    except ClefError as error:
        raise ClefError(f"the server's reply is wrong: {endpoint.quote(error.problem)}", *error.place) from None
    return line | {"latency_ms": round(1000 * reply.seconds, 1)}


def _response(body: bytes) -> Fields:
    """Parse a reply, unwrap it, and check that it has answers and reports no failure."""
    try:
        response = parse(body)
    except ClefError as error:
        raise ClefError(f"{error.problem} It starts: {excerpt(body) or 'with nothing'}") from None
    fields = unwrap_result(response) if isinstance(response, dict) else {}
    if fields.get("answers") is None:
        raise ClefError(f"it has no 'answers': {excerpt(body)}")
    _check_no_failure(fields)
    return fields


def _check_no_failure(fields: Fields) -> None:
    """Refuse a reply or an answer that reports a failure, which a server may do with the status 200."""
    if failure := failure_in(fields):
        raise ClefError(f"it {failure.reason}.")


def _answers(request: Request, given: Fields) -> dict[str, Any]:
    """Check that a reply answers exactly the questions that were asked, and keep each answer's known fields."""
    questions = {asked.question.id: asked for asked in request.questions}
    if missing := [name for name in questions if name not in given]:
        raise ClefError(f"it has no answer to {show_all(missing)}.")
    if unasked := [name for name in given if name not in questions]:
        raise ClefError(f"it answers {show_all(unasked)}, which was not asked.")
    answers = {}
    for name, asked in questions.items():
        with at(f"question {show(name)}"):
            answers[name] = _answer(asked, mapping(given[name], "an answer"))
    return answers


def _answer(asked: RequestQuestion, given: Fields) -> dict[str, Any]:
    """Check one answer against its question, and keep its known fields."""
    question = asked.question
    _check_no_failure(given)
    if given.get("type", question.type) != question.type:
        raise ClefError(f"a {question.type} was asked, but the answer's type is {show(given['type'])}.")
    answer = {name: given[name] for name in _ANSWER_FIELDS if given.get(name) is not None}
    if not answer.keys() & {*_BY_OPTION} and not (question.type == "noul" and "noul" in answer):
        raise ClefError(f"it has no probabilities: {show(given)}.")
    for name, value in answer.items():
        _check_field(name, value, question.options)
    if question.type == "score":
        legend = answer["legend"] = dict(zip(question.options, asked.levels, strict=True))
        _check_legend(given.get("legend"), legend)
    return {"type": question.type} | answer | {"question_hash": asked.question_hash}


def _check_field(name: str, value: Any, options: tuple[str, ...]) -> None:
    """Refuse a field of an answer that has the wrong type, or names options that were not asked."""
    if name in _BY_OPTION:
        wanted = f"a number for each of {show_all(options)}"
        is_right = isinstance(value, dict) and value.keys() == set(options) and all(map(is_number, value.values()))
    elif name in _SWITCHES:
        wanted, is_right = "true or false", isinstance(value, bool)
    elif name == "choice":
        wanted, is_right = f"one of {show_all(options)}", str(value) in options
    else:
        wanted, is_right = "a number", is_number(value)
    if not is_right:
        raise ClefError(f"'{name}' must be {wanted}; found {show(value)}.")


def _check_legend(theirs: object, ours: dict[str, str]) -> None:
    """Refuse a legend that has the same levels in another order. A server may word the levels in its own way."""
    if isinstance(theirs, dict) and theirs != ours and sorted(theirs.values(), key=str) == sorted(ours.values()):
        raise ClefError(f"its legend is {show(theirs)}, but the levels asked were {show(ours)}.")
