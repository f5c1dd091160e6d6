"""The runner, on a job that answers out of order and is stopped at random."""

import io
import random
from itertools import islice

import pytest

from clef_cli.errors import ClefError
from clef_cli.files.rows import read_rows
from clef_cli.jobs.feeding import feed
from clef_cli.jobs.job import Job, JobOptions, Outcome
from clef_cli.jobs.runner import write_results
from tests.support.running import parse_lines, read_lines

ROWS = [{"id": number} for number in range(30)]


class Shuffling(Job):
    settings = property(lambda _: {})

    def __init__(self, rng, *, stop_after=None, failing=(), answer="yes"):
        self.rng, self.stop_after, self.failing, self.answer, self.done = rng, stop_after, failing, answer, []

    def __call__(self, rows):
        while some := list(islice(rows, 5)):
            for row in self.rng.sample(some, len(some)):
                if len(self.done) == self.stop_after:
                    raise KeyboardInterrupt
                if (number := row.fields()["id"]) in self.failing:
                    yield Outcome.failed(row, number, ClefError("no"))
                else:
                    self.done.append(number)
                    yield Outcome.done(row, {"id": number, "answer": self.answer})


def attempt(job, output, **options):
    return write_results(job, feed(read_rows(ROWS, "rows"), ROWS), output, JobOptions(**options))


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


def test_answers_that_a_fresh_start_set_aside_do_not_come_back_unless_the_job_is_repeatable(tmp_path):
    for job in (Shuffling(random.Random(0), stop_after=20, answer="old"), Shuffling(random.Random(0), stop_after=2)):
        with pytest.raises(KeyboardInterrupt):
            attempt(job, tmp_path / "out")
    attempt(Shuffling(random.Random(0)), tmp_path / "out", resume=True)
    assert {line["answer"] for line in read_lines(tmp_path / "out")} == {"yes"}
