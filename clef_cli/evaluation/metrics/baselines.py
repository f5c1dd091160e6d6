"""Guessers that a model has to beat."""

from dataclasses import replace

import numpy as np

from clef_cli.evaluation.answers import Answers, Categories
from clef_cli.evaluation.reading.training import training_sums
from clef_cli.files.rows import Source
from clef_cli.ragged import Doubles, Ragged
from clef_cli.schema.labels import LabelReader


def random_guess(answers: Answers) -> Answers:
    return _guessing(answers, answers.layout.spread(1 / answers.layout.counts))


def average_answer(answers: Answers, categories: Categories, train: Source, reader: LabelReader) -> Answers:
    """The mean training target of the same category, question and options; uniform where there is none."""
    sums = training_sums(answers, train, reader)
    names, size = [*categories.names, None], len(answers.catalog.questions)
    keys, member = np.unique(categories.of_record[answers.record] * size + answers.question, return_inverse=True)
    category, question = np.divmod(keys, size)
    layout = Ragged(answers.catalog.option_counts[question])
    weights = np.concatenate(
        [
            sums.get((names[c], q)) or [1.0] * options
            for c, q, options in zip(category.tolist(), question.tolist(), layout.counts.tolist(), strict=True)
        ]
    )
    return _guessing(answers, (weights / layout.spread(layout.sum(weights)))[layout.options_of(member)])


def _guessing(answers: Answers, probabilities: Doubles) -> Answers:
    return replace(answers, probabilities=probabilities, abstained=None)
