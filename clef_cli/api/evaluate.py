"""`evaluate`, and the checks of the keywords that it shares with `compare` and `calibrate`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from clef_cli.api.arguments import check_choice, check_share, check_whole
from clef_cli.api.input_files import check_files
from clef_cli.choices import Join, Missing
from clef_cli.errors import ClefError, option, show
from clef_cli.evaluation.answer_rows import check_rows_path
from clef_cli.evaluation.gates import Limits, parse_gates
from clef_cli.evaluation.grader import MAX_BINS, MAX_SEED, Grader, Settings
from clef_cli.evaluation.groupings import FIELD_PREFIX, fields_of
from clef_cli.evaluation.metrics import METRICS
from clef_cli.evaluation.report import Evaluation, evaluation
from clef_cli.files.sources import Fields, PathLike, Source
from clef_cli.logs.load import read_labelled
from clef_cli.logs.settings import Pairs, ReadSettings
from clef_cli.schema.calibration import read_calibration


class ReadingKeywords(TypedDict, total=False):
    questions: PathLike | Fields | None
    join: Join
    missing: Missing
    field: Pairs
    where: Pairs


def checked_reading(**keywords: Unpack[ReadingKeywords]) -> ReadSettings:
    """Check the keywords that say how predictions and labels are read."""
    reading = ReadSettings(**keywords)
    check_choice("join", reading.join, Join)
    check_choice("missing", reading.missing, Missing)
    return reading


def evaluate(
    predictions: Source,
    labels: Source | None = None,
    *,
    minimum: Limits = (),
    maximum: Limits = (),
    by: str | Iterable[str] = (),
    rows: PathLike | None = None,
    abstain: float | None = None,
    calibration: PathLike | Fields | None = None,
    baselines: bool = False,
    train: Source | None = None,
    intervals: bool = False,
    details: bool = False,
    bins: int = 15,
    seed: int = 0,
    **keywords: Unpack[ReadingKeywords],
) -> Evaluation:
    """Measure predictions against labels. The keywords are the flags of `clef eval`.

    `minimum` and `maximum` are gates, such as `{"accuracy": 0.9, "type/noul:auc": 0.95}`. A failed gate raises
    nothing; it makes `result["passed"]` false.
    """
    rows = check_rows_path(rows)
    check_files({**locals(), **keywords}, [rows] if rows else [])
    reading = checked_reading(**keywords)
    check_share("abstain", abstain)
    sliced = checked_names("by", by)
    gates = parse_gates("min", minimum, METRICS, sliced) + parse_gates("max", maximum, METRICS, sliced)
    fields = fields_of([*(FIELD_PREFIX + name for name in sliced), *(gate.groupings[0] for gate in gates)])
    settings = checked_settings(reading, bins, seed)
    fitted = None if calibration is None else read_calibration(calibration)
    settings = replace(settings, abstain=None if abstain is None else float(abstain), calibration=fitted, fields=fields)
    answers, joined = read_labelled(predictions, labels, reading, columns=fields, all_columns=rows is not None)
    grader = Grader(answers, joined, settings)
    del answers  # the grader has a copy of those that it needs
    return evaluation(
        grader, gates, baselines=baselines, train=train, intervals=intervals, with_details=details, rows=rows
    )


def checked_names(keyword: str, names: object) -> list[str]:
    """A keyword that takes one name or several."""
    listed: list[Any] = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) and name for name in listed):
        raise ClefError(f"{option(keyword)} takes a name or several names, found {show(names)}.")
    return list(dict.fromkeys(listed))


def checked_settings(reading: ReadSettings, bins: int, seed: int) -> Settings:
    """Check the keywords that say how metrics are computed."""
    return Settings(reading, check_whole("bins", bins, 1, MAX_BINS), check_whole("seed", seed, 0, MAX_SEED))
