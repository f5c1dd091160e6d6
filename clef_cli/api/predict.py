"""`predict`."""

from collections.abc import Iterator
from typing import Any, TypedDict, Unpack, overload

from clef_cli.api.arguments import check_whole
from clef_cli.api.extract import BackboneKeywords, checked_rows, open_encoder
from clef_cli.api.input_files import Destination, check_destination
from clef_cli.api.load_model import find_model, load_model
from clef_cli.api.score import record_reader, scoring_job
from clef_cli.errors import ClefError, option, require_extra, show
from clef_cli.extraction.local_predictor import LocalPredictor
from clef_cli.extraction.requests import RequestReader
from clef_cli.files.json_text import check_writable
from clef_cli.files.sources import Fields, PathLike, Source
from clef_cli.jobs.job import Job, JobKeywords, JobOptions, Totals
from clef_cli.jobs.runner import results, write_results
from clef_cli.logs.settings import Pairs
from clef_cli.schema.fields import is_number

_CONCURRENCY, _MAX_CONCURRENCY = 4, 256
_TIMEOUT, _MAX_TIMEOUT = 120, 86_400  # seconds


class ServerKeywords(TypedDict, total=False):
    concurrency: int | None
    timeout: float | None


class LocalKeywords(BackboneKeywords, total=False):
    config: PathLike | None
    calibration: PathLike | Fields | None
    threads: int | None


class PredictKeywords(ServerKeywords, LocalKeywords, JobKeywords, total=False):
    url: str | None
    questions: PathLike | Fields | None
    field: Pairs


@overload
def predict(
    requests: Source, model: PathLike | None = None, *, output: None = None, **keywords: Unpack[PredictKeywords]
) -> Iterator[dict[str, Any]]: ...


@overload
def predict(
    requests: Source, model: PathLike | None = None, *, output: Destination, **keywords: Unpack[PredictKeywords]
) -> Totals: ...


def predict(
    requests: Source,
    model: PathLike | None = None,
    *,
    output: Destination | None = None,
    **keywords: Unpack[PredictKeywords],
) -> Iterator[dict[str, Any]] | Totals:
    """Answer requests with the local `model`, or with the SystemOne server at `url`, to which `model` is a name.

    Without `output`, this yields a prediction for each request, in order; under `keep_going`, one that failed gives
    its `id` and `error` instead. With `output`, the predictions are written as JSON Lines, and the result has the
    counts `done` and `failed`, and the failed requests' `errors`. The keywords are the flags of `clef predict`.
    A server's key is `$CLEF_API_KEY`.
    """
    given: Any = {name: value for name, value in keywords.items() if value is not None}
    url, questions, field = (given.pop(name, None) for name in ("url", "questions", "field"))
    server, local = _take(given, ServerKeywords), _take(given, LocalKeywords)
    if url is None and server:
        raise ClefError(f"{option(min(server))} needs {option('url')}.")
    if url is not None and local:
        raise ClefError(f"{option(min(local))} is for a local model, so it cannot go with {option('url')}.")
    options = JobOptions.checked(given)

    if url is None:
        model = find_model(model, requests)
    destination = check_destination(output, {**locals(), **keywords})

    reader = RequestReader(requests, questions, field)
    rows = checked_rows(reader, options)
    job = (
        _local_job(reader, model, options, **local)
        if url is None
        else _server_job(reader, url, model, options, **server)
    )
    return results(job, rows, options) if destination is None else write_results(job, rows, destination, options)


def _take(given: dict[str, Any], group: type) -> dict[str, Any]:
    """Remove a group's keywords from `given`, and return them."""
    return {name: given.pop(name) for name in group.__annotations__ if name in given}


def _local_job(
    reader: RequestReader,
    model: PathLike | None,
    options: JobOptions,
    *,
    config: PathLike | None = None,
    calibration: PathLike | Fields | None = None,
    threads: int | None = None,
    **keywords: Unpack[BackboneKeywords],
) -> Job:
    """Load the head and the backbone, for a job that runs both."""
    # The head first: it loads in a second, and the backbone in minutes.
    head = load_model(model, config=config, backbone=keywords.get("backbone"), threads=threads)
    scorer = scoring_job(record_reader(reader.source, head), calibration=calibration, threads=threads)
    return LocalPredictor(open_encoder(reader, model, config, **keywords), scorer, options)


def _server_job(
    reader: RequestReader,
    url: str,
    model: object,
    options: JobOptions,
    *,
    concurrency: int = _CONCURRENCY,
    timeout: float = _TIMEOUT,
) -> Job:
    """Check the keywords about the server, and make the job that asks it."""
    require_extra("server", option("url"), "httpx")
    from clef_cli.client.endpoint import Endpoint
    from clef_cli.client.server_predictor import ServerPredictor
    from clef_cli.client.transport import Poster

    concurrency = check_whole("concurrency", concurrency, 1, _MAX_CONCURRENCY)
    if not (is_number(timeout) and 0 < timeout <= _MAX_TIMEOUT):
        raise ClefError(f"{option('timeout')} must be above 0 and at most {_MAX_TIMEOUT:,} s, found {show(timeout)}.")
    if not (model is None or isinstance(model, str)):
        raise ClefError(f"with {option('url')}, {option('model')} is the server's name for it; found {show(model)}.")
    check_writable(model, option("model"))
    return ServerPredictor(
        reader, Poster(Endpoint.checked(url), timeout, concurrency), model, keep_going=options.keep_going
    )
