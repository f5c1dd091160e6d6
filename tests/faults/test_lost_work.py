"""No command overwrites an input, pays twice for an answer, mixes two models in a file, hangs, or prints a secret."""

import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import clef_cli
from clef_cli import ClefError, predict, threads
from tests.client.conftest import _no_key_no_proxy_and_short_waits, serve  # noqa: F401
from tests.support.mock_server import http, requests, response
from tests.support.running import CLEF, SAMPLE, assert_mentions, clef, read_lines, refusal, write_lines
from tests.support.shipped_models import RECORDS, RELEASE, write_adapter, write_json, write_tuned_head

# ruff: noqa: F811 (the fixture `serve` is imported, and then named by each test that uses it)


@pytest.mark.parametrize(
    "command",
    [
        "trace RECORDS -o out --model tuned --backbone base --report base/config.json",
        "trace RECORDS -o out --model tuned --report base/joint_head_config.json",
        "inspect tuned --report base/config.json",
        "inspect tuned --report tuned/adapter/adapter_config.json",
        "score RECORDS --model tuned -o base/config.json",
        "predict requests.jsonl --model base -o base/tokenizer.json",
        "eval log --report log/1.json",
        "calibrate log -o log/1.json",
    ],
)
def test_no_output_replaces_an_input(tmp_path, command):
    shutil.copytree(RELEASE, tmp_path / "base")
    write_tuned_head(tmp_path / "tuned")
    write_adapter(tmp_path / "tuned/adapter", "base")
    write_json(tmp_path / "log/1.json", {"noul": 0.9, "label": True})
    write_lines(tmp_path / "requests.jsonl", requests(1))
    output = tmp_path / command.split()[-1]
    before = output.read_bytes()
    assert "also an input" in refusal(*command.replace("RECORDS", str(RECORDS)).split(), cwd=tmp_path)
    assert output.read_bytes() == before


def answering(count, model="mock", then=402):
    """A server that gives so many answers, and then only refusals."""
    left = iter(range(count))
    return lambda seen: response(seen) | {"model": model} if next(left, None) is not None else http(then)


@pytest.mark.parametrize(("model", "asked_again"), [("mock", 2), ("another", 49)])
def test_a_fresh_start_keeps_the_earlier_answers_while_the_model_is_the_same(serve, tmp_path, model, asked_again):
    server = serve(answering(48))
    keywords = {"url": server.url, "output": tmp_path / "p.jsonl", "concurrency": 1}
    for reply in (server.reply, answering(1, model)):
        server.reply = reply
        with pytest.raises(ClefError, match="402"):
            predict(requests(50), **keywords)
    server.seen, server.reply = [], answering(50, model)
    predict(requests(50), **keywords, resume=True)
    assert len(server.seen) == asked_again
    assert [line["model"] for line in read_lines(tmp_path / "p.jsonl")] == [model] * 50


@pytest.mark.parametrize("resume", [False, True])
def test_a_run_with_failures_leaves_a_finished_output_alone(serve, tmp_path, resume):
    server, output = serve(), tmp_path / "p.jsonl"
    keywords = {"url": server.url, "output": output, "concurrency": 1}
    predict(requests(5), **keywords)
    finished, server.reply = output.read_bytes(), answering(1, then=400)
    with pytest.raises(ClefError, match="was left as it is"):
        predict(requests(8), **keywords, keep_going=True, resume=resume)
    assert output.read_bytes() == finished
    server.seen, server.reply = [], response
    assert predict(requests(8), **keywords, resume=True)["done"] == len(read_lines(output)) == 8
    assert len(server.seen) == (2 if resume else 3)


def test_so_does_score(case):
    output, records = case.folder / "p.jsonl", case.copies(3)
    clef("score", case.write(*records), "-o", output)
    finished = output.read_bytes()
    clef("score", case.write(records[0], records[1] | {"hidden": "gone.npy"}), "-o", output, "--keep-going", status=2)
    assert output.read_bytes() == finished


def test_an_answer_from_another_model_is_never_saved(serve, tmp_path):
    server, output = serve(lambda seen: http(400) if int(seen.state[1:]) < 20 else None), tmp_path / "p.jsonl"
    keywords = {"url": server.url, "output": output, "keep_going": True, "concurrency": 1}
    predict(requests(30), **keywords)
    server.reply = answering(99, "q4")
    for _ in range(2):
        with pytest.raises(ClefError, match="is now 'q4', but the earlier answers are from 'mock'"):
            predict(requests(30), **keywords, resume=True)
    assert [path.name for path in tmp_path.iterdir() if '"q4"' in path.read_text()] == []


