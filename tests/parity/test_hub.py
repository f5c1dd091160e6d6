"""Models by Hugging Face id: from a stand-in for the hub on this machine, and one real table."""

import hashlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import clef_cli
from tests.support.gguf_models import llama_cpp_layout, write_gguf
from tests.support.plain_head import PlainHead
from tests.support.running import GOLDEN, SAMPLE, assert_logits, assert_mentions, clef, logits_of, parse_lines, refusal
from tests.support.shipped_models import (
    CONFIG,
    HEAD,
    RECORDS,
    RELEASE,
    SHIPPED,
    TABLE,
    plain_logits,
    write_adapter,
    write_json,
    write_merged,
    write_tuned_head,
)

FIRST, SECOND = "a" * 40, "b" * 40
OFFLINE = {"HF_HUB_OFFLINE": "1"}
HEAD_FILES = {"joint_head.safetensors", "joint_head_config.json"}


class Hub(BaseHTTPRequestHandler):
    """It has the golden model as owner/model. Its main branch moves on, to nothing, after each first download."""

    def do_HEAD(self):
        self.server.asked = True
        owner, repo, _, revision, name = (self.path.split("?")[0].strip("/").split("/", 4) + [""] * 4)[:5]
        commit = {"main": self.server.main, "v1": FIRST, FIRST: FIRST}.get(revision)
        data = self.server.files.get(name) if commit == FIRST and (owner, repo) == ("owner", "model") else None
        if self.path.startswith("/api/models/owner/model/tree/"):
            data = json.dumps(
                [{"type": "file", "path": path, "size": 1, "oid": ""} for path in self.server.files]
            ).encode()
        self.send_response(200 if data else 401 if repo == "gated" else 404)
        missing = "EntryNotFound" if commit else "RevisionNotFound"
        missing = {"model": missing, "gated": "GatedRepo"}.get(repo, "RepoNotFound")
        headers = {"ETag": hashlib.sha256(data).hexdigest()} if data else {"X-Error-Code": missing}
        for key, value in (headers | {"X-Repo-Commit": commit or "", "Content-Length": len(data or "")}).items():
            self.send_header(key, value)
        self.end_headers()
        return name, data

    def do_GET(self):
        name, data = self.do_HEAD()
        if name in self.server.files:
            self.server.downloaded.add(name)
            self.server.main = SECOND
        self.wfile.write(data or b"")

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
    assert_logits(case.score("--model", "owner/model", env=OFFLINE), case.expected)


def test_what_the_hub_lacks(hub, case):
    assert_mentions(case.refusal("--model", "checkpoints/step-9"), "no local file or folder checkpoints/step-9")
    assert "no revision 'v2'" in case.refusal("--model", "owner/model@v2")
    assert "cannot be reached" in case.refusal("--model", "owner/model", env=OFFLINE)


def test_a_gated_model_gets_a_hint_to_log_in(hub, case):
    assert_mentions(case.refusal("--model", "owner/gated"), "owner/gated is gated", "hf auth login")


def files_of(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in folder.iterdir()}


def scored(model, records=RECORDS, **options):
    return parse_lines(clef("score", records, "--model", model, **options).stdout)


def test_a_subfolder_and_single_files(hub, tmp_path):
    metadata, tensors = llama_cpp_layout(HEAD, CONFIG)
    (splits := tmp_path / "splits").mkdir()
    write_gguf(splits / "m.gguf", metadata, tensors | {"output.weight": TABLE}, split_max_tensors=100)
    hub.files = files_of(SHIPPED / "mlx", "mlx/4bit/") | files_of(splits, "F32/")
    hub.files |= dict.fromkeys(("q4.gguf", "q8.gguf"), (SHIPPED / "mixed.gguf").read_bytes())
    assert "'q4.gguf', 'q8.gguf'" in refusal("inspect", "owner/model")
    assert "Did you mean 'q4.gguf'" in refusal("inspect", "owner/model/Q4.gguf")
    assert scored("owner/model/q4.gguf") == scored(SHIPPED / "mixed.gguf")
    assert hub.downloaded == {"q4.gguf"}
    for inside, local in {
        "mlx/4bit": SHIPPED / "mlx",
        "mlx/4bit/joint_head.safetensors": SHIPPED / "mlx",
        "F32": splits,
    }.items():
        assert scored(location := f"owner/model/{inside}@v1") == scored(location, env=OFFLINE) == scored(local)


