"""Reading training labels, for the baseline that learns from them."""

from collections import defaultdict
from itertools import chain

from clef_cli.errors import ClefError
from clef_cli.files.sources import Source
from clef_cli.logs.identity import UNNAMED
from clef_cli.logs.labels import KnownNames
from clef_cli.logs.log_rows import LogSource
from clef_cli.logs.reader import read_labels
from clef_cli.logs.settings import OwnFields, ReadSettings
from clef_cli.logs.targets import target_resolver
from clef_cli.schema.answers import Catalog
from clef_cli.schema.catalog import UNDEFINED, Definition
from clef_cli.schema.questions import Question


def training_sums(catalog: Catalog, train: Source, settings: ReadSettings) -> dict[tuple[str | None, int], list[float]]:
    """The sum of the training targets, by category and by the number of the evaluated question."""
    questions, ids = catalog.questions, catalog.ids[0]
    known = KnownNames(set(ids), set(catalog.options[0]))
    file = read_labels(LogSource(train, "training labels", settings.given_names), settings, known, OwnFields())
    if not file.has_labels:
        raise ClefError("there are no labels to average.", file.name)
    defined = settings.catalog.definitions if settings.catalog else {}
    evaluated = _EvaluatedQuestions(questions)

    sums: dict[tuple[str | None, int], list[float]] = {}
    for question, label in chain.from_iterable(map(dict.items, file.labels)):
        identifier = question or (ids[0] if len(ids) == 1 else UNNAMED)
        definition = defined.get(identifier, UNDEFINED) if label.definition is UNDEFINED else label.definition
        try:
            number = None if label.value is None else evaluated.find(identifier, definition)
            if number is None:
                continue
            target = target_resolver(questions[number], definition.levels).target(label.value)
        except ClefError as error:
            raise error.at(*label.row.place(identifier)) from None
        if target is not None:
            total = sums.setdefault((label.row.category, number), [0.0] * len(questions[number].options))
            for place, weight in [(target, 1.0)] if isinstance(target, int) else target.items():
                total[place] += weight
    return sums


class _EvaluatedQuestions:
    """Finds the evaluated question that a training label belongs to, from as much as its definition says."""

    def __init__(self, questions: list[Question]) -> None:
        self._numbers: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for number, (identifier, type_, options) in enumerate(questions):
            for said in ((None, None), (type_, None), (type_, frozenset(options))):
                self._numbers[identifier, *said].append(number)

    def find(self, identifier: str, definition: Definition) -> int | None:
        numbers = self._numbers[identifier, definition.type, definition.options and frozenset(definition.options)]
        if len(numbers) > 1:
            raise ClefError("it is asked with several sets of options, so training rows must give its 'criteria'.")
        return numbers[0] if numbers else None
