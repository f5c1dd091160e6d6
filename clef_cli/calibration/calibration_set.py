"""The labelled answers that a calibration is fitted to: which are independent, and which fold each belongs to.

Records are copies if their text, or its hash, is equal. Equal predictions show nothing, since rounding makes ties.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clef_cli.errors import ClefError, count, option, show
from clef_cli.evaluation.answer_stats import top_options
from clef_cli.ragged import Bools, Doubles, Ints
from clef_cli.schema.answers import Answers, Column

FOLDS = 5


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
    """The columns that identify a record's text: the text itself, and its hash."""
    found = answers.columns.get("state"), answers.hashes.get("state_hash")
    return [column for column in found if column is not None]


@dataclass(frozen=True)
class CalibrationSet:
    """N counts the answers, O their options and Q their questions' ids."""

    answers: Answers
    targets: Doubles  # [O]
    names: list[str]  # [Q], the ids of the labelled questions
    question: Ints  # [N], into the names
    independent: Bools  # [N], the first answer to its question among a record's repeats and copies
    fold: Ints  # [N], the same for a record, its repeats and its copies
    copies: int  # of records

    @classmethod
    def of(cls, answers: Answers, targets: Doubles, seed: int) -> "CalibrationSet":
        """Number the questions, mark the independent answers, and deal the records into folds.

        A record and its copies go into the same fold.
        """
        ids, id_of = answers.catalog.ids
        labelled, question = np.unique(id_of[answers.question], return_inverse=True)
        original = originals(answers)
        distinct, record = np.unique(original[answers.record], return_inverse=True)  # copies are one record here
        independent = np.zeros(len(answers), bool)
        independent[np.unique(record * len(labelled) + question, return_index=True)[1]] = True
        fold = np.random.default_rng(seed).permutation(len(distinct)) % FOLDS
        copies = len(np.unique(answers.record)) - len(distinct)
        return cls(answers, targets, [ids[i] for i in labelled.tolist()], question, independent, fold[record], copies)

    @cached_property
    def type(self) -> Ints:
        """Each answer's type [N], as its place in `TYPES`."""
        return self.answers.catalog.types[self.answers.question].astype(np.int64)

    @cached_property
    def label(self) -> Ints:
        """The option that each label prefers [N], as its place in `catalog.options`; -1 where several tie."""
        layout = self.answers.layout
        best = top_options(layout, self.targets)
        return np.where(layout.sum(best) == 1, layout.max(np.where(best, self.answers.option_codes(), -1)), -1)

    def count(self, kept: Bools) -> Ints:
        """How many [Q] of some answers each question has."""
        return np.bincount(self.question[kept], minlength=len(self.names))

    def varies(self, values: Ints) -> Bools:
        """The questions [Q] whose answers differ in a value [N]."""
        any_one = np.zeros(len(self.names), values.dtype)
        any_one[self.question] = values
        found: Bools = self.count(values != any_one[self.question]) > 0
        return found
