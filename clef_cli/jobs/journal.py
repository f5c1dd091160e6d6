"""The finished work of a job, kept on disk until its output is complete.

Each finished line is appended to FILE.partial, and an entry that describes it to FILE.journal. Every attempt starts
with a line of its settings there. Nothing is overwritten, so an attempt that goes wrong costs no earlier one's work.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from clef_cli.errors import ClefError, option
from clef_cli.files.arrays import stamp_of
from clef_cli.files.output_files import beside, write_whole
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Job, Stamps
from clef_cli.schema.fields import RecordId

PARTIAL, JOURNAL = ".partial", ".journal"

_FINAL = ".clef-final"  # the finished output's journal, until it has taken the working one's place
_MARK = b'{"format": "clef-journal"'


class Entry(NamedTuple):
    position: int  # of its row among the job's rows
    key: str
    id: RecordId
    files: Stamps
    checksum: int  # of its line
    offset: int  # of its line


class Attempt(NamedTuple):
    settings: Mapping[str, Any]
    resumed: bool
    entries: list[Entry]
    had_failures: bool  # it ran to its end and wrote the output, but some rows failed


class Journal(ExitStack):
    """Opening it reads `attempts`, and changes no file until the first `add`.

    Attributes:
        attempts: The earlier attempts that finished anything, oldest first.
        damage: Why the earlier work cannot be trusted to be whole, if so.
    """

    def __init__(self, output: Path, settings: Mapping[str, Any], *, resumed: bool, kept_as: str | None) -> None:
        super().__init__()
        self.output, self.partial, self.journal = output, beside(output, PARTIAL), beside(output, JOURNAL)
        self.settings: Mapping[str, Any] = json.loads(json.dumps(settings))
        self.attempts: list[Attempt] = []
        self.damage: str | None = None
        self._resumed, self._kept = resumed, beside(output, kept_as or JOURNAL)
        self._final = beside(output, _FINAL)
        self._always_kept = kept_as is not None
        self._writing: tuple[BinaryIO, BinaryIO] | None = None
        self._reading: BinaryIO | None = None
        self._ends = 0, 0  # of what is sound in the two files
        self._check_ownership()
        # Without a partial file, a journal describes the finished output.
        self._lines = self.partial if self.partial.exists() else output
        self._entries = self.journal if self.journal.exists() else self._kept
        if self._lines == output and _is_journal(self._final):
            self._entries = self._final
        if self._lines.exists() and _is_journal(self._entries):
            self._read()
        elif self._always_kept and output.exists():
            self.damage = f"{self._kept} is gone or from another version, so nothing says how {output} was made"

    def line(self, entry: Entry) -> bytes:
        """Read the saved line that an entry describes."""
        if self._reading is None:
            self._reading = self.enter_context(self._lines.open("rb"))
        self._reading.seek(entry.offset)
        return self._reading.readline()

    def add(self, position: int, key: str, identifier: RecordId, files: Stamps, line: bytes) -> Entry:
        """Save a finished line and its entry. Both are flushed, so that they survive a kill."""
        lines, entries = self._writing or self._start_writing()
        files = tuple((os.path.abspath(path), stamp) for path, stamp in files)  # noqa: PTH100 (it is faster)
        entry = Entry(position, key, identifier, files, zlib.crc32(line), lines.tell())
        for file, data in ((lines, line), (entries, _encode(entry))):
            file.write(data)
            file.flush()
        return entry

    def may_replace_output(self, lines: int) -> bool:
        """Whether a run in which some rows failed may write its `lines`. It may only improve on another such run."""
        if not self.output.exists():
            return True
        return bool(self.attempts) and self.attempts[0].had_failures and lines >= len(self.attempts[0].entries)

    def finish(self, entries: list[Entry], *, complete: bool) -> None:
        """Write these entries' lines as the output. If some rows failed, the journal stays, for resuming them."""
        if self._lines == self.output:  # the lines may change their order, so the journal needs its own copy
            self._start_writing()
        with write_whole(self.output) as output:
            output.writelines(map(self.line, entries))
            self.close()
        # In this order, a kill at any point leaves lines together with the journal that describes them.
        if keep := self._always_kept or not complete:
            with write_whole(self._final) as final:
                final.write(self._heading(resumed=False, had_failures=not complete))
                final.writelines(map(_encode, entries))
        self.partial.unlink(missing_ok=True)
        self.journal.unlink(missing_ok=True)
        if keep:
            self._final.replace(self._kept)
        elif _is_journal(self._final):
            self._final.unlink()

    def _check_ownership(self) -> None:
        """Refuse to use a file that has a working file's name but was not written by clef."""
        if self.journal.exists() and self.journal.stat().st_size and not _is_journal(self.journal):
            raise ClefError(f"cannot write {self.output}: {self.journal} is in the way. Move or delete it.")
        if self.partial.exists() and self.partial.stat().st_size and not _is_journal(self.journal):
            raise ClefError(
                f"cannot write or resume {self.output}: {self.journal} is gone, so nothing says what {self.partial} "
                "is. Move or delete it."
            )

    def _read(self) -> None:
        """Read the earlier attempts, up to any entry that was half written or whose line has been edited."""
        with self._lines.open("rb") as lines, self._entries.open("rb") as entries:
            for value in _whole_values(entries):
                if isinstance(value, dict):
                    resumed, had_failures = bool(value.get("resumed")), bool(value.get("had_failures"))
                    self.attempts.append(Attempt(value.get("settings", {}), resumed, [], had_failures))
                    continue
                entry, line = Entry._make([*value, lines.tell()]), lines.readline()
                if not line.endswith(b"\n"):  # the process died while writing it
                    break
                if zlib.crc32(line) != entry.checksum:
                    self.damage = f"{self._lines} was edited"
                    break
                self.attempts[-1].entries.append(entry)
                self._ends = lines.tell(), entries.tell()
        self.attempts = [attempt for attempt in self.attempts if attempt.entries]

    def _start_writing(self) -> tuple[BinaryIO, BinaryIO]:
        """Open the two working files for appending, after the sound part of any earlier work."""

        def continued(earlier: Path, working: Path, end: int) -> BinaryIO:
            """Open `working` for appending, with the first `end` bytes of `earlier` in it."""
            if end and earlier != working:
                with earlier.open("rb") as source, write_whole(working) as copy:
                    shutil.copyfileobj(source, copy)
            file = self.enter_context(working.open("ab"))
            file.truncate(end)
            file.seek(end)
            return file

        entries = continued(self._entries, self.journal, self._ends[1])
        entries.write(self._heading(resumed=self._resumed))
        entries.flush()
        self._writing = continued(self._lines, self.partial, self._ends[0]), entries
        self._lines, self._reading = self.partial, None
        return self._writing

    def _heading(self, **facts: bool) -> bytes:
        """The line that starts an attempt in the journal."""
        return json.dumps({"format": "clef-journal", "settings": self.settings, **facts}).encode() + b"\n"


