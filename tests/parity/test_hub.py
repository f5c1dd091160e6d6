"""Models by Hugging Face id: from a stand-in for the hub on this machine, and one real table."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import clef_cli
from tests.support.plain_head import PlainHead
from tests.support.running import GOLDEN, SAMPLE, assert_logits, assert_mentions, clef, logits_of, parse_lines

FIRST, SECOND = "a" * 40, "b" * 40
HEAD_FILES = {"joint_head.safetensors", "joint_head_config.json"}


class Hub(BaseHTTPRequestHandler):
    """It has the golden model as owner/model. Its main branch moves on, to nothing, after each first download."""

    def do_HEAD(self):
        owner, repo, _, revision, name = (self.path.split("?")[0].strip("/").split("/", 4) + [""] * 4)[:5]
        commit = {"main": self.server.main, "v1": FIRST, FIRST: FIRST}.get(revision)
        data = self.server.files.get(name) if commit == FIRST and (owner, repo) == ("owner", "model") else None
        self.send_response(200 if data else 404)
        missing = "RepoNotFound" if repo != "model" else "EntryNotFound" if commit else "RevisionNotFound"
        headers = {"ETag": hashlib.sha256(data).hexdigest()} if data else {"X-Error-Code": missing}
        for key, value in (headers | {"X-Repo-Commit": commit or "", "Content-Length": len(data or "")}).items():
            self.send_header(key, value)
        self.end_headers()
        return name, data

    def do_GET(self):
        name, data = self.do_HEAD()
        if data:
            self.server.downloaded.add(name)
            self.server.main = SECOND
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.main, server.downloaded = FIRST, set()
        server.files = {path.name: path.read_bytes() for path in (GOLDEN / "head/model").iterdir()}
        index = json.loads(server.files["model.safetensors.index.json"])
        index["weight_map"]["model.norm.weight"] = "other.safetensors"
        server.files |= {"model.safetensors.index.json": json.dumps(index).encode(), "other.safetensors": b"unwanted"}
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_head_is_downloaded_unless_a_record_needs_the_table(hub, case):
    np.save(case.folder / "lexical.npy", PlainHead(case.model).lexical(case.record))
    case.record["lexical"] = "lexical.npy"
    assert_logits(case.score("--model", "owner/model@v1"), case.expected)
    clef("inspect", "owner/model@v1")
    assert hub.downloaded == HEAD_FILES


def test_all_files_come_from_one_commit_and_then_from_the_cache(hub, case):
    assert_logits(case.score("--model", "owner/model"), case.expected)
    assert hub.downloaded == hub.files.keys() - {"other.safetensors"}
    assert_logits(case.score("--model", "owner/model", env={"HF_HUB_OFFLINE": "1"}), case.expected)


def test_what_the_hub_lacks(hub, case):
    assert_mentions(case.refusal("--model", "checkpoints/step-9"), "no local file or folder checkpoints/step-9")
    assert "no revision 'v2'" in case.refusal("--model", "owner/model@v2")
    assert "cannot be reached" in case.refusal("--model", "owner/model", env={"HF_HUB_OFFLINE": "1"})


def test_a_real_tied_table_gives_the_samples_logits(tmp_path):
    copy = shutil.copytree(SAMPLE, tmp_path / "sample", ignore=shutil.ignore_patterns("lexical"))
    done = clef("score", copy / "records.jsonl", "--lm-head", "HuggingFaceTB/SmolLM2-135M-Instruct")
    expected = logits_of(clef_cli.score(SAMPLE / "records.jsonl"))
    np.testing.assert_allclose(logits_of(parse_lines(done.stdout)), expected, rtol=0, atol=2e-5)
