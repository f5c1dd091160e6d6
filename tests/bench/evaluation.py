"""`clef eval` beside sysone and 0.2.0, and `compare` and `calibrate` beside `eval`."""

import json
import time

import numpy as np

import clef_cli
from tests.bench.timing import CLEF, PEER, header, last_release, once, row, timed
from tests.support.workloads import QUESTIONS, evaluation_rows

NOUL = QUESTIONS["urgent"]
WIDE = {"type": "choice", "instructions": "Which?", "criteria": [f"option {i}" for i in range(255)]}


def prepare(data, seed, name, records, questions=lambda _: QUESTIONS):
    def write(folder):
        rng, predictions = np.random.default_rng(seed), []
        with (folder / "labels.jsonl").open("w") as labels:
            for prediction, labelled in evaluation_rows(records, rng, questions):
                labels.write(json.dumps(labelled) + "\n")
                predictions.append(json.dumps(prediction) + "\n")
        rng.shuffle(predictions)
        (folder / "preds.jsonl").write_text("".join(predictions))

    folder = once(data / f"eval-{name}-{seed}", write)
    return folder / "preds.jsonl", folder / "labels.jsonl"


def shaken(predictions, seed):
    """Another run, in which a few answers flip."""
    rng, path = np.random.default_rng(seed), predictions.with_name("shaken.jsonl")
    rows = [json.loads(line) for line in predictions.read_text().splitlines()]
    for answer in (answer for one in rows for answer in one["answers"].values()):
        weights = {option: p * rng.uniform(0.8, 1.25) for option, p in answer["probabilities"].items()}
        answer["probabilities"] = {option: weight / sum(weights.values()) for option, weight in weights.items()}
    path.write_text("".join(json.dumps(one) + "\n" for one in rows))
    return path


def evaluation(data, seed, peers):
    """eval, compare and calibrate."""
    files = predictions, labels = prepare(data, seed, "100k", 25_000)
    other = shaken(predictions, seed)
    wide = prepare(data, seed, "wide", 25_000, lambda i: {f"q{j}": NOUL if i or j else WIDE for j in range(4)})
    distinct = prepare(data, seed, "distinct", 25_000, lambda i: {f"q{i % 12_500}-{j}": NOUL for j in range(4)})
    commands = {
        "eval, 100,000 questions": ["eval", *files],
        "eval, 480 questions": ["eval", *prepare(data, seed, "small", 120)],
        "eval, 1,000,000 questions": ["eval", *prepare(data, seed, "1m", 250_000)],
        "eval, 100,000, one of them with 255 options": ["eval", *wide],
        "eval, 100,000 with 50,000 question ids": ["eval", *distinct],
        "eval --intervals, 100,000": ["eval", *files, "--intervals"],
        "eval --report FILE.html, 100,000": ["eval", *files, "--report", data / "report.html"],
        "compare, 100,000": ["compare", predictions, other],
        "compare --labels, 100,000": ["compare", predictions, other, "--labels", labels],
    }
    calibrate = ["calibrate", *files, "-o", data / "c.json", "--target-accuracy", 0.9, "--distinct"]
    new_commands = {
        "calibrate --target-accuracy, 100,000": calibrate,
        "eval --by FIELD, 100,000": ["eval", *files, "--by", "category"],
        "eval --rows FILE.csv, 100,000": ["eval", *files, "--rows", data / "rows.csv"],
    }
    header("Command", "clef (s)", "Peak MB", "0.2.0 (s)", "sysone peer")
    for number, (name, command) in enumerate((commands | new_commands).items()):
        ours, theirs = timed([*CLEF, *command], repeats=3), ""
        first = f"{timed([*last_release(data), *command], repeats=3).seconds:.2f}" if peers and name in commands else ""
        if peers and number < 2:
            seconds = timed([*PEER, "report", *command[1:]]).seconds
            theirs = f"{seconds:.1f} s, {seconds / ours.seconds:.0f}x"
        row(name, f"{ours.seconds:.2f}", f"{ours.megabytes:.0f}", first, theirs)

    rows = [[json.loads(line) for line in path.read_text().splitlines()] for path in files]
    start = time.perf_counter()
    clef_cli.evaluate(*rows)
    row("Python API, 100,000 in memory", f"{time.perf_counter() - start:.2f}", "", "", "")
