"""Order, retries, bounds, stopping and resuming."""

import gzip
import itertools
import json
import socket
import threading
import time
from email.utils import formatdate

import pytest

from clef_cli import ClefError, evaluate, predict
from clef_cli.client import transport
from tests.support.mock_server import DROP, Raw, http, requests, response
from tests.support.running import assert_mentions, read_lines, write_lines

PATIENCE = 20  # seconds; no test that passes waits for this long


def ids(lines):
    return [line["id"] for line in lines]


def run_in_sequence(*replies):
    """These replies, and then the usual ones."""
    left = iter(replies)
    return lambda _: next(left, None)


def failure(*arguments, **keywords):
    with pytest.raises(ClefError) as caught:
        list(predict(*arguments, **keywords))
    return str(caught.value)


@pytest.mark.parametrize("to_file", [False, True])
def test_a_slow_reply_holds_up_no_other_and_keeps_its_place(serve, tmp_path, to_file):
    last_was_asked = threading.Event()

    def reply(seen):
        if seen.state == "r19":
            last_was_asked.set()
        return http(400) if seen.state == "r0" and not last_was_asked.wait(PATIENCE) else None

    output = tmp_path / "p.jsonl" if to_file else None
    found = predict(requests(20), url=serve(reply).url, concurrency=2, output=output)
    assert ids(read_lines(output) if to_file else found) == ids(requests(20))


@pytest.mark.parametrize(("keywords", "expected"), [({}, 4), ({"concurrency": 1}, 1), ({"concurrency": 16}, 16)])
def test_as_many_requests_are_in_flight_as_asked(serve, keywords, expected):
    counts = []
    full = threading.Barrier(expected, lambda: (time.sleep(0.02), counts.append(len(server.seen))), PATIENCE)
    server = serve(lambda seen: (full.wait(), response(seen))[1])
    list(predict(requests(2 * expected), url=server.url, **keywords))
    assert counts == [expected, 2 * expected]


