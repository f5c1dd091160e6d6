"""A JSON Lines output that a later run can continue.

Lines go to FILE.partial, which is renamed when all are there. Beside it, FILE.journal holds the run's settings
and then an entry for each finished row, so that a later run can tell whether it is doing the same job. An output
that may be added to later keeps its journal, as FILE.manifest.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import orjson

from clef_cli.errors import ClefError
from clef_cli.files.jsonl import Row
from clef_cli.files.output import beside, exclusive, flush_to_disk, publish

SUFFIXES = (".partial", ".journal", ".manifest", ".lock")
_START_OVER = "Run without --resume to start over."


class Entry(NamedTuple):
    row: str  # a digest of the input row
    stamp: str | None  # of the files that the row names
    error: str | None  # a row that failed has no line in the output


class Journal(ExitStack):
    """Use it in a `with` block: `replay` or `start`, then `add` each row, then `finish`."""

    def __init__(self, path: Path, settings: Mapping[str, Any], stamp: Callable[[Row], str | None]) -> None:
        super().__init__()
        self.path, self.settings, self.stamp = path, settings, stamp
        self.partial, self.journal, self.manifest, self.lock = (beside(path, suffix) for suffix in SUFFIXES)

    def __enter__(self) -> "Journal":
        self.enter_context(exclusive(self.lock, self.path))
        return self

    def start(self) -> None:
        self._open("wb")
        self._entries.write(_line(self.settings))
        self._entries.flush()

    def has_work(self) -> bool:
        return self.partial.exists() and self.partial.stat().st_size > 0

    def reopen_finished(self) -> None:
        """Treat the output of a finished run as unfinished, so that rows can be added to it."""
        if self.path.exists() and not self.partial.exists():
            _check_exists(self.manifest, self.path)
            shutil.copyfile(self.manifest, self.journal)
            shutil.copyfile(self.path, self.partial)

    def replay(self, rows: Iterator[Row]) -> Iterator[tuple[Row, str | None]]:
        """Take from `rows` those that an earlier run finished, each with its error if it failed."""
        _check_exists(self.journal, self.partial)
        self._open("r+b")
        self._check_settings(_read_line(self._entries))
        ends = self._lines.tell(), self._entries.tell()
        while entry := _read_entry(self._entries):
            if entry.error is None and _read_line(self._lines) is None:
                break
            yield self._same_row(next(rows, None), entry), entry.error
            ends = self._lines.tell(), self._entries.tell()
        for file, end in zip((self._lines, self._entries), ends, strict=True):
            file.seek(end)
            file.truncate()

    def add(self, row: Row, line: bytes, error: ClefError | None) -> None:
        entry = Entry(digest(row), None, str(error)) if error else Entry(digest(row), self.stamp(row), None)
        for file, data in ((self._lines, line), (self._entries, _line(list(entry)))):
            file.write(data)
            file.flush()

    def finish(self, *, keep_journal: bool) -> None:
        flush_to_disk(self._lines)
        self._lines.close()
        self._entries.close()
        self.manifest.unlink(missing_ok=True)
        publish(self.partial, self.path)
        if keep_journal:
            self.journal.replace(self.manifest)
        else:
            self.journal.unlink()

    def _open(self, mode: str) -> None:
        self._lines: BinaryIO = self.enter_context(self.partial.open(mode))  # type: ignore[assignment]
        self._entries: BinaryIO = self.enter_context(self.journal.open(mode))  # type: ignore[assignment]

    def _check_settings(self, earlier: Any) -> None:
        if not isinstance(earlier, dict):
            raise ClefError(f"cannot resume: {self.journal} is damaged. {_START_OVER}")
        now = orjson.loads(_line(self.settings))
        if changed := [name for name in now if earlier.get(name) != now[name]]:
            raise ClefError(f"cannot resume: {' and '.join(changed)} changed since the earlier run. {_START_OVER}")

    def _same_row(self, row: Row | None, entry: Entry) -> Row:
        if row is None:
            raise ClefError(f"cannot resume: the input has changed; it is shorter than before. {_START_OVER}")
        if digest(row) != entry.row:
            raise ClefError(f"cannot resume: this record changed since the earlier run. {_START_OVER}", *row.place)
        if entry.error is None and self.stamp(row) not in (None, entry.stamp):
            raise ClefError(f"cannot resume: this record's files changed since it was done. {_START_OVER}", *row.place)
        return row


def digest(row: Row) -> str:
    content = row.content if isinstance(row.content, bytes) else repr(row.content).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def stamp(path: Path) -> str:
    """Something that changes when a file does, without reading it."""
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


def _check_exists(journal: Path, lines: Path) -> None:
    if not journal.exists():
        raise ClefError(f"cannot resume: {journal} is gone, so nothing says how {lines} was made. {_START_OVER}")


def _line(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)


def _read_line(file: BinaryIO) -> Any:
    """The next line's value, or None if it is missing or half written."""
    line = file.readline()
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(line) if line.endswith(b"\n") else None
    return None


def _read_entry(file: BinaryIO) -> Entry | None:
    value = _read_line(file)
    return Entry(*value) if isinstance(value, list) and len(value) == len(Entry._fields) else None
