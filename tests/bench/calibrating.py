"""`clef calibrate` beside `clef eval`, for few and for many question ids."""

from tests.bench.evaluation import NOUL, prepare
from tests.bench.timing import CLEF, header, row, timed
from tests.support.workloads import QUESTIONS


def calibration(data, seed, peers, records=25_000):
    """calibrate against eval."""

    def with_ids(ids):
        return lambda i: {f"q{i % (ids // 4)}-{j}": QUESTIONS["team"] if j % 2 else NOUL for j in range(4)}

    header(f"Question ids among {4 * records:,} questions", "eval (s)", "calibrate (s)", "Ratio", "Peak MB")
    for ids in (4, 1_600, 8_000, 50_000):  # at 1,600, each has just enough labels for fits of its own
        files = prepare(data, seed, f"{records}-records-{ids}-ids", records, with_ids(ids))
        evaluated = timed([*CLEF, "eval", *files], repeats=3)
        fitted = timed(
            [*CLEF, "calibrate", *files, "-o", data / "c.json", "--target-accuracy", 0.9, "--distinct"], repeats=3
        )
        ratio = fitted.seconds / evaluated.seconds
        row(f"{ids:,}", f"{evaluated.seconds:.2f}", f"{fitted.seconds:.2f}", f"{ratio:.1f}", f"{fitted.megabytes:.0f}")
