"""`predict` with a real backbone, against `sysone serve` and TLS on loopback, and by typesafe-sdk's schema."""

import json
import os
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from sysone import DecoderModel
from typesafe_sdk import SystemOneResponse
from typesafe_sdk._schemas import models as schema

import clef_cli
from sample_data import tickets
from tests.support.mock_server import MockServer
from tests.support.running import GOLDEN, SAMPLE, assert_holds, clef, read_lines, refusal, write_lines

KEY = "sk-Zq81xwLm55Tt0pVv93Kd"
REQUESTS = tickets.held_out()[:8]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    options = {"num_layers": 2, "tuning": "head", "epochs": 2, "device": "cpu", "verbose": False}
    model = DecoderModel("HuggingFaceTB/SmolLM2-135M-Instruct", **options).fit(tickets.training(30))
    folder = tmp_path_factory.mktemp("sysone") / "tickets"
    model.save(folder)
    return model, folder


@pytest.fixture(scope="module")
def url(trained):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # sysone rounds its vectors to bfloat16, so it gives the same ones only for the same batch: a request at a time.
    flags = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--max-batch", "1", "--api-key-env", "KEY"]
    command = [Path(sys.executable).with_name("sysone"), "serve", trained[1], *flags]
    with subprocess.Popen(command, env=os.environ | {"KEY": KEY}) as server:
        try:
            wait_until_up(server, f"http://127.0.0.1:{port}/healthz")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def wait_until_up(server, health):
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.ConnectError):
            return httpx.get(health, trust_env=False).raise_for_status()
        time.sleep(0.2)
    pytest.fail("sysone serve did not start")


def test_a_served_model_gives_its_own_answers_and_those_of_a_local_run(trained, url, tmp_path):
    model, folder = trained
    requests, served = write_lines(tmp_path / "requests.jsonl", REQUESTS), tmp_path / "served.jsonl"
    clef("predict", requests, "--url", url, "-o", served, env={"CLEF_API_KEY": KEY})
    for request, line in zip(REQUESTS, read_lines(served), strict=True):
        [response] = model.predict([request])
        del line["state_hash"]
        for answer in line["answers"].values():
            del answer["question_hash"]
        assert line == {"id": request["id"], "model": "tickets", **response, "latency_ms": line["latency_ms"]}
        assert_holds(clef_cli.evaluate([line], [request]), model.evaluate([request]), 1e-3)

    local = list(clef_cli.predict(requests, folder, device="cpu"))
    [run] = clef_cli.compare(local, served)["runs"]
    assert run["max_shift"] <= 5e-5 + 1e-6  # the server rounds to four decimals
    assert run["token_mismatches"] == 0
    assert_responses([*local, *read_lines(served)])


def test_its_refusals_are_explained(url):
    assert "401 Unauthorized" in refusal("predict", SAMPLE / "requests.jsonl", "--url", url, env={"CLEF_API_KEY": "x"})
    request = json.dumps({"id": "a", "state": "text", "questions": {"q": {"type": "noul"}}})
    assert "'instructions' is missing" in refusal(
        "predict", "-", "--url", url, stdin=request, env={"CLEF_API_KEY": KEY}
    )


def test_a_certificate_is_verified(tmp_path):
    certificate, secret = tmp_path / "certificate.pem", tmp_path / "secret.pem"
    names = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    command = "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", secret, "-out", certificate
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, secret)
    with MockServer(tls=tls) as server:
        arguments = "predict", SAMPLE / "requests.jsonl", "--url", server.url
        assert "CERTIFICATE_VERIFY_FAILED" in refusal(*arguments, env={"CLEF_API_KEY": KEY})
        assert not server.seen
        clef(*arguments, env={"CLEF_API_KEY": KEY, "SSL_CERT_FILE": str(certificate)})
        assert [seen.headers["Authorization"] for seen in server.seen] == [f"Bearer {KEY}"] * 24


def test_a_local_model_gives_the_bytes_of_extract_then_score(tmp_path):
    requests, flags = GOLDEN / "shipped/requests.jsonl", ("--model", GOLDEN / "shipped/release")
    records = clef_cli.extract(requests, tmp_path, flags[1], device="cpu")["records"]
    assert clef("predict", requests, *flags, "--device", "cpu").stdout == clef("score", records, *flags).stdout != ""


def test_a_body_is_a_request_by_typesafes_schema():
    with MockServer() as server:
        list(clef_cli.predict(SAMPLE / "requests.jsonl", "clef-flash", url=server.url))
    assert len(server.seen) == 24
    for seen in server.seen:
        assert schema.SystemOneRequest.model_validate_json(seen.raw).model_dump(exclude_unset=True) == seen.body


@pytest.mark.parametrize("folder", [SAMPLE, GOLDEN / "head"])
def test_a_prediction_of_score_is_a_response_by_typesafes_schema(folder):
    assert_responses(clef_cli.score(folder / "records.jsonl", folder / "model"))


def assert_responses(predictions):
    """By the published schema, and by the stricter class that the SDK's users get."""
    types = set()
    for line in map(json.dumps, predictions):
        schema.SystemOneResponse.model_validate_json(line, strict=True)
        types |= {answer.type for answer in SystemOneResponse.model_validate_json(line).answers.values()}
    assert types == {"choice", "score", "noul"}
