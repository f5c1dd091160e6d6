"""Worker threads, each with one BLAS thread.

BLAS's own threads would leave all element-wise work on one core. Here every worker scores a batch of its own,
and one that finds no batch waiting helps with the pieces of another's. How work is cut never depends on the
number of threads, so neither do the results.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    """The loaded BLAS libraries whose threads can be limited."""
    return ThreadpoolController().select(user_api="blas")  # finding the libraries takes longer than a tiny record


def default_workers() -> int:
    """A worker for each core, unless BLAS will start threads of its own in each, as Apple's Accelerate does."""
    can_be_limited = bool(_blas().lib_controllers) or os.environ.get("VECLIB_MAXIMUM_THREADS") == "1"
    return usable_cores() if can_be_limited else 1


def one_blas_thread() -> Callable[[], None]:
    """Limit BLAS to one thread a call, and return the function that lifts the limit."""
    restore: Callable[[], None] = _blas().limit(limits=1).restore_original_limits
    return restore


def keep_freed_memory() -> None:
    """Free one large block, untouched. glibc then keeps up to twice that much freed memory for the next batch.

    Otherwise it hands each batch's arrays back to the system, and faulting them in again takes a small head a sixth of
    its time.
    """
    np.empty(30 << 20, np.uint8)


class _BlasLimit:
    """OpenBLAS's limit is the whole process's, so of jobs that overlap, the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self._jobs, self._lock = 0, threading.RLock()

    def __enter__(self) -> None:
        with self._lock:
            self._jobs += 1
            if self._jobs == 1:
                self._lift = one_blas_thread()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._jobs -= 1
            if not self._jobs:
                self._lift()

    def start_worker(self) -> None:
        """MKL's limit is each thread's own, so every worker sets it again."""
        np.seterr(all="ignore")  # the logits are checked
        with self._lock:
            if self._jobs:
                one_blas_thread()


_BLAS_LIMIT = _BlasLimit()


class Workers:
    """A pool of threads for one call of `map`, whose tasks may share out their own work with `parallel_map`."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(threads, "clef", _BLAS_LIMIT.start_worker)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
        """`work` for each item, in order, reading only a little ahead."""
        running: deque[Future[Result]] = deque()
        with _BLAS_LIMIT:
            try:
                for item in items:
                    running.append(self._pool.submit(work, item))
                    while running and (running[0].done() or len(running) > 2 * self._threads):
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
            finally:
                self._stopping.set()
                self._pool.shutdown(wait=False, cancel_futures=True)

    def parallel_map(self, tasks: Iterable[Callable[[], Result]]) -> list[Result]:
        """The results of independent tasks, in order. The caller works through them, with any idle workers."""
        waiting = deque(enumerate(tasks))
        results: dict[int, Result] = {}

        def drain() -> None:
            """Run tasks until none is waiting, or until the job is stopped."""
            while not self._stopping.is_set():
                try:
                    index, task = waiting.popleft()
                except IndexError:
                    return
                results[index] = task()
            raise CancelledError

        helpers = [self._pool.submit(drain) for _ in range(min(self._threads, len(waiting)) - 1)]
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return [results.pop(index) for index in range(len(results))]  # a cancelled helper, still queued, holds the dict
