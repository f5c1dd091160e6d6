"""The stages that work on rows, in their order: from files to columns whose numbers are still unchecked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clef_cli.files.sources import Source
from clef_cli.logs import hints
from clef_cli.logs.alignment import add_targets, align_runs, check_same_labels, resolve_options
from clef_cli.logs.answer_columns import AnswerColumns
from clef_cli.logs.collect import AnswerOrder, collect_categories, collect_columns
from clef_cli.logs.identity import UNNAMED, identify_records, name_unnamed_question
from clef_cli.logs.join import LabelIndex, Run
from clef_cli.logs.labels import KnownNames
from clef_cli.logs.ledger import Ledger
from clef_cli.logs.log_rows import LogSource
from clef_cli.logs.predictions import NO_ANSWER, Answer
from clef_cli.logs.reader import LogFile, read_labels, read_predictions
from clef_cli.logs.settings import OwnFields, ReadSettings
from clef_cli.schema.answers import Categories


@dataclass(frozen=True)
class Joined:
    """All that the rows give. Only the checks on the numbers are still to come."""

    columns: list[AnswerColumns]  # of each run
    ledgers: list[Ledger]
    categories: Categories | None  # None if there are no labels
    skipped: dict[str, int]
    skipped_questions: list[str]
    unmatched: int


def join_labelled(predictions: Source, labels: Source | None, settings: ReadSettings, own: OwnFields) -> Joined:
    logs, label_file = read_files({"predictions": predictions}, labels, settings, own)
    if label_file is None:
        raise hints.no_labels(logs[0])
    return join_files(logs, label_file, settings)


def read_files(
    runs: Mapping[str, Source], labels: Source | None, settings: ReadSettings, own: OwnFields
) -> tuple[list[LogFile], LogFile | None]:
    """The logs, and the file that has the labels, which may be one of them. `runs` is keyed by what to call each."""
    given = settings.given_names
    known = KnownNames(set(settings.catalog.definitions) if settings.catalog else set())
    logs = []
    for role, run in runs.items():
        log = read_predictions(LogSource(run, role, given), settings, known, own, with_labels=labels is None)
        for name in settings.conditions:
            if log.sample and name not in log.where_names:
                raise hints.unknown_field("where", name, [log])
        if not log.answers:
            raise hints.no_answers(log, settings.conditions)
        hints.check_confidences(log)
        logs.append(log)
    files = list(logs)
    if labels is not None:
        if any(None in log.answered_questions for log in logs):
            known.questions.add(UNNAMED)
        files.append(read_labels(LogSource(labels, "labels", given), settings, known, own))

    # Most rows have no error, so a file may well lack that field. Only `calibrate` reads the state.
    unchecked = ("error",) if own.state else ("error", "state")
    required = {role: names for role, names in given.items() if role not in unchecked}
    hints.check_names_used(required, [file.names for file in files], [row for file in files for row in file.sample])
    for name in own.names:
        if not any(name in file.own_names for file in files):
            raise hints.unknown_field("by", name, files)
    if labels is None:
        return logs, next((log for log in logs if log.has_labels), None)
    if not files[-1].labels:
        raise hints.no_labels(files[-1])
    return logs, files[-1]


def join_files(logs: list[LogFile], label_file: LogFile | None, settings: ReadSettings) -> Joined:
    """Join the runs to their labels, settle every question and target, and collect the answers into columns."""
    names_by_position = identify_records(logs, label_file, settings)
    name_unnamed_question(logs, label_file, settings)
    index = None if label_file is None else LabelIndex(label_file, settings.catalog)
    runs = [Run(log, index, settings) for log in logs]
    for run in runs:
        run.join(logs)
    resolve_options([answer for run in runs for answer in run.answers()], settings)
    aligned = align_runs(runs, settings)
    base = aligned[0]
    order = AnswerOrder(base, names_by_position, has_repeats=bool(logs[0].names.used["repeat"]))

    categories = None
    if label_file is not None:
        add_targets(base, settings)
        if all(answer.target is None for answer in base):
            raise hints.no_labels(label_file)
        for log in logs:
            if log is not label_file and log.has_labels:
                check_same_labels(base, LabelIndex(log, settings.catalog), label_file.name)
        with_named_category = (file for file in (label_file, *logs) if file.names.is_given("category"))
        categories = collect_categories(next(with_named_category, label_file), order)
    for run, answers in zip(runs, aligned, strict=True):
        _enter_in_ledger(run, answers, base)
    return Joined(
        [collect_columns(log, answers, order, label_file) for log, answers in zip(logs, aligned, strict=True)],
        [run.ledger for run in runs],
        categories,
        _skipped(runs[0], base) if label_file else {},
        runs[0].skipped_questions(),
        _count_unmatched(runs, len(base)),
    )


def _enter_in_ledger(run: Run, answers: Sequence[Answer], base: Sequence[Answer]) -> None:
    """Enter the answers that reached the end, and their labels. The base's answers hold the targets."""
    labels = set()
    counted = unlabelled = 0
    for answer, in_base in zip(answers, base, strict=True):
        if answer.format is NO_ANSWER:
            continue
        if in_base.target is None and run.index is not None:
            unlabelled += 1
        else:
            counted += 1
        if answer.label is not None and answer.label.is_given:
            labels.add(answer.label)
    run.ledger.answers.update(counted=counted, unlabeled=unlabelled)
    run.ledger.labels.update(counted=len(labels))


def _skipped(run: Run, shared: Sequence[Answer]) -> dict[str, int]:
    """What a report says was left out. As in sysone, a question that is only listed counts as unlabelled."""
    unlabelled = [answer.target for answer in shared].count(None) + run.count_only_listed()
    unpredicted = run.skipped
    if run.ledger.answers["unmatched"]:
        kept = set(shared)
        unpredicted += sum(bool(one.label and one.label.is_given) for one in run.answers() if one not in kept)
    return {why: count for why, count in (("unlabeled", unlabelled), ("unpredicted", unpredicted)) if count}


def _count_unmatched(runs: Sequence[Run], shared: int) -> int:
    """How many of the questions that some run answers are not compared."""
    if all(sum(map(len, run.attempts.values())) == shared for run in runs):
        return 0
    asked = {(attempt, question) for run in runs for attempt, answers in run.attempts.items() for question in answers}
    return len(asked) - shared
