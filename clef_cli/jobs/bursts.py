"""A job's input. Rows from a pipe come in bursts, so that what has arrived is answered when the pipe pauses."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from queue import Empty, Queue

from clef_cli.errors import ClefError
from clef_cli.files.rows import Row
from clef_cli.files.sources import STDIN, Source, source_name

Bursts = Iterator[Iterator[Row]]

_ROWS_AHEAD = 64
# A burst ends after a pause that grows with it: one row is answered at once, and a fast pipe fills whole batches.
_PAUSE_PER_ROW = 0.0005
_LONGEST_PAUSE = 0.1


def feed(rows: Iterator[Row], source: Source, role: str | None = None) -> Bursts:
    """Split the `rows` that are read from `source` into bursts. Anything but a pipe is one burst.

    If `role` says what to call the rows, an empty input is refused, since a failed step earlier in a pipe leaves one. A
    file is then opened at once, so that a wrong name is reported before a model is loaded.
    """

    def not_empty() -> Iterator[Row]:
        if role is None:
            return rows
        first = next(rows, None)
        if first is None:
            raise ClefError(f"there are no {role}.", source_name(source, role))
        return chain([first], rows)

    def later() -> Iterator[Row]:
        """Put off the check for an empty input, so that it does not wait on the pipe before the model is loaded."""
        yield from not_empty()

    return _bursts(later()) if _is_pipe(source) else iter([not_empty()])


def _is_pipe(source: Source) -> bool:
    """Whether a source is a pipe or a device, whose rows may arrive slowly."""
    if isinstance(source, str | os.PathLike):
        with suppress(OSError, ValueError):
            mode = os.stat(0 if source == STDIN else source).st_mode  # noqa: PTH116 (it may be a descriptor)
            return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    return False


def _bursts(rows: Iterator[Row]) -> Bursts:
    """Read a pipe's rows on another thread, and end a burst whenever the pipe pauses."""
    arrived: Queue[Row | Exception] = Queue(_ROWS_AHEAD)
    end: Exception | None = None

    def read() -> None:
        """Queue each row as it arrives, and at last the exception that ended the rows."""
        try:
            for row in rows:
                arrived.put(row)
            arrived.put(EOFError())
        except Exception as error:
            arrived.put(error)

    def burst() -> Iterator[Row]:
        """Yield rows until the pipe pauses or ends."""
        nonlocal end
        item, size = arrived.get(), 1
        while not isinstance(item, Exception):
            yield item
            try:
                item, size = arrived.get(timeout=min(size * _PAUSE_PER_ROW, _LONGEST_PAUSE)), size + 1
            except Empty:
                return
        end = item

    threading.Thread(target=read, name="clef-pipe", daemon=True).start()
    while end is None:
        yield burst()
    if not isinstance(end, EOFError):
        raise end
