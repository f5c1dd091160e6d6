"""`clef score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import HalfFloat, Padding
from clef_cli.cli.long_run import LongRun
from clef_cli.cli.options import CalibrationFile, Config, LmHead, ModelOption
from clef_cli.cli.status import standard_output

EXAMPLE = "clef score sample_data/records.jsonl -o preds.jsonl"


def run(
    records: Annotated[str, Argument(metavar="RECORDS", help="Records, or - for standard input.")],
    *,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write here, once complete, not to standard output.")
    ] = None,
    model: ModelOption = None,
    config: Config = None,
    lm_head: LmHead = None,
    calibration: CalibrationFile = None,
    hidden_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where the records' paths start. Default: the records' folder.")
    ] = None,
    hidden_dtype: Annotated[HalfFloat | None, Option(help="What 16-bit integers are the bits of.")] = None,
    padding: Annotated[Padding | None, Option(help="Ignore hidden rows beyond the last input id.")] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Default: the cores that may be used.")] = None,
    long_run: LongRun,
) -> None:
    """Turn hidden states into logits and answers."""
    from clef_cli.api.loading import find_model, model_files, open_model
    from clef_cli.api.scoring import scorer
    from clef_cli.files.writing import check_outputs
    from clef_cli.jobs.running import run_job, some_rows, working_files

    file = None if output == Path("-") else output
    rows = some_rows(records, "records")
    location = find_model(model, records)
    if file is not None:
        check_outputs(working_files(file), [records, config, calibration, *model_files(location, lm_head)])
    loaded = open_model(location, config, lm_head, threads)
    job = scorer(records, loaded, calibration, hidden_dir, hidden_dtype, padding, threads)
    destination = file or standard_output()
    with long_run.started("Scoring", records, results_on_stdout=file is None) as how:
        totals = run_job(job, rows, destination, how)
    totals.check()
