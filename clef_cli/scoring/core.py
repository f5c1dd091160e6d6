"""Checked records to logits. Everything else in `scoring` wraps this."""

from collections.abc import Hashable, Sequence

import numpy as np

from clef_cli.checkpoint.model import Model
from clef_cli.files.arrays import Matrix
from clef_cli.forward.inputs import Floats, Inputs, Ints, ParallelMap, Tap, run_in_sequence, split_rows, untapped
from clef_cli.scoring.records import Record

OVERFLOW = "the logits overflow float32: the states, the lm_head's rows or the weights are too large."


def logits(
    model: Model, records: Sequence[Record], parallel_map: ParallelMap = run_in_sequence, tap: Tap = untapped
) -> list[Floats]:
    """Each record's logits [O], from one pass of the head. An array that cannot be read raises `ClefError`."""
    order = sorted(range(len(records)), key=lambda i: _shape(records[i]))  # so that like records can share work
    lexical: dict[Hashable, Floats] = {None: np.empty((0, model.hidden_size), np.float32)}
    batch = []
    for record in (records[i] for i in order):
        key = _lexical_key(record)
        if key not in lexical and record.lexical is not None:  # records of one schema share the array
            lexical[key] = record.lexical.load()
        counts = np.array([len(question.options) for question in record.questions])
        types = type_numbers(model, record)
        batch.append(Inputs(record.hidden, types, record.question_spans, record.option_spans, counts, lexical[key]))
    found = split_rows(model.head(batch, parallel_map, tap), np.array([len(inputs.option_spans) for inputs in batch]))
    return [found[place] for place in np.argsort(order).tolist()]


def type_numbers(model: Model, record: Record) -> Ints:
    """Each question's row [Q] in the head's type_embedding."""
    return np.array([model.architecture.type_names.index(question.type) for question in record.questions])


def _shape(record: Record) -> tuple[int, int, int]:
    """A record's numbers of questions, options and tokens."""
    return len(record.questions), len(record.option_spans), record.hidden.rows


def _lexical_key(record: Record) -> Hashable:
    """What records with equal lexical arrays have in common: a file, or values, or rows of the lm_head."""
    if not isinstance(record.lexical, Matrix):
        return record.lexical
    source = record.lexical.source
    return (source.dtype, source.tobytes()) if isinstance(source, np.ndarray) else record.lexical.name
