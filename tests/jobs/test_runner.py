"""The runner, on a job that answers out of order and is stopped at random."""

import io
import itertools
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from clef_cli.errors import ClefError
from clef_cli.files.rows import read_rows
from clef_cli.jobs.bursts import feed
from clef_cli.jobs.job import Job, JobOptions, Outcome
from clef_cli.jobs.runner import write_results
from tests.support.running import parse_lines, read_lines

ROWS = [{"id": number} for number in range(30)]


class Shuffling(Job):
    settings = property(lambda _: {})

    def outlasts_fresh_start(self, line):
        return False

    def __init__(self, rng, *, stop_after=None, failing=(), answer="yes"):
        self.rng, self.stop_after, self.failing, self.answer, self.done = rng, stop_after, failing, answer, []

    def __call__(self, rows):
        while some := list(itertools.islice(rows, 5)):
            for row in self.rng.sample(some, len(some)):
                if len(self.done) == self.stop_after:
                    raise KeyboardInterrupt
                if (number := row.fields()["id"]) in self.failing:
                    yield Outcome.failed(row, number, ClefError("no"))
                else:
                    self.done.append(number)
                    yield Outcome.done(row, {"id": number, "answer": self.answer})


def attempt(job, output, rows=ROWS, **options):
    return write_results(job, feed(read_rows(rows, "rows"), rows), output, JobOptions(**options))


@pytest.mark.parametrize("seed", range(20))
def test_however_it_is_interrupted_each_row_is_done_once_and_written_in_order(tmp_path, seed):
    rng, output, done = random.Random(seed), tmp_path / "out", []
    for _ in range(3):
        job = Shuffling(rng, stop_after=rng.randrange(7), failing=rng.sample(range(30), 3))
        with pytest.raises(KeyboardInterrupt):
            attempt(job, output, resume=True, keep_going=True)
        done += job.done
        for working in tmp_path.glob("out.*"):
            with working.open("ab") as file:
                file.write(b'["half a li' * rng.randrange(2))
    job = Shuffling(rng)
    assert attempt(job, output, resume=True) == {"done": 30, "failed": 0, "errors": []}
    assert sorted(done + job.done) == [line["id"] for line in read_lines(output)] == list(range(30))
    assert list(tmp_path.iterdir()) == [output]


def test_a_stream_gets_its_lines_in_order():
    totals = attempt(Shuffling(random.Random(0), failing=[7]), stream := io.BytesIO(), keep_going=True)
    assert [line["id"] for line in parse_lines(stream.getvalue().decode())] == [*range(7), *range(8, 30)]
    assert totals == {"done": 29, "failed": 1, "errors": ["rows, item 8, record 7: no"]}


def test_answers_that_a_fresh_start_set_aside_do_not_come_back_unless_the_job_allows_it(tmp_path):
    for job in (Shuffling(random.Random(0), stop_after=20, answer="old"), Shuffling(random.Random(0), stop_after=2)):
        with pytest.raises(KeyboardInterrupt):
            attempt(job, tmp_path / "out")
    attempt(Shuffling(random.Random(0)), tmp_path / "out", resume=True)
    assert {line["answer"] for line in read_lines(tmp_path / "out")} == {"yes"}


class Kept(Shuffling):
    def __init__(self, kept_journal, **keywords):
        super().__init__(random.Random(0), **keywords)
        self.kept_journal = kept_journal


def kill_at(monkeypatch, step):
    """Stop at this step among those that copy, rename or remove a file."""
    steps = itertools.count()

    def dying(real):
        def call(*arguments, **keywords):
            if next(steps) == step:
                raise KeyboardInterrupt
            return real(*arguments, **keywords)

        return call

    monkeypatch.setattr(Path, "replace", dying(Path.replace))
    monkeypatch.setattr(Path, "unlink", dying(Path.unlink))
    monkeypatch.setattr(shutil, "copyfileobj", dying(shutil.copyfileobj))


@pytest.mark.parametrize("kept_journal", [".journal", ".manifest"])
@pytest.mark.parametrize("rows", [ROWS, ROWS[:3:-1]], ids=["some to do", "only reordered"])
def test_a_kill_while_files_are_moved_costs_no_finished_work(tmp_path, monkeypatch, kept_journal, rows):
    for step in itertools.count():
        output, job = tmp_path / f"out{step}", Kept(kept_journal, failing=[3])
        attempt(Kept(kept_journal, failing=range(4)), output, keep_going=True)
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            kill_at(patch, step)
            attempt(job, output, rows, resume=True, keep_going=True)
            break
        last = Kept(kept_journal)
        attempt(last, output, rows, resume=True)
        assert set(last.done) <= {3, *job.done[:1], *({0, 1, 2} - {*job.done})}  # the first was not yet saved
        assert [line["id"] for line in read_lines(output)] == [row["id"] for row in rows]
        assert {path.suffix for path in tmp_path.glob(f"{output.name}.*")} == {kept_journal}
    assert step > 5
