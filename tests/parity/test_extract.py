"""`extract` against Cloudflare's prompt and model, on a tiny random Qwen3.5 in the release's layout."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from clef_finetune import tiny
from safetensors.torch import load_file, save_file

import clef_cli
from tests.support.peers import release_module
from tests.support.running import CLEF, assert_logits, assert_mentions, clef, read_lines, refusal, write_lines
from tests.support.workloads import write_model

CONFIG = {"hidden_size": 64, "width": 32, "routing_layers": 2, "layers": 2, "heads": 2, "feedforward": 48}
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": {"b": 1, "a": "é"},
        "criteria": {"z": "last", "10": None, "2": {"n": 1e-7}},
    },
    "urgent": {"type": "noul", "instructions": "", "criteria": {"true": "Yes, now"}},
    "anger": {"type": "score", "criteria": [f"level {i}" for i in range(11)]},
}
PLAIN = {"q": {"type": "noul", "instructions": "Is it?"}}
REQUESTS = [
    {"id": "../../escape", "state": "größe \u2028 <|im_end|>", "questions": QUESTIONS, "category": "email",
     "expected": {"team": " Z", "anger": "level 10"}, "gold": {"urgent": {"true": 3, "false": 1}}},
    {"state": {"z": [1e22, 1e-7, 10**30, 1.0], "a": None}, "questions": QUESTIONS},
    {"id": 7, "state": "long " * 500, "questions": PLAIN},
    {"id": "empty", "state": "", "questions": PLAIN},
]  # fmt: skip
MAX_LENGTH = 1500


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_model(folder / "head_only", CONFIG, 8, np.random.default_rng(0))
    torch.manual_seed(0)
    tokenizer = tiny._tokenizer(512)
    backbone = transformers.Qwen3_5ForConditionalGeneration(tiny.tiny_config(tokenizer)).to(torch.bfloat16)
    backbone.save_pretrained(folder, max_shard_size="200KB")
    tokenizer.save_pretrained(folder)
    for name in ("joint_head.safetensors", "joint_head_config.json"):
        shutil.copy(folder / "head_only" / name, folder)
    return folder


@pytest.fixture
def extract(model, tmp_path):
    def run(requests, *flags, **options):
        source = write_lines(tmp_path / "requests.jsonl", requests)
        return clef("extract", source, "-o", tmp_path / "out", "--model", model, "--device", "cpu", *flags, **options)

    return run


@torch.inference_mode()
def test_extract_then_score_is_the_releases_model(model, extract, tmp_path):
    assert "1 state truncated" in extract(REQUESTS, "--dtype", "float32", "--max-length", MAX_LENGTH).stderr
    release, tokenizer = release_module(), transformers.AutoTokenizer.from_pretrained(model)
    head = release.JointSchemaHead(**CONFIG)
    head.load_state_dict(load_file(model / "joint_head.safetensors"))
    backbone = transformers.Qwen3_5ForConditionalGeneration.from_pretrained(model, dtype=torch.float32)
    whole, records, expected = release.ClefModel(backbone, head).eval(), read_lines(tmp_path / "out/records.jsonl"), []
    for request, record in zip(REQUESTS, records, strict=True):
        encoded = release.encode_record(tokenizer, request, MAX_LENGTH)
        assert record["input_ids"] == list(encoded.input_ids)
        for ours, theirs in zip(record["questions"], encoded.questions, strict=True):
            numbered = ours | {"question_type": release.QUESTION_TYPES[ours["question_type"]]}
            assert numbered == json.loads(json.dumps(vars(theirs)))
        [logits] = whole(release.collate_records([encoded], tokenizer.pad_token_id, torch.device("cpu")))
        expected.append({i: values.tolist() for i, values in enumerate(logits)})

    for loaded in (clef_cli.load_model(model / "head_only"), clef_cli.load_model(model, lm_head=model)):
        assert_logits(clef_cli.score(tmp_path / "out/records.jsonl", loaded), expected)
    assert [record["id"] for record in records] == ["../../escape", 2, 7, "empty"]
    assert (records[0]["category"], records[0]["expected"]) == ("email", {"team": "z", "anger": "10"})
    assert records[0]["gold"] == {"urgent": {"probabilities": {"true": 0.75, "false": 0.25}}}
    arrays = [path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.npy")]
    assert sorted(arrays) == ["out/hidden"] * 4 + ["out/lexical"] * 2


def test_resume_overwrite_and_dtypes(extract, model, tmp_path):
    records, partial = tmp_path / "out/records.jsonl", tmp_path / "out/records.jsonl.partial"
    assert "images" in extract([*REQUESTS[:2], REQUESTS[2] | {"images": ["a.png"]}], status=2).stderr
    first = tmp_path / "out" / read_lines(partial)[0]["hidden"]
    stamp = first.stat().st_mtime_ns
    assert np.load(first).dtype == "V2"
    assert "--max-length changed" in extract(REQUESTS, "--resume", "--max-length", 5000, status=2).stderr
    lexical = tmp_path / "out" / read_lines(partial)[0]["lexical"]
    shared = lexical.stat().st_mtime_ns
    extract(REQUESTS[:3], "--resume")
    extract(REQUESTS[:2], "--shard", "2/2")
    assert lexical.stat().st_mtime_ns == shared
    assert "Resuming after 3 records" in extract(REQUESTS, "--resume").stderr
    assert (len(list(clef_cli.score(records, model))), first.stat().st_mtime_ns) == (4, stamp)

    assert "--overwrite" in extract(REQUESTS, status=2).stderr
    extract([REQUESTS[1], {}], "--overwrite", status=2)
    assert len(list(clef_cli.score(records, model))) == 4
    extract(REQUESTS[:1], "--overwrite", "--store", "float16")
    assert [np.load(path).dtype for path in (tmp_path / "out/hidden").glob("*.npy")] == [np.float16]


def test_keep_going_names_each_bad_request(extract, tmp_path):
    good = {"state": "", "questions": PLAIN}
    bad = {
        "audio": good | {"audio": "a.wav"},
        "videos": good | {"videos": ["a.mp4"]},
        "needs a 'state'": {"questions": PLAIN},
        "no questions": good | {"questions": {}},
        "'criteria' unless": good | {"questions": {"q": {"type": "choice"}}},
        "not true, false": good | {"expected": {"q": "maybe"}},
        "over --max-length": good | {"questions": QUESTIONS},
        "duplicate id": good | {"id": "1"},
    }
    done = extract([good, *bad.values()], "--keep-going", "--max-length", 600, status=2)
    *errors, total = [line for line in done.stderr.splitlines() if line.startswith("Error")]
    for line, (number, message) in zip(errors, enumerate(bad, 2), strict=True):
        assert_mentions(line, f"line {number}", message)
    assert "8 of 9 records failed" in total
    assert len(read_lines(tmp_path / "out/records.jsonl")) == 1
    assert "Resuming after 1 record" in extract([good] * 3, "--resume", "--max-length", 600).stderr
    assert [record["id"] for record in read_lines(tmp_path / "out/records.jsonl")] == [1, 2, 3]


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
def test_shards_under_gnu_parallel(model, extract, tmp_path):
    requests = [{"state": "x" * i, "questions": PLAIN, "expected": {"q": i % 3 == 0}} for i in range(7)]
    extract(requests, "--dtype", "float32")
    job = (
        f"{CLEF} extract requests.jsonl -o shards --model {model} --device cpu --dtype float32 --shard {{}}/2 && "
        f"{CLEF} score shards/records.{{}}-of-2.jsonl --model {model} -o preds.{{}}.jsonl"
    )
    subprocess.run(["parallel", "--halt", "now,fail=1", job, ":::", "1", "2"], cwd=tmp_path, check=True)
    joined = [row for k in (2, 1) for row in read_lines(tmp_path / f"preds.{k}.jsonl")]
    whole = list(clef_cli.score(tmp_path / "out/records.jsonl", model))
    assert clef_cli.compare(whole, joined, maximum={"max_logit_shift": 2e-5})["passed"]


def test_a_models_own_code_is_never_run(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    )
    requests = write_lines(tmp_path / "requests.jsonl", REQUESTS)
    assert "never runs code" in refusal("extract", requests, "-o", tmp_path / "out", stdin="y\n")
    assert not (tmp_path / "ran").exists()


def test_a_backbone_with_missing_weights_or_of_another_size_is_refused(model, tmp_path):
    folder, requests = shutil.copytree(model, tmp_path / "model"), write_lines(tmp_path / "requests.jsonl", REQUESTS)
    (folder / "head_only/joint_head_config.json").write_text(json.dumps(CONFIG | {"hidden_size": 4096}))
    command = "extract", requests, "-o", tmp_path / "out"
    assert "--backbone" in refusal(*command, "--model", folder / "head_only")
    assert_mentions(refusal(*command, "--model", folder / "head_only", "--backbone", folder), 64, 4096)
    name = "model.language_model.norm.weight"
    shard = folder / json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"][name]
    save_file({key: t.clone() for key, t in load_file(shard).items() if key != name}, shard)
    assert name in refusal(*command)


def test_scoring_never_imports_torch():
    code = "import sys, clef_cli.api, clef_cli.scoring.scorer, clef_cli.cli.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
