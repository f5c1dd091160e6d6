"""Which of a journal's finished rows a resumed job may keep."""

from contextlib import suppress
from pathlib import Path

from clef_cli.errors import ClefError, option
from clef_cli.files.arrays import stamp_of
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Job
from clef_cli.jobs.journal import Attempt, Entry, Journal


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
        if any(entry.position >= rows for entry in self._unclaimed.values()):
            raise self._refusal("the input has changed; it is shorter than before")

    def _refusal(self, reason: str) -> ClefError:
        instead = f"with {option(self._start_over, True)} instead of" if self._start_over else "without"
        return ClefError(f"cannot resume: {reason}. Run {instead} {option('resume', True)} to start over.")


def _by_key(attempts: list[Attempt]) -> dict[str, Entry]:
    return {entry.key: entry for attempt in attempts for entry in attempt.entries}


def _changed_settings(journal: Journal) -> str:
    earlier, now = journal.attempts[-1].settings, journal.settings
    changed = [name for name in {**now, **earlier} if earlier.get(name) != now.get(name)]
    return " and ".join(option(name) if name.isidentifier() else name for name in changed) or "the version of clef"


def _files_changed(entry: Entry) -> bool:
    """A file that is gone has not changed: finished records' arrays may be deleted to make room."""
    for path, earlier in entry.files:
        with suppress(OSError):
            if stamp_of(Path(path).stat()) != earlier:
                return True
    return False
