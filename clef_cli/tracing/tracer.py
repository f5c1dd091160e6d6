"""Going through a file of records, to write each one's stages or to compare a port's dumps with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from clef_cli.errors import ClefError, at, count, os_errors, printable
from clef_cli.files.rows import Row, read_rows
from clef_cli.files.sources import Source, source_name
from clef_cli.files.tensors import all_finite
from clef_cli.schema.fields import record_place
from clef_cli.scoring.core import OVERFLOW
from clef_cli.scoring.records import Record, RecordReader, identify, record_fields
from clef_cli.tracing.divergence import Divergence, StageResult
from clef_cli.tracing.dumps import LAYOUT, earlier_references, find_dumps, open_dump, write_stages
from clef_cli.tracing.stages import record_stages


class Trace(TypedDict):
    model: str
    n_records: int
    output: str | None
    against: str | None
    tolerance: float
    stages: list[StageResult]  # those that the port dumped, in order
    not_dumped: list[str]
    first_divergent: str | None
    passed: bool


@dataclass(frozen=True)
class Tracer:
    records: Source
    reader: RecordReader
    any_states: bool
    tolerance: float

    def write(self, folder: Path) -> Trace:
        """Write the K-th record's stages to K.safetensors, and remove those that an earlier, longer trace left."""
        model, earlier = self.reader.model, earlier_references(folder)
        for number, row in self._numbered_rows():
            with self._record_of(row) as record:
                stages = record_stages(model, record)
                if not all_finite(stages["logits"]):
                    raise ClefError(OVERFLOW)
                with os_errors("write", folder):
                    folder.mkdir(parents=True, exist_ok=True)
                write_stages(folder, number, stages, {"id": record.id, "model": model.fingerprint})
            earlier.pop(number, None)
        with os_errors("write", folder):
            for path in earlier.values():
                path.unlink()
        return self._result(number, [], []) | {"output": printable(str(folder))}

    def compare(self, folder: Path) -> Trace:
        """Compare the records that have a dump in `folder` with it."""
        dumps = find_dumps(folder)
        if not dumps:
            raise ClefError(f"there is nothing to compare in {folder}. {LAYOUT}")
        if 0 in dumps:
            raise ClefError(f"{dumps[0]} belongs to no record. {LAYOUT}")
        divergence = Divergence(self.reader.model, self.tolerance)
        for number, row in self._numbered_rows():
            if number in dumps:
                with self._record_of(row) as record, at(f"against {dumps[number]}"):
                    divergence.add(number, record, open_dump(dumps[number]))
        if left_over := [path for dumped, path in dumps.items() if dumped > number]:
            raise ClefError(f"{left_over[0]} belongs to no record: there are only {count(number, 'record')}.")
        if not divergence.results:
            raise ClefError(f"there is nothing to compare: the dumps in {folder} hold no stages.")
        return self._result(len(dumps), divergence.results, divergence.names) | {"against": printable(str(folder))}

    def _numbered_rows(self) -> Iterator[tuple[int, Row]]:
        """Each row with its number, counting from 1. There is at least one."""
        number = 0
        for number, row in enumerate(read_rows(self.records, "records"), 1):
            yield number, row
        if not number:
            raise ClefError("there are no records.", source_name(self.records, "records"))

    @contextmanager
    def _record_of(self, row: Row) -> Iterator[Record]:
        """The row's checked record. Any error inside the block names it."""
        with at(*row.place):
            fields = record_fields(row)
            identifier = identify(fields)
        with at(*record_place(row, identifier)):
            record = self.reader(identifier, fields)
            if not self.any_states:
                self.reader.model.check_states(record.provenance)
            yield record

    def _result(self, records: int, stages: list[StageResult], all_stages: list[str]) -> Trace:
        dumped = {stage["name"] for stage in stages}
        first_divergent = next((stage["name"] for stage in stages if not stage["passed"]), None)
        return Trace(
            model=self.reader.model.fingerprint,
            n_records=records,
            output=None,
            against=None,
            tolerance=self.tolerance,
            stages=stages,
            not_dumped=[name for name in all_stages if name not in dumped],
            first_divergent=first_divergent,
            passed=first_divergent is None,
        )
