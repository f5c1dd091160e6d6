"""One row to its labels, in every form that data sets have. `targets` says what a label means."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from clef_cli.errors import ClefError, option, show, suggest
from clef_cli.logs.log_rows import LogRow
from clef_cli.logs.names import FieldNames, Named
from clef_cli.logs.values import as_number, as_object, as_text
from clef_cli.schema.catalog import UNDEFINED, Definition, DefinitionReader
from clef_cli.schema.fields import is_blank
from clef_cli.schema.questions import NOUL_WORDS, name

ByQuestion = Mapping[Any, Any]  # the key None stands for a question that the row does not name

_WRAPPERS = frozenset(("probabilities", "label", "noul"))  # the keys under which an object may hold one label


@dataclass(slots=True, eq=False)
class Label:
    """What a row says about one question. It may only list the question, or give it an empty label."""

    row: LogRow
    value: Any  # as it is written
    is_given: bool
    definition: Definition


RowLabels = dict[str | None, Label]  # by question id; None if the row names no question


@dataclass
class KnownNames:
    """The ids that the predictions or a catalog have shown. They tell labels by question from weights by option."""

    questions: set[Any] = field(default_factory=set)
    options: set[Any] = field(default_factory=lambda: set(NOUL_WORDS))


class LabelReader:
    """Reads the labels of one file.

    Attributes:
        labels_read: How many labels have been given so far.
        listed_only: The questions that rows have defined and left unlabelled.
        omits_labels: Whether some row has labelled only some of the questions that it lists, without nulls.
    """

    def __init__(self, names: FieldNames, known: KnownNames) -> None:
        self._names, self._known = names, known
        self._read_definitions = DefinitionReader()
        self.labels_read = 0
        self.listed_only: list[tuple[str | None, Label]] = []
        self.omits_labels = False

    def read_row(self, named: Named, row: LogRow) -> tuple[RowLabels, bool]:
        """A row's labels, and whether it has any field for labels, even a null one."""
        definitions: Mapping[Any, Definition] | None = None
        inside_questions = None
        if "questions" in named and not is_blank(named["questions"]):
            definitions, inside_questions = self._read_definitions(named["questions"])
        label_fields = named.get("label", {})
        if "label" in self._names.given and self._names.is_given("label"):
            inside_questions = None
        elif inside_questions and "label" in label_fields:
            label_fields = {}  # beside labels inside the questions, a field called `label` is the user's own
        if label_fields and "truth" in named:
            _check_no_other_truth(named)

        values: ByQuestion | None = inside_questions or None
        for value in label_fields.values():
            values = _merged(values, self._by_question(value, row.question))
        if "label_columns" in named:
            columns = {question: self._one_label(value) for question, value in named["label_columns"].items()}
            values = _merged(values, columns)

        given = values or {}
        if definitions is None:
            given = {_question_id(key): value for key, value in given.items()}
            definitions = dict.fromkeys(given, UNDEFINED)
        else:
            self.omits_labels |= 0 < len(given) < len(definitions)
            given = _of_listed_questions(given, definitions)
        labels: RowLabels = {}
        for question, definition in definitions.items():
            value = given.get(question)
            label = labels[question] = Label(row, value, not is_blank(value), definition)
            if label.is_given:
                self.labels_read += 1
            elif definition is not UNDEFINED:
                self.listed_only.append((question, label))
        return labels, values is not None

    def read_answer(self, answer: Named, row: LogRow) -> list[Label]:
        """The labels that stand inside an answer."""
        if "truth" in answer:
            _check_no_other_truth(answer)
        values = [self._one_label(value) for value in answer["label"].values()]
        labels = [Label(row, value, not is_blank(value), UNDEFINED) for value in values]
        self.labels_read += sum(label.is_given for label in labels)
        return labels

    def _by_question(self, value: Any, question: str | None) -> ByQuestion:
        """A label field holds one label, or an object of labels by question. An object's keys tell which it is."""
        value = as_object(value, self._names.is_spreadsheet)
        if type(value) is not dict and not isinstance(value, Mapping):
            is_null = value is None or (isinstance(value, float) and is_blank(value))
            return {} if is_null else {question: value}
        if not self._known.questions.isdisjoint(value):
            return value
        is_one_label = not _WRAPPERS.isdisjoint(value) or not self._known.options.isdisjoint(value)
        return {question: self._one_label(value)} if is_one_label or question is not None else value

    def _one_label(self, label: Any) -> Any:
        """Weights that a spreadsheet has in a column for each option are text, like all its cells."""
        label = as_object(label, self._names.is_spreadsheet)
        if (
            not self._names.is_spreadsheet
            or not isinstance(label, dict)
            or "label" in label
            or "probabilities" in label
        ):
            return label
        return {
            key: as_number(one, "label", is_cell=True) if isinstance(one, str) else one for key, one in label.items()
        }


def _question_id(key: Any) -> str | None:
    return None if key is None else name(key, "a question id")


def _check_no_other_truth(named: Named) -> None:
    """Many tools call the model's answer `label`, and keep the truth under a name such as `true_label`."""
    label = named["label"]["label"]
    for other, truth in named["truth"].items():
        if as_text(truth) != as_text(label):
            raise ClefError(
                f"its 'label' is {show(label)}, but its {show(other)} is {show(truth)}. If 'label' is the model's "
                f"answer, pass {option('field', {'label': other})}. If it is the truth, say so by naming it."
            )


def _merged(labels: ByQuestion | None, more: ByQuestion) -> ByQuestion:
    """The labels of two fields of one row, which may not both label a question."""
    if labels is None:
        return more
    if labels.keys().isdisjoint(more):
        return {**labels, **more}
    merged = dict(labels)
    for question, value in more.items():
        if is_blank(merged.get(question)):
            merged[question] = value
        elif not is_blank(value):
            raise ClefError("there are two labels; give exactly one.", f"question {show(question)}")
    return merged


def _of_listed_questions(values: ByQuestion, definitions: Mapping[str, Definition]) -> ByQuestion:
    """The labels of a row that lists its questions, each of which must be for one of them."""
    if values.keys() <= definitions.keys():
        return values
    listed: ByQuestion = {}
    for key, value in values.items():
        if is_blank(value) and key not in definitions:
            continue
        if key is None and len(definitions) != 1:
            raise ClefError(
                f"the label {show(value)} names no question, and the row has several. Name the field that holds the "
                f"labels with {option('field', {'label': 'NAME'})}, or none with {option('field', {'label': ''})}."
            )
        question = next(iter(definitions)) if key is None else name(key, "a question id")
        if question not in definitions:
            hint = suggest(question, definitions)
            raise ClefError(f"there is a label for {show(key)}, which is not among the row's questions.{hint}")
        listed = _merged(listed, {question: value})
    return listed
