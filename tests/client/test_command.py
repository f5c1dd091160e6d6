"""`clef predict --url` as a process."""

import json
import subprocess
import sys
import threading
import time

from tests.support.mock_server import http, requests, response
from tests.support.running import CLEF, SAMPLE, assert_mentions, clef, parse_lines, read_lines, refusal, write_lines

PATIENCE = 60  # seconds


def test_predictions_pipe_into_eval(serve):
    lines = clef("predict", SAMPLE / "requests.jsonl", "--url", serve().url, "--concurrency", 8).stdout
    assert "72 questions" in clef("eval", "-", SAMPLE / "requests.jsonl", stdin=lines).stdout


def test_failed_requests_are_named_and_exit_2(serve):
    server = serve(lambda seen: http(400, b"##[error]\x1b[31m\n::error::x") if seen.state == "r1" else None)
    text = "".join(json.dumps(row) + "\n" for row in requests(3))
    done = clef("predict", "-", "--url", server.url, "--keep-going", stdin=text, status=2)
    assert [line["id"] for line in parse_lines(done.stdout)] == ["r0", "r2"]
    assert_mentions(done.stderr, "record 'r1'", "400 Bad Request: ##\\[error]\\x1b[31m ::error::x", "1 of 3 records")


def test_a_flag_for_a_local_model_is_refused(serve):
    assert "--dtype is for a local model" in refusal("predict", "absent", "--url", serve().url, "--dtype", "float32")


def lines_in(path):
    return path.read_text().count("\n") if path.exists() else 0


def test_a_killed_run_keeps_the_answers_that_overtook_a_slow_one(serve, tmp_path):
    release = threading.Event()
    server = serve(lambda seen: release.wait(PATIENCE) and None if seen.state == "r0" else None)
    output, journal = tmp_path / "p.jsonl", tmp_path / "p.jsonl.journal"
    command = ["predict", write_lines(tmp_path / "r.jsonl", requests(9)), "--url", server.url, "-o", output]
    with subprocess.Popen([CLEF, *command]) as process:
        deadline = time.monotonic() + PATIENCE
        while process.poll() is None and time.monotonic() < deadline and lines_in(journal) < 1 + 8:
            time.sleep(0.01)
        process.kill()
    release.set()
    server.seen, server.reply = [], response
    clef(*command, "--resume")
    assert server.states == ["r0"]
    assert [line["id"] for line in read_lines(output)] == [f"r{i}" for i in range(9)]


def test_without_httpx_the_extra_is_named(serve):
    code = "import sys; sys.modules['httpx'] = None; from clef_cli.cli.app import main; main()"
    arguments = "predict", SAMPLE / "requests.jsonl", "--url", serve().url
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, '".[server]"' in done.stderr) == (2, True)
