"""Proposing --field for a file that could not be read. These guesses only ever go into a message."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

from clef_cli.errors import ClefError, option, show
from clef_cli.schema.fields import is_number, loose
from clef_cli.schema.frames import OPTION, QUESTION, Frame
from clef_cli.schema.roles import ROLES, Roles
from clef_cli.schema.unpacking import WHOLE_DOCUMENT, holds_rows
from clef_cli.schema.values import as_number, as_object

_SHOWN_FIELDS = 30
_ANSWER_FIELDS = {"probabilities", "probs", "logits", "noul", "choice", "probability"}
_WORDS = {
    "id": "id|uid|uuid|key|case|ticket|index|idx|item|example|sample",
    "repeat": "repeat|rep|try|trial|attempt|run|round|seed|iteration",
    "question": "task",
    "label": "label|labels|truth|true|gold|expected|target|actual|reference",
    "choice": "choice|pred|predicted|prediction|guess|got|answer|output|decision|top",
    "confidence": "confidence|conf|p|prob|proba|probability|score",
    "logits": "logit|logits",
    "state": "state|text|body|message|input|content|prompt|document",
}


def field_names(*frames: Frame) -> list[str]:
    """The dotted paths of some rows' fields."""
    return list(dict.fromkeys(path for frame in frames for path in _examples(frame)))


def advice(frame: Frame, roles: Roles, need: str, options: Collection[Any] = (), *, is_log: bool = False) -> str:
    """The fields that the rows have, and the flags for `need` and for whatever else they seem to lack."""
    examples = _examples(frame)
    shown = ", ".join(map(show, list(examples)[:_SHOWN_FIELDS])) + (", ..." if len(examples) > _SHOWN_FIELDS else "")
    flags = _rows(frame) if "rows" not in roles.chosen else {}
    if not flags:
        free = {path: value for path, value in examples.items() if path not in roles.chosen.values()}
        flags = _answers(free, has_choice=bool(roles.names(frame, "choice"))) if need == "answers" else {}
        for role in dict.fromkeys([need, *(["id", "question", "label"] if is_log else [])]):
            if role in _WORDS and role not in flags and not roles.names(frame, role) and (role == need or flags):
                unused = {path: value for path, value in free.items() if not _is_in(path, flags.values())}
                flags |= _scalar(role, unused, options)
    ordered = {role: flags[role] for role in ROLES if role in flags}
    proposal = (
        f"Try: {option('field', ordered)}" if flags else f"Name a field with {option('field', {'ROLE': 'NAME'})}."
    )
    if frame.is_table and len(examples) == 1:
        return f"The table has one column, {shown}. If that is a title, remove it: the first row must name the columns."
    return f"The row has {shown or 'no fields'}. {proposal}"


def _examples(frame: Frame) -> dict[str, Any]:
    """A value of each field, and of the fields inside it."""
    examples: dict[str, Any] = {}
    for row in frame.rows:
        for path, value in _walk(frame, row, ""):
            if examples.get(path) is None:
                examples[path] = value
    return examples


