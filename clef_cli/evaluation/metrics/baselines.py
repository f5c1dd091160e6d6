"""Guessers that a model has to beat."""

import numpy as np

from clef_cli.evaluation.metrics.groups import sum_by
from clef_cli.files.sources import Source
from clef_cli.logs.settings import ReadSettings
from clef_cli.logs.training import training_sums
from clef_cli.ragged import Bools, Doubles, Ragged
from clef_cli.schema.answers import Answers, Categories


def random_guess(answers: Answers) -> Answers:
    return _guessing(answers, np.ones(answers.layout.size))


def commonest_label(answers: Answers, best: Bools) -> Answers:
    """How often each option [O] is the label of the same question, so the commonest one is always on top."""
    catalog = Ragged(answers.catalog.option_counts)
    options = catalog.options_of(answers.question)
    return _guessing(answers, sum_by(options, best, catalog.size)[options])


def average_answer(answers: Answers, categories: Categories, train: Source, reading: ReadSettings) -> Answers:
    """The mean training target of the same category, question and options; uniform where there is none."""
    sums = training_sums(answers.catalog, train, reading)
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
    return _guessing(answers, weights[layout.options_of(member)])


def _guessing(answers: Answers, weights: Doubles) -> Answers:
    """Answers to the same questions, in proportion to `weights` [O], with nothing else of the run's own."""
    layout = answers.layout
    return Answers(
        name=answers.name,
        origins=[],
        record_ids=answers.record_ids,
        catalog=answers.catalog,
        record=answers.record,
        question=answers.question,
        probabilities=weights / layout.spread(layout.sum(weights)),
        logits=np.full(layout.size, np.nan),
        abstained=None,
    )