CUT_SHORT = Raw([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n{}\r\n\r\n\r\n\r\n"])


@pytest.mark.parametrize("fault", [*map(http, (408, 429, 500, 502, 503, 529)), DROP, CUT_SHORT])
def test_a_passing_fault_is_tried_five_times(serve, fault):
    server = serve(run_in_sequence(*[fault] * 4))
    assert ids(predict(requests(1), url=server.url)) == ["r0"]
    server = serve(lambda _: fault)
    assert_mentions(failure(requests(1), url=server.url), "record 'r0'", server.url, "after 5 tries")
    assert len(server.seen) == 5


@pytest.mark.parametrize("status", [400, 413, 422, 501])
def test_a_refused_request_fails_alone_and_at_once(serve, tmp_path, status):
    server = serve(lambda seen: http(status, {"error": "too long"}) if seen.state == "r1" else None)
    totals = predict(requests(3), url=server.url, output=tmp_path / "p.jsonl", keep_going=True)
    assert_mentions(totals["errors"], "r1", status, "too long")
    assert ids(read_lines(tmp_path / "p.jsonl")) == ["r0", "r2"]
    assert server.states == ["r0", "r1", "r2"]


@pytest.mark.parametrize(
    ("fault", "hint"),
    [
        (http(401), "CLEF_API_KEY"),
        (http(403), "CLEF_API_KEY"),
        (http(404), "path"),
        (http(302, Location="http://xn--/"), "Redirects are not followed"),
        (http(429, Retry_After=3600), "3,600 s"),
    ],
)
def test_a_fault_that_every_request_would_meet_stops_the_job(serve, fault, hint):
    server = serve(lambda _: fault)
    assert hint in failure(requests(50), url=server.url, keep_going=True)
    assert len(server.seen) <= 4


def test_so_does_a_server_that_is_down():
    with socket.socket() as reserved:  # a port of our own, on which nothing listens
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"cannot connect to {url}" in failure(requests(50), url=url, keep_going=True)


def test_retry_after_holds_back_every_connection(serve):
    refused = threading.Event()

    def reply(seen):
        if seen.state == "r0" and not refused.is_set():
            threading.Timer(0.25, refused.set).start()
            return http(429, Retry_After=0.5)
        refused.wait(PATIENCE)
        return None

    server = serve(reply)
    list(predict(requests(3), url=server.url, concurrency=2))
    first = next(seen for seen in server.seen if seen.state == "r0")
    assert [seen.time - first.time >= 0.5 for seen in server.seen[2:]] == [True, True]


def test_retry_after_may_be_a_date_or_nonsense(serve):
    later = http(503, Retry_After=formatdate(time.time() + 7290, usegmt=True))
    assert "a wait of 7,2" in failure(requests(1), url=serve(lambda _: later).url)
    nonsense = [http(503, Retry_After=value) for value in ("soon", "-1", "nan", formatdate(0, usegmt=True))]
    assert ids(predict(requests(1), url=serve(run_in_sequence(*nonsense)).url)) == ["r0"]


def trickle(seen):
    """A right reply, in which no single pause is near the timeout."""

    def pieces():
        for byte in http(200, response(seen)).pieces[0]:
            yield bytes([byte])
            time.sleep(0.002)

    return Raw(pieces())


def slow_headers(_):
    """Without a deadline, the connection would break when these end, and the message would say so."""

    def pieces():
        yield b"HTTP/1.1 200 OK\r\nX-Slow: "
        for _ in range(200):
            yield b"x"
            time.sleep(0.005)
        yield b"\r\nno header\r\n\r\n"

    return Raw(pieces())


@pytest.mark.parametrize("reply", [lambda _: time.sleep(1), trickle, slow_headers])
def test_the_timeout_bounds_a_reply(serve, reply):
    assert "no reply within timeout=0.1" in failure(requests(1), url=serve(reply).url, timeout=0.1)


def test_each_try_on_one_connection_has_the_whole_timeout(serve):
    server = serve(lambda _: time.sleep(0.05))
    list(predict(requests(12), url=server.url, concurrency=1, timeout=0.5))
    assert len(server.seen) == 12


def test_a_replys_size_is_bounded(serve):
    endless = Raw(itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(b" " * 65536, 2000)))
    assert "limit of 16 MiB" in failure(requests(1), url=serve(lambda _: endless).url)


def test_a_reply_is_never_unpacked(serve):
    server = serve(lambda seen: http(200, gzip.compress(json.dumps(response(seen)).encode()), Content_Encoding="gzip"))
    assert "reply is wrong" in failure(requests(1), url=server.url)
    assert server.seen[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize("status", [401, 422])
def test_no_answer_is_asked_for_twice(serve, tmp_path, status):
    """r0 fails while r1 to r3 are on their way."""
    all_asked = threading.Barrier(4, timeout=PATIENCE)

    def reply(seen):
        if seen.state < "r4":
            all_asked.wait()
        return http(status) if seen.state == "r0" else time.sleep(0.1)

    server, output = serve(reply), tmp_path / "p.jsonl"
    assert "record 'r0'" in failure(requests(9), url=server.url, output=output)
    assert not output.exists()
    answered, server.seen, server.reply = server.states[1:], [], response
    predict(requests(9), url=server.url, output=output, resume=True)
    assert sorted(answered + server.states) == ids(read_lines(output)) == ids(requests(9))


def test_resuming_a_finished_output_asks_only_for_new_requests(serve, tmp_path):
    server, output = serve(), tmp_path / "p.jsonl"
    predict(requests(2), url=server.url, output=output)
    relabelled = [row | {"expected": {"urgent": True}} for row in requests(3)]
    predict(relabelled, url=server.url, output=output, resume=True)
    assert server.states == ids(read_lines(output)) == ["r0", "r1", "r2"]


def test_resuming_never_mixes_servers_models_or_states(serve, tmp_path):
    server = serve()
    keywords = {"url": server.url, "output": tmp_path / "p.jsonl", "resume": True}
    predict(requests(1), **keywords)
    assert "url= changed" in failure(requests(2), **keywords | {"url": serve().url})
    assert "model= changed" in failure(requests(2), "other", **keywords)
    assert "this record changed" in failure([requests(1)[0] | {"state": "new"}], **keywords)
    server.reply = lambda seen: response(seen) | {"model": "q4"}
    assert "is now 'q4', but the earlier answers are from 'mock'" in failure(requests(2), **keywords, keep_going=True)


def test_shards_share_the_requests(serve):
    assert ids(predict(requests(5), url=serve().url, shard="2/2")) == ["r1", "r3"]


def test_a_bad_line_is_found_before_anything_is_sent(serve, tmp_path):
    server, path = serve(), write_lines(tmp_path / "r.jsonl", [*requests(9), {"id": "bad", "state": "x"}])
    assert "line 10" in failure(path, url=server.url)
    assert not server.seen
    assert ids(predict(path, url=server.url, keep_going=True)) == [*ids(requests(9)), None]


def test_a_failed_request_keeps_its_place_among_those_that_are_yielded(serve):
    server = serve(lambda seen: http(422, {"error": "too long"}) if seen.state == "r1" else None)
    found = list(predict(requests(3), url=server.url, keep_going=True))
    assert [(line["id"], "answers" in line) for line in found] == [("r0", True), ("r1", False), ("r2", True)]
    assert_mentions(found[1]["error"], "422", "too long")
    assert evaluate(found, requests(3), missing="skip")["skipped"]["unpredicted"] == 3


def test_closing_the_iterator_ends_the_retries(serve, monkeypatch):
    monkeypatch.setattr(transport, "FIRST_WAIT", 10 * PATIENCE)
    lines = predict(requests(2), url=serve(lambda seen: http(503) if seen.state == "r1" else None).url)
    next(lines)
    workers = [thread for thread in threading.enumerate() if thread.name.startswith("clef-request")]
    lines.close()
    for worker in workers:
        worker.join(PATIENCE)
    assert workers
    assert not any(worker.is_alive() for worker in workers)


@pytest.mark.parametrize(
    "keywords",
    [
        {"model": "\ud800"},
        {"concurrency": 0},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"device": "cpu"},
        {"calibration": "c"},
    ],
)
def test_a_keyword_that_cannot_apply_is_refused(serve, keywords):
    server = serve()
    assert failure(requests(1), url=server.url, **keywords).startswith(f"{next(iter(keywords))}=")
    assert not server.seen


def test_a_servers_keywords_need_a_url():
    assert "needs url=" in failure(requests(1), concurrency=8)
