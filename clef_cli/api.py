"""The wiring that the commands and Python callers share. Nothing here prints or exits; all errors are `ClefError`.

Wherever a function takes rows, it takes the path of a JSON Lines file (`"-"` for standard input) or an iterable
of dicts. Results are plain dicts, equal to what the commands write as JSON.

Each function imports its own half of the package, which keeps every command quick to start.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from clef_cli.choices import By, Dtype, HalfFloat, Join, Missing, Padding
from clef_cli.errors import ClefError, count, os_errors, show
from clef_cli.files.jobs import Run, Totals, run_job, some_rows, working_files
from clef_cli.files.jsonl import Fields, PathLike, Source, parse_exactly, read_rows, regular_file
from clef_cli.files.output import check_outputs
from clef_cli.schema.arguments import check_choice, check_share, check_stdin, check_whole
from clef_cli.schema.calibration import Calibration
from clef_cli.schema.fields import is_number
from clef_cli.schema.questions import MAX_TOKENS

if TYPE_CHECKING:
    from clef_cli.checkpoint.inspection import Inspection
    from clef_cli.checkpoint.model import Model
    from clef_cli.evaluation.calibrating import CalibrationResult
    from clef_cli.evaluation.comparison import Comparison
    from clef_cli.evaluation.gates import Limits
    from clef_cli.evaluation.report import Evaluation, Settings
    from clef_cli.scoring.answers import Prediction
    from clef_cli.scoring.scorer import Scorer

MAX_THREADS = 1024


def load_model(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    lm_head: PathLike | None = None,
    threads: int | None = None,
) -> Model:
    """Load and check a head: a folder, a head file or a Hugging Face id; by default `$CLEF_MODEL`.

    `config` and `lm_head` supply the config and the table that a fine-tuned checkpoint lacks.
    """
    loaded = open_model(model, config, lm_head, threads)
    _ = loaded.fingerprint  # so that the caller is free to change the file
    return loaded


def open_model(model: PathLike | None, config: PathLike | None, lm_head: PathLike | None, threads: int | None) -> Model:
    """`load_model`, but the head's file may still be being hashed; scoring need not wait for that."""
    from clef_cli.checkpoint.locate import choose_model, locate
    from clef_cli.checkpoint.model import Model

    return Model(locate(choose_model(model), config), lm_head, _threads(threads))


def inspect(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    lm_head: PathLike | None = None,
    against: PathLike | None = None,
) -> Inspection:
    """Describe a head and its tensors. What is wrong with it is listed under `"problems"`, not raised."""
    from clef_cli.checkpoint.inspection import inspect_head
    from clef_cli.checkpoint.locate import choose_model, locate

    return inspect_head(locate(choose_model(model), config), lm_head, None if against is None else locate(against))


def score(
    records: Source,
    model: Model | PathLike | None = None,
    *,
    calibration: PathLike | Fields | None = None,
    hidden_dir: PathLike | None = None,
    hidden_dtype: HalfFloat | None = None,
    padding: Padding | None = None,
    threads: int | None = None,
) -> Iterator[Prediction]:
    """Yield a prediction for each record, in order, with bounded memory.

    In a dict, `hidden` and `lexical` may be arrays instead of paths. Without `model`, the head is `$CLEF_MODEL`
    or the one that lies with the records. While the iterator is alive, BLAS is limited to one thread a call.
    """
    job = scorer(records, model, calibration, hidden_dir, hidden_dtype, padding, threads)

    def predictions() -> Generator[Prediction, None, None]:
        with closing(job(read_rows(records, "records"))) as outcomes:
            for _, result in outcomes:
                if isinstance(result, ClefError):
                    raise result
                yield result

    return predictions()


def find_model(model: PathLike | None, records: Source) -> PathLike:
    """The model that was given, else `$CLEF_MODEL`, else the one that lies with the records."""
    from clef_cli.checkpoint.locate import choose_model

    return choose_model(model, _folder_of(records))


def model_files(model: PathLike | None, *others: PathLike | None) -> list[Path]:
    """The local files that loading a model and its parts may read, which no output may replace."""
    from clef_cli.checkpoint.locate import choose_model, local_files

    return [file for location in (choose_model(model), *others) if location for file in local_files(location)]


def scorer(
    records: Source,
    model: Model | PathLike | None,
    calibration: PathLike | Fields | None,
    hidden_dir: PathLike | None,
    hidden_dtype: HalfFloat | None,
    padding: Padding | None,
    threads: int | None,
) -> Scorer:
    """The job behind `score`, which the command runs with shards, a journal and a progress bar."""
    from clef_cli.checkpoint.model import Model
    from clef_cli.scoring.records import RecordReader
    from clef_cli.scoring.scorer import Scorer

    check_stdin(records, calibration)
    check_choice("--hidden-dtype", hidden_dtype, HalfFloat, optional=True)
    check_choice("--padding", padding, Padding, optional=True)
    loaded = model if isinstance(model, Model) else load_model(find_model(model, records), threads=threads)
    reader = RecordReader(loaded, Path(hidden_dir or _folder_of(records) or ""), hidden_dtype, padding)
    return Scorer(reader, None if calibration is None else Calibration.read(calibration), _threads(threads))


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
    questions: PathLike | Fields | None = None,
    join: Join = "id",
    missing: Missing = "error",
    bins: int = 15,
    seed: int = 0,
) -> Evaluation:
    """Measure predictions against labels. The keywords are the flags of `clef eval`.

    `minimum` and `maximum` are gates, such as `{"accuracy": 0.9, "type/noul:auc": 0.95}`. A failed gate raises
    nothing; it makes `result["passed"]` false.
    """
    from clef_cli.evaluation.gates import parse_gates
    from clef_cli.evaluation.metrics import METRICS
    from clef_cli.evaluation.predictions import read_predictions
    from clef_cli.evaluation.report import Grader, evaluation

    check_stdin(predictions, labels, calibration, train, questions)
    check_share("--abstain", abstain)
    names = [metric.name for metric in METRICS]
    gates = parse_gates("min", minimum, names) + parse_gates("max", maximum, names)
    settings = _settings(questions, join, missing, bins, seed)
    fitted = None if calibration is None else Calibration.read(calibration)
    settings = replace(settings, abstain=None if abstain is None else float(abstain), calibration=fitted)
    grader = Grader(settings.decide(read_predictions(predictions, join)), labels, settings)
    return evaluation(grader, gates, baselines=baselines, train=train, intervals=intervals, with_details=details)


