"""Bringing the runs to the same answers, each with its options and its label's target."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from clef_cli.errors import ClefError, at, option, show
from clef_cli.logs import hints
from clef_cli.logs.join import LabelIndex, Run
from clef_cli.logs.predictions import NO_ANSWER, Answer
from clef_cli.logs.question_options import ResolvedFormat, infer_options, resolve_format, stated_type
from clef_cli.logs.settings import ReadSettings
from clef_cli.logs.targets import Target
from clef_cli.schema.catalog import UNDEFINED, Definition
from clef_cli.schema.questions import Question


def resolve_options(answers: Sequence[Answer], settings: ReadSettings) -> None:
    """Set `resolved` in the answers of all the runs."""
    resolver = _OptionResolver(settings)
    without_options = [answer for answer in answers if resolver.resolve(answer) is None]
    if without_options:
        resolver.infer(without_options, answers)


class _OptionResolver:
    def __init__(self, settings: ReadSettings) -> None:
        self._catalog: dict[Any, Definition] = settings.catalog.definitions if settings.catalog else {}
        self._resolved: dict[tuple[Any, ...], ResolvedFormat | None] = {}

    def resolve(self, answer: Answer, inferred: Definition | None = None) -> ResolvedFormat | None:
        """Set an answer's `resolved`, unless it lists no options and has no definition."""
        listed = UNDEFINED if answer.label is None else answer.label.definition
        signature = answer.question, answer.format, listed, inferred
        try:
            answer.resolved = self._resolved[signature]
        except KeyError:
            answer.resolved = self._resolved[signature] = self._resolve_anew(answer, inferred)
        return answer.resolved

    def _resolve_anew(self, answer: Answer, inferred: Definition | None) -> ResolvedFormat | None:
        """Match an answer's keys to its question's options, and check the question against its definition."""
        definition = self._definition(answer)
        try:
            resolved = resolve_format(str(answer.question), answer.format, definition, inferred)
        except ClefError as error:
            raise error.at(*answer.row.place(answer.question)) from None
        try:
            if resolved is not None:
                definition.check(resolved.question)
        except ClefError as error:
            raise error.at(*(answer.label or answer).row.place(answer.question)) from None
        return resolved

    def infer(self, without_options: list[Answer], answers: Sequence[Answer]) -> None:
        """Take the options that another run or repeat has for the same record and question, or else infer them."""
        options_of = {
            resolved: Definition(resolved.question.type, resolved.question.options, resolved.resolver.levels)
            for resolved in self._resolved.values()
            if resolved is not None
        }
        lenders = {(one.row.record, one.question): one.resolved for one in reversed(answers) if one.resolved}
        by_question = defaultdict(list)
        for answer in without_options:
            if lender := lenders.get((answer.row.record, answer.question)):
                self.resolve(answer, options_of[lender])
            else:
                by_question[str(answer.question)].append(answer)
        elsewhere = defaultdict(list)
        for resolved, options in options_of.items():
            elsewhere[resolved.question.id].append(options)
        for question, group in by_question.items():
            types = (stated_type(answer.format, self._definition(answer)) for answer in group)
            choices = {answer.format.choice for answer in group if answer.format.choice is not None}
            labels = [answer.label.value for answer in group if answer.label is not None]
            with at(group[0].row.source, f"question {show(question)}"):
                options = infer_options(next(filter(None, types), None), elsewhere[question], choices, labels)
            for answer in group:
                self.resolve(answer, options)

    def _definition(self, answer: Answer) -> Definition:
        """What the row of the label says about the question, or else what the catalog says."""
        if answer.label is not None and answer.label.definition is not UNDEFINED:
            return answer.label.definition
        return self._catalog.get(answer.question, UNDEFINED)


def align_runs(runs: Sequence[Run], settings: ReadSettings) -> list[list[Answer]]:
    """The answers that all runs have, with the same options, in the same order. The rest go to the ledgers."""
    base, *others = runs
    columns = [base.answers()]
    for run in others:
        counterparts = _counterparts(base, columns[0], run, settings)
        _counterparts(run, run.answers(), base, settings)
        columns = [[one for one, other in zip(column, counterparts, strict=True) if other] for column in columns]
        columns.append([other for other in counterparts if other])
    if not columns[0]:
        raise ClefError("nothing is left to compare: the runs have no record, question and options in common.")
    for run, shared in zip(runs, columns, strict=True) if others else ():
        kept = set(shared)
        lost = [answer for answer in run.log.all_answers() if answer not in kept]
        lost_labels = {answer.label for answer in lost if answer.label and answer.label.is_given}
        lost_labels -= {answer.label for answer in shared if answer.format is not NO_ANSWER}
        run.ledger.answers["unmatched"] += len(lost)
        run.ledger.labels["unmatched"] += len(lost_labels)
    return columns


def _counterparts(run: Run, answers: list[Answer], other: Run, settings: ReadSettings) -> list[Answer | None]:
    """The other run's answer to each of a run's questions. A lack is an error, unless --missing allows it."""
    found = []
    for answer in answers:
        theirs = other.find(answer)
        question, their_question = _question(answer), None if theirs is None else _question(theirs)
        if their_question != question:
            is_labelled = answer.label is not None and answer.label.is_given
            if settings.missing == "error" or (settings.missing == "wrong" and is_labelled):
                raise hints.not_in_other_run(run.log, answer, question, other.log, their_question)
            theirs = None
        found.append(theirs)
    return found


def _question(answer: Answer) -> Question:
    assert answer.resolved is not None
    return answer.resolved.question


def add_targets(answers: Sequence[Answer], settings: ReadSettings) -> None:
    """Resolve each label against its answer's options."""
    for answer in answers:
        if answer.label is not None and answer.resolved is not None:
            try:
                answer.target = answer.resolved.resolver.target(answer.label.value)
            except ClefError as error:
                paired = " (Rows are paired in order.)" if settings.join == "order" else ""
                raise ClefError(error.problem + paired, *answer.label.row.place(answer.question)) from None


def check_same_labels(base: Sequence[Answer], own: LabelIndex, source: str) -> None:
    """Runs that each carry labels must agree on them, or they are not runs on the same records."""
    for answer in base:
        label = own.by_record.get(answer.row.record, {}).get(answer.question)
        if label is None or answer.target is None or answer.resolved is None:
            continue
        try:
            target = answer.resolved.resolver.target(label.value)
            if target is not None and not _same_target(target, answer.target):
                raise ClefError(
                    f"its label is not the one in {source}. Are these the same records, and in the same order if "
                    f"they have no ids? To use one file's labels, pass it as {option('labels')}."
                )
        except ClefError as error:
            raise error.at(*label.row.place(answer.question)) from None


def _same_target(one: Target, other: Target) -> bool:
    if one == other:
        return True
    first, second = ({target: 1.0} if isinstance(target, int) else target for target in (one, other))
    return all(abs(first.get(place, 0) - second.get(place, 0)) < 1e-6 for place in first.keys() | second.keys())
