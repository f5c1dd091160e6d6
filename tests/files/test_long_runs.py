import json
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from tests.support.running import (
    CLEF,
    GOLDEN,
    SAMPLE,
    assert_logits,
    assert_mentions,
    clef,
    clef_json,
    parse_lines,
    read_lines,
    refusal,
)

resource = pytest.importorskip("resource")


@contextmanager
def stalled_run(case, output):
    """A run that has written some predictions, and is waiting for more records."""
    command = [CLEF, "score", "-", "--model", case.model, "-o", output, "--threads", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, cwd=case.folder) as process:
        process.stdin.write(case.write(*case.copies(200)).read_bytes())
        process.stdin.flush()
        partial = output.with_name(output.name + ".partial")
        while not (partial.exists() and partial.stat().st_size):
            assert process.poll() is None
            time.sleep(0.01)
        yield process
        process.kill()


@pytest.fixture
def failed_run(case):
    """Four records with their own states, of which the third was missing: the records, and the output's name."""
    records = [record | {"hidden": f"{i}.npy"} for i, record in enumerate(case.copies(4))]
    for i in (0, 1, 3):
        np.save(case.folder / f"{i}.npy", case.hidden)
    assert "2.npy" in refusal("score", case.write(*records), "-o", case.folder / "out")
    np.save(case.folder / "2.npy", case.hidden)
    return records, case.folder / "out"


def test_a_kill_keeps_the_earlier_file_and_resume_finishes(case):
    (output := case.folder / "out").write_text("earlier")
    with stalled_run(case, output):
        assert "another run is writing" in refusal("score", case.folder / "records.jsonl", "-o", output)
    assert output.read_text() == "earlier"
    assert "Resuming after" in clef("score", case.folder / "records.jsonl", "-o", output, "--resume").stderr
    assert [prediction["id"] for prediction in read_lines(output)] == [f"r{i}" for i in range(200)]
    assert_logits(read_lines(output), case.expected * 200)
    assert [path.name for path in case.folder.glob("out*")] == ["out"]


def test_ctrl_c_exits_130_in_silence(case):
    with stalled_run(case, case.folder / "out") as process:
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    assert not (case.folder / "out").exists()


def test_resume_redoes_only_a_half_written_line(case, failed_run):
    records, output = failed_run
    partial = case.folder / "out.partial"
    partial.write_bytes(partial.read_bytes()[:-20])
    (case.folder / "0.npy").unlink()  # so redoing the first record would fail
    assert "after 1 record" in clef("score", case.write(*records), "-o", output, "--resume").stderr
    assert_logits(read_lines(output), case.expected * 4)


@pytest.mark.parametrize(
    "what",
    [
        "the head",
        "the table",
        "the folder",
        "edited",
        "--padding",
        "--shard",
        "this record",
        "files",
        "shorter",
        "is gone",
    ],
)
def test_resume_refuses_a_different_job(case, failed_run, what):
    (records, output), flags = (
        failed_run,
        {
            "--padding": ["--padding", "right"],
            "--shard": ["--shard", "1/2"],
            "the folder": ["--hidden-dir", case.model],
        },
    )
    if what == "the head":
        head = case.model / "joint_head.safetensors"
        head.write_bytes(head.read_bytes()[:-2] + b"\0\0")
    elif what == "the table":
        os.utime(case.model / "model-00001-of-00001.safetensors", (0, 0))
    elif what == "edited":
        (case.folder / "out.partial").write_bytes((case.folder / "out.partial").read_bytes().split(b"\n", 1)[1])
    elif what == "this record":
        records[1]["id"] = "other"
    elif what == "files":
        np.save(case.folder / "1.npy", case.hidden.astype(np.float64))
    elif what == "shorter":
        del records[1:]
    elif what == "is gone":
        (case.folder / "out.journal").unlink()
    before = (case.folder / "out.partial").read_bytes()
    assert_mentions(
        refusal("score", case.write(*records), "-o", output, "--resume", *flags.get(what, [])), "resume", what
    )
    assert (case.folder / "out.partial").read_bytes() == before


