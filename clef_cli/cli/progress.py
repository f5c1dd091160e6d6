"""A long job's notes, errors and progress bar, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from clef_cli.cli.status import say
from clef_cli.errors import ClefError
from clef_cli.files.rows import read_rows
from clef_cli.files.sources import regular_file
from clef_cli.jobs.job import Listener, Shard

if TYPE_CHECKING:
    from rich.progress import Progress


_REFRESH_SECONDS = 0.1  # by hand, since a refreshing thread would keep `score` from forking


class _Printer(Listener):
    def note(self, text: str) -> None:
        say(text)

    def error(self, error: ClefError) -> None:
        say(f"Error: {error}")


class _PrinterWithBar(_Printer):
    def __init__(self, bar: "Progress", total: int | None) -> None:
        self._bar, self._done, self._shown_at = bar, 0, 0.0
        bar.add_task("", total=total, rate="")

    def advance(self, *, reused: bool) -> None:
        """Move the bar on by one row, and redraw it if that is due."""
        [task] = self._bar.tasks
        if reused and not self._done:  # earlier work says nothing about the rate
            self._bar.reset(task.id, completed=int(task.completed) + 1, rate="")
            return
        self._done += not reused
        due = time.monotonic() > self._shown_at + _REFRESH_SECONDS
        self._bar.update(task.id, advance=1, rate=f"{self._done / (task.elapsed or 1):,.1f} records/s", refresh=due)
        self._shown_at = time.monotonic() if due else self._shown_at


@contextmanager
def listener(verb: str, source: str, shard: str | None, *, results_on_stdout: bool) -> Iterator[Listener]:
    """A listener that prints. It has a bar only on a terminal, and not if the results are printed there too."""
    if sys.stderr is None or not sys.stderr.isatty() or (results_on_stdout and sys.stdout.isatty()):
        yield _Printer()
        return
    from rich import progress  # it takes 30 ms to import
    from rich.console import Console

    columns = verb, progress.BarColumn(), progress.MofNCompleteColumn(), "{task.fields[rate]}"
    console = Console(stderr=True, soft_wrap=True)
    total = _count(source, Shard.parse(shard or "1/1"))
    with progress.Progress(
        *columns, progress.TimeRemainingColumn(), "left", console=console, redirect_stdout=False, auto_refresh=False
    ) as bar:
        yield _PrinterWithBar(bar, total)


def _count(source: str, shard: Shard) -> int | None:
    """The number of the shard's rows, for the bar; None if the source cannot be read twice."""
    with suppress(ClefError):  # the job itself will report it
        if regular_file(source):
            return sum(shard.has(index) for index, _ in enumerate(read_rows(source, "records")))
    return None
