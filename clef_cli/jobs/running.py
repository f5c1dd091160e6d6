"""Running a long job over the rows of a file: shards, resuming, and going on past bad rows."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from clef_cli.errors import ClefError, count, os_errors, show
from clef_cli.files.rows import Parser, Row, Source, parse, read_rows, source_name
from clef_cli.files.writing import beside, is_stream, write_whole
from clef_cli.jobs.old_journal import SUFFIXES, Journal, encode_line

Result = Mapping[str, Any] | ClefError  # a line of the output, which has an id
Outcome = tuple[Row, Result]


class Shard(NamedTuple):
    """Every `of`-th row, from the `number`-th on."""

    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ClefError(f"--shard expects K/N with K from 1 to N, such as 2/8; found {show(text)}.")
        return cls(int(match[1]), int(match[2]))

    def select(self, rows: Iterator[Row]) -> Iterator[Row]:
        return islice(rows, self.number - 1, None, self.of)


class Job(Protocol):
    @property
    def settings(self) -> Mapping[str, Any]:
        """All that decides the results, by the names that a message would use."""

    def stamp(self, row: Row) -> str | None:
        """Something that changes with the files that `row` names; None if they are gone."""

    def skip(self, row: Row) -> None:
        """Take note of a row that an earlier run finished."""

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        """Each row's result or error, in order."""


def _ignore(_: object) -> None:
    pass


@dataclass(frozen=True)
class Run:
    """How a job is run, and who hears about it."""

    shard: Shard | None = None
    resume: bool = False
    keep_going: bool = False
    on_note: Callable[[str], None] = _ignore
    on_error: Callable[[ClefError], None] = _ignore  # a bad row, under `keep_going`
    on_row: Callable[[bool], None] = _ignore  # told whether an earlier run did the row


@dataclass
class Totals:
    done: int = 0
    failed: int = 0

    def add(self, *, failed: bool) -> None:
        self.failed += failed
        self.done += not failed

    def check(self) -> None:
        if self.failed:
            raise ClefError(f"{self.failed:,} of {count(self.done + self.failed, 'record')} failed.")


def working_files(path: Path) -> list[Path]:
    """All that `run_job` may write for the output `path`."""
    with os_errors("write", path):
        return [path] if is_stream(path) else [path, *(beside(path, suffix) for suffix in SUFFIXES)]


def some_rows(source: Source, role: str, parser: Parser = parse) -> Iterator[Row]:
    """`read_rows`, refusing an empty input, which is what a failed step earlier in a pipe leaves."""
    rows = read_rows(source, role, parser)
    first = next(rows, None)
    if first is None:
        raise ClefError(f"there are no {role}.", source_name(source, role))
    return chain([first], rows)


def run_job(
    job: Job,
    rows: Iterator[Row],
    output: Path | BinaryIO,
    run: Run,
    *,
    extendable: bool = False,
    tidy: Callable[[], None] = lambda: None,
) -> Totals:
    """Write a line for each row of the shard.

    An `extendable` output can be resumed even after it is finished. `tidy` runs once a file is in place, while
    other runs are still locked out.
    """
    rows, totals = run.shard.select(rows) if run.shard else rows, Totals()
    with os_errors("write", output if isinstance(output, Path) else "the output"):
        if isinstance(output, Path) and not is_stream(output):
            settings = {**job.settings, "--shard": run.shard and list(run.shard)}
            with Journal(output, settings, job.stamp, extendable=extendable) as journal:
                _work(job, _begin(journal, job, rows, run, totals), journal.add, run, totals)
                if totals.failed and not totals.done:  # a mistake in the command, which must not cost the earlier file
                    raise ClefError(f"all of {count(totals.failed, 'record')} failed, so {output} was not written.")
                journal.finish()
                tidy()
        elif run.resume:
            raise ClefError("--resume needs -o with a regular file.")
        else:
            with write_whole(output) if isinstance(output, Path) else nullcontext(output) as stream:
                _work(job, rows, lambda _, result: _send(stream, result), run, totals)
    return totals


def _send(stream: BinaryIO, result: Result) -> None:
    if not isinstance(result, ClefError):
        stream.write(encode_line(result))
        stream.flush()


def _begin(journal: Journal, job: Job, rows: Iterator[Row], run: Run, totals: Totals) -> Iterator[Row]:
    """Open the journal, and return the rows that are left to do."""

    def on_finished(row: Row, error: str | None) -> None:
        if error is None:
            job.skip(row)
        else:
            run.on_error(ClefError(error))
        totals.add(failed=error is not None)
        run.on_row(True)

    if run.resume and journal.can_replay():
        rows = journal.replay(rows, on_finished)
        run.on_note(f"Resuming after {count(totals.done + totals.failed, 'record')}.")
        return rows
    if journal.has_partial():
        run.on_note(f"Starting over, and replacing {journal.partial}. --resume would have continued it.")
    journal.start()
    return rows


def _work(job: Job, rows: Iterator[Row], write: Callable[[Row, Result], None], run: Run, totals: Totals) -> None:
    with closing(job(rows)) as outcomes:
        for row, result in outcomes:
            if isinstance(result, ClefError):
                if not run.keep_going:
                    raise result
                run.on_error(result)
            write(row, result)
            totals.add(failed=isinstance(result, ClefError))
            run.on_row(False)
