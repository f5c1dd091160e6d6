"""Exit statuses, and the standard streams."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NoReturn

from clef_cli.errors import ClefError, printable, use_flags
from clef_cli.reports.ci_logs import log_safe

GATE_FAILED = 1
BAD_INPUT = 2
BUG = 70
INTERRUPTED = 130
PIPE_CLOSED = 141

_CLEAN_UP_SECONDS = 0.5
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def prepare_process() -> None:
    """Set up the process for the command line: flags in messages, less garbage collection, UTF-8 errors, and Ctrl-C."""
    use_flags()
    gc.set_threshold(100_000)  # at the default of 700, the collector takes a tenth of a run and finds nothing
    atexit.register(gc.freeze)  # nor is a last collection of any use
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def import_numpy() -> None:
    """Import it with one OpenBLAS thread: clef has threads of its own, and OpenBLAS's would spin through start-up.

    The setting is then taken back, so that it does not reach torch.
    """
    earlier = os.environ.get(_BLAS_THREADS)
    os.environ[_BLAS_THREADS] = "1"
    importlib.import_module("numpy")
    del os.environ[_BLAS_THREADS]
    if earlier is not None:
        os.environ[_BLAS_THREADS] = earlier


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Turn any exception into a message and clef's exit status.

    Typer would exit 1 on a crash or a closed pipe, which reads as a failed gate.
    """
    try:
        yield
    except ClefError as error:
        say(f"Error: {error}")
        _exit_now(BAD_INPUT)
    except MemoryError:
        say("Error: out of memory. Try fewer --threads, or a machine with more.")
        _exit_now(BAD_INPUT)
    except BrokenPipeError:
        _exit_now(PIPE_CLOSED)
    except OSError as error:  # the system's doing and no bug, such as help that is printed to a full disk
        say(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        _exit_now(BAD_INPUT)
    except KeyboardInterrupt:
        _exit_now(INTERRUPTED)
    except Exception:
        traceback.print_exc()
        say("This is a bug in clef. Please report it with the lines above.")
        _exit_now(BUG)


def say(message: str) -> None:
    """A line for a person, on standard error."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(log_safe(printable(message)), file=sys.stderr, flush=True)


def standard_output() -> BinaryIO:
    """Results are UTF-8 whatever the locale, so they are written as bytes.

    Not `sys.stdout.buffer`: under PYTHONUNBUFFERED, that writes what fits on a full disk and raises nothing.
    """
    if sys.stdout is None:
        raise ClefError("standard output is closed.")
    return open(sys.stdout.fileno(), "wb", closefd=False)


def _interrupt(*_: object) -> NoReturn:
    """Handle Ctrl-C: let the job clean up, but exit anyway if that takes over half a second."""
    deadline = threading.Timer(_CLEAN_UP_SECONDS, _exit_now, [INTERRUPTED])
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def _exit_now(status: int) -> NoReturn:
    """Exit without waiting for worker threads, or trying again to flush a pipe that is closed."""
    os._exit(status)
