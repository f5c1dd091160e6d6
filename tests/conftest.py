import compileall
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.running import GOLDEN, ROOT, clef, parse_lines, read_lines, refusal, write_lines  # noqa: E402


def pytest_configure():
    """Hundreds of tests start the command, and under PYTHONDONTWRITEBYTECODE each would compile the package again."""
    compileall.compile_dir(ROOT / "clef_cli", quiet=1)


@pytest.fixture(autouse=True)
def _no_model_from_the_environment(monkeypatch):
    monkeypatch.delenv("CLEF_MODEL", raising=False)


@dataclass
class Case:
    """A copy of the golden model with one of its records, for a test to change."""

    folder: Path
    record: dict
    hidden: np.ndarray
    expected: list

    @property
    def model(self):
        return self.folder / "model"

    @property
    def states(self):
        return self.folder / self.record["hidden"]

    def write(self, *records):
        return write_lines(self.folder / "records.jsonl", records or [self.record])

    def copies(self, count):
        return [self.record | {"id": f"r{i}"} for i in range(count)]

    def score(self, *flags, **options):
        return parse_lines(clef("score", self.write(), *flags, **options).stdout)

    def refusal(self, *flags, **options):
        return refusal("score", self.write(), *flags, **options)


@pytest.fixture
def case(tmp_path):
    shutil.copytree(GOLDEN / "head/model", tmp_path / "model")
    record = read_lines(GOLDEN / "head/records.jsonl")[0]
    hidden = np.load(GOLDEN / "head" / record["hidden"])
    np.save(tmp_path / "states.npy", hidden)
    expected = read_lines(GOLDEN / "head/release_float64.jsonl")[0]["logits"]
    return Case(tmp_path, record | {"hidden": "states.npy"}, hidden, [expected])


@pytest.fixture
def files(tmp_path):
    """Writes predictions and labels, and gives their paths."""
    return lambda *both: [
        write_lines(tmp_path / name, rows) for name, rows in zip(("p.jsonl", "l.jsonl"), both, strict=True)
    ]
