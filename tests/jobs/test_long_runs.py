import errno
import json
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import clef_cli
from clef_cli.files.output_files import exclusive_writer
from tests.support.running import (
    CLEF,
    GOLDEN,
    SAMPLE,
    assert_logits,
    assert_mentions,
    clef,
    clef_json,
    logits_of,
    parse_lines,
    read_lines,
    refusal,
    write_lines,
)

resource = pytest.importorskip("resource")


PATIENCE = 60  # seconds
CALIBRATION = {"format": "clef-calibration", "version": 1, "model": None, "temperatures": {"choice": 2.0}}


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits it as ignored


@contextmanager
def started(*arguments, **options):
    """The running command, which is killed if it outlasts the test's patience."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([CLEF, *map(str, arguments)], preexec_fn=hear_ctrl_c, **pipes, **options) as process:
        (deadline := threading.Timer(PATIENCE, process.kill)).start()
        try:
            yield process
        finally:
            deadline.cancel()
            process.kill()


def wait_for_a_line(process, output):
    while not (
        output.with_name(output.name + ".journal").exists()
        and output.with_name(output.name + ".journal").read_bytes().count(b"\n") > 1
    ):
        assert process.poll() is None
        time.sleep(0.005)


@contextmanager
def stalled_run(case, output):
    """A run that has written some predictions, and is waiting for more records."""
    with started("score", "-", "--model", case.model, "-o", output, "--threads", "1", cwd=case.folder) as process:
        process.stdin.write(case.write(*case.copies(200)).read_bytes())
        process.stdin.flush()
        wait_for_a_line(process, output)
        yield process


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
    assert [path.name for path in case.folder.glob("*out*")] == ["out"]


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
        "--hidden-dtype",
        "--shard",
        "--calibration",
        "the head's config",
        "this record",
        "files",
        "shorter",
        "is gone",
    ],
)
def test_resume_refuses_a_different_job(case, failed_run, what):
    config = json.loads((case.model / "joint_head_config.json").read_text())
    (records, output), flags = (
        failed_run,
        {
            "--padding": ["--padding", "right"],
            "--hidden-dtype": ["--hidden-dtype", "float16"],
            "--shard": ["--shard", "1/2"],
            "--calibration": ["--calibration", write_lines(case.folder / "c.json", [CALIBRATION])],
            "the head's config": ["--config", write_lines(case.folder / "config.json", [config | {"heads": 8}])],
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


def test_nor_a_gguf_that_this_run_does_not_read(case):
    (other := case.folder / "q4.gguf").write_bytes(b"GGUF")
    assert "Choose another name" in case.refusal("-o", other)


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
    (reader := threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)).start()
    case.score("-o", pipe)
    reader.join()
    assert_logits(parse_lines(read[0]), case.expected)
    (case.folder / "link").symlink_to(case.folder / "target")
    case.score("-o", case.folder / "link")
    assert_logits(read_lines(case.folder / "target"), case.expected)


def test_a_closed_pipe_exits_141_in_silence(case):
    with started("score", case.write(*case.copies(300))) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")


def test_resume_refuses_a_calibration_whose_content_changed(case):
    records, output = case.write(case.record, {"id": "bad"}), case.folder / "out"
    command = "score", records, "-o", output, "--calibration", write_lines(case.folder / "c.json", [CALIBRATION])
    refusal(*command)
    write_lines(case.folder / "c.json", [CALIBRATION | {"temperatures": {"choice": 3.0}}])
    assert "--calibration changed" in refusal(*command, "--resume")


@pytest.mark.parametrize("mistake", ["--hidden-dir", "--shard", "another input"])
def test_a_mistaken_rerun_costs_no_finished_work(case, failed_run, mistake):
    records, output = failed_run
    flags = {"--hidden-dir": ["--hidden-dir", "typo"], "--shard": ["--shard", "1/2"]}.get(mistake, [])
    clef("score", case.write(records[3], {"id": "bad"}, {"id": "worse"}), "-o", output, *flags, status=2)
    for name in ("0.npy", "1.npy"):
        (case.folder / name).unlink()
    clef("score", case.write(*records), "-o", output, "--resume")
    assert [prediction["id"] for prediction in read_lines(output)] == ["r0", "r1", "r2", "r3"]
    assert_logits(read_lines(output), case.expected * 4)


def test_work_that_was_set_aside_is_redone_if_its_files_changed(case, failed_run):
    records, output = failed_run
    np.save(case.folder / "1.npy", 2 * case.hidden[::-1])
    clef("score", case.write(records[0], {"id": "bad"}), "-o", output, status=2)
    clef("score", case.write(*records), "-o", output, "--resume")
    assert_logits(read_lines(output), [{"all": logits_of([one])} for one in clef_cli.score(case.write(*records))])


@pytest.mark.parametrize("interrupted", [True, False])
def test_only_a_mended_record_is_redone(case, interrupted):
    records, output = case.copies(20), case.folder / "out"
    lines = case.write(records[0] | {"hidden": "typo.npy"}, *records[1:]).read_bytes()
    command = "score", "-", "--model", case.model, "-o", output, "--keep-going"
    if interrupted:
        with started(*command, cwd=case.folder) as process:
            process.stdin.write(lines)
            process.stdin.flush()
            while (
                not (case.folder / "out.journal").exists() or b'"r19"' not in (case.folder / "out.journal").read_bytes()
            ):
                assert process.poll() is None
                time.sleep(0.005)
    else:
        clef(*command, stdin=lines, cwd=case.folder, status=2)
    case.states.rename(case.folder / "mended.npy")  # so that no other record can be redone
    mended = case.write(records[0] | {"hidden": "mended.npy"}, *records[1:])
    assert "after 19 records" in clef("score", mended, "-o", output, "--resume").stderr
    assert [prediction["id"] for prediction in read_lines(output)] == [record["id"] for record in records]
    assert [path.name for path in case.folder.glob("*out*")] == ["out"]


def test_resume_sees_changed_states_beside_an_unused_lexical_file(case):
    record = case.record | {"lexical": "absent.npy"}
    command = "score", case.write(record, {"id": "bad"}), "-o", case.folder / "out", "--lm-head", case.model
    refusal(*command)
    np.save(case.states, 2 * case.hidden.astype(np.float64))
    assert "files changed" in refusal(*command, "--resume")


def test_resume_sees_a_lexical_file_that_was_rewritten_at_the_same_size(case):
    np.save(lexical := case.folder / "lexical.npy", case.hidden[:12])
    command = "score", case.write(case.record | {"lexical": lexical.name}, {"id": "bad"}), "-o", case.folder / "out"
    refusal(*command)
    np.save(lexical, case.hidden[12:24])
    assert "files changed" in refusal(*command, "--resume")


def test_resume_in_another_working_folder_sees_changed_states(case):
    case.write(case.record, {"id": "bad"})
    refusal("score", "records.jsonl", "-o", "out", cwd=case.folder)
    np.save(case.states, 2 * case.hidden.astype(np.float64))
    assert "files changed" in refusal("score", "../records.jsonl", "-o", "../out", "--resume", cwd=case.model)


@pytest.mark.parametrize("suffix", [".manifest", ".lock", ".journal", ".partial"])
def test_someones_own_files_beside_the_output_are_untouched(case, suffix):
    (own := case.folder / f"b.jsonl{suffix}").write_text("mine")
    clef("score", case.write(), "-o", case.folder / "b.jsonl", status=2 * (suffix in (".journal", ".partial")))
    assert own.read_text() == "mine"


def test_an_output_that_names_a_folder_is_refused(case):
    assert "names a folder" in case.refusal("-o", f"{case.folder}/new/")
    assert not (case.folder / "new").exists()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_an_output_is_locked_on_a_file_system_without_flock(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    with (
        exclusive_writer(tmp_path / "out"),
        pytest.raises(clef_cli.ClefError, match="another run"),
        exclusive_writer(tmp_path / "out"),
    ):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_pipe_that_stays_open_gets_each_answer_and_its_error(case):
    with started("score", "-", "--model", case.model, cwd=case.folder) as process:
        for record in [*case.copies(2), {"id": "bad"}]:
            process.stdin.write(json.dumps(record).encode() + b"\n")
            process.stdin.flush()
            if "hidden" in record:
                assert_logits([json.loads(process.stdout.readline())], case.expected)
        assert (process.wait(), b"line 3" in process.stderr.read()) == (2, True)


def test_shards_count_across_a_pipes_pauses(case):
    with started("score", "-", "--model", case.model, "--shard", "1/2", cwd=case.folder) as process:
        for number, record in enumerate(case.copies(5)):
            process.stdin.write(json.dumps(record).encode() + b"\n")
            process.stdin.flush()
            if number % 2 == 0:
                assert json.loads(process.stdout.readline())["id"] == record["id"]


@pytest.fixture
def tiny_records(case):
    """Enough small records, of several lengths, for `score` to use processes."""
    question = {"id": "q", "type": "noul", "span": [0, 1], "option_spans": [[1, 2], [2, 3]]}
    for length in range(3, 10):
        np.save(case.folder / f"{length}.npy", case.hidden[length : 2 * length])
    lengths = np.random.default_rng(0).integers(3, 10, 3000).tolist()
    return [
        {"id": i, "hidden": f"{n}.npy", "input_ids": [1] * n, "questions": [question]} for i, n in enumerate(lengths)
    ]


def test_processes_and_threads_write_the_same_bytes_and_errors(case, tiny_records):
    tiny_records[1500]["hidden"], tiny_records[2999]["id"] = "gone.npy", 7
    one, two = (clef("score", case.write(*tiny_records), "--keep-going", "--threads", n, status=2) for n in (1, 2))
    assert (one.stdout, one.stderr) == (two.stdout, two.stderr)
    assert_mentions(two.stderr, "line 1501", "line 3000", "duplicate id", "2 of 3,000")


def test_no_worker_process_outlives_a_killed_run(case, tiny_records):
    with started("score", case.write(*tiny_records), "--threads", 2) as process:
        process.stdout.readline()
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        assert not children.exists() or len(children.read_text().split()) == 2
        process.kill()
        process.communicate(timeout=PATIENCE)  # the pipes close only once every process that holds them is gone


def test_score_in_python_writes_shards_and_resumes_as_the_command_does(case):
    good = case.copies(6)
    records, output = case.write(*good[:4], good[4] | {"hidden": "gone.npy"}, good[5]), case.folder / "preds.jsonl"
    totals = clef_cli.score(records, output=output, shard="1/2", keep_going=True)
    assert (totals["done"], totals["failed"]) == (2, 1)
    assert clef_cli.score(case.write(*good), output=output, shard="1/2", resume=True)["done"] == 3
    assert [line["id"] for line in read_lines(output)] == ["r0", "r2", "r4"]
    assert_logits(read_lines(output), case.expected * 3)
    assert [line["id"] for line in clef_cli.score(records, shard="2/2")] == ["r1", "r3", "r5"]
