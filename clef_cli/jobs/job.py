"""What a long job is, and how its caller wants it done."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import orjson

from clef_cli.errors import ClefError, option, show
from clef_cli.files.rows import Row
from clef_cli.files.sources import Fields
from clef_cli.schema.fields import RecordId, record_place
from clef_cli.schema.hashes import short_hash

Stamps = tuple[tuple[str, str], ...]  # the path of each file that a result depends on, and its `stamp_of`


class Outcome(NamedTuple):
    """What came of one row: a line of the output, or an error."""

    row: Row
    id: RecordId | None
    result: bytes | ClefError
    files: Stamps = ()

    @classmethod
    def done(cls, row: Row, line: Fields, files: Stamps = ()) -> "Outcome":
        """The outcome of a row whose result is `line`."""
        try:
            return cls(row, line["id"], encode_line(line), files)
        except orjson.JSONEncodeError as error:  # only a Python caller's values can do this
            raise ClefError(f"its result cannot be written as JSON: {error}.") from error

    @classmethod
    def failed(cls, row: Row, identifier: RecordId | None, error: ClefError) -> "Outcome":
        """The outcome of a row that failed, with its place added to the error."""
        return cls(row, identifier, error.at(*record_place(row, identifier)))


class Job(ABC):
    """Turns rows into lines of JSON. The runner adds shards, unique ids, order, `keep_going` and `resume`."""

    # With a suffix, the journal is kept under it beside the finished output, so that `resume` can add to that.
    kept_journal: str | None = None
    # The switch that starts over, for a job that needs one.
    start_over: str | None = None
    # Whether it tells the listener of each row itself, because its outcomes come long after most of the work.
    reports_progress = False

    @property
    @abstractmethod
    def settings(self) -> Mapping[str, Any]:
        """All that decides the results, as JSON values. A key is a keyword, or a phrase such as "the head"."""

    @abstractmethod
    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        """An outcome for every row, in any order. It is called again after each pause in a pipe."""

    def key(self, row: Row) -> str:
        """A digest of all in `row` that the work depends on. A row with the key of a finished one is not redone."""
        return digest(row.content if isinstance(row.content, bytes) else repr(row.content).encode())

    def continue_from(self, line: bytes) -> None:  # noqa: B027 (optional)
        """Called before a resumed job starts, with a line that the latest attempt wrote."""

    def outlasts_fresh_start(self, line: bytes) -> bool:
        """Whether a line may still be reused after the job has been started again without `resume`."""
        return True

    def reuse(self, row: Row, line: bytes) -> bytes | None:
        """The line for a row whose work was finished as `line`; None to do it again."""
        return line

    def finished(self) -> None:  # noqa: B027 (optional)
        """Called once the output file is in place, while other processes are still locked out of it."""


class Listener:
    """Hears how a job is going. The command prints it; by default nothing is done."""

    def note(self, text: str) -> None:
        """Called with a remark for the user, such as that the job is resuming."""

    def error(self, error: ClefError) -> None:
        """Called for each row that fails, under `keep_going`."""

    def advance(self, *, reused: bool) -> None:
        """Called after each row finishes. `reused` says that its result came from an earlier attempt."""


class Shard(NamedTuple):
    """Every `of`-th row, from the `number`-th on."""

    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Read a shard that is written as K/N."""
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", str(text))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ClefError(f"{option('shard')} expects K/N with K from 1 to N, such as 2/8; found {show(text)}.")
        return cls(int(match[1]), int(match[2]))

    def has(self, index: int) -> bool:
        """Whether the row at `index`, counting from 0, is one of this shard's."""
        return index % self.of == self.number - 1


class JobKeywords(TypedDict, total=False):
    """The keywords of every function that runs a long job."""

    resume: bool
    keep_going: bool
    shard: str | None
    listener: Listener


@dataclass(frozen=True)
class JobOptions:
    resume: bool = False
    keep_going: bool = False
    shard: Shard | None = None
    listener: Listener = field(default_factory=Listener)

    @classmethod
    def checked(cls, keywords: JobKeywords) -> "JobOptions":
        """The options from a function's keywords, with `shard` parsed."""
        shard = keywords.get("shard")
        given: dict[str, Any] = {**keywords, "shard": None if shard is None else Shard.parse(shard)}
        return cls(**given)


class Totals(TypedDict):
    done: int
    failed: int  # only under `keep_going`
    errors: list[str]  # the message of each row that failed


def digest(content: bytes) -> str:
    """A short hash, by which the journal recognises a row or a setting."""
    return short_hash(content, 16)


def encode_line(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
