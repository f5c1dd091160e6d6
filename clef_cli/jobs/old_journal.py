"""A JSON Lines output that a later run can continue.

Lines go to FILE.partial, which is renamed when all are there. Beside it, FILE.journal holds the run's settings
and then an entry for each finished row, so that a later run can tell whether it is doing the same job. An output
that may be added to later keeps its journal, as FILE.manifest.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from io import BufferedWriter
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import orjson

from clef_cli.errors import ClefError, show
from clef_cli.files.rows import Row
from clef_cli.files.writing import beside, exclusive, flush_to_disk, publish

SUFFIXES = (".partial", ".journal", ".manifest", ".lock")


class Entry(NamedTuple):
    row: str  # a digest of the input row
    stamp: str | None  # of the files that the row names
    id: Any  # of its line in the output
    error: str | None  # a row that failed has no line


class Journal(ExitStack):
    """Use it in a `with` block: `replay` or `start`, then `add` each row, then `finish`."""

    def __init__(
        self, path: Path, settings: Mapping[str, Any], stamp: Callable[[Row], str | None], *, extendable: bool
    ) -> None:
        super().__init__()
        self.path, self.settings, self.stamp, self.extendable = path, settings, stamp, extendable
        self.partial, self.journal, self.manifest, self.lock = (beside(path, suffix) for suffix in SUFFIXES)

    def __enter__(self) -> "Journal":
        self.enter_context(exclusive(self.lock, self.path))
        return self

    def has_partial(self) -> bool:
        return self.partial.exists() and self.partial.stat().st_size > 0

    def can_replay(self) -> bool:
        return self.has_partial() or (self.extendable and self.path.exists() and not self.partial.exists())

    def start(self) -> None:
        self._lines = self.enter_context(self.partial.open("wb"))
        self._entries = self.enter_context(self.journal.open("wb"))
        self._entries.write(encode_line(self.settings))
        self._entries.flush()

    def replay(self, rows: Iterator[Row], on_finished: Callable[[Row, str | None], None]) -> Iterator[Row]:
        """Hand over each row that an earlier run finished, with its error if it failed, and return the rest.

        No file changes unless all of those rows are as they were. A failed row that has been mended is redone,
        and so are the rows after it.
        """
        earlier = (self.partial, self.journal) if self.has_partial() else (self.path, self.manifest)
        if not earlier[1].exists():
            raise self._refusal(f"{earlier[1]} is gone, so nothing says how {earlier[0]} was made")
        with earlier[0].open("rb") as lines, earlier[1].open("rb") as entries:
            self._check_settings(_read_line(entries))
            ends = lines.tell(), entries.tell()
            while entry := _read_entry(entries):
                if entry.error is None and not self._has_line(lines, entry):
                    break
                row = next(rows, None)
                if row is None:
                    raise self._refusal("the input has changed; it is shorter than before")
                if not self._unchanged(row, entry):
                    rows = chain([row], rows)
                    break
                on_finished(row, entry.error)
                ends = lines.tell(), entries.tell()
        self._entries = self._continue(earlier[1], self.journal, ends[1])
        self._lines = self._continue(earlier[0], self.partial, ends[0])
        return rows

    def add(self, row: Row, result: Mapping[str, Any] | ClefError) -> None:
        if isinstance(result, ClefError):
            entry = Entry(digest(row), self.stamp(row), None, str(result))
        else:
            entry = Entry(digest(row), self.stamp(row), result["id"], None)
            self._lines.write(encode_line(result))
            self._lines.flush()
        self._entries.write(encode_line(list(entry)))
        self._entries.flush()

    def finish(self) -> None:
        flush_to_disk(self._lines)
        self._lines.close()
        self._entries.close()
        self.manifest.unlink(missing_ok=True)
        publish(self.partial, self.path)
        if self.extendable:
            self.journal.replace(self.manifest)
        else:
            self.journal.unlink()

    def _continue(self, earlier: Path, working: Path, end: int) -> BufferedWriter:
        if earlier != working:
            shutil.copyfile(earlier, working)
        os.truncate(working, end)
        return self.enter_context(working.open("ab"))

    def _check_settings(self, earlier: Any) -> None:
        if not isinstance(earlier, dict):
            raise self._refusal("the earlier run's journal is damaged")
        now = orjson.loads(encode_line(self.settings))
        if changed := [name for name in now if earlier.get(name) != now[name]]:
            raise self._refusal(f"{' and '.join(changed)} changed since the earlier run")

    def _has_line(self, lines: BinaryIO, entry: Entry) -> bool:
        line = _read_line(lines)
        if isinstance(line, dict) and line.get("id") != entry.id:
            raise self._refusal(f"{lines.name} was edited; it has no line for {show(entry.id)}")
        return isinstance(line, dict)

    def _unchanged(self, row: Row, entry: Entry) -> bool:
        same_row, same_files = digest(row) == entry.row, self.stamp(row) in (None, entry.stamp)
        if entry.error is None and not (same_row and same_files):
            what = "this record's files" if same_row else "this record"
            raise self._refusal(f"{what} changed since the earlier run").at(*row.place)
        return same_row and same_files

    def _refusal(self, reason: str) -> ClefError:
        instead = "with --overwrite instead of" if self.extendable else "without"
        return ClefError(f"cannot resume: {reason}. Run {instead} --resume to start over.")


def digest(row: Row) -> str:
    content = row.content if isinstance(row.content, bytes) else repr(row.content).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def encode_line(value: Any) -> bytes:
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
