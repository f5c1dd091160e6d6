"""Reading training labels, for the average-answer baseline."""

from collections import defaultdict

from clef_cli.errors import ClefError, at, show
from clef_cli.evaluation.answers import Answers
from clef_cli.evaluation.reading.loader import Reading
from clef_cli.files.rows import Source, read_rows, source_name
from clef_cli.schema.labels import Definition, LabelReader
from clef_cli.schema.targets import Resolver


def training_sums(
    answers: Answers, train: Source, reading: Reading | LabelReader
) -> dict[tuple[str | None, int], list[float]]:
    """The sum of the training targets, by category and evaluated question."""
    reader = reading.label_reader() if isinstance(reading, Reading) else reading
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