@pytest.mark.parametrize("base", ["owner/model", f"/home/other/.cache/hub/models--owner--model/snapshots/{FIRST}"])
def test_a_fine_tunes_base_comes_from_the_commit_that_it_was_trained_on(hub, tmp_path, base):
    hub.files, hub.main = files_of(RELEASE), SECOND
    head = write_tuned_head(tuned := tmp_path / "tuned")
    write_adapter(tuned / "adapter", base)
    write_json(
        tuned / "train_config.json", {"model": {"path": "owner/model", "revision": None if "--" in base else "v1"}}
    )
    assert_logits(scored(tuned), plain_logits(head))
    assert_logits(scored(tuned, env=OFFLINE), plain_logits(head))


def test_a_base_that_the_hub_lacks_matters_only_if_a_file_is_needed_from_it(hub, case, tmp_path):
    write_adapter(case.model / "adapter", "models/base")
    for name in hub.files.keys() - HEAD_FILES - {"other.safetensors"}:
        (case.model / name).unlink()
    assert_mentions(case.refusal(), "models/base", "It is the base model of", "--backbone")
    assert "--backbone" in clef("inspect", case.model).stdout
    np.save(case.folder / "lexical.npy", PlainHead(GOLDEN / "head/model").lexical(case.record))
    case.record["lexical"], hub.asked = "lexical.npy", False
    case.score("-o", tmp_path / "predictions.jsonl")
    assert not hub.asked


def test_another_models_states_are_refused_without_downloading_its_backbone(hub, tmp_path):
    hub.files = files_of(write_merged(tmp_path / "merged"))
    clef("extract", SHIPPED / "requests.jsonl", "-o", tmp_path / "cache", "--model", RELEASE)
    for env in ({}, OFFLINE):
        assert "--any-states" in refusal("score", tmp_path / "cache/records.jsonl", "--model", "owner/model", env=env)
    assert "model.safetensors" not in hub.downloaded


def test_extract_by_id_then_score_offline_with_the_provenance_of_a_local_copy(hub, tmp_path):
    hub.files = files_of(RELEASE)
    clef("extract", SHIPPED / "requests.jsonl", "-o", tmp_path / "cache", "--model", "owner/model")
    first, *_ = scored("owner/model", tmp_path / "cache/records.jsonl", env=OFFLINE)
    assert first["provenance"]["backbone"] == clef_cli.inspect(RELEASE)["backbone"]["fingerprint"]


def test_a_real_tied_table_gives_the_samples_logits(tmp_path):
    copy = shutil.copytree(SAMPLE, tmp_path / "sample", ignore=shutil.ignore_patterns("lexical"))
    done = clef("score", copy / "records.jsonl", "--lm-head", "HuggingFaceTB/SmolLM2-135M-Instruct")
    expected = logits_of(clef_cli.score(SAMPLE / "records.jsonl"))
    np.testing.assert_allclose(logits_of(parse_lines(done.stdout)), expected, rtol=0, atol=2e-5)


def test_offline_an_adapter_that_is_not_cached_is_not_taken_for_none(hub, tmp_path):
    write_tuned_head(tuned := tmp_path / "tuned")
    write_json(tuned / "joint_head_config.json", CONFIG)
    write_adapter(tmp_path / "adapter", str(RELEASE))
    hub.files = files_of(tuned) | files_of(tmp_path / "adapter", "adapter/")
    fetch = f"import huggingface_hub as h; [h.hf_hub_download('owner/model', n, revision='v1') for n in {HEAD_FILES}]"
    subprocess.run([sys.executable, "-c", fetch], check=True, timeout=120)
    command = "extract", SHIPPED / "requests.jsonl", "-o", tmp_path / "out", "--model", "owner/model@v1"
    assert "is not in its cache" in refusal(*command, "--backbone", RELEASE, env=OFFLINE)
