"""`score`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Unpack, overload

from clef_cli.api.arguments import check_choice, check_threads
from clef_cli.api.input_files import Destination, check_destination
from clef_cli.api.load_model import Model, folder_of_source, model_for
from clef_cli.choices import HalfFloat, Padding
from clef_cli.files.rows import read_rows
from clef_cli.files.sources import Fields, PathLike, Source, check_path
from clef_cli.jobs.bursts import feed
from clef_cli.jobs.job import JobKeywords, JobOptions, Totals
from clef_cli.jobs.runner import results, write_results
from clef_cli.schema.calibration import read_calibration
from clef_cli.scoring.prediction_builder import Prediction, PredictionBuilder
from clef_cli.scoring.records import RecordReader
from clef_cli.scoring.scorer import Scorer


class ScoreKeywords(JobKeywords, total=False):
    config: PathLike | None
    lm_head: PathLike | None
    backbone: PathLike | None
    calibration: PathLike | Fields | None
    hidden_dir: PathLike | None
    hidden_dtype: HalfFloat | None
    padding: Padding | None
    any_states: bool
    threads: int | None


@overload
def score(
    records: Source, model: Model | PathLike | None = None, *, output: None = None, **keywords: Unpack[ScoreKeywords]
) -> Iterator[Prediction]: ...


@overload
def score(
    records: Source, model: Model | PathLike | None = None, *, output: Destination, **keywords: Unpack[ScoreKeywords]
) -> Totals: ...


def score(
    records: Source,
    model: Model | PathLike | None = None,
    *,
    output: Destination | None = None,
    config: PathLike | None = None,
    lm_head: PathLike | None = None,
    backbone: PathLike | None = None,
    calibration: PathLike | Fields | None = None,
    hidden_dir: PathLike | None = None,
    hidden_dtype: HalfFloat | None = None,
    padding: Padding | None = None,
    any_states: bool = False,
    threads: int | None = None,
    **keywords: Unpack[JobKeywords],
) -> Iterator[Prediction] | Totals:
    """Run a model's head on records. The keywords are the flags of `clef score`.

    Without `output`, this yields a prediction for each record, in order, with bounded memory. While the iterator is
    alive, BLAS is limited to one thread a call. With `output`, the predictions are written as JSON Lines, and the
    result has the counts `done` and `failed`, and the failed records' `errors`.

    In a dict, `hidden` and `lexical` may be NumPy arrays or torch tensors instead of paths. Without `model`, the head
    is `$CLEF_MODEL` or the one that lies with the records.
    """
    destination = check_destination(output, locals())
    options = JobOptions.checked(keywords)
    rows = read_rows(records, "records")
    bursts = feed(rows, records, None if destination is None else "records")
    loaded = model_for(records, model, config=config, lm_head=lm_head, backbone=backbone, threads=threads)
    reader = record_reader(records, loaded, hidden_dir=hidden_dir, hidden_dtype=hidden_dtype, padding=padding)
    job = scoring_job(reader, calibration=calibration, any_states=any_states, threads=threads)
    if destination is not None:
        return write_results(job, bursts, destination, options)
    loaded.finish_hashing()  # so that the caller is free to change the model's file
    return results(job, bursts, options)


def record_reader(
    records: Source,
    model: Model,
    *,
    hidden_dir: PathLike | None = None,
    hidden_dtype: HalfFloat | None = None,
    padding: Padding | None = None,
) -> RecordReader:
    """Check the keywords about a record's arrays, and make the reader that uses them."""
    check_choice("hidden_dtype", hidden_dtype, HalfFloat, optional=True)
    check_choice("padding", padding, Padding, optional=True)
    folder = Path(check_path(hidden_dir, "a folder")) if hidden_dir else folder_of_source(records) or Path()
    return RecordReader(model, folder, hidden_dtype, padding)


def scoring_job(
    reader: RecordReader,
    *,
    calibration: PathLike | Fields | None = None,
    any_states: bool = False,
    threads: int | None = None,
) -> Scorer:
    """Read any calibration, and make the job that scores the records of `reader`."""
    builder = PredictionBuilder(
        reader.model, None if calibration is None else read_calibration(calibration), any_states
    )
    return Scorer(reader, builder, check_threads(threads))
