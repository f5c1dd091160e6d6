"""`evaluate`."""

from dataclasses import replace
from typing import Unpack

from clef_cli.api.arguments import check_share, check_whole
from clef_cli.api.reading_keywords import ReadingKeywords, checked_reading
from clef_cli.evaluation.metrics.definitions import METRICS
from clef_cli.evaluation.metrics.gates import Limits, parse_gates
from clef_cli.evaluation.metrics.report import MAX_BINS, MAX_SEED, Evaluation, Grader, Settings, evaluation
from clef_cli.evaluation.reading.loader import Reading, read_labelled
from clef_cli.files.rows import Fields, PathLike, Source
from clef_cli.schema.calibration import Calibration


def evaluate(
    predictions: Source,
    labels: Source,
    *,
    minimum: Limits = (),
    maximum: Limits = (),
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
    reading = checked_reading(predictions, labels, calibration, train, **keywords)
    check_share("abstain", abstain)
    names = [metric.name for metric in METRICS]
    gates = parse_gates("min", minimum, names) + parse_gates("max", maximum, names)
    settings = checked_settings(reading, bins, seed)
    fitted = None if calibration is None else Calibration.read(calibration)
    settings = replace(settings, abstain=None if abstain is None else float(abstain), calibration=fitted)
    answers, joined = read_labelled(predictions, labels, reading)
    grader = Grader(settings.decide(answers), joined, settings)
    return evaluation(grader, gates, baselines=baselines, train=train, intervals=intervals, with_details=details)


def checked_settings(reading: Reading, bins: int, seed: int) -> Settings:
    return Settings(reading, check_whole("bins", bins, 1, MAX_BINS), check_whole("seed", seed, 0, MAX_SEED))
