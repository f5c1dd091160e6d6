"""The extraction job: requests in; records, hidden files and lexical files out."""

import hashlib
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from clef_cli.choices import Dtype
from clef_cli.errors import ClefError
from clef_cli.extraction.backbone import Backbone, to_numpy
from clef_cli.extraction.requests import read_request
from clef_cli.files.rows import Fields, Row, parse_exactly, read_rows
from clef_cli.files.writing import write_whole
from clef_cli.jobs.running import Outcome, Shard
from clef_cli.schema.fields import RecordId, SeenIds, record_id, record_place
from clef_cli.schema.labels import LabelReader

if TYPE_CHECKING:
    import torch

_HIDDEN_FILE = re.compile(r"[0-9]{6,}-[0-9a-f]{16}\.npy(\.[0-9a-f]{8}\.partial)?")


def records_file(folder: Path, shard: Shard | None) -> Path:
    return folder / ("records.jsonl" if shard is None else f"records.{shard.number}-of-{shard.of}.jsonl")


class Extractor:
    """Array files are named by line number and content, never by id. So an id cannot choose where they go, and
    the files of a run that is being replaced stay sound until the new one is complete."""

    def __init__(self, backbone: Backbone, folder: Path, shard: Shard | None, store: Dtype | None) -> None:
        self.backbone, self.folder, self.store = backbone, folder, store
        self.output = records_file(folder, shard)
        self.settings: Mapping[str, Any] = {**backbone.settings, "--store": store}
        self.truncated = 0
        self._hidden_folder = "hidden" if shard is None else f"hidden/{shard.number}-of-{shard.of}"
        self._lexical_files: dict[bytes, str] = {}
        self._seen, self._labels = SeenIds(), LabelReader()

    def stamp(self, row: Row) -> None:
        """A request names no files."""

    def skip(self, row: Row) -> None:
        self._seen.add(_identify(row, row.fields(parse_exactly)), row)

    def __call__(self, rows: Iterator[Row]) -> Generator[Outcome, None, None]:
        for row in rows:
            identifier = None
            try:
                fields = row.fields(parse_exactly)
                identifier = _identify(row, fields)
                self._seen.add(identifier, row)
                request = read_request(fields, self._labels)
                encoded = self.backbone.encode(request)
                hidden = to_numpy(encoded.hidden, self.store)
            except ClefError as error:
                yield row, error.at(*record_place(row, identifier))
                continue
            record = {"id": identifier, "hidden": self._save(f"{self._hidden_folder}/{row.number:06}-", hidden)}
            if encoded.lexical:
                record["lexical"] = self._lexical_file(*encoded.lexical)
            yield row, record | encoded.fields | request.carried | ({"truncated": True} if encoded.truncated else {})

    def tidy(self) -> None:
        """Count the cut states, and remove the hidden files that earlier runs left and no record names."""
        named = set()
        for record in map(Row.fields, read_rows(self.output, "records")):
            named.add(Path(record["hidden"]).name)
            self.truncated += "truncated" in record
        for path in (self.folder / self._hidden_folder).glob("*"):
            if path.name not in named and _HIDDEN_FILE.fullmatch(path.name):
                path.unlink()

    def _lexical_file(self, schema: str, compute: Callable[[], "torch.Tensor"]) -> str:
        key = hashlib.sha256(schema.encode()).digest()
        if key not in self._lexical_files:
            self._lexical_files[key] = self._save("lexical/", compute().numpy())
        return self._lexical_files[key]

    def _save(self, prefix: str, array: NDArray[Any]) -> str:
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        digest.update(array.view(np.uint8).data)
        name = f"{prefix}{digest.hexdigest()[:16]}.npy"
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not (self.folder / name).exists():  # rewriting a file that shards share would upset `score --resume`
            with write_whole(self.folder / name) as file:
                np.save(file, array)
        return name


def _identify(row: Row, fields: Fields) -> RecordId:
    identifier = record_id(fields)
    return row.number if identifier is None else identifier
