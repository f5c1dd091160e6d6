"""The job behind `extract`: it saves each record's arrays, and puts their paths in its line."""

import hashlib
import io
import re
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from clef_cli.errors import ClefError
from clef_cli.extraction.encoder import Encoder
from clef_cli.files.arrays import open_matrices
from clef_cli.files.output_files import write_whole
from clef_cli.files.rows import Row
from clef_cli.jobs.job import Job, Outcome, Shard, encode_line

_HIDDEN_FILE = re.compile(r"[0-9]{6,}-[0-9a-f]{16}\.npy(\.[0-9a-f]{8}\.partial)?")


def records_file(folder: Path, shard: Shard | None) -> Path:
    """The file of records in an output folder. Each shard has its own."""
    return folder / ("records.jsonl" if shard is None else f"records.{shard.number}-of-{shard.of}.jsonl")


class Extractor(Job):
    """The job behind `extract`.

    Array files are named by row number and content, never by id. So an id cannot choose where they go, and the files of
    records that are being replaced stay sound until the new ones are complete.
    """

    kept_journal = ".manifest"
    start_over = "overwrite"

    def __init__(self, encoder: Encoder, folder: Path, shard: Shard | None) -> None:
        self._encoder, self._folder = encoder, folder
        self.output = records_file(folder, shard)
        self.truncated = 0
        self._hidden_folder = "hidden" if shard is None else f"hidden/{shard.number}-of-{shard.of}"

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._encoder.settings

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        for row, record in self._encoder(rows):
            if isinstance(record, ClefError):
                yield Outcome(row, None, record)
                continue
            record["hidden"] = self._save(f"{self._hidden_folder}/{row.number:06}-", record["hidden"])
            if "lexical" in record:
                record["lexical"] = self._save("lexical/", record["lexical"])
            yield Outcome.done(row, record)

    def key(self, row: Row) -> str:
        return self._encoder.key(row)

    def reuse(self, row: Row, line: bytes) -> bytes | None:
        """The line with the row's present labels, unless one of its files has been lost or cut since."""
        record = orjson.loads(line)
        try:
            for name in record.keys() & {"hidden", "lexical"}:
                open_matrices(self._folder / record[name], (name,))
            return encode_line(self._encoder.refresh(row, record))
        except ClefError:
            return None

    def finished(self) -> None:
        """Count the cut states, and remove the hidden files that earlier attempts left and no record names."""
        named = set()
        with self.output.open("rb") as lines:
            for record in map(orjson.loads, lines):
                named.add(Path(record["hidden"]).name)
                self.truncated += "truncated" in record
        for path in (self._folder / self._hidden_folder).glob("*"):
            if path.name not in named and _HIDDEN_FILE.fullmatch(path.name):
                path.unlink()

    def _save(self, prefix: str, array: NDArray[Any]) -> str:
        """Save an array under a name made from its content, and return that path within the folder."""
        content = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        content.update(array.view(np.uint8).data)
        name = f"{prefix}{content.hexdigest()[:16]}.npy"
        path = self._folder / name
        # A file that is already right is left alone, as rewriting one that shards share would upset `score --resume`.
        if not _holds(path, array):
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_whole(path) as file:
                np.save(file, array)
        return name


def _holds(path: Path, array: NDArray[Any]) -> bool:
    """Whether a file already holds exactly this array."""
    if not path.is_file():
        return False
    expected = io.BytesIO()
    np.save(expected, array)
    return path.read_bytes() == expected.getvalue()
