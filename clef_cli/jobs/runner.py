"""Running a job: shards, unique ids, input order, going on past bad rows, and writing the output."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from clef_cli.errors import ClefError, count, option, os_errors
from clef_cli.files.output_files import beside, exclusive_writer, is_stream, write_whole
from clef_cli.files.rows import Row
from clef_cli.jobs.bursts import Bursts
from clef_cli.jobs.job import Job, JobOptions, Outcome, Totals
from clef_cli.jobs.journal import JOURNAL, PARTIAL, Entry, FinishedWork, Journal
from clef_cli.schema.fields import SeenIds


def working_files(path: Path) -> list[Path]:
    """The output `path`, and the two files beside it that hold its unfinished work."""
    with os_errors("write", path):
        return [path] if is_stream(path) else [path, beside(path, PARTIAL), beside(path, JOURNAL)]


def results(job: Job, bursts: Bursts, options: JobOptions) -> Generator[Any, None, None]:
    """Each row's line as a dict, in input order. Under `keep_going`, a row that failed gives its `id` and `error`."""
    with closing(_Runner(job, bursts, options).in_order()) as outcomes:
        for _, identifier, result, _ in outcomes:
            yield orjson.loads(result) if isinstance(result, bytes) else {"id": identifier, "error": str(result)}


def write_results(job: Job, bursts: Bursts, output: Path | BinaryIO, options: JobOptions) -> Totals:
    """Write each row's line, in input order. A file appears only when it is complete; a stream gets each at once."""
    runner = _Runner(job, bursts, options)
    with os_errors("write", output if isinstance(output, Path) else "the output"):
        if isinstance(output, Path) and not is_stream(output):
            with exclusive_writer(output):
                runner.write_file(output)
                job.finished()
        else:
            opened = write_whole(output) if isinstance(output, Path) else nullcontext(output)
            with opened as stream, closing(runner.in_order()) as outcomes:
                for outcome in outcomes:
                    if isinstance(outcome.result, bytes):
                        stream.write(outcome.result)
                        stream.flush()
    return runner.totals


class _Runner:
    """One run of a job, which counts its outcomes and checks that their ids are unique."""

    def __init__(self, job: Job, bursts: Bursts, options: JobOptions) -> None:
        self.job, self.bursts, self.options = job, bursts, options
        self.totals = Totals(done=0, failed=0, errors=[])
        self._seen = SeenIds()

    def in_order(self) -> Generator[Outcome, None, None]:
        """The job's outcomes in input order. One that finishes early is held until those before it are done."""
        if self.options.resume:
            raise ClefError(f"{option('resume', True)} needs {option('output')} with a regular file.")
        waiting: deque[int] = deque()  # the numbers of the rows that were handed out
        early: dict[int, Outcome] = {}

        def hand_out(row: Row) -> bool:
            waiting.append(row.number)
            return True

        with closing(self._outcomes(hand_out)) as outcomes:
            for outcome in outcomes:
                early[outcome.row.number] = outcome
                while waiting and waiting[0] in early:
                    yield self._settle(early.pop(waiting.popleft()))

    def write_file(self, output: Path) -> None:
        """Run the job through a journal, reusing finished rows if it resumes, and then write the output file."""
        job, options = self.job, self.options
        settings = {**job.settings, "shard": options.shard}
        with Journal(output, settings, resumed=options.resume, kept_as=job.kept_journal) as journal:
            finished = self._finished_work(journal)
            entries: list[Entry | None] = []  # by position
            waiting: dict[int, tuple[int, str]] = {}  # the position and key of each row that was handed out

            @cache
            def announce() -> None:
                """Once, and only when it is clear that the earlier work has not been refused."""
                if finished and finished.count:
                    options.listener.note(f"Resuming after {count(finished.count, 'record')}.")

            def hand_out(row: Row) -> bool:
                """Reuse the row's earlier result if there is one, and say whether the job still has to do it."""
                position, key = len(entries), job.key(row)
                earlier = finished.claim(position, key, row) if finished else None
                entries.append(earlier and self._reuse(journal, earlier._replace(position=position), row))
                if entries[position] is None:
                    waiting[row.number] = position, key
                return entries[position] is None

            with closing(self._outcomes(hand_out)) as outcomes:
                for outcome in outcomes:
                    announce()
                    position, key = waiting.pop(outcome.row.number)
                    if isinstance(line := self._settle(outcome).result, bytes) and outcome.id is not None:
                        entries[position] = journal.add(position, key, outcome.id, outcome.files, line)
            if finished:
                finished.check_length(len(entries))
            announce()
            done, failed = self.totals["done"], self.totals["failed"]
            if failed and not done:  # a mistake in the command, which must not cost the earlier file
                raise ClefError(f"all of {count(failed, 'record')} failed, so {output} was not written.")
            if failed and not journal.may_replace_output(done):
                raise ClefError(
                    f"{failed:,} of {count(done + failed, 'record')} failed, so the earlier {output} was left as it "
                    f"is. The other results are saved: run again with {option('resume', True)} once the cause is "
                    f"mended, or delete {output} first to have them written without the failed ones."
                )
            journal.finish([entry for entry in entries if entry], complete=not failed)

    def _finished_work(self, journal: Journal) -> FinishedWork | None:
        """The earlier work that may be reused; None unless the job resumes."""
        if not self.options.resume:
            if journal.attempts and journal.partial.exists():
                advice = f"{option('resume', True)} would have continued {journal.partial}"
                self.options.listener.note(f"Starting over; {advice}.")
            return None
        return FinishedWork(journal, self.job)

    def _reuse(self, journal: Journal, entry: Entry, row: Row) -> Entry | None:
        """Count a row's earlier result as done, and return its entry; None if the row has to be done again."""
        earlier = journal.line(entry)
        if (line := self.job.reuse(row, earlier)) is None:
            return None
        try:
            self._seen.add(entry.id, row)
        except ClefError:
            return None  # it is reported with the row's outcome
        self.totals["done"] += 1
        self.options.listener.advance(reused=True)
        return entry if line == earlier else journal.add(entry.position, entry.key, entry.id, entry.files, line)

    def _outcomes(self, hand_out: Callable[[Row], bool]) -> Generator[Outcome, None, None]:
        """The job's outcomes for those of the shard's rows that `hand_out` lets through."""
        shard, indices = self.options.shard, itertools.count()
        unreadable: ClefError | None = None

        def chosen(burst: Iterator[Row]) -> Iterator[Row]:
            nonlocal unreadable
            try:
                yield from (row for row in burst if (shard is None or shard.has(next(indices))) and hand_out(row))
            except ClefError as error:  # the input stops here, but the job finishes the rows that it has
                unreadable = error

        for burst in self.bursts:
            yield from self.job(chosen(burst))
            if unreadable:
                raise unreadable

    def _settle(self, outcome: Outcome) -> Outcome:
        """Count an outcome, which fails if its id is taken. An error is raised, or reported under `keep_going`."""
        try:
            if outcome.id is not None:
                self._seen.add(outcome.id, outcome.row)
        except ClefError as error:
            outcome = Outcome.failed(outcome.row, outcome.id, error)
        result = outcome.result
        if isinstance(result, ClefError):
            if not self.options.keep_going:
                raise result
            self.options.listener.error(result)
            self.totals["errors"].append(str(result))
        self.totals["done" if isinstance(result, bytes) else "failed"] += 1
        if not self.job.reports_progress:
            self.options.listener.advance(reused=False)
        return outcome
