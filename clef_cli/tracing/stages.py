"""One record's stages, taken from the forward pass that `score` uses."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.checkpoint.model import Model
from clef_cli.forward.inputs import Floats
from clef_cli.scoring import core
from clef_cli.scoring.records import Record

Stages = dict[str, NDArray[Any]]  # by name, in the order in which they are computed
Subject = tuple[str | None, str | None]  # a question's id, and an option's

INTEGER_STAGES = ("input_ids", "question_spans", "option_spans", "types")

# What a stage has a row for, by the first part of its name.
_ROWS = {
    "token": ("input_ids", "hidden", "hidden_norm", "memory_projection", "input_proj"),
    "question": ("question_spans", "types", "question_means", "fields", "layers", "field_norm"),
    "sequence": ("input_norm", "blocks", "final_norm"),  # the compact head's type, options and summary
}


@np.errstate(all="ignore")
def record_stages(model: Model, record: Record) -> Stages:
    """A record's inputs and all the head's intermediate values, by stage."""
    integers = record.token_ids, record.question_spans, record.option_spans, core.type_numbers(model, record)
    pairs = zip(INTEGER_STAGES, integers, strict=True)
    stages: Stages = {name: values.astype(np.int32) for name, values in pairs if values is not None}
    stages["hidden"] = record.hidden.load()
    blocks: dict[str, list[Floats]] = defaultdict(list)

    def tap(name: str, values: Floats) -> Floats:
        blocks[name].append(values.copy())
        return values

    core.logits(model, [record], tap=tap)
    return stages | {name: np.concatenate(blocks.pop(name)) for name in list(blocks)}


def subject_of_row(record: Record, stage: str, row: int) -> Subject:
    """The question and the option that a row of a stage belongs to, as far as it has any."""
    questions: list[Subject] = [(question.id, None) for question in record.questions]
    options: list[Subject] = [(question.id, option) for question in record.questions for option in question.options]
    start = stage.partition(".")[0]
    if start in _ROWS["token"]:
        spans = zip([*record.question_spans, *record.option_spans], questions + options, strict=True)
        return next((subject for (first, end), subject in spans if first <= row < end), (None, None))
    if start in _ROWS["sequence"]:
        sequence = [(one.id, option) for one in record.questions for option in (None, *one.options, None)]
        return sequence[row]
    return (questions if start in _ROWS["question"] else options)[row]
