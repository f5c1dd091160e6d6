"""Guessers that a model has to beat."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from clef_cli.errors import ClefError, at, show
from clef_cli.evaluation.answers import Answers
from clef_cli.evaluation.groups import Categories
from clef_cli.files.jsonl import Source, read_rows, source_name
from clef_cli.schema.labels import Definition, LabelReader
from clef_cli.schema.ragged import Doubles, Ragged
from clef_cli.schema.targets import Resolver


def random_guess(answers: Answers) -> Answers:
    return _guessing(answers, answers.layout.spread(1 / answers.layout.counts))


def average_answer(answers: Answers, categories: Categories, train: Source, reader: LabelReader) -> Answers:
    """The mean training target of the same category, question and options; uniform where there is none."""
    sums = _training_sums(answers, train, reader)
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


def _training_sums(answers: Answers, train: Source, reader: LabelReader) -> dict[tuple[str | None, int], list[float]]:
    """The sum of the training targets, by category and evaluated question."""
    questions = answers.catalog.questions
    by_id, by_options = defaultdict(list), defaultdict(list)
    for number, question in enumerate(questions):
        by_id[question.id].append(number)
        by_options[question.id, question.type, frozenset(question.options)].append(number)
    resolvers: dict[tuple[str, Definition], tuple[int, Resolver] | None] = {}

    def evaluated(identifier: str, definition: Definition) -> tuple[int, Resolver] | None:
        if (identifier, definition) not in resolvers:
            if definition.type and definition.options:
                numbers = by_options[identifier, definition.type, frozenset(definition.options)]
            else:
                numbers = [number for number in by_id[identifier] if definition.type in (None, questions[number].type)]
            if len(numbers) > 1:
                raise ClefError("it is asked with several sets of options, so training rows must give its 'criteria'.")
            resolvers[identifier, definition] = (
                (numbers[0], Resolver(questions[numbers[0]], definition.levels)) if numbers else None
            )
        return resolvers[identifier, definition]

    sums: dict[tuple[str | None, int], list[float]] = {}
    labels = 0
    for row in read_rows(train, "training labels"):
        with at(*row.place):
            labelled = reader(row.fields())
            labels += len(labelled.labels)
            for identifier, label in labelled.labels.items():
                try:
                    if found := evaluated(identifier, labelled.definitions[identifier]):
                        number, resolve = found
                        total = sums.setdefault((labelled.category, number), [0.0] * len(resolve.question.options))
                        target = resolve(label)
                        for option, weight in [(target, 1.0)] if isinstance(target, int) else target.items():
                            total[option] += weight
                except ClefError as error:
                    raise error.at(f"question {show(identifier)}") from None
    if not labels:
        raise ClefError("there are no labels to average.", source_name(train, "training labels"))
    return sums
