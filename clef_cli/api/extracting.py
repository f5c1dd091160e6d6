"""`extract`."""

from pathlib import Path

from clef_cli.api.arguments import check_whole
from clef_cli.api.loading import find_model
from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, count, os_errors
from clef_cli.extraction.choose import open_backbone
from clef_cli.extraction.extractor import Extractor, records_file
from clef_cli.files.rows import PathLike, parse_exactly
from clef_cli.files.writing import check_outputs
from clef_cli.jobs.running import Run, Totals, run_job, some_rows, working_files
from clef_cli.schema.questions import MAX_TOKENS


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
    max_length = None if max_length is None else check_whole("max_length", max_length, 1, MAX_TOKENS)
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
