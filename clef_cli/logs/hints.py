"""Errors about a file's shape, which say what the file has and what to do about it.

A flag is proposed only where a field's name alone says what it holds. A guess from its values could take the
model's answer for the label, and then every number would look fine and be wrong.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from clef_cli.errors import ClefError, count, option, show, show_all, suggest
from clef_cli.files.sources import Fields
from clef_cli.logs.labels import Label
from clef_cli.logs.log_rows import LogRow, RecordKey
from clef_cli.logs.names import ROLES, FieldNames, names_the_truth
from clef_cli.logs.paths import value_at
from clef_cli.logs.predictions import Answer, Failure
from clef_cli.logs.reader import LogFile
from clef_cli.logs.values import as_object, as_text
from clef_cli.schema.fields import LABEL_FIELDS
from clef_cli.schema.questions import Question

_SHOWN_FIELDS = 20
_SHOWN_CHARACTERS = 24
_DEEPEST_PATH = 4


def field_paths(rows: Iterable[Fields], is_spreadsheet: bool = False) -> dict[str, Any]:
    """The dotted path of each field of some rows, and of those inside them, with a value that it has."""
    samples: dict[str, Any] = {}
    for fields in rows:
        for path, value in _walk(fields, "", is_spreadsheet):
            if samples.get(path) is None:
                samples[path] = value
    return samples


def _walk(fields: Fields, prefix: str, is_spreadsheet: bool) -> Iterator[tuple[str, Any]]:
    """Each field's dotted path and value, including those inside objects, down to a limit."""
    for key, value in fields.items():
        with suppress(ClefError):
            value = as_object(value, is_spreadsheet)
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping) and prefix.count(".") + 1 < _DEEPEST_PATH and len(value) <= _SHOWN_FIELDS:
            yield from _walk(value, f"{prefix}{key}.", is_spreadsheet)


def describe_fields(sample: Sequence[Fields], is_spreadsheet: bool, roles: Sequence[str]) -> str:
    """The fields that some rows have, each with a value, and how to name the one that has any of these roles."""
    samples = field_paths(sample, is_spreadsheet)
    if is_spreadsheet and len(samples) == 1:
        only = show(next(iter(samples)))
        return f"The table has one column, {only}. If that is a title, remove it: the first row must name the columns."
    parents = {path.rpartition(".")[0] for path in samples}
    leaves = [path for path in samples if path not in parents]
    shown = [f"{show(path)} ({_brief(samples[path])})" for path in leaves[:_SHOWN_FIELDS]]
    listing = ", ".join(shown) + (", ..." if len(leaves) > _SHOWN_FIELDS else "")
    for role in roles:
        paths = [path for path, value in samples.items() if _name_says(role, path, value)]
        if len(paths) == 1:
            return f"The rows have {listing}. Try: {option('field', {role: paths[0]})}"
    flags = " or ".join(option("field", {role: "NAME"}) for role in roles)
    return f"The rows have {listing or 'no fields'}. Name a field with {flags}."


def _name_says(role: str, path: str, value: Any) -> bool:
    """Whether a path ends in a usual name of a role, as `body.answers` does, or in a name such as `y_true`."""
    outer, _, last = path.rpartition(".")
    if role == "label" and names_the_truth(last):
        return True
    # One number under `probs` may as well be the top option's as the probability of true.
    fits = isinstance(value, Mapping | list) or role not in ("probabilities", "logits", "answers", "rows")
    return bool(outer) and last in ROLES[role] and fits


