"""`extract`, and the steps of it that `predict` shares."""

import os
from pathlib import Path
from typing import TypedDict, Unpack

from clef_cli.api.arguments import check_choice, check_whole
from clef_cli.api.input_files import check_files
from clef_cli.api.load_model import find_model
from clef_cli.checkpoint.locate import ENVIRONMENT_VARIABLE
from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, option, os_errors, show
from clef_cli.extraction.backbone import BackboneOptions
from clef_cli.extraction.encoder import Encoder
from clef_cli.extraction.extractor import Extractor, records_file
from clef_cli.extraction.open_backbone import open_backbone
from clef_cli.extraction.requests import RequestReader
from clef_cli.files.sources import Fields, PathLike, Source, check_path
from clef_cli.jobs.bursts import Bursts, feed
from clef_cli.jobs.job import JobKeywords, JobOptions, Totals
from clef_cli.jobs.runner import working_files, write_results
from clef_cli.logs.settings import Pairs
from clef_cli.schema.questions import MAX_TOKENS

_MAX_BATCH_TOKENS = 1 << 24


class BackboneKeywords(TypedDict, total=False):
    """The keywords of `open_encoder` that say how the backbone is run."""

    backbone: PathLike | None
    device: str | None
    dtype: Dtype | None
    store: Dtype | None
    max_length: int | None
    batch_tokens: int | None


class Extracted(Totals):
    records: str  # the path of the file that `score` reads
    truncated: int


def extract(
    requests: Source,
    output: PathLike,
    model: PathLike | None = None,
    *,
    backbone: PathLike | None = None,
    config: PathLike | None = None,
    questions: PathLike | Fields | None = None,
    field: Pairs = None,
    device: str | None = None,
    dtype: Dtype | None = None,
    store: Dtype | None = None,
    max_length: int | None = None,
    batch_tokens: int | None = None,
    overwrite: bool = False,
    **keywords: Unpack[JobKeywords],
) -> Extracted:
    """Run a model's backbone over requests, and save the records that `score` reads in the folder `output`.

    `requests` is a path or an iterable of dicts. The keywords are the flags of `clef extract`, among them `resume`,
    `keep_going` and `shard`. The result has the path of the `records`, the counts `done`, `failed` and
    `truncated`, and the failed requests' `errors`.
    """
    arguments = dict(locals())
    options = JobOptions.checked(keywords)
    if overwrite and options.resume:
        raise ClefError(f"{option('resume', True)} and {option('overwrite', True)} contradict each other; pass one.")
    folder = Path(check_path(output, "a folder"))
    records = records_file(folder, options.shard)
    with os_errors("write", folder):
        if output == "" or (folder.exists() and not folder.is_dir()):
            raise ClefError(f"{option('output')} must name a folder, found {show(os.fspath(output))}.")
        check_files(arguments, working_files(records) if folder.exists() else [])
        if records.exists() and not (overwrite or options.resume):
            raise ClefError(
                f"{records} exists. Pass {option('overwrite', True)} to replace it, "
                f"or {option('resume', True)} to add new requests to it."
            )

    reader = RequestReader(requests, questions, field)
    rows = checked_rows(reader, options)
    encoder = open_encoder(
        reader,
        model,
        config,
        backbone=backbone,
        device=device,
        dtype=dtype,
        store=store,
        max_length=max_length,
        batch_tokens=batch_tokens,
    )
    with os_errors("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
    job = Extractor(encoder, folder, options.shard)
    totals = write_results(job, rows, records, options)
    return {"records": str(records), **totals, "truncated": job.truncated}


def checked_rows(reader: RequestReader, options: JobOptions) -> Bursts:
    """The rows for a job. A file is read through first, so that a bad row costs no minutes of loading a backbone."""
    if not options.keep_going:
        reader.check()
    return feed(reader.rows(), reader.source, "requests")


def open_encoder(
    reader: RequestReader, model: PathLike | None, config: PathLike | None = None, **keywords: Unpack[BackboneKeywords]
) -> Encoder:
    """Load the backbone of `model`, to encode the rows of `reader` with."""
    backbone, options = keywords.get("backbone"), _checked(keywords)
    if backbone is None or os.environ.get(ENVIRONMENT_VARIABLE):
        model = find_model(model, reader.source)
    return Encoder(reader, open_backbone(model, backbone, config, options), options.store)


def _checked(keywords: BackboneKeywords) -> BackboneOptions:
    """Check the keywords that say how a backbone is run."""
    dtype, store = keywords.get("dtype"), keywords.get("store")
    check_choice("dtype", dtype, Dtype, optional=True)
    check_choice("store", store, Dtype, optional=True)
    length, batch = keywords.get("max_length"), keywords.get("batch_tokens")
    return BackboneOptions(
        keywords.get("device"),
        dtype,
        store,
        None if length is None else check_whole("max_length", length, 1, MAX_TOKENS),
        None if batch is None else check_whole("batch_tokens", batch, 0, _MAX_BATCH_TOKENS),
    )
