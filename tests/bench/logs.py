"""`clef eval` on flat logs, beside a script on pandas and scikit-learn."""

import csv
import json
import sys

import numpy as np

from tests.bench.timing import CLEF, header, once, row, timed

OPTIONS = ("technical", "billing", "sales", "legal")
SHARED_METRICS = ("accuracy", "distance", "log_loss", "brier", "ece")


def prepare(data, seed, size):
    """One log with a row for each answer and its label, as JSON Lines and as CSV."""

    def write(folder):
        rng = np.random.default_rng(seed)
        truth = rng.integers(len(OPTIONS), size=size)
        weights = np.exp(1.5 * rng.standard_normal((size, len(OPTIONS))) + 2.5 * np.eye(len(OPTIONS))[truth])
        probabilities = weights / weights.sum(1, keepdims=True)
        with (folder / "log.jsonl").open("w") as lines, (folder / "log.csv").open("w", newline="") as table:
            writer = csv.writer(table)
            writer.writerow(["id", "plan", "label", *(f"probabilities.{option}" for option in OPTIONS)])
            for number, label, p in zip(rng.permutation(size).tolist(), truth, probabilities.tolist(), strict=True):
                fields = {"id": f"t{number}", "plan": ("free", "paid")[number % 2], "label": OPTIONS[label]}
                lines.write(json.dumps(fields | {"probabilities": dict(zip(OPTIONS, p, strict=True))}) + "\n")
                writer.writerow([*fields.values(), *p])

    return once(data / f"logs-{size}-{seed}", write)


def logs(data, seed, peers, sizes=(100_000, 1_000_000)):
    """eval on flat logs."""
    header("File", "Rows", "clef (s)", "Peak MB", "pandas and scikit-learn", "Their peak MB")
    for name in ("log.jsonl", "log.csv"):
        for size in sizes:
            path = prepare(data, seed, size) / name
            ours, peer = timed([*CLEF, "eval", path, "--format", "json"], repeats=3), ("", "")
            if peers:
                theirs = timed([sys.executable, "-m", "tests.bench.pandas_peer", path], repeats=3)
                for metric in SHARED_METRICS:
                    gap = json.loads(ours.output)["overall"][metric] - json.loads(theirs.output)[metric]
                    assert abs(gap) < 1e-9, metric
                peer = f"{theirs.seconds:.2f} s, {theirs.seconds / ours.seconds:.1f}x", f"{theirs.megabytes:.0f}"
            row(name, f"{size:,}", f"{ours.seconds:.2f}", f"{ours.megabytes:.0f}", *peer)
