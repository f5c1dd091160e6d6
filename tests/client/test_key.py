"""The key goes to the server that was named, and nowhere else."""

import json
import socket
import traceback

import httpx
import pytest

from clef_cli import ClefError, predict
from clef_cli.client.endpoint import Endpoint
from tests.support.mock_server import Raw, http, requests, response

KEY = "sk-Zq81/xw+Lm55Tt0pVv93Kd"


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("CLEF_API_KEY", KEY + "\n")  # as a file of secrets gives it


@pytest.fixture
def no_network(monkeypatch):
    """Even if the guard under test were broken, no name could be looked up and no connection opened."""

    def refuse(*_, **__):
        pytest.fail("a connection was attempted")

    for name in ("getaddrinfo", "gethostbyname", "create_connection", "socket"):
        monkeypatch.setattr(socket, name, refuse)
    monkeypatch.setattr(httpx, "Client", refuse)


def failure(url):
    """All that Python would print of the error."""
    with pytest.raises(ClefError) as caught:
        list(predict(requests(1), url=url))
    return "".join(traceback.format_exception(caught.value))


def test_the_key_is_sent_as_a_bearer_token(serve):
    server = serve()
    list(predict(requests(1), url=server.url))
    assert server.seen[0].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "host", ["clef.invalid", "localhost.invalid", "127.0.0.1.invalid", "192.0.2.1", "[2001:db8::1]"]
)
def test_a_key_is_refused_over_plain_http(no_network, monkeypatch, host):
    assert "plain HTTP" in failure(f"http://{host}")
    assert Endpoint.checked(f"https://{host}").key == KEY
    monkeypatch.setenv("CLEF_API_KEY", "")
    assert Endpoint.checked(f"http://{host}").key == ""


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8080", "127.0.0.1", "127.8.9.1:1", "[::1]:8080"])
def test_but_not_on_loopback(no_network, host):
    assert Endpoint.checked(f"http://{host}").key == KEY


@pytest.mark.parametrize(
    "url",
    ["", "localhost:8080", "ftp://a.invalid", "http://", "https://a..invalid", "https://a.invalid:99999", 8080]
    + [start + "me:hunter2@a.invalid" + end for start, end in [("https://", ""), ("", ""), ("https://", ":x")]],
)
def test_a_bad_url_is_refused_and_not_repeated(no_network, url):
    message = failure(url)
    assert "url= must" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("key", ["Bearer hunter2", "hunter2\nX: y", "hunter2é"])
def test_a_key_that_is_no_header_is_refused_and_not_repeated(no_network, monkeypatch, key):
    monkeypatch.setenv("CLEF_API_KEY", key)
    message = failure("https://a.invalid")
    assert "the key alone" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(serve, status):
    other = serve()
    assert f"to {other.url}/v2. Redirects" in failure(serve(lambda _: http(status, Location=f"{other.url}/v2")).url)
    assert not other.seen


def test_loopback_bypasses_a_proxy(serve, monkeypatch):
    proxy, server = serve(), serve()
    for name in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    list(predict(requests(1), url=server.url))
    assert (len(proxy.seen), len(server.seen)) == (0, 1)


def test_a_proxy_is_asked_for_a_tunnel_and_sees_no_key(serve, monkeypatch):
    def only_loopback(host, *rest, look_up=socket.getaddrinfo):
        return look_up(host, *rest) if host == "127.0.0.1" else pytest.fail(f"{host} was looked up")

    proxy = serve(lambda _: http(403))
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert "cannot connect" in failure("https://clef.invalid")
    assert proxy.seen[0].path == "clef.invalid:443"
    assert KEY not in repr(proxy.seen)


def test_a_proxy_that_cannot_be_used_is_an_error(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("a name was looked up"))
    monkeypatch.setenv("HTTPS_PROXY", "ftp://me:hunter2@proxy.invalid")
    message = failure("https://clef.invalid")
    assert "the environment's proxy" in message
    assert "hunter2" not in message


ECHOES = {
    "in a refusal": lambda _: http(401, {"error": f"bad key {KEY}"}),
    "cut short": lambda _: http(400, {"error": f"bad key {KEY[:14]}..."}),
    "escaped": lambda _: http(500, json.dumps(KEY).replace("/", "\\/").encode()),
    "across the end of the excerpt": lambda _: http(422, b"x" * 388 + KEY.encode()),
    "in the status line": lambda _: Raw([f"HTTP/1.1 400 {KEY}\r\nContent-Length: 0\r\n\r\n".encode()]),
    "in a broken header": lambda _: Raw([f"HTTP/1.1 200 OK\r\n{KEY} {KEY}\r\n\r\n".encode()]),
    "in a redirect": lambda _: http(302, Location=f"/login/{KEY}"),
    "in a reply that is not JSON": lambda _: http(200, KEY.encode()),
    "as a question": lambda seen: {"answers": response(seen)["answers"] | {KEY: {"noul": 1}}},
    "as an option": lambda seen: {"answers": response(seen)["answers"] | {"team": {"probabilities": {KEY: 1}}}},
}


@pytest.mark.parametrize("echo", ECHOES)
def test_an_echoed_key_reaches_no_message(serve, echo):
    message = failure(serve(ECHOES[echo]).url)
    assert [KEY[i : i + 6] for i in range(len(KEY) - 5) if KEY[i : i + 6] in message] == []


def test_a_key_in_the_url_reaches_no_message(serve):
    server = serve(lambda _: http(404))
    assert f"{server.url}/$CLEF_API_KEY answered 404" in failure(f"{server.url}/{KEY}?token=hunter2")


def test_an_echoed_key_reaches_no_file(serve, tmp_path):
    def reply(seen):
        found = response(seen) | {"model": f"for {KEY}", "debug": seen.headers, "truncated": KEY}
        found["usage"] |= {KEY: 1, "key": KEY}
        found["answers"]["anger"] |= {"why": KEY, "legend": dict.fromkeys("012", KEY)}
        return found

    assert predict(requests(2), url=f"{serve(reply).url}?key={KEY}", output=tmp_path / "p.jsonl")["done"] == 2
    assert [path.name for path in tmp_path.iterdir() if KEY[3:7] in path.read_text()] == []


def test_a_key_that_is_an_ordinary_word_changes_no_answer(serve, monkeypatch):
    monkeypatch.setenv("CLEF_API_KEY", "sales")
    [line] = predict(requests(1), url=serve().url)
    assert line["answers"]["team"]["choice"] == "sales"


def test_a_key_that_is_a_plain_word_costs_no_token_counts(serve, monkeypatch):
    monkeypatch.setenv("CLEF_API_KEY", "token")
    [line] = predict(requests(1), url=serve().url)
    assert line["usage"].keys() == {"input_tokens", "output_tokens"}
