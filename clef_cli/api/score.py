"""`score`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Unpack

from clef_cli.api.arguments import check_choice, check_threads
from clef_cli.api.input_files import check_files
from clef_cli.api.load_model import Model, find_model, folder_of_source, load_model, open_model
from clef_cli.choices import HalfFloat, Padding
from clef_cli.files.output_files import output_file
from clef_cli.files.rows import read_rows
from clef_cli.files.sources import Fields, PathLike, Source, check_path
from clef_cli.jobs.bursts import feed
from clef_cli.jobs.job import JobKeywords, JobOptions, Totals
from clef_cli.jobs.runner import results, working_files, write_results
from clef_cli.schema.calibration import read_calibration
from clef_cli.scoring.prediction_builder import Prediction, Wording
from clef_cli.scoring.records import RecordReader
from clef_cli.scoring.scorer import Scorer


def score(
    records: Source,
    model: Model | PathLike | None = None,
    *,
    calibration: PathLike | Fields | None = None,
    hidden_dir: PathLike | None = None,
    hidden_dtype: HalfFloat | None = None,
    padding: Padding | None = None,
    any_states: bool = False,
    threads: int | None = None,
) -> Iterator[Prediction]:
    """Yield a prediction for each record, in order, with bounded memory.

    In a dict, `hidden` and `lexical` may be NumPy arrays or torch tensors instead of paths. Without `model`, the head
    is `$CLEF_MODEL` or the one that lies with the records. While the iterator is alive, BLAS is limited to one
    thread a call.
    """
    check_files(locals())
    loaded = model if isinstance(model, Model) else load_model(find_model(model, records), threads=threads)
    reader = record_reader(records, loaded, hidden_dir=hidden_dir, hidden_dtype=hidden_dtype, padding=padding)
    job = scoring_job(reader, calibration=calibration, any_states=any_states, threads=threads)
    return results(job, feed(read_rows(records, "records"), records), JobOptions())


def write_scores(
    records: PathLike,
    output: PathLike | BinaryIO,
    *,
    model: PathLike | None,
    config: PathLike | None,
    lm_head: PathLike | None,
    backbone: PathLike | None,
    calibration: PathLike | None,
    hidden_dir: PathLike | None,
    hidden_dtype: HalfFloat | None,
    padding: Padding | None,
    any_states: bool,
    threads: int | None,
    **keywords: Unpack[JobKeywords],
) -> Totals:
    """`clef score`: the predictions as JSON Lines, in a file that can be resumed or on a stream."""
    destination = output_file(output) if isinstance(output, str | os.PathLike) else output
    check_files(locals(), working_files(destination) if isinstance(destination, Path) else [])
    options, bursts = JobOptions.checked(keywords), feed(read_rows(records, "records"), records, "records")
    location = find_model(model, records)
    loaded = open_model(location, config, lm_head, threads, backbone)
    reader = record_reader(records, loaded, hidden_dir=hidden_dir, hidden_dtype=hidden_dtype, padding=padding)
    job = scoring_job(reader, calibration=calibration, any_states=any_states, threads=threads)
    return write_results(job, bursts, destination, options)


def record_reader(
    records: Source,
    model: Model,
    *,
    hidden_dir: PathLike | None = None,
    hidden_dtype: HalfFloat | None = None,
    padding: Padding | None = None,
) -> RecordReader:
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
    wording = Wording(reader.model, None if calibration is None else read_calibration(calibration), any_states)
    return Scorer(reader, wording, check_threads(threads))
