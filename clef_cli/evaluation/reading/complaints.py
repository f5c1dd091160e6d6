"""Errors about a file's shape. Each lists the fields that the file has, and proposes the flags that would read it."""

from clef_cli.errors import ClefError, option, show, show_all
from clef_cli.evaluation.reading.log_sheet import Log
from clef_cli.evaluation.reading.sheets import Sheet
from clef_cli.schema.proposals import advice
from clef_cli.schema.roles import ROLES


def no_answers(log: Log) -> ClefError:
    names = log.sample.names
    if not log.sample.rows:
        return ClefError("there are no predictions. Did the step that writes them fail?", log.name)
    if not log.ids:
        return ClefError(f"no prediction is left by {option('where')}. {_values_seen(log)}", log.name)
    if "questions" in names and names & {"input_ids", "hidden"}:
        problem = (
            "this is a record, not a prediction. `clef score` turns records into predictions; "
            "or the files are in the wrong order: predictions come first, then labels."
        )
    elif log.answers.reasons:
        row, reason = min(log.answers.reasons.items())
        own_type = (
            f" If 'type' is your own field, pass {option('field', {'type': ''})}." if "type" in reason[:12] else ""
        )
        return ClefError(f"it {reason}, and no other row has an answer either.{own_type}", *log.place(row))
    else:
        problem = "a prediction needs 'answers', or 'probabilities', or a 'choice' with its 'confidence'. "
        if names & {*ROLES["label"], "questions", "state"}:
            problem += (
                "If these are labels, the files are in the wrong order: predictions come first, "
                f"and compare takes labels as {option('labels')}. "
            )
        problem += _advice(log, "answers")
    return ClefError(problem, *log.place(0))


def no_labels(sheet: Sheet) -> ClefError:
    if sheet.entries.size or not sheet.ids or len(sheet.unsaid) < len(sheet.ids):
        return ClefError("nothing is left to evaluate: no prediction has a label.", sheet.name)
    if not sheet.carries_answers and sheet.sample.names & {"answers", "probabilities"}:
        problem = "these are predictions, not labels. `clef compare` sets two runs side by side."
    elif sheet.carries_answers:
        problem = f"the predictions carry no labels, and no file of labels is given. {_advice(sheet, 'label')}"
    else:
        problem = (
            "there are no labels. They go under 'expected', 'labels', 'gold' or 'label', or in a column that is "
            f"named after the question. {_advice(sheet, 'label')}"
        )
    return ClefError(problem, *sheet.place(0))


def no_id(sheet: Sheet, row: int) -> ClefError:
    if any(sheet.ids):
        way_out = (
            f" If it is a header or a summary, leave it out with {option('where')} or {option('missing', 'skip')}."
        )
        problem = f"it has no id, while other rows have.{way_out if sheet.carries_answers else ''}"
    else:
        problem = (
            "there is no 'id' to match it by. If the files hold the same records in the same order, pass "
            f"{option('join', 'order')}. {_advice(sheet, 'id')}"
        )
    return ClefError(problem, *sheet.place(row))


def no_confidence(log: Log) -> str:
    return "the answer has neither 'probabilities' nor 'logits', and its 'choice' has no 'confidence'. " + _advice(
        log, "answers"
    )


def duplicate_prediction(log: Log, first: int, second: int) -> ClefError:
    first, second = sorted((first, second))
    return ClefError(
        f"duplicate id; it is also on {log.unit} {log.rows.get('number')[first]}. Say what sets the rows apart with "
        f"{option('field', {'repeat': 'NAME'})} or {option('field', {'question': 'NAME'})}, or keep one with "
        f"{option('where')}. {_advice(log, 'repeat')}",
        *log.place(second),
    )


def failed_row(log: Log, row: int, more: str = "", *, may_be_wrong: bool = True) -> ClefError:
    reason = log.answers.reasons.get(row, "has no answer")
    wrong = f", or {option('missing', 'wrong')} to count them as mistakes" if may_be_wrong else ""
    return ClefError(
        f"it {reason}. {more}Pass {option('missing', 'skip')} to leave such rows out{wrong}.", *log.place(row)
    )


def _advice(sheet: Sheet, need: str) -> str:
    return advice(sheet.sample, sheet.roles, need, sheet.known.options, is_log=sheet.carries_answers)


def _values_seen(log: Log) -> str:
    sample = log.sample
    seen = {name: dict.fromkeys(sample.texts(sample.get(name) or [])) for name in log.reading.conditions}
    return " ".join(f"In the first rows, {show(name)} is {show_all(texts)}." for name, texts in seen.items() if texts)
