"""Running the installed command, and the files that it reads and writes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "sample_data"
GOLDEN = ROOT / "tests/golden"
CLEF = str(Path(sys.executable).with_name("clef"))
TOLERANCE = 5e-5
SYSONES_METRICS = {"n", "coverage", "accuracy", "distance", "log_loss", "brier", "ece", "score_error", "auc"}


def clef(*arguments, status=0, stdin=b"", env=None, **options):
    """Run the command and check its exit status. Its output comes back as text."""
    done = subprocess.run(
        [CLEF, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=600,
        **options,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    return done


def clef_json(*arguments, **options):
    return json.loads(clef(*arguments, "--format", "json", **options).stdout)


def refusal(*arguments, **options):
    """The one message of a command that must refuse."""
    [message] = clef(*arguments, status=2, **options).stderr.splitlines()
    assert message.startswith("Error: ")
    return message


def assert_mentions(message, *parts):
    for part in parts:
        assert str(part) in str(message)


def parse_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def read_lines(path):
    return parse_lines(path.read_text(encoding="utf-8"))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def logits_of(predictions):
    """Every logit of some predictions, in order."""
    return np.array([x for one in predictions for answer in one["answers"].values() for x in answer["logits"].values()])


def assert_logits(predictions, expected, tolerance=TOLERANCE):
    """`expected` has, for each record, a list of logits by question id."""
    flat = [x for record in expected for logits in record.values() for x in logits]
    np.testing.assert_allclose(logits_of(predictions), flat, rtol=0, atol=tolerance)


def assert_holds(report, expected, tolerance=1e-9, path="report"):
    """`report` holds all of `expected`, with the same groups."""
    if not isinstance(expected, dict):
        assert abs(report - expected) <= tolerance, path
        return
    if path.endswith(("skipped", "by_type", "by_category", "by_question")):
        assert list(report) == list(expected), path
    if "n" in expected:
        assert report.keys() & SYSONES_METRICS == expected.keys(), path
    for key, value in expected.items():
        assert_holds(report[key], value, tolerance, f"{path}.{key}")
