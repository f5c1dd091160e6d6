"""What is sent to a server, and what is kept of its reply."""

import json
import math

import pytest

from clef_cli import ClefError, evaluate, predict
from tests.support.mock_server import http, requests, response
from tests.support.running import assert_mentions


def test_only_the_state_and_the_questions_are_sent(serve, monkeypatch):
    monkeypatch.setenv("CLEF_MODEL", "/private/model")
    questions = {
        "b": {"type": "choice", "instructions": "Which?", "criteria": ["z", 7], "note": "private"},
        "a": {"type": "choice", "criteria": {"y": {"about": "é"}, "x": None}},
        "n": {"type": "noul", "instructions": ["Is it?"], "criteria": {"true": "It is."}},
        "s": {"type": "score", "instructions": "How much?", "criteria": ["low", "high"]},
    }
    state = {"z": 10**30, "a": 1.0}
    row = {"id": "private", "state": state, "questions": questions, "expected": {"b": "z"}, "category": "private"}
    server = serve()
    list(predict([row | {"customer": "private", "model": "private"}], url=server.url))
    sent = questions | {"b": {"type": "choice", "instructions": "Which?", "criteria": {"z": None, "7": None}}}
    assert json.dumps(server.seen[0].body) == json.dumps({"state": state, "questions": sent})  # order counts too
    assert server.seen[0].headers["Content-Type"] == "application/json"
    assert "Authorization" not in server.seen[0].headers


def test_the_model_is_a_name_in_the_body(serve):
    server = serve()
    list(predict(requests(1), "Cloudflare/clef-flash", url=server.url))
    assert server.seen[0].body["model"] == "Cloudflare/clef-flash"


@pytest.mark.parametrize(
    ("given", "path"),
    [("", "/v1/systemone"), ("/", "/v1/systemone"), ("?a=1", "/v1/systemone?a=1"), ("/run/@cf/a%2Fb/?a=1", None)],
)
def test_a_bare_host_gets_the_usual_path(serve, given, path):
    server = serve()
    list(predict(requests(1), url=server.url + given))
    assert server.seen[0].path == (path or given)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: inner,
        lambda inner: {"result": inner, "success": True},
        lambda inner: {"result": {"result": inner}},
    ],
)
def test_a_line_has_our_id_and_the_servers_answers(serve, wrap):
    server = serve(lambda seen: wrap(response(seen) | {"id": "theirs"}))
    [line] = predict(requests(1), url=server.url)
    assert line.pop("latency_ms") > 0
    assert line.pop("state_hash").startswith("text:")
    assert len({answer.pop("question_hash") for answer in line["answers"].values()}) == 3
    assert line == {"id": "r0", **response(server.seen[0])}
    assert evaluate([line], requests(1))["overall"]["accuracy"] == pytest.approx(2 / 3)


def changed(question, **fields):
    def reply(seen):
        found = response(seen)
        found["answers"][question] = found["answers"].get(question, {}) | fields
        return found

    return reply


WRONG = {
    "no answer to 'team', 'anger'": lambda _: {"answers": {"urgent": {"noul": 0.5}}},
    "'other', which was not asked": changed("other", noul=0.5),
    "a choice was asked": changed("team", type="noul"),
    "'choice' must be one of": changed("team", choice="legal"),
    "for each of 'sales', 'billing'": changed("team", probabilities={"sales": 0.75, "legal": 0.25}),
    "for each of '0', '1', '2'": changed("anger", probabilities={"0": 0.75, "1": 0.25}, score=0.25),
    "its legend": changed("anger", legend={"0": "furious", "1": "cross", "2": "calm"}),
    "sum to 1": changed("team", probabilities={"sales": 0.5, "billing": 0.25}),
    "from 0 to 1": changed("urgent", noul=75),
    "'noul' must be a number": changed("urgent", noul=True),
    "question 'urgent': the server's reply is wrong: it has no probabilities": changed("urgent", noul=None),
    "'abstained' must be true or false": changed("urgent", abstained="no"),
    "'logits' must be a number for each": changed("team", logits={"sales": math.nan, "billing": 0}),
    "'billing'": changed("team", choice="billing"),  # not the most probable
    "'confidence' must be a number": changed("team", confidence="high"),
    "<html>Sign in": lambda _: http(200, b"<html>Sign in"),
    'no \'answers\': {"error": "busy"}': lambda _: {"error": "busy"},
    "no 'answers': [1]": lambda _: [1],
    "given twice": lambda _: http(200, b'{"answers": {}, "answers": {}}'),
}


@pytest.mark.parametrize("problem", WRONG)
def test_a_reply_must_answer_what_was_asked(serve, problem):
    server = serve(WRONG[problem])
    with pytest.raises(ClefError) as caught:
        list(predict(requests(1), url=server.url))
    assert_mentions(caught.value, "record 'r0'", "the server's reply is wrong", problem)
    assert len(server.seen) == 1


@pytest.mark.parametrize("state", [{"a": math.inf}, {1, 2}, "\ud800"])
def test_a_state_that_is_not_json_is_refused(serve, state):
    server = serve()
    with pytest.raises(ClefError, match="item 1"):
        list(predict([requests(1)[0] | {"state": state}], url=server.url))
    assert not server.seen
