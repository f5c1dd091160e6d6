"""The flags of the commands that may run for hours."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from clef_cli.errors import ClefError, count

if TYPE_CHECKING:
    from clef_cli.jobs.job import JobKeywords, Totals


@dataclass(frozen=True)
class LongRun:
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False
    keep_going: Annotated[
        bool, Option("--keep-going", help="Report each bad record, do the rest, and exit 2 at the end.")
    ] = False
    shard: Annotated[str | None, Option(metavar="K/N", help="Do every N-th record, starting with the K-th.")] = None

    @contextmanager
    def keywords(self, verb: str, source: str, *, results_on_stdout: bool = False) -> Iterator["JobKeywords"]:
        """These flags as an API function's keywords, with a listener that prints while the block runs."""
        from clef_cli.cli.progress import listener

        with listener(verb, source, self.shard, results_on_stdout=results_on_stdout) as printing:
            yield {"resume": self.resume, "keep_going": self.keep_going, "shard": self.shard, "listener": printing}


def exit_if_any_failed(totals: "Totals") -> None:
    if failed := totals["failed"]:
        raise ClefError(f"{failed:,} of {count(totals['done'] + failed, 'record')} failed.")
