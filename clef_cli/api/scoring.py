"""`score`."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from clef_cli.api.arguments import check_choice, check_stdin, check_threads
from clef_cli.api.loading import Model, find_model, folder_of_source, load_model
from clef_cli.choices import HalfFloat, Padding
from clef_cli.errors import ClefError
from clef_cli.files.rows import Fields, PathLike, Source, read_rows
from clef_cli.schema.calibration import Calibration
from clef_cli.scoring.records import RecordReader
from clef_cli.scoring.scorer import Scorer
from clef_cli.scoring.wording import Prediction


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
    check_stdin(records, calibration)
    check_choice("hidden_dtype", hidden_dtype, HalfFloat, optional=True)
    check_choice("padding", padding, Padding, optional=True)
    loaded = model if isinstance(model, Model) else load_model(find_model(model, records), threads=threads)
    reader = RecordReader(loaded, Path(hidden_dir or folder_of_source(records) or ""), hidden_dtype, padding)
    return Scorer(reader, None if calibration is None else Calibration.read(calibration), check_threads(threads))
