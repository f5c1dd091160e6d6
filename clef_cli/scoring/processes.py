"""Worker processes, for rows whose time goes to Python. They are forked, so they share the parent's weights.

Each worker has a pipe of its own. On a shared one, as in `concurrent.futures`, a worker that is killed halfway through
a message leaves the parent waiting for the rest for ever.
"""

import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from clef_cli.errors import ClefError, option
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Outcome
from clef_cli.threads import Workers, one_blas_thread

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Work = Callable[[Iterable[Row]], list[Outcome]]


def can_fork() -> bool:
    """Whether it is safe to fork.

    A fork copies only the calling thread, so a lock that another thread held would stay held.
    """
    import multiprocessing  # it takes 10 ms to import, and most jobs are too small to get here

    return sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.current_process().daemon


def map_in_processes(work: Work, chunks: Iterable[Iterable[Row]], count: int) -> Generator[list[Outcome], None, None]:
    """`work` for each chunk, in order, reading only a little ahead. It gives an outcome for each row, in order."""
    from multiprocessing import get_context

    context = get_context("fork")
    pipes: list[Connection] = []
    processes = []
    idle: SimpleQueue[Connection] = SimpleQueue()

    def hand_over(rows: list[Row]) -> list[Outcome]:
        """Send a chunk to an idle worker, and wait for its outcomes."""
        pipe = idle.get()
        try:
            pipe.send([*map(tuple, rows)])  # plain tuples pickle several times faster
            results = pipe.recv()
        except (EOFError, OSError) as error:
            raise ClefError(f"a worker was killed, perhaps for memory. Try fewer {option('threads')}.") from error
        finally:
            idle.put(pipe)
        if isinstance(results, Exception):
            raise results
        return [Outcome(row, *rest) for row, rest in zip(rows, results, strict=True)]

    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            pipes.append(ours)
            processes.append(context.Process(target=_serve, args=(work, theirs, pipes), daemon=True))
            processes[-1].start()
            theirs.close()
            idle.put(ours)
        with closing(Workers(count).map(hand_over, map(list, chunks))) as outcomes:
            yield from outcomes
    finally:
        for process in filter(lambda process: process.is_alive(), processes):
            process.kill()
            process.join()


def _serve(work: Work, pipe: "Connection", parents_ends: Sequence["Connection"]) -> None:
    """A worker's loop: receive rows, and send back their outcomes.

    It ends when the parent does, since otherwise it would keep the output locked.
    """
    for inherited in parents_ends:
        inherited.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    one_blas_thread()
    with suppress(EOFError, OSError):
        while True:
            rows = pipe.recv()
            try:
                results: object = [outcome[1:] for outcome in work(map(Row._make, rows))]
            except Exception as error:
                results = error
            pipe.send(results)