def test_nor_when_the_model_changes_in_the_middle_of_a_run(serve, tmp_path):
    server = serve(lambda seen: response(seen) | {"model": "q4" if int(seen.state[1:]) >= 5 else "q8"})
    with pytest.raises(ClefError, match="is now 'q4'"):
        predict(requests(9), url=server.url, output=tmp_path / "p.jsonl", keep_going=True, concurrency=1)
    assert [line["model"] for line in read_lines(tmp_path / "p.jsonl.partial")] == ["q8"] * 5


KILLED_WHILE_WRITING = """
import multiprocessing.connection as connection, os, signal
from clef_cli.cli.app import main

parent, send = os.getpid(), connection.Connection._send

def send_half(self, buffer, *rest):
    if os.getpid() != parent and len(buffer) > 1000:
        send(self, buffer[: len(buffer) // 2], *rest)
        os.kill(os.getpid(), signal.SIGKILL)
    send(self, buffer, *rest)

connection.Connection._send = send_half
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_a_worker_that_is_killed_while_it_writes_its_result(case):
    question = {"id": "q", "type": "noul", "span": [0, 1], "option_spans": [[1, 2], [2, 3]]}
    np.save(case.folder / "tiny.npy", case.hidden[:3])
    records = [{"id": i, "hidden": "tiny.npy", "input_ids": [1] * 3, "questions": [question]} for i in range(1500)]
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, "score", case.write(*records), "--threads", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            message = process.communicate(timeout=60)[1]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert (process.returncode, "a worker was killed" in message) == (2, True)


@pytest.mark.parametrize("secret", ["hunter2-Zq81xw", "a%2Fb%2Bc-Zq81xw", "Zq81"])
@pytest.mark.parametrize("status", [404, 400, 200])
def test_a_secret_in_the_urls_query_is_withheld(serve, secret, status):
    server = serve(lambda seen: http(status, {"error": f"no route {seen.path}"}))
    with pytest.raises(ClefError) as caught:
        list(predict(requests(1), url=f"{server.url}/v1?version=1&key={secret}"))
    assert "Zq81" not in str(caught.value)
    assert "withheld" in str(caught.value)


def test_a_short_value_in_the_query_withholds_no_harmless_text(serve):
    with pytest.raises(ClefError, match="1 token too long"):
        list(predict(requests(1), url=serve(lambda _: http(400, {"error": "1 token too long"})).url + "/v1?version=1"))


def with_failed_answer(reply):
    reply["answers"]["team"]["error"] = "overloaded"
    return reply


@pytest.mark.parametrize(
    "spoil",
    [
        lambda reply: reply | {"success": False},
        lambda reply: reply | {"error": "overloaded"},
        lambda reply: {"result": reply, "success": True, "errors": [{"code": 7}]},
        lambda reply: {"result": {"result": reply | {"success": True}, "success": False}},
        with_failed_answer,
    ],
)
def test_a_failure_that_comes_with_the_status_200_is_a_failed_request(serve, spoil):
    [line] = predict(requests(1), url=serve(lambda seen: spoil(response(seen))).url, keep_going=True)
    assert_mentions(line.get("error"), "record 'r0'", "failed")


@pytest.mark.parametrize(("limit", "status"), [("-Sn", 0), ("-n", 2)])
def test_many_connections_under_a_low_limit_on_open_files(serve, tmp_path, limit, status):

    full = threading.Barrier(60, timeout=30)
    server = serve(lambda seen: (full.wait(), response(seen))[1])
    command = f"ulimit {limit} 60; exec {CLEF} predict {write_lines(tmp_path / 'r.jsonl', requests(60))}"
    done = subprocess.run(
        ["bash", "-c", f"{command} --url {server.url} --concurrency 60 -o {tmp_path / 'p.jsonl'}"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, len(server.seen)) == (status, 0 if status else 60), done.stderr


def test_one_worker_where_blas_cannot_be_limited(monkeypatch):
    """Apple's Accelerate starts a thread for each core in every call, and threadpoolctl does not know it."""
    made, real = [], threads.ThreadPoolExecutor
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_blas", lambda: threads.ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(threads, "ThreadPoolExecutor", lambda count, *rest: made.append(count) or real(count, *rest))
    list(clef_cli.score(SAMPLE / "records.jsonl"))
    assert made == [1]
