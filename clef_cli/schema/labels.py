"""The labels of some rows, in every form that data sets have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from clef_cli.errors import ClefError, option, show, suggest
from clef_cli.schema.catalog import DefinitionReader, Definitions
from clef_cli.schema.fields import decoded, is_blank, loose
from clef_cli.schema.frames import ABSENT, QUESTION, Frame, Values
from clef_cli.schema.questions import NOUL_WORDS, name
from clef_cli.schema.roles import ROLES, Roles
from clef_cli.schema.targets import WRAPPERS
from clef_cli.schema.values import are_texts, as_text

ByQuestion = Mapping[Any, Any]  # the key None stands for a question that the row does not name


@dataclass
class Known:
    """What the predictions or a catalog have shown. It tells labels by question from weights by option."""

    questions: set[Any] = field(default_factory=set)
    options: set[Any] = field(default_factory=lambda: set(NOUL_WORDS))


class RowLabels(NamedTuple):
    """For each row, by question id."""

    labels: list[ByQuestion | None]  # None for a row that has no field for labels; a label may be None or blank
    definitions: list[Definitions | None] | None  # of the questions that a row lists; `labels` has the same keys
    unsaid: list[int]  # the rows that have no field for labels, not even a null one


class LabelReader:
    """Reads one file's labels."""

    def __init__(self, roles: Roles, known: Known, *, by_column: bool) -> None:
        """With `by_column`, a column that is named after a question is its label."""
        self.roles, self.known, self.by_column = roles, known, by_column
        self.omits_labels = False  # some row labels only some of the questions that it lists, and gives no nulls
        self._definitions = DefinitionReader()

    def __call__(self, frame: Frame, questions: Values | None = None, more: Values | None = None) -> RowLabels:
        """`questions` are those that flat rows name, and `more` are labels that were found inside answers."""
        definitions, forms = self._listed(frame)
        names = self.roles.names(frame, "label")
        if "label" in self.roles.chosen:
            forms = []
        elif names == ["label"] and (forms or (self.by_column and "label" in self.known.questions)):
            names = []  # the labels are inside the questions, or this is the column of a question called "label"
        else:
            check_spelling(frame, ROLES["label"])
        forms += [self._field(frame, label_name, questions) for label_name in names]
        forms += self._columns(frame, has_others=bool(forms or definitions))
        forms = forms or [more or [None] * len(frame)]
        labels = forms[0] if len(forms) == 1 else frame.each(_merged, *forms)
        if definitions and not self.omits_labels:
            pairs = zip(labels, definitions, strict=True)
            self.omits_labels = any(0 < len(given or ()) < len(listed or ()) for given, listed in pairs)
        unsaid = [index for index, row in enumerate(labels) if row is None]
        return RowLabels(frame.each(_listing, labels, definitions) if definitions else labels, definitions, unsaid)

    def _listed(self, frame: Frame) -> tuple[Values | None, list[Values]]:
        """The definitions in the rows' `questions`, and the labels inside them if there are any."""
        listed = frame.column("questions")
        if listed is None:
            return None, []
        read = frame.each(lambda value: (None, None) if value is None else self._definitions(value), listed)
        inside = [labels or None for _, labels in read]
        return [definitions for definitions, _ in read], [inside] if any(inside) else []

    def _field(self, frame: Frame, label_name: str, questions: Values | None) -> Values:
        values = frame.objects(frame.get(label_name) or [None] * len(frame))
        questions = questions or [None] * len(frame)
        if set(map(type, values)) <= {str, int, float, bool}:
            return [{question: label} for question, label in zip(questions, values, strict=True)]
        return frame.each(partial(self._by_question, label_name), values, questions, frame.has(label_name))

    def _by_question(self, label_name: str, value: Any, question: str | None, has_field: bool) -> ByQuestion | None:
        if value is None or (isinstance(value, float) and is_blank(value)):
            return {} if has_field else None
        if not isinstance(value, dict | Mapping):
            return {question: value}
        if self.known.questions.isdisjoint(value) and (
            question is not None or not WRAPPERS.isdisjoint(value) or not self.known.options.isdisjoint(value)
        ):
            return {question: value}
        if label_name == "gold" and any(type(label) is str and label.startswith("{") for label in value.values()):
            return {key: decoded(label) for key, label in value.items()}
        return value

    def _columns(self, frame: Frame, has_others: bool) -> list[Values]:
        """The labels in a family of columns, or in columns that are named after questions."""
        pattern, known = self.roles.chosen.get("label"), self.known.questions
        if pattern is not None:
            found = self.roles.questions_in(frame, ["label"], known) if QUESTION in pattern else []
        elif self.by_column and (frame.is_table or not has_others):
            check_spelling(frame, known)
            pattern, found = QUESTION, frame.among(known)
        else:
            return []
        columns = {q: values for q in found if (values := frame.about(q).get(pattern, ABSENT)) is not None}
        rows = zip(*map(frame.objects, columns.values()), strict=True)
        labels = ({q: label for q, label in zip(columns, row, strict=True) if label is not ABSENT} for row in rows)
        return [[row or None for row in labels]] if columns else []