def _walk(frame: Frame, fields: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        with suppress(ClefError):
            value = as_object(value, frame.is_table)
            value = as_number(value, "", frame.is_table) if isinstance(value, str) else value
        is_branch = isinstance(value, Mapping) and value and not _numbers(value)
        is_branch = is_branch and (not holds_rows(value) or not value.keys().isdisjoint(("answers", "result")))
        if is_branch and prefix.count(".") < 3 and _ANSWER_FIELDS.isdisjoint(value):
            yield from _walk(frame, value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _rows(frame: Frame) -> dict[str, str]:
    """The rows inside a lone document."""
    if len(frame) != 1 or frame.names & {"answers", "questions"}:
        return {}
    lists = {path: len(value) for path, value in _examples(frame).items() if holds_rows(value)}
    if "id" in frame.names:  # one record, whose object of answers is no list of rows
        lists = {path: size for path, size in lists.items() if not _holds_answers(_examples(frame)[path])}
    if holds_rows(frame.rows[0]) and len(frame.rows[0]) > max(lists.values(), default=0):
        return {"rows": WHOLE_DOCUMENT}
    return {"rows": max(lists, key=lists.__getitem__)} if lists else {}


def _holds_answers(value: Any) -> bool:
    return isinstance(value, Mapping) and all(_ANSWER_FIELDS & inner.keys() for inner in value.values())


def _answers(examples: dict[str, Any], *, has_choice: bool) -> dict[str, str]:
    """The flags for the fullest form of answer that the fields seem to hold."""
    for path, value in examples.items():
        if isinstance(value, Mapping) and holds_rows(value):
            inner = next(iter(value.values()))
            if _ANSWER_FIELDS.isdisjoint(inner) and _is_distribution(_numbers(inner)):
                return {"probabilities": f"{path}.{QUESTION}"}
            inside = {} if _ANSWER_FIELDS & inner.keys() else _answers(dict(inner), has_choice=False)
            return inside if path == "answers" else {"answers": path} | inside
        if isinstance(value, Mapping) and _ANSWER_FIELDS & value.keys():
            return {"answer": path}
    for path, value in examples.items():
        numbers = _numbers(value)
        if numbers and (_is_named("logits", path) or _is_distribution(numbers)):
            texts = [key for key, other in examples.items() if key != path and _same_length(other, value)]
            role = "logits" if _is_named("logits", path) else "probabilities"
            return {role: path} | ({"options": texts[0]} if texts and texts[0] not in ("options", "option_ids") else {})
    shares = {path: value for path, value in examples.items() if isinstance(value, float) and 0 <= value <= 1}
    if flags := _families(shares, examples):
        return flags
    others = {path: value for path, value in examples.items() if path not in shares and not isinstance(value, list)}
    choice, confidence = {} if has_choice else _scalar("choice", others, ()), _scalar("confidence", shares, ())
    if confidence and not (choice or has_choice):  # the probability of true, unless its name says otherwise
        return {} if "conf" in confidence["confidence"].lower() else {"probabilities": confidence["confidence"]}
    return choice | confidence


def _families(shares: dict[str, float], names: Collection[str]) -> dict[str, str]:
    """The flags for columns that start alike and sum to 1. Each such family is a question."""
    families = defaultdict(list)
    for path in shares:
        for mark in re.finditer(r"[_. ]", path):
            families[path[: mark.end()]].append(path)
    longest = {tuple(paths): start for start, paths in sorted(families.items()) if len(paths) > 1}
    starts = [start for paths, start in longest.items() if _is_distribution([shares[path] for path in paths])]
    if len(starts) < 2:
        return {"probabilities": starts[0] + OPTION} if starts else {}
    before, after = _around(starts)
    flags = {"probabilities": before + QUESTION + after + OPTION}
    has_labels = all(start.removeprefix(before).removesuffix(after) in names for start in starts)
    return flags | ({"label": QUESTION} if has_labels else {})


def _scalar(role: str, examples: dict[str, Any], options: Collection[Any]) -> dict[str, str]:
    """The field whose name suggests a role, or the family of such fields."""
    paths = [path for path in examples if _is_named(role, path)]
    if role == "label" and not paths:
        known = {loose(str(text)) for text in options}
        paths = [path for path, value in examples.items() if isinstance(value, str) and loose(value) in known][:1]
    if role == "state" and not paths:
        paths = sorted(examples, key=lambda path: -len(str(examples[path])))[:1]
    if len(paths) > 1 and role in ("label", "choice", "confidence"):
        before, after = _around(paths)
        if before or after:
            return {role: before + QUESTION + after}
    return {role: paths[0]} if paths else {}


def _around(paths: list[str]) -> tuple[str, str]:
    """The words that some names all start with, and those that they all end with."""
    words = [re.split(r"([_. ])", path) for path in paths]
    return "".join(_shared(words)), "".join(reversed(_shared([parts[::-1] for parts in words])))


def _shared(lists: list[list[str]]) -> list[str]:
    """The start that some lists have in common."""
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*lists, strict=False))]


def _is_named(role: str, path: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path)
    is_predicted = re.search(r"pred|guess|prob|\bp_", path, re.IGNORECASE)
    is_truth = role != "label" and _is_named("label", path) and not is_predicted
    return not is_truth and any(re.fullmatch(_WORDS[role], word.lower()) for word in words)


def _is_in(path: str, names: Collection[str]) -> bool:
    return any(re.fullmatch(re.sub(r"\\\{\w+\\\}", ".+", re.escape(name)), path) for name in names)


def _numbers(value: Any) -> list[float]:
    items = list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list) else []
    return items if len(items) > 1 and all(map(is_number, items)) else []


def _is_distribution(numbers: list[float]) -> bool:
    return all(0 <= number <= 1.001 for number in numbers) and abs(sum(numbers) - 1) < 0.05


def _same_length(names: Any, values: Any) -> bool:
    return isinstance(names, list) and isinstance(values, list) and len(names) == len(values) and not _numbers(names)
