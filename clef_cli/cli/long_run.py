"""The options and the progress bar of the commands that may run for hours."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from clef_cli.cli.status import say
from clef_cli.errors import ClefError

if TYPE_CHECKING:
    from clef_cli.jobs.running import Run, Shard


@dataclass(frozen=True)
class LongRun:
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False
    keep_going: Annotated[
        bool, Option("--keep-going", help="Report each bad record, do the rest, and exit 2 at the end.")
    ] = False
    shard: Annotated[str | None, Option(metavar="K/N", help="Do every N-th record, starting with the K-th.")] = None

    @contextmanager
    def started(self, verb: str, source: str, *, results_on_stdout: bool = False) -> Iterator["Run"]:
        from clef_cli.jobs.running import Run, Shard

        shard = None if self.shard is None else Shard.parse(self.shard)
        watched = sys.stderr is not None and sys.stderr.isatty() and not (results_on_stdout and sys.stdout.isatty())
        with _progress(verb, source, shard, shown=watched) as advance:
            yield Run(shard, self.resume, self.keep_going, say, lambda error: say(f"Error: {error}"), advance)


@contextmanager
def _progress(verb: str, source: str, shard: "Shard | None", *, shown: bool) -> Iterator[Callable[[bool], None]]:
    if not shown:
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = verb, progress.BarColumn(), progress.MofNCompleteColumn(), "{task.fields[rate]}"
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(
        *columns, progress.TimeRemainingColumn(), "left", console=console, redirect_stdout=False
    ) as bar:
        task = bar.add_task(verb, total=_count(source, shard), rate="")
        state, done = bar.tasks[0], 0

        def advance(earlier: bool) -> None:
            nonlocal done
            if earlier:  # finished by an earlier run, so it says nothing about the rate
                bar.reset(task, completed=int(state.completed) + 1, rate="")
            else:
                done += 1
                bar.update(task, advance=1, rate=f"{done / (state.elapsed or 1):,.1f} records/s")

        yield advance


def _count(source: str, shard: "Shard | None") -> int | None:
    from clef_cli.files.rows import read_rows, regular_file

    with suppress(ClefError):  # the run itself will report it
        if regular_file(source):
            rows = read_rows(source, "records")
            return sum(1 for _ in (shard.select(rows) if shard else rows))
    return None