def _brief(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return f"a list of {count(len(value), 'object')}"
    text = show(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def _fields(file: LogFile, *roles: str) -> str:
    return describe_fields(file.sample, file.names.is_spreadsheet, roles)


def _first_place(file: LogFile) -> tuple[str, ...]:
    return file.rows[0].place() if file.rows else (file.name,)


def check_names_used(given: Mapping[str, list[str]], files: Sequence[FieldNames], sample: Sequence[Fields]) -> None:
    """Refuse a name of --field that played its role in no file, as a typing mistake would."""
    for role, names in given.items():
        for name in names:
            if not name or any(name in file.used[role] for file in files):
                continue
            fields = field_paths(sample, any(file.is_spreadsheet for file in files))
            earlier = [other for other in names if any(other in file.used[role] for file in files)]
            if name not in fields:
                why = f"no file has that field.{suggest(name, fields)} The fields are {show_all(fields)}."
            elif earlier:
                why = f"a file has one {role}, and {show(earlier[0])} was named first."
            else:
                why = f"the {role} is not read from the file that has that field."
            raise ClefError(f"{option('field', {role: name})} was not used: {why}")


def unknown_field(keyword: str, name: str, files: Sequence[LogFile]) -> ClefError:
    """The error for an option that names a field which no row has."""
    fields = {path: None for file in files for path in field_paths(file.sample, file.names.is_spreadsheet)}
    return ClefError(
        f"{option(keyword)} names {show(name)}, which no row has.{suggest(name, fields)} "
        f"The fields are {show_all(fields)}.",
        *([files[0].name] if len(files) == 1 else []),
    )


def no_answers(log: LogFile, where: Iterable[str]) -> ClefError:
    """The error for a file that gave no answers, with the likeliest cause."""
    if not log.sample:
        return ClefError("there are no predictions. Did the step that writes them fail?", log.name)
    if not log.rows:
        return ClefError(f"no prediction is left by {option('where')}. {_values_seen(log, where)}", log.name)
    keys = {key for fields in log.sample for key in fields}
    if "questions" in keys and keys & {"input_ids", "hidden"}:
        return ClefError(
            "this is a record, not a prediction. `clef score` turns records into predictions; "
            "or the files are in the wrong order: predictions come first, then labels.",
            *_first_place(log),
        )
    for failure in log.failures:
        if failure.reason.startswith("has the type"):
            hint = f"If 'type' is your own field, pass {option('field', {'type': ''})}."
            return ClefError(f"it {failure.reason}, and no other row has an answer. {hint}", *failure.row.place())
        if failure.reason.startswith("failed"):
            return ClefError(f"it {failure.reason}, and no other row has an answer.", *failure.row.place())
    problem = "a prediction needs 'answers', or 'probabilities', or a 'choice' with its 'confidence'. "
    if keys & {*LABEL_FIELDS, "questions", "state"}:
        problem += (
            "If these are labels, the files are in the wrong order: predictions come first, "
            f"and compare takes labels as {option('labels')}. "
        )
    roles = ("rows", "answers", "probabilities", "logits", "choice")
    return ClefError(problem + _fields(log, *(roles if len(log.rows) == 1 else roles[1:])), *_first_place(log))


def _values_seen(log: LogFile, names: Iterable[str]) -> str:
    sentences = []
    for name in names:
        texts = dict.fromkeys(as_text(value_at(fields, name, log.names.is_spreadsheet)[1]) for fields in log.sample)
        sentences.append(f"In the first rows, {show(name)} is {show_all(texts)}.")
    return " ".join(sentences)


def no_labels(file: LogFile) -> ClefError:
    """The error for a file that gave no labels, with the likeliest cause."""
    if file.labels or not file.rows or len(file.rows_without_label_field) < len(file.rows):
        return ClefError("nothing is left to evaluate: no prediction has a label.", file.name)
    if file.is_predictions:
        problem = f"the predictions carry no labels, and no file of labels is given. {_fields(file, 'label')}"
    elif any(key in fields for fields in file.sample for key in ("answers", "probabilities")):
        problem = "these are predictions, not labels. `clef compare` sets two runs side by side."
    else:
        problem = (
            "there are no labels. They go under 'expected', 'labels', 'gold' or 'label', or in a column that is "
            f"named after the question. {_fields(file, 'label')}"
        )
    return ClefError(problem, *_first_place(file))


def no_id(file: LogFile, row: LogRow) -> ClefError:
    """The error for a row that cannot be matched because it has no id."""
    if all(other.id is None for other in file.rows):
        problem = (
            "there is no 'id' to match it by. If the files hold the same records in the same order, pass "
            f"{option('join', 'order')}. {_fields(file, 'id')}"
        )
    else:
        problem = "it has no id, while other rows have."
        if file.is_predictions:
            problem += f" If it is a header or a summary, leave it out with {option('where')} or "
            problem += f"{option('missing', 'skip')}."
    return ClefError(problem, *row.place())


def check_confidences(log: LogFile) -> None:
    """Refuse an answer that has only a top choice."""
    for answer in log.all_answers() if any(not written.size for written in log.formats) else ():
        if not answer.format.size:
            raise ClefError(
                "the answer has neither 'probabilities' nor 'logits', and its 'choice' has no 'confidence'. "
                + _fields(log, "probabilities", "logits", "confidence"),
                *answer.row.place(answer.question),
            )


def duplicate_prediction(log: LogFile, first: LogRow, second: LogRow) -> ClefError:
    return ClefError(
        f"duplicate id; it is also on {first.unit} {first.number}. Say what sets the rows apart, or keep one of them "
        f"with {option('where')}. {_fields(log, 'repeat', 'question')}",
        *second.place(),
    )


def two_labels(first: Label, again: Label, question: str | None) -> ClefError:
    """The error for a question of one record that has two different labels."""
    earlier, later = sorted((first, again), key=lambda label: label.row.number)
    if first.row is again.row:
        return ClefError(
            f"it has two labels, {show(first.value)} and, inside the answer, {show(again.value)}. If one is the "
            f"model's answer, name the field that holds the truth with {option('field', {'label': 'NAME'})}.",
            *first.row.place(question),
        )
    where = f"{earlier.row.unit} {earlier.row.number}"
    return ClefError(f"its label is not the one that this record has on {where}.", *later.row.place())


def failed_row(failure: Failure, *, can_be_wrong: bool, missing: int = 0) -> ClefError:
    """`missing` is how many labels went unanswered in all."""
    advice = f"Pass {option('missing', 'skip')} to leave such rows out"
    if can_be_wrong:
        advice += f", or {option('missing', 'wrong')} to count them as mistakes"
    extent = f"In all, {count(missing, 'label')} went unanswered. " if missing else ""
    return ClefError(f"it {failure.reason}. {extent}{advice}.", *failure.row.place(failure.question))


def missing_prediction(
    log: LogFile, label: Label, question: str, answered: Collection[Any], labelled: Collection[RecordKey | None]
) -> ClefError:
    """The error for a label that has no answer and no failure.

    `answered` are the questions that its record does answer, and `labelled` all the records that have labels.
    """
    advice = f"Pass {option('missing', 'skip')} to leave such labels out, or {option('missing', 'wrong')}."
    if answered:
        hint = suggest(question, answered)
        problem = f"the label has no prediction; {log.name} answers {show_all(answered)} for this record.{hint}"
        return ClefError(f"{problem} {advice}", *label.row.place(question))
    predicted = {row.record for row in log.rows}
    absent = sorted(str(record) for record in labelled if record not in predicted)
    if predicted.isdisjoint(labelled):
        advice = f"No id matches at all; it has {show_all([row.id for row in log.rows[:3]])}."
    problem = f"{log.name} has no prediction for {count(len(absent), 'labelled record')}: {show_all(absent)}."
    return ClefError(f"{problem} {advice}", label.row.source)


def not_in_other_run(
    log: LogFile, answer: Answer, question: Question, other: LogFile, theirs: Question | None
) -> ClefError:
    """The error for an answer that another run lacks, or has with other options."""
    advice = f"Pass {option('missing', 'skip')} to compare only what the runs share."
    lacked = {one.row.record for one in log.all_answers()} - {one.row.record for one in other.all_answers()}
    if answer.row.record in lacked:
        records = f"{count(len(lacked), 'record')} of {log.name}: {show_all(sorted(map(str, lacked)))}"
        return ClefError(f"it lacks {records}. {advice}", other.name)
    found = "no answer" if theirs is None else f"a {theirs.type} over {show_all(theirs.options)}"
    return ClefError(
        f"there is {found}, but {log.name} has a {question.type} over {show_all(question.options)}. {advice}",
        other.name,
        f"record {show(answer.row.id or answer.row.record)}",
        *([] if answer.row.repeat is None else [f"repeat {show(answer.row.repeat)}"]),
        f"question {show(question.id)}",
    )
