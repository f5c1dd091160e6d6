"""The ways to group answers, each declared once. JSON keys, gate scopes, tables and `--by` all derive from them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clef_cli.errors import ClefError, show
from clef_cli.ragged import Bools, Doubles, Ints, Ragged, renumber
from clef_cli.schema.answers import Answers, Categories, Column
from clef_cli.schema.questions import TYPES

NO_VALUE = "(none)"  # the group of the answers that lack a category or a field
FIELD_PREFIX = "field/"


class Cells(NamedTuple):
    """Groups split further by a key, such as a bin or a record. Only the C cells that have a member exist."""

    of: Ints  # [N]
    group: Ints  # [C], ascending
    key: Ints  # [C]
    groups: int

    def sum(self, values: NDArray[Any]) -> Doubles:
        """Sum the members' values [N] within each cell [C]."""
        return sum_by(self.of, values, len(self.group))

    def sum_groups(self, values: NDArray[Any]) -> Doubles:
        """Sum the cells' values [C] within each group [G]."""
        return sum_by(self.group, values, self.groups)


@dataclass(frozen=True)
class Groups:
    """G groups of N members. The members are answers, or in the groups by option, answers' options."""

    names: list[str]  # [G]
    of: Ints  # [N]
    record: Ints  # [N]
    listed: Bools | None = None  # [G], those that a report lists; None for all
    parents: list[str] | None = None  # [G], the question that each option belongs to

    def __len__(self) -> int:
        return len(self.names)

    def sum(self, values: NDArray[Any]) -> Doubles:
        """Sum the members' values [N] within each group [G]."""
        return sum_by(self.of, values, len(self))

    def max(self, values: Doubles) -> Doubles:
        """The largest of the members' values [N] in each group [G]; NaN if any of them is NaN."""
        largest = np.full(len(self), -np.inf)
        np.maximum.at(largest, self.of, values)
        return largest

    def contains_any(self, kept: Bools) -> Bools:
        """Which groups [G] contain at least one of the `kept` members [N]."""
        return self.sum(kept) > 0

    def split(self, key: Ints, rows: Ints | slice = slice(None)) -> Cells:
        """Split each group further by a key for each member, or for each of the members in `rows`."""
        keys = int(key.max(initial=0)) + 1
        present, of = renumber(self.of[rows] * keys + key)
        return Cells(of, present // keys, present % keys, len(self))

    @cached_property
    def by_record(self) -> Cells:
        """The groups split by record, for statistics that treat the answers of one record as related."""
        return self.split(self.record)


def sum_by(group: Ints, values: NDArray[Any], groups: int) -> Doubles:
    """Sum `values` by their `group` number. The result has at least `groups` entries."""
    if groups == 1:  # NumPy's pairwise sum loses fewer digits than bincount's running one
        return np.array([values.sum(dtype=np.float64)])
    return np.bincount(group, values, groups).astype(np.float64, copy=False)  # it gives integers for no values


@dataclass(frozen=True)
class Grouping:
    """One way to group answers: how to split them, and where the groups appear in a report and in a gate."""

    name: str
    path: tuple[str, ...]  # where a report keeps its groups
    scope: str  # what a gate's scope starts with
    title: str
    split: Callable[["Groupings"], Groups]
    one_question: bool = False  # no group mixes questions

    def put(self, report: dict[str, Any], groups: Groups, entries: list[Any]) -> None:
        """Put each listed group's entry [G] in its place in a report."""
        *outer, key = self.path
        for part in outer:
            report = report.setdefault(part, {})
        listed = [True] * len(groups) if groups.listed is None else groups.listed.tolist()
        if self is OVERALL:
            report[key] = entries[0]
        elif groups.parents is None:
            report[key] = dict(compress(zip(groups.names, entries, strict=True), listed))
        else:
            table = report[key] = {}
            for parent, name, entry in compress(zip(groups.parents, groups.names, entries, strict=True), listed):
                table.setdefault(parent, {})[name] = entry

    def get(self, report: Any) -> Iterable[tuple[str, Any]]:
        """What `put` left in a report, with each group's name; an option's name is QUESTION/OPTION."""
        for part in self.path:
            report = report.get(part, {})
        if self is OPTION:
            return ((f"{parent}/{name}", entry) for parent, table in report.items() for name, entry in table.items())
        return [(self.name, report)] if self is OVERALL else report.items()


class Groupings:
    """Some answers' `Groups` by the name of their grouping, each made when it is first asked for."""

    def __init__(self, answers: Answers, categories: Categories | None) -> None:
        self.answers = answers
        self.categories = categories or Categories([], np.full(len(answers.record_ids), -1))
        self.record = answers.record
        self._made: dict[str, Groups] = {}

    def __getitem__(self, name: str) -> Groups:
        if name not in self._made:
            self._made[name] = grouping(name).split(self)
        return self._made[name]

    @property
    def category(self) -> Column:
        """Each answer's category, as a column."""
        return Column(self.categories.names, self.categories.of_record[self.answers.record])

    @cached_property
    def options(self) -> "OptionGroups":
        """Number the distinct pairs of question id and option, since one id may come with several sets of options."""
        catalog = self.answers.catalog
        (ids, id_of), (options, option_of) = catalog.ids, catalog.options
        keys = Ragged(catalog.option_counts).spread(id_of) * len(options) + option_of
        _, first, place = np.unique(keys, return_index=True, return_inverse=True)
        order = np.argsort(first)  # as the catalog lists them, so that a score's levels are in order
        question, option = np.divmod(keys[first[order]], len(options))
        return OptionGroups(_names_at(ids, question), _names_at(options, option), np.argsort(order)[place])


class OptionGroups(NamedTuple):
    """A group for each option of each question id."""

    questions: list[str]  # [G]
    names: list[str]  # [G]
    of_catalog: Ints  # the group of each option of each of the catalog's questions


def _overall(source: Groupings) -> Groups:
    return Groups(["overall"], np.zeros_like(source.record), source.record)


def _by_type(source: Groupings) -> Groups:
    present, of = renumber(source.answers.catalog.types.astype(np.int64)[source.answers.question])
    return Groups(_names_at(list(TYPES), present), of, source.record)


def _by_category(source: Groupings) -> Groups:
    """sysone's report has no group for the records without a category, so only gates see that one."""
    (names, of), named = _by_value(source.category), set(source.categories.names)
    return Groups(names, of, source.record, listed=np.array([name in named for name in names]))


def _by_question_id(source: Groupings) -> Groups:
    ids, id_of = source.answers.catalog.ids
    present, of = renumber(id_of[source.answers.question])
    return Groups(_names_at(ids, present), of, source.record)


def _by_category_and_question(source: Groupings) -> Groups:
    """The groups CATEGORY/QUESTION. An answer without a category is grouped by its question alone."""
    ids, category = source["question_id"], source.category
    present, of = renumber((category.of + 1) * len(ids) + ids.of)
    prefixes = _names_at(["", *(f"{name}/" for name in category.values)], present // len(ids))
    questions = _names_at(ids.names, present % len(ids))
    names = list(map(str.__add__, prefixes, questions))
    if any("/" in name for name in category.values + ids.names):
        _check_distinct(prefixes, questions)
    return Groups(*_sorted(names, of), source.record)


def _by_option(source: Groupings) -> Groups:
    """These groups have no members yet: which options are predicted depends on the run. See `OptionOutcomes`."""
    nobody = np.zeros(0, np.int64)
    return Groups(source.options.names, nobody, nobody, parents=source.options.questions)


OVERALL = Grouping("overall", ("overall",), "overall", "overall", _overall)
TYPE = Grouping("type", ("by_type",), "type", "type", _by_type)
CATEGORY = Grouping("category", ("by_category",), "category", "category", _by_category)
QUESTION_ID = Grouping("question_id", ("by_question_id",), "question", "question", _by_question_id, True)
QUESTION = Grouping("question", ("by_question",), "question", "category and question", _by_category_and_question, True)
OPTION = Grouping("option", ("by_option",), "option", "option", _by_option)

GROUPINGS = {one.name: one for one in (OVERALL, TYPE, CATEGORY, QUESTION_ID, QUESTION, OPTION)}


def grouping(name: str) -> Grouping:
    """One of `GROUPINGS`, or "field/NAME" for one of the user's own fields."""
    if name in GROUPINGS:
        return GROUPINGS[name]
    field = name.removeprefix(FIELD_PREFIX)

    def split(source: Groupings) -> Groups:
        return Groups(*_by_value(source.answers.columns[field]), source.record)

    return Grouping(FIELD_PREFIX + field, ("by_field", field), FIELD_PREFIX + field, field, split)


def fields_of(names: list[str]) -> list[str]:
    """The user's own fields that some groupings need."""
    return list(dict.fromkeys(name.removeprefix(FIELD_PREFIX) for name in names if name not in GROUPINGS))


def _by_value(column: Column) -> tuple[list[str], Ints]:
    """The sorted names of the values that occur in a column, and each answer's index among them. Gaps are "(none)"."""
    values = [*column.values, NO_VALUE]
    present, of = renumber(np.where(column.of < 0, values.index(NO_VALUE), column.of))
    return _sorted(_names_at(values, present), of)


def _sorted(names: list[str], of: Ints) -> tuple[list[str], Ints]:
    """Sort the groups' names, and renumber the members to match."""
    order = np.array(sorted(range(len(names)), key=names.__getitem__))
    return _names_at(names, order), np.argsort(order, kind="stable")[of]


def _names_at(names: list[str], places: Ints) -> list[str]:
    picked: list[str] = np.array(names, object)[places].tolist()
    return picked


def _check_distinct(prefixes: list[str], questions: list[str]) -> None:
    """Refuse two pairs of category and question that join to the same name, as a slash in either can cause."""
    described: dict[str, str] = {}
    for prefix, question in zip(prefixes, questions, strict=True):
        this = show(question) + (f" in category {show(prefix[:-1])}" if prefix else "")
        if (name := prefix + question) in described:
            both = f"{described[name]} and {this}"
            raise ClefError(f"the questions {both} would both be reported as {show(name)}. Rename one of them.")
        described[name] = this
