"""Worker processes, for rows whose time goes to Python. They are forked, so they share the parent's weights."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from clef_cli.errors import ClefError, option
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Outcome
from clef_cli.scoring.workers import one_blas_thread

Work = Callable[[Iterable[Row]], list[Outcome]]

_work: Work  # set in each worker


def can_fork() -> bool:
    """A fork copies only the calling thread, so any lock that another thread held would stay held for ever."""
    import multiprocessing  # it takes 10 ms to import, and most jobs are too small to get here

    return sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.current_process().daemon


def map_in_processes(work: Work, chunks: Iterable[Iterable[Row]], count: int) -> Generator[list[Outcome], None, None]:
    """`work` for each chunk, in order, reading only a little ahead. It gives an outcome for each row, in order."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    running: deque[tuple[list[Row], Future[list[tuple[Any, ...]]]]] = deque()

    def oldest() -> list[Outcome]:
        rows, future = running.popleft()
        return [Outcome(row, *rest) for row, rest in zip(rows, future.result(), strict=True)]

    pool = ProcessPoolExecutor(count, get_context("fork"), _start_worker, (work,))
    try:
        for rows in map(list, chunks):
            running.append((rows, pool.submit(_do, [*map(tuple, rows)])))  # plain tuples pickle several times faster
            if len(running) > 2 * count:
                yield oldest()
        while running:
            yield oldest()
    except BrokenExecutor as error:
        raise ClefError(f"a worker process was killed, perhaps for memory. Try fewer {option('threads')}.") from error
    finally:
        pool.shutdown(wait=not running, cancel_futures=True)


def _start_worker(work: Work) -> None:
    from multiprocessing import parent_process

    def follow_parent() -> None:
        """A worker that outlived its parent would keep the output locked and the pipe open."""
        if parent := parent_process():
            parent.join()
        os._exit(1)

    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    one_blas_thread()


def _do(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return [outcome[1:] for outcome in _work(map(Row._make, rows))]
