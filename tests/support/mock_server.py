"""A SystemOne server on loopback, whose replies a test decides."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DROP = object()  # a reply: close the connection without a word


class Seen(NamedTuple):
    path: str
    headers: dict
    raw: bytes
    time: float

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def state(self):
        return self.body["state"]


class Raw(NamedTuple):
    """A reply as pieces of bytes, status line and all."""

    pieces: object


def http(status, body=b"", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return Raw([f"HTTP/1.1 {status} \r\n{lines}Content-Length: {len(body)}\r\n\r\n".encode() + body])


def response(seen):
    """What llama.cpp would send: a noul has no probabilities. The first option wins."""
    answers = {}
    for name, question in seen.body["questions"].items():
        answer = answers[name] = {"type": question["type"]}
        if question["type"] == "noul":
            answer["noul"] = 0.75
            continue
        criteria = question["criteria"]
        options = list(criteria) if question["type"] == "choice" else [str(i) for i in range(len(criteria))]
        rest = 0.25 / (len(options) - 1)
        answer |= {"probabilities": dict.fromkeys(options, rest) | {options[0]: 0.75}, "confidence": 0.5}
        if question["type"] == "choice":
            answer["choice"] = options[0]
        else:
            answer |= {"score": rest * sum(range(len(options))), "legend": dict(zip(options, criteria, strict=True))}
    return {"model": "mock", "answers": answers, "usage": {"input_tokens": len(seen.raw), "output_tokens": 0}}


class MockServer(ThreadingHTTPServer):
    """`reply(seen)` gives a response as a dict, a `Raw`, `DROP`, or None for the usual `response`."""

    request_queue_size = 256

    def __init__(self, reply=lambda seen: None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.seen = reply, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def states(self):
        return sorted(seen.state for seen in self.seen)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_CONNECT(self):  # as a proxy, it tunnels nowhere
        self.do_POST()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.path, dict(self.headers), raw, time.time())
        self.server.seen.append(seen)
        reply = self.server.reply(seen) or response(seen)
        if reply is DROP:
            self.close_connection = True
            return
        for piece in (reply if isinstance(reply, Raw) else http(200, reply)).pieces:
            self.wfile.write(piece)


def requests(count):
    """Labelled requests whose ids and states are r0, r1 and so on."""
    questions = {
        "team": {"type": "choice", "instructions": "Which team?", "criteria": ["sales", "billing"]},
        "urgent": {"type": "noul", "instructions": "Is it urgent?"},
        "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "furious"]},
    }
    expected = {"team": "sales", "urgent": False, "anger": 0}
    return [{"id": f"r{i}", "state": f"r{i}", "questions": questions, "expected": expected} for i in range(count)]
