"""The one way in: files of predictions and labels to aligned answers with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from clef_cli.choices import Join, Missing
from clef_cli.evaluation.answers import Answers
from clef_cli.evaluation.reading.alignment import align
from clef_cli.evaluation.reading.joining import Labels, join_labels
from clef_cli.evaluation.reading.predictions import read_predictions
from clef_cli.files.rows import Fields, PathLike, Source
from clef_cli.schema.labels import Definitions, LabelReader, read_catalog
from clef_cli.schema.roles import Pairs, read_pairs


@dataclass(frozen=True)
class Reading:
    """How predictions and labels are read, in every command."""

    questions: PathLike | Fields | None = None
    join: Join = "id"
    missing: Missing = "error"
    field: Pairs = None
    where: Pairs = None

    @cached_property
    def conditions(self) -> dict[str, list[str]]:
        """The values that `where` allows, by field."""
        return read_pairs("where", self.where)

    def label_reader(self) -> LabelReader:
        return LabelReader(self._catalog)

    @cached_property
    def _catalog(self) -> Definitions | None:
        return None if self.questions is None else read_catalog(self.questions)


class Runs(NamedTuple):
    answers: list[Answers]  # of each run, base first, with the same rows
    labels: Labels | None
    unmatched: int  # answers that were left out because not every run has them


def read_labelled(
    predictions: Source,
    labels: Source | None,
    reading: Reading,
    *,
    columns: Sequence[str] = (),
    all_columns: bool = False,
) -> tuple[Answers, Labels]:
    """One run's answers, and the labels of those that have one."""
    answers = read_predictions(predictions, reading.join)
    return answers, join_labels(
        answers, predictions if labels is None else labels, reading.label_reader(), reading.join, reading.missing
    )


def read_runs(
    runs: Sequence[Source],
    labels: Source | None,
    reading: Reading,
    *,
    columns: Sequence[str] = (),
    all_columns: bool = False,
) -> Runs:
    """Several runs' answers to the same questions, and their labels if there are any."""
    read = [read_predictions(run, reading.join, f"run {i}" if i else "base") for i, run in enumerate(runs)]
    aligned, unmatched = align(read, reading.join, reading.missing)
    if labels is None:
        return Runs(aligned, None, unmatched)
    joined = join_labels(aligned[0], labels, reading.label_reader(), reading.join, reading.missing)
    return Runs(aligned, joined, unmatched)
