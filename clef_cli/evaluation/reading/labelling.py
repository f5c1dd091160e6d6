"""What the labels say about each answer: its target, its record's category, and the user's own fields."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson

from clef_cli.errors import ClefError, option, show
from clef_cli.evaluation.answers import Answers, Catalog, Categories, Column, number
from clef_cli.evaluation.reading.growing import distinct, first_true, pick
from clef_cli.evaluation.reading.numbering import Numbering
from clef_cli.evaluation.reading.sheets import Sheet
from clef_cli.evaluation.reading.slots import Entries, Settled
from clef_cli.ragged import Doubles, Ints, Ragged, renumber
from clef_cli.schema.provenance import fingerprint
from clef_cli.schema.targets import Resolver, resolver


@dataclass(frozen=True)
class Labels:
    """The labels of some of a run's answers. They fit any run that has the same rows."""

    rows: Ints  # [N], the labelled answers
    targets: Doubles  # [O], of those answers
    categories: Categories
    skipped: dict[str, int]

    def digest(self, labelled: Answers) -> str:
        """A hash of all that the labels say, whatever their form and order."""
        (records, record), (questions, question) = renumber(labelled.record), renumber(labelled.question)
        names = [*self.categories.names, None]
        described = (
            labelled.record_ids
            if len(records) == len(labelled.record_ids)
            else [labelled.record_ids[i] for i in records.tolist()],
            np.array(names, object)[self.categories.of_record[records]].tolist(),
            [tuple(labelled.catalog.questions[i]) for i in questions.tolist()],
        )
        digest = hashlib.sha256(orjson.dumps(described))
        for column in (record.astype("<i8"), question.astype("<i8"), self.targets.astype("<f8", copy=False)):
            digest.update(column.data)
        return fingerprint(digest.hexdigest())


def targets(run: Settled, catalog: Catalog, slots: Ints, entries: Entries, entry: Ints) -> tuple[Ints, Doubles]:
    """Which of some answers have a label, given each one's entry, and those answers' targets [O]."""
    form, question, label = run.form[slots], run.question[slots], pick(entries.label, entry)
    firsts, pair = distinct(question, form)
    legends = {one.question: one.levels for one in run.forms if one.levels}  # for an answer that failed
    resolvers: list[Resolver] = []
    for first in firsts:
        asked, one = catalog.questions[question[first]], run.forms[form[first]]
        resolvers.append(resolver(asked, one.levels or (legends.get(asked, ()) if one.question is None else ())))
        try:
            one.definition.check(asked)
        except ClefError as error:
            place = entries.place(entry[first]) if entry[first] >= 0 else run.place(slots[first], asked.id)
            raise error.at(*place) from None

    shared = number(map(id, resolvers), {})  # many questions may have the same options
    firsts, member = distinct(shared[pair], label)
    sizes, options, weights = [], list[int](), list[float]()
    for first, which, code in zip(firsts, pair[firsts].tolist(), label[firsts].tolist(), strict=True):
        try:
            target = None if code < 0 else resolvers[which](entries.labels[code])
        except ClefError as error:
            raise error.at(*entries.place(entry[first])) from None
        target = {target: 1.0} if isinstance(target, int) else target or {}
        sizes.append(len(target))
        options += target
        weights += target.values()

    resolved = Ragged(np.array(sizes))
    rows, given = np.flatnonzero(resolved.counts[member]), resolved.options_of(member)
    layout = Ragged(catalog.option_counts[question[rows]])
    places = layout.starts.repeat(resolved.counts[member[rows]]) + np.array(options, np.int64)[given]
    values = np.zeros(layout.size)
    values[places] = np.array(weights)[given]
    return rows, values


def categories(sheets: Sequence[Sheet], numbering: Numbering) -> Categories:
    """From the file that has the field named by --field, or else from the first, which is that of the labels."""
    sheet = next((sheet for sheet in sheets if "category" in sheet.roles.chosen), sheets[0])
    names, category, record = sheet.rows.values("category"), sheet.rows.get("category"), numbering.records[sheet]
    of_record = np.full(len(numbering.record_ids), -1)
    rows = np.flatnonzero((category >= 0) & (record >= 0))
    of_record[record[rows]] = category[rows]
    if (clash := first_true(of_record[record[rows]] != category[rows])) is not None:
        row = rows[clash]
        raise ClefError(
            f"its category is {show(names[category[row]])}, but {show(names[of_record[record[row]]])} on another row "
            f"of the record. To slice by it, pass {option('field', {'category': ''})} and {option('by')}.",
            *sheet.place(row),
        )
    return Categories(names, of_record)


def own_columns(run: Settled, entries: Entries | None, numbering: Numbering) -> dict[str, Column]:
    """Each answer's value for the fields that were asked for: its label's row's, or else its prediction's."""
    sources: list[tuple[Sheet, Ints]] = [(run.log, run.slots.row)]
    if entries is not None and list(entries.sheet.own):
        records = numbering.records[entries.sheet]
        of_record = np.full(len(numbering.record_ids), -1)
        of_record[records[records >= 0]] = np.flatnonzero(records >= 0)
        rows = np.where(run.slots.entry < 0, of_record[run.slots.record], pick(entries.row, run.slots.entry))
        # Another run's own fields, such as its latency, are only a fallback.
        sources.insert(1 if entries.sheet.carries_answers else 0, (entries.sheet, rows))
    columns = {}
    for name in dict.fromkeys(name for sheet, _ in sources for name in sheet.own):
        known: dict[str, int] = {}
        of = np.full(len(run.question), -1)
        for sheet, rows in sources:
            of = np.where(of < 0, pick(number(sheet.own.values(name), known), pick(sheet.own.get(name), rows)), of)
        columns[name] = Column(list(known), of)
    return columns