def compare(
    base: Source,
    *new: Source,
    labels: Source | None = None,
    minimum: Limits = (),
    maximum: Limits = (),
    max_regression: Limits = (),
    threshold: float | None = None,
    by: By = "overall",
    details: bool = False,
    questions: PathLike | Fields | None = None,
    join: Join = "id",
    missing: Missing = "error",
    bins: int = 15,
    seed: int = 0,
) -> Comparison:
    """Set each run of `new` against `base`. The keywords are the flags of `clef compare`."""
    from clef_cli.evaluation.alignment import align
    from clef_cli.evaluation.comparison import Comparer, comparison_gates
    from clef_cli.evaluation.predictions import read_predictions
    from clef_cli.evaluation.report import Grader

    if not new:
        raise ClefError("there is no run to set against the base.")
    check_stdin(base, *new, labels, questions)
    if labels is None and (questions is not None or details or by == "category"):
        raise ClefError("--questions, --details and --by category need --labels.")
    check_share("--threshold", threshold)
    check_choice("--by", by, By)
    gates = comparison_gates(minimum, maximum, max_regression, labelled=labels is not None, threshold=threshold)
    settings = _settings(questions, join, missing, bins, seed)
    read = [read_predictions(run, join, f"run {i}" if i else "base") for i, run in enumerate((base, *new))]
    (first, *others), unmatched = align(read, join, missing)
    grader = None if labels is None else Grader(first, labels, settings)
    return Comparer(first, grader, threshold, by, details).comparison(others, gates, settings, unmatched)


def calibrate(
    predictions: Source,
    labels: Source,
    *,
    target_accuracy: float | None = None,
    details: bool = False,
    questions: PathLike | Fields | None = None,
    join: Join = "id",
    missing: Missing = "error",
    bins: int = 15,
    seed: int = 0,
) -> CalibrationResult:
    """Fit temperatures and, with `target_accuracy`, thresholds.

    `result["calibration"]` is what `clef calibrate -o` saves, and what `score` and `evaluate` take.
    """
    from clef_cli.evaluation.calibrating import fit_calibration
    from clef_cli.evaluation.predictions import read_predictions
    from clef_cli.evaluation.report import Grader

    check_stdin(predictions, labels, questions)
    if target_accuracy is not None and not (is_number(target_accuracy) and 0 < target_accuracy < 1):
        raise ClefError(f"--target-accuracy must be above 0 and below 1, such as 0.95; found {show(target_accuracy)}.")
    settings = _settings(questions, join, missing, bins, seed)
    grader = Grader(read_predictions(predictions, join), labels, settings)
    return fit_calibration(grader, None if target_accuracy is None else float(target_accuracy), with_details=details)


def extract(
    requests: PathLike,
    folder: Path,
    run: Run,
    *,
    model: PathLike | None,
    backbone: PathLike | None,
    device: str | None,
    dtype: Dtype | None,
    store: Dtype | None,
    max_length: int | None,
    overwrite: bool,
) -> Totals:
    """The job behind `clef extract`."""
    from clef_cli.extraction.choose import open_backbone
    from clef_cli.extraction.extractor import Extractor, records_file

    max_length = None if max_length is None else check_whole("--max-length", max_length, 1, MAX_TOKENS)
    if overwrite and run.resume:
        raise ClefError("--resume and --overwrite contradict each other; pass one.")
    output, rows = records_file(folder, run.shard), some_rows(requests, "requests", parse_exactly)
    with os_errors("write", folder):
        if folder.exists():
            check_outputs(working_files(output), [requests])
        if output.exists() and not (overwrite or run.resume):
            raise ClefError(f"{output} exists. Pass --overwrite to replace it, or --resume to add new requests to it.")
    if backbone is None:
        model = find_model(model, requests)
    job = Extractor(open_backbone(model, backbone, device, dtype, max_length, run.on_note), folder, run.shard, store)
    with os_errors("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
    totals = run_job(job, rows, output, run, extendable=True, tidy=job.tidy)
    run.on_note(f"Wrote {count(totals.done, 'record')} to {output}; {count(job.truncated, 'state')} truncated.")
    return totals


def _settings(questions: PathLike | Fields | None, join: Join, missing: Missing, bins: int, seed: int) -> Settings:
    from clef_cli.evaluation.report import MAX_BINS, MAX_SEED, Settings

    check_choice("--join", join, Join)
    check_choice("--missing", missing, Missing)
    return Settings(
        questions, join, missing, check_whole("--bins", bins, 1, MAX_BINS), check_whole("--seed", seed, 0, MAX_SEED)
    )


def _folder_of(source: Source) -> Path | None:
    file = regular_file(source)
    return None if file is None else file.parent


def _threads(threads: int | None) -> int | None:
    return None if threads is None else check_whole("--threads", threads, 1, MAX_THREADS)
