"""Reading training labels, for the baselines that learn from them."""

from collections import defaultdict

import numpy as np

from clef_cli.errors import ClefError, show
from clef_cli.evaluation.answers import Answers
from clef_cli.evaluation.reading.growing import distinct
from clef_cli.evaluation.reading.numbering import UNNAMED
from clef_cli.evaluation.reading.reading_settings import Reading, Wanted
from clef_cli.evaluation.reading.sheets import Sheet
from clef_cli.files.rows import Source
from clef_cli.schema.catalog import Definition
from clef_cli.schema.labels import Known
from clef_cli.schema.questions import Question
from clef_cli.schema.targets import resolver


def training_sums(answers: Answers, train: Source, reading: Reading) -> dict[tuple[str | None, int], list[float]]:
    """The sum of the training targets, by category and evaluated question."""
    questions, ids = answers.catalog.questions, answers.catalog.ids[0]
    sheet = Sheet(train, "training labels", reading, Known(set(ids), set(answers.catalog.options[0])), Wanted())
    sheet.read()
    if not sheet.has_labels:
        raise ClefError("there are no labels to average.", sheet.name)
    # Each list ends in what -1 stands for.
    identifiers = [*sheet.entries.values("question"), ids[0] if len(ids) == 1 else UNNAMED]
    definitions, categories = [*sheet.entries.values("definition"), None], [*sheet.rows.values("category"), None]
    labels = [*sheet.labels(), None]
    row, question, definition, label = map(sheet.entries.get, ("row", "question", "definition", "label"))
    category = sheet.rows.get("category")[row]
    evaluated = _Evaluated(questions)

    sums: dict[tuple[str | None, int], list[float]] = {}
    firsts, members = distinct(distinct(category, question, definition)[1], label)
    for first, times in zip(firsts, np.bincount(members).tolist(), strict=True):
        identifier = identifiers[question[first]]
        defined = reading.definition(identifier, definitions[definition[first]])
        try:
            number = None if label[first] < 0 else evaluated.find(identifier, defined)
            target = None if number is None else resolver(questions[number], defined.levels)(labels[label[first]])
        except ClefError as error:
            raise error.at(*sheet.place(row[first]), f"question {show(identifier)}") from None
        if number is not None and target is not None:
            total = sums.setdefault((categories[category[first]], number), [0.0] * len(questions[number].options))
            for place, weight in [(target, 1.0)] if isinstance(target, int) else target.items():
                total[place] += weight * times
    return sums


class _Evaluated:
    """Finds the evaluated question that a training label belongs to."""

    def __init__(self, questions: list[Question]) -> None:
        self._numbers: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for number, (identifier, type_, options) in enumerate(questions):
            for key in ((None, None), (type_, None), (type_, frozenset(options))):
                self._numbers[identifier, *key].append(number)

    def find(self, identifier: str, definition: Definition) -> int | None:
        numbers = self._numbers[identifier, definition.type, definition.options and frozenset(definition.options)]
        if len(numbers) > 1:
            raise ClefError("it is asked with several sets of options, so training rows must give its 'criteria'.")
        return numbers[0] if numbers else None
