"""Every command's output on the sample and the golden files. `make snapshots` writes the expected ones again."""

import os
import re
import shlex

import pytest

from tests.support.running import GOLDEN, ROOT, SAMPLE, TOLERANCE, clef

SNAPSHOTS = ROOT / "tests/snapshots"
EVAL = "golden/eval/preds.jsonl golden/eval/labels.jsonl"
RELEASED = "golden/released_0.2.0"
FIT = "golden/calibration_1/preds.jsonl golden/calibration_1/labels.jsonl -o calibration.json"
GATES = "--min accuracy=0.3 --max ece=0.9"

# Each is the commands to run. The snapshot has what the last one prints, and any file that it names as out.*.
COMMANDS = {
    "inspect": ["inspect sample/model"],
    "inspect_json": ["inspect golden/compact --format json"],
    "inspect_gguf": ["inspect sample/model-q4.gguf --against sample/model"],
    "inspect_mlx": ["inspect golden/shipped/mlx --format markdown"],
    "score": ["score sample/records.jsonl --shard 1/6"],
    "score_calibrated": [
        f"score {RELEASED}/records.jsonl --model golden/shipped/release --calibration {RELEASED}/calibration.json"
    ],
    "score_compact": ["score golden/compact/records.jsonl"],
    "score_gguf": ["score golden/shipped/records.jsonl --model golden/shipped/mixed.gguf"],
    "eval": [f"eval {EVAL} {GATES}"],
    "eval_json": [f"eval {EVAL} --intervals --format json"],
    "eval_markdown": [f"eval {EVAL} --details --intervals --format markdown"],
    "eval_junit": [f"eval {EVAL} {GATES} --report out.xml"],
    "eval_rows": ["score sample/records.jsonl -o a.jsonl", "eval a.jsonl sample/labels.jsonl --rows out.csv"],
    "eval_calibrated": [f"calibrate {FIT}", f"eval {FIT.replace('-o', '--calibration')} --abstain 0.6"],
    "compare": [
        "score sample/records.jsonl -o a.jsonl",
        "score sample/records.jsonl --model sample/model-q4.gguf -o b.jsonl",
        "compare a.jsonl b.jsonl --labels sample/labels.jsonl --by question_id --max confident_flips=0",
    ],
    "compare_json": [
        "score sample/records.jsonl -o a.jsonl",
        "score sample/records.jsonl --model sample/model-q4.gguf -o b.jsonl",
        "compare a.jsonl b.jsonl a.jsonl --threshold 0.7 --format json",
    ],
    "calibrate": [f"calibrate {FIT} --target-accuracy 0.6 --distinct"],
    "calibrate_json": [f"calibrate {FIT} --target-accuracy 0.6 --distinct --format json"],
    "trace": ["trace golden/head/records.jsonl -o stages", "trace golden/head/records.jsonl --against stages"],
}
NUMBER = re.compile(r"(-?\d+\.\d+(?:e-?\d+)?)")


def output_of(commands, folder):
    (folder / "sample").symlink_to(SAMPLE)
    (folder / "golden").symlink_to(GOLDEN)
    for command in commands:
        printed = clef(*shlex.split(command), cwd=folder, env={"COLUMNS": "120"}).stdout
    written = "".join(path.read_text(encoding="utf-8") for path in sorted(folder.glob("out.*")))
    return printed.replace(f"{folder}/", "") + written


@pytest.mark.parametrize("name", COMMANDS)
def test_the_output_is_that_of_the_snapshot(name, tmp_path):
    snapshot = SNAPSHOTS / f"{name}.txt"
    output = output_of(COMMANDS[name], tmp_path)
    if os.environ.get("WRITE_SNAPSHOTS"):
        snapshot.write_text(output, encoding="utf-8")
    found, expected = NUMBER.split(output), NUMBER.split(snapshot.read_text(encoding="utf-8"))
    assert found[::2] == expected[::2]
    # Another processor rounds float32 differently, which can also move the last digit that a table shows.
    for number, wanted in zip(found[1::2], expected[1::2], strict=True):
        last_digit = 10.0 ** -len(wanted.partition(".")[2])
        assert float(number) == pytest.approx(float(wanted), abs=TOLERANCE + last_digit)