def _is_journal(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK
    return False


def _encode(entry: Entry) -> bytes:
    """An entry as a line of the journal. Its offset is left out, since reading the lines gives that."""
    return json.dumps(entry[:-1]).encode() + b"\n"  # unlike orjson, json keeps a path that is not valid Unicode


def _whole_values(file: BinaryIO) -> Iterator[Any]:
    """The headings and entries, up to the first that is half written."""
    with suppress(ValueError):
        while (line := file.readline()).endswith(b"\n"):
            value = json.loads(line)
            if not (isinstance(value, dict) or (isinstance(value, list) and len(value) == len(Entry._fields) - 1)):
                return
            yield value


class FinishedWork:
    """The work that was done under the present settings. It refuses an input that contradicts the latest of it."""

    def __init__(self, journal: Journal, job: Job) -> None:
        self._start_over = job.start_over
        if journal.damage:
            raise self._refusal(journal.damage)
        attempts = [attempt for attempt in journal.attempts if attempt.settings == journal.settings]
        if journal.attempts and not attempts:
            raise self._refusal(f"{_changed_settings(journal)} changed since the earlier attempt")
        start = max((i for i, attempt in enumerate(attempts) if not attempt.resumed), default=0)
        if attempts:
            job.continue_from(journal.line(attempts[-1].entries[0]))
        set_aside = _by_key(attempts[:start])  # by a fresh start
        self._set_aside = {key: one for key, one in set_aside.items() if job.outlasts_fresh_start(journal.line(one))}
        self._unclaimed = _by_key(attempts[start:])
        self._at_position = {entry.position: key for key, entry in self._unclaimed.items()}
        self.count = len(self._unclaimed.keys() | self._set_aside.keys())

    def claim(self, position: int, key: str, row: Row) -> Entry | None:
        """The finished entry for a row, or None if it is still to do."""
        if entry := self._unclaimed.pop(key, None):
            if _files_changed(entry):
                raise self._refusal("this record's files changed since the earlier attempt").at(*row.place)
            return entry
        if (entry := self._set_aside.pop(key, None)) and not _files_changed(entry):
            return entry
        if self._at_position.get(position) in self._unclaimed:
            reason = "this record changed since the earlier attempt, or is new and belongs after the finished ones"
            raise self._refusal(reason).at(*row.place)
        return None

    def check_length(self, rows: int) -> None:
        """Refuse to resume on an input that has lost rows which were finished."""
        if any(entry.position >= rows for entry in self._unclaimed.values()):
            raise self._refusal("the input has changed; it is shorter than before")

    def _refusal(self, reason: str) -> ClefError:
        """The error for a job that cannot resume, with the way to start over."""
        instead = f"with {option(self._start_over, True)} instead of" if self._start_over else "without"
        return ClefError(f"cannot resume: {reason}. Run {instead} {option('resume', True)} to start over.")


def _by_key(attempts: list[Attempt]) -> dict[str, Entry]:
    """The attempts' entries by the key of their row. A later attempt wins."""
    return {entry.key: entry for attempt in attempts for entry in attempt.entries}


def _changed_settings(journal: Journal) -> str:
    """Name the settings that differ from those of the latest attempt, for an error."""
    earlier, now = journal.attempts[-1].settings, journal.settings
    changed = [name for name in {**now, **earlier} if earlier.get(name) != now.get(name)]
    return " and ".join(option(name) if name.isidentifier() else name for name in changed) or "the version of clef"


def _files_changed(entry: Entry) -> bool:
    """Whether a record's arrays changed since it was finished.

    Deleted ones do not count, so users can free the space.
    """
    for path, earlier in entry.files:
        with suppress(OSError):
            if stamp_of(Path(path).stat()) != earlier:
                return True
    return False
