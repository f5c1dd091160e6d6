"""Finding the records that are copies of others under another id. A copy is no new evidence.

Records are copies if their text, or its hash, is equal. Equal predictions show nothing, since rounding makes ties.
"""

import numpy as np

from clef_cli.errors import ClefError, count, option, show
from clef_cli.ragged import Bools, Ints
from clef_cli.schema.answers import Answers, Column


def originals(answers: Answers) -> Ints:
    """For each record [R], the first of its copies, which may be itself."""
    original = np.arange(len(answers.record_ids))
    # The labels' texts and the predictions' hashes each link records, so a copy of a copy takes another pass.
    while True:
        before = original.copy()
        for column in _states(answers):
            known = column.of >= 0
            state, record = column.of[known], answers.record[known]
            first_of_state = np.full(len(column.values), len(original))
            np.minimum.at(first_of_state, state, original[record])
            np.minimum.at(original, record, first_of_state[state])
        original = original[original]
        if np.array_equal(original, before):
            return original


def check_copies_can_be_found(answers: Answers, failed: Bools) -> None:
    """Refuse records of which nothing says whether they are copies. A failed answer cannot flatter a guarantee."""
    unknown = np.zeros(len(answers.record_ids), bool)
    unknown[answers.record[~failed]] = True
    for column in _states(answers):
        unknown[answers.record[column.of >= 0]] = False
    if unknown.any():
        example = show(answers.record_ids[int(unknown.argmax())])
        raise ClefError(
            f"a guarantee counts copies of a record once, but there is no text or 'state_hash' to find them by for "
            f"{count(int(unknown.sum()), 'record')}, such as {example}. Name the field that holds the text with "
            f"{option('field', {'state': 'NAME'})}, or pass {option('distinct', True)} if no record is a copy.",
            answers.name,
        )


def _states(answers: Answers) -> list[Column]:
    found = answers.columns.get("state"), answers.hashes.get("state_hash")
    return [column for column in found if column is not None]