def categories(frame: Frame, roles: Roles, known: Known) -> list[str | None] | None:
    """Each row's category. A column that is named after a question holds that question's labels instead."""
    is_question = any(loose(read) == "category" for read in frame.read)
    if is_question and "category" not in roles.named and "category" in map(loose, known.questions):
        return None
    values = roles.find(frame, "category")
    if values is None or are_texts(values):
        return values and frame.texts(values)
    return frame.each(_category, values)


def _category(value: Any) -> str | None:
    if isinstance(value, Mapping | list):
        raise ClefError(f"'category' must be a string, found {show(value)}.")
    return str(value) if isinstance(value, int | float) and not is_blank(value) else as_text(value)


def check_spelling(frame: Frame, names: Collection[Any]) -> None:
    """A row that has one of the labels' `names` in another case would otherwise lose some labels without a word."""
    for written in () if frame.is_table else frame.names:
        if isinstance(written, str) and written not in names and loose(written) in names:
            flag = f", or pass {option('field', {'label': written})}" if loose(written) in ROLES["label"] else ""
            raise ClefError(
                f"it has {show(written)} for {show(loose(written))}. Rename it{flag}.",
                *frame.place(frame.has(written).index(True)),
            )


def _merged(*forms: ByQuestion | None) -> ByQuestion | None:
    merged = None
    for form in forms:
        if merged is None or form is None:
            merged = merged if form is None else form
        elif merged.keys().isdisjoint(form):
            merged = {**merged, **form}
        else:
            given = {key: label for key, label in form.items() if not is_blank(label)}
            if twice := [key for key in given if not is_blank(merged.get(key))]:
                raise ClefError("there are two labels; give exactly one.", f"question {show(twice[0])}")
            merged = {**merged, **given}
    return merged


def _listing(labels: ByQuestion | None, definitions: Definitions | None) -> ByQuestion | None:
    """The label, or None, of each question that a row lists, in its order."""
    if definitions is None:
        return labels
    listing = dict.fromkeys(definitions)
    listing.update(labels or {})
    for key in list(listing)[len(definitions) :]:
        label = listing.pop(key)
        identifier = next(iter(definitions)) if key is None and len(definitions) == 1 else key
        if is_blank(label):
            continue
        if identifier is None:
            raise ClefError(
                f"the label {show(label)} names no question, and the row has several. Name the field that holds the "
                f"labels with {option('field', {'label': 'NAME'})}, or none with {option('field', {'label': ''})}."
            )
        identifier = name(identifier, "a question id")
        if identifier not in definitions:
            hint = suggest(identifier, definitions)
            raise ClefError(f"there is a label for {show(key)}, which is not among the row's questions.{hint}")
        listing[identifier] = label
    return listing
