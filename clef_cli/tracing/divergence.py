"""How far a port's stages are from the reference's."""

import math
from itertools import dropwhile
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from clef_cli.checkpoint.model import Model
from clef_cli.errors import ClefError, at, show, suggest
from clef_cli.files.arrays import matrix_in_memory
from clef_cli.files.tensors import all_finite
from clef_cli.schema.fields import RecordId
from clef_cli.schema.questions import MAX_TOKENS
from clef_cli.scoring.records import Record
from clef_cli.tracing.dumps import Dump, as_numbers
from clef_cli.tracing.stages import INTEGER_STAGES, record_stages, subject_of_row

# A record's few logits can all lie near 0, where rounding alone would be a large share of them.
_AT_LEAST_UNIT_SIZE = ("prior", "logits")


class StageResult(TypedDict):
    """A stage's error in its worst record."""

    name: str
    relative_error: float | None  # None if it is not finite; for integers, the share that differ
    max_error: float | None
    passed: bool
    n_records: int
    record: int  # counting from 1
    id: RecordId
    row: int  # that is furthest off, counting from 0; for integers, the first that differs
    question: str | None
    option: str | None


class Divergence:
    """Keeps the worst record of each stage, and nothing else of any record."""

    def __init__(self, model: Model, tolerance: float) -> None:
        self.model, self.tolerance = model, tolerance
        self.names: list[str] = []  # of all of the head's stages, in order
        self._worst: dict[str, StageResult] = {}

    @property
    def results(self) -> list[StageResult]:
        return [self._worst[name] for name in self.names if name in self._worst]

    def add(self, number: int, record: Record, dump: Dump) -> None:
        """Compare one record's dump with the reference, stage by stage."""

        def compare(name: str, reference: NDArray[Any], theirs: NDArray[Any]) -> bool:
            relative, largest, row = (_mismatch if name in INTEGER_STAGES else _error)(name, reference, theirs)
            return self._keep_worst(name, number, record, relative, largest, row)

        comparable, traced = True, record
        if record.token_ids is not None and "input_ids" in dump:
            comparable = compare("input_ids", record.token_ids, _read(dump, "input_ids", None))
        if comparable and "hidden" in dump:
            own = record.hidden.load()
            states = _read(dump, "hidden", own.shape)
            compare("hidden", own, states)
            if all_finite(states):  # from here on, only the port's head is on trial
                traced = record._replace(hidden=matrix_in_memory(states, "the port's states"))
        stages = record_stages(self.model, traced)
        self.names = list(stages)
        if unknown := [name for name in dump if name not in stages]:
            hint = suggest(unknown[0], stages) or f" The stages are {', '.join(stages)}."
            raise ClefError(f"there is no stage {show(unknown[0])}.{hint}")
        for name, reference in stages.items():
            if comparable and name in dump and name not in ("input_ids", "hidden"):
                compare(name, reference, _read(dump, name, reference.shape))

    def _keep_worst(self, name: str, number: int, record: Record, relative: float, largest: float, row: int) -> bool:
        """Record a stage's error if it is the worst so far, and return whether it is within the tolerance."""
        passed = relative <= (0 if name in INTEGER_STAGES else self.tolerance)
        question, option = subject_of_row(record, name, row)
        result = StageResult(
            name=name,
            relative_error=relative if math.isfinite(relative) else None,
            max_error=largest if math.isfinite(largest) else None,
            passed=passed,
            n_records=0,
            record=number,
            id=record.id,
            row=row,
            question=question,
            option=option,
        )
        earlier = self._worst.get(name, result)
        self._worst[name] = max(earlier, result, key=_badness) | {"n_records": earlier["n_records"] + 1}
        return passed


def _badness(result: StageResult) -> float:
    """A sort key under which an error that is not finite is the worst."""
    return math.inf if result["relative_error"] is None else result["relative_error"]


def _read(dump: Dump, name: str, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """A stage in the given shape, or flat. It may have been dumped flat, or with leading axes of 1."""
    with at(f"stage {show(name)}"):
        values = as_numbers(name, dump[name](math.prod(shape) if shape else MAX_TOKENS))
        size = math.prod(shape) if shape else values.size
        if _without_ones(values.shape) not in (_without_ones((size,)), _without_ones(shape or (size,))):
            raise ClefError(f"its shape is {list(values.shape)}; expected {list(shape) if shape else '[tokens]'}.")
    return values.reshape(shape or size)


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    """A shape without its leading axes of length 1."""
    return list(dropwhile(lambda size: size == 1, shape))


def _mismatch(_: str, reference: NDArray[Any], theirs: NDArray[Any]) -> tuple[float, float, int]:
    """Compare a stage of integers.

    It gives the share of rows that differ, the largest difference, and the first such row.
    """
    shared, rows = min(len(reference), len(theirs)), max(len(reference), len(theirs))
    gaps = abs(theirs[:shared].astype(np.float64) - reference[:shared]).reshape(shared, reference[0].size).max(1)
    different = np.append(gaps != 0, np.ones(rows - shared, bool))
    return float(different.mean()), float(gaps.max(initial=0)), int(different.argmax())


@np.errstate(all="ignore")
def _error(name: str, reference: NDArray[Any], theirs: NDArray[Any]) -> tuple[float, float, int]:
    """|theirs - reference| / |reference| in the Euclidean norm, the largest difference, and the worst row."""
    reference = reference.reshape(len(reference), -1)
    gaps = theirs.reshape(reference.shape) - reference
    by_row = np.einsum("nw,nw->n", gaps, gaps, dtype=np.float64)
    size = np.einsum("nw,nw->", reference, reference, dtype=np.float64)
    if name in _AT_LEAST_UNIT_SIZE:
        size = np.maximum(size, reference.size)
    relative = float(np.sqrt(by_row.sum() / size)) if by_row.any() else 0.0
    return relative, float(abs(gaps).max()), int(by_row.argmax())  # argmax finds a NaN first