def test_starting_over_says_so(case, failed_run):
    records, output = failed_run
    assert "Starting over" in clef("score", case.write(*records), "-o", output).stderr
    assert len(read_lines(output)) == 4


def test_resume_still_sees_a_duplicate_of_a_finished_id(case, failed_run):
    records, output = failed_run
    assert "duplicate id" in clef("score", case.write(*records, records[0]), "-o", output, "--resume", status=2).stderr


def test_keep_going_reports_each_bad_record_and_keeps_the_output(case):
    records, output = case.write(*case.copies(3), case.record | {"hidden": "gone.npy"}), case.folder / "out"
    records.write_text("{broken\n" + records.read_text())
    done = clef("score", records, "-o", output, "--keep-going", status=2)
    assert_mentions(done.stderr, "line 1:", "line 5,", "2 of 5 records failed")
    assert_logits(read_lines(output), case.expected * 3)


def test_a_run_in_which_all_records_fail_keeps_the_earlier_file(case):
    (output := case.folder / "out").write_text("earlier")
    done = clef("score", case.write(*case.copies(2)), "-o", output, "--keep-going", "--hidden-dir", "typo", status=2)
    assert_mentions(done.stderr, "all of 2 records failed", "--hidden-dir")
    assert output.read_text() == "earlier"


def test_shards_evaluate_to_the_same_report():
    whole, *shards = (
        clef("score", SAMPLE / "records.jsonl", *flags).stdout
        for flags in ([], *(["--shard", f"{k}/3"] for k in (3, 1, 2)))
    )
    reports = [clef_json("eval", "-", SAMPLE / "labels.jsonl", stdin=text) for text in (whole, "".join(shards))]
    assert reports[1]["overall"] == pytest.approx(reports[0]["overall"], abs=2e-5)
    assert reports[1]["signature"] == reports[0]["signature"]


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2"])
def test_a_bad_shard(case, shard):
    assert "K/N" in case.refusal("--shard", shard)


def test_a_full_disk_keeps_earlier_files(case):
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900))}
    (output := case.folder / "out.json").write_text("earlier")
    assert "cannot write" in refusal("score", case.write(*case.copies(5)), "-o", output, **full)
    done = clef("eval", GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl", "--report", output, status=2, **full)
    assert "cannot write" in done.stderr
    assert "overall" in done.stdout
    assert output.read_text() == "earlier"


@pytest.mark.parametrize("name", ["records.jsonl", "link", "states.npy", "model/joint_head_config.json"])
def test_an_output_never_replaces_an_input(case, name):
    (case.folder / "link").symlink_to(case.write())
    before = (case.folder / name).read_bytes()
    assert "input" in case.refusal("-o", case.folder / name)
    assert (case.folder / name).read_bytes() == before


def test_a_report_never_replaces_an_input(tmp_path):
    (labels := tmp_path / "labels.json").write_text(text := json.dumps(read_lines(GOLDEN / "eval/labels.jsonl")))
    assert "also an input" in refusal("eval", GOLDEN / "eval/preds.jsonl", labels, "--report", labels)
    assert "also an input" in refusal("calibrate", GOLDEN / "eval/preds.jsonl", labels, "-o", labels)
    assert labels.read_text() == text


def test_devices_pipes_and_links_are_written_through(case):
    assert case.score("-o", "/dev/null") == []
    assert_logits(case.score("-o", "/dev/stdout"), case.expected)
    os.mkfifo(pipe := case.folder / "pipe")
    read = []
    (reader := threading.Thread(target=lambda: read.append(pipe.read_text()))).start()
    case.score("-o", pipe)
    reader.join()
    assert_logits(parse_lines(read[0]), case.expected)
    (case.folder / "link").symlink_to(case.folder / "target")
    case.score("-o", case.folder / "link")
    assert_logits(read_lines(case.folder / "target"), case.expected)


def test_a_closed_pipe_exits_141_in_silence(case):
    command = [CLEF, "score", case.write(*case.copies(300))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")
