"""Fine-tunes that are a LoRA adapter beside a head, against clef-finetune's own evaluation and peft's merge."""

import json
import shutil
import subprocess

import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers
from clef_finetune import evaluate, export, model, tiny, train
from safetensors.torch import load_file, save_file

import clef_cli
from clef_cli import ClefError
from clef_cli.extraction import language_model
from clef_cli.extraction.backbone import BackboneOptions
from clef_cli.extraction.libraries import loading
from clef_cli.extraction.open_backbone import open_backbone
from tests.support.backbones import RELEASE, SHIPPED, load_backbone, omni, release_logits, write_release
from tests.support.running import CLEF, assert_logits, assert_mentions, logits_of, read_lines, write_lines

REQUESTS = read_lines(SHIPPED / "requests.jsonl")[:2]
LAYERS = ["q_proj", "in_proj_qkv", "down_proj"]
TICKETS = [
    {
        "id": f"t{i}",
        "state": state,
        "questions": {"team": {"type": "choice", "instructions": "Team?", "criteria": {"b": "bills", "t": "bugs"}}},
        "labels": {"team": team},
    }
    for i, (state, team) in enumerate([("$" * 300, "b"), ("#" * 300, "t"), ("$" * 200, "b"), ("#" * 200, "t")])
]


def predictions(folder, requests, tmp_path, **keywords):
    out = tmp_path / "out"
    result = clef_cli.extract(requests, out, folder, device="cpu", overwrite=True, **{"dtype": "float32"} | keywords)
    return list(clef_cli.score(result["records"], folder))


@pytest.fixture(scope="module", autouse=True)
def _the_peers_fetch_no_kernels():
    with loading("bitsandbytes"):  # peft imports it, and it would fetch one then
        import bitsandbytes  # noqa: F401


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A training folder. Its image processors need torchvision, and are left out."""
    folder, patch = tmp_path_factory.mktemp("training"), pytest.MonkeyPatch()
    tokenizer = tiny._tokenizer(512)
    for name in ("Qwen2VLImageProcessor", "Qwen3VLVideoProcessor"):
        patch.setattr(transformers, name, lambda **_: None)
    patch.setattr(transformers, "Qwen3VLProcessor", lambda tokenizer, **_: tokenizer)
    patch.setattr(model, "load_tokenizer_and_processor", lambda _: (tokenizer, None))
    base = tiny.build_tiny_release(folder / "base")
    steps = {"max_steps": 40, "grad_accum": 1, "lr": 2e-3, "head_lr": 2e-3, "warmup_steps": 1, "save_every": 40}
    settings = {
        "model": {"path": str(base), "dtype": "float32"},
        "data": {"train": str(write_lines(folder / "requests.jsonl", TICKETS))},
        "lora": {"r": 4, "alpha": 8},
        "train": steps | {"gradient_checkpointing": False, "augment_train": False},
        "output_dir": str(folder / "run"),
    }
    train.train(train.load_config(None, settings), "cpu")
    yield folder
    patch.undo()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_checkpoint_gives_clef_finetunes_own_evaluation(trained, tmp_path, dtype):
    checkpoint = trained / "run/checkpoint-40"
    theirs = evaluate.evaluate(trained / "base", trained / "requests.jsonl", checkpoint, dtype=dtype)["rows"]
    for prediction, row in zip(predictions(checkpoint, TICKETS, tmp_path, dtype=dtype), theirs, strict=True):
        expected = dict(zip(row["option_ids"], row["probs"], strict=True))
        assert prediction["answers"]["team"]["probabilities"] == pytest.approx(expected, abs=1e-4)


def test_two_commands_go_from_a_training_folder_to_a_gate(trained, tmp_path):
    script = (
        f"{CLEF} extract requests.jsonl -o cache --model run/checkpoint-40\n"
        f"{CLEF} score cache/records.jsonl --model run/checkpoint-40 | {CLEF} eval - requests.jsonl --min accuracy=0.9"
    )
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=trained, check=True, timeout=600)
    base_states = clef_cli.extract(TICKETS, tmp_path, trained / "base", device="cpu")["records"]
    with pytest.raises(ClefError, match="any_states"):
        list(clef_cli.score(base_states, trained / "run/checkpoint-40"))


def test_an_adapter_is_never_applied_to_its_own_merge(trained, tmp_path):
    checkpoint = trained / "run/checkpoint-40"
    merged = export.merge(trained / "base", checkpoint, tmp_path / "merged", "float32", "float32")
    with pytest.raises(ClefError, match="a fine-tune already"):
        predictions(checkpoint, TICKETS, tmp_path, backbone=merged)
    ours, theirs = (logits_of(predictions(folder, TICKETS, tmp_path)) for folder in (checkpoint, merged))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-5)


def fine_tune(folder, inside="adapter", base=RELEASE, **settings):
    """Save a random adapter beside the golden head, and give the logits of the model that peft merges."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(load_backbone(base), peft.LoraConfig(r=4, **{"target_modules": LAYERS} | settings))
    for weight in (weight for weight in adapted.parameters() if weight.requires_grad):
        weight.data = (weight + 0.05 * torch.randn_like(weight)).detach().bfloat16().float()
    adapted.save_pretrained(folder / inside, save_embedding_layers=base == RELEASE and "auto")
    for name in ("joint_head.safetensors", "joint_head_config.json"):
        shutil.copyfile(RELEASE / name, folder / name)
    return list(release_logits(adapted.merge_and_unload(), RELEASE, REQUESTS))


@pytest.mark.parametrize("dtype", ["float32", None], ids=["float32", "widened"])
@pytest.mark.parametrize(
    "settings",
    [
        {"inside": "."},
        {"use_rslora": True, "use_dora": True, "lora_dropout": 0.5},
        {"target_modules": [*LAYERS, "lm_head", "embed_tokens"]},
        {"modules_to_save": ["lm_head", "embed_tokens", "post_attention_layernorm"]},
        {"trainable_token_indices": {"embed_tokens": list(range(200)), "lm_head": list(range(100))}},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_an_adapter_gives_the_merged_models_logits(tmp_path, monkeypatch, settings, dtype):
    monkeypatch.setattr(language_model, "cpu_is_fast_in", lambda dtype: False)
    expected = fine_tune(tmp_path / "tuned", **settings)
    assert_logits(predictions(tmp_path / "tuned", REQUESTS, tmp_path, dtype=dtype), expected)


def test_an_adapter_on_omni(tmp_path):
    base = write_release(tmp_path / "base", omni())
    expected = fine_tune(tmp_path / "tuned", base=base, target_modules=["q_proj", "o_proj", "lm_head"])
    assert_logits(predictions(tmp_path / "tuned", REQUESTS, tmp_path), expected)


def test_an_unsloth_folders_own_tokenizer_and_length_are_used(tmp_path):
    fine_tune(tmp_path, ".")
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?")).save(str(tmp_path / "tokenizer.json"))
    for trained, served in ((4096, 16_384), (20_000, 20_000)):
        (tmp_path / "unsloth_decision_config.json").write_text(json.dumps({"max_len": trained}))
        backbone = open_backbone(tmp_path, None, None, BackboneOptions(device="cpu"))
        assert backbone.max_length == served
    assert backbone._tokenise("word") == [0]


def change_adapter(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_adapter_is_applied_once_however_the_parts_are_named(tmp_path, monkeypatch):
    tuned = tmp_path / "tuned"
    expected = fine_tune(tuned, ".")
    by_backbone = clef_cli.extract(REQUESTS, tmp_path / "a", backbone=tuned, dtype="float32")["records"]
    assert_logits(clef_cli.score(by_backbone, tuned), expected)
    assert_logits(predictions(RELEASE, REQUESTS, tmp_path, backbone=tuned), expected)

    change_adapter(tuned, base_model_name_or_path="/another/machine/base")
    with pytest.raises(ClefError, match="not on this machine"):
        predictions(tuned, REQUESTS, tmp_path)
    assert_logits(predictions(tuned, REQUESTS, tmp_path, backbone=RELEASE), expected)
    monkeypatch.setenv("CLEF_MODEL", str(tuned))
    assert_logits(predictions(None, REQUESTS, tmp_path, backbone=RELEASE), expected)

    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        shutil.copyfile(RELEASE / name, tuned / name)
    with pytest.raises(ClefError, match="Move it into adapter/"):
        predictions(tuned, REQUESTS, tmp_path, backbone=tuned)
    (tuned / "adapter").mkdir()
    for path in tuned.glob("adapter_*"):
        path.rename(tuned / "adapter" / path.name)
    assert_logits(predictions(tuned, REQUESTS, tmp_path, backbone=tuned), expected)


@pytest.mark.parametrize(
    ("rename", "config", "message"),
    [
        (lambda name: name.replace("layers.1.mlp", "layers.9.mlp"), {}, ("no module for 2 tensors", "layers.9.mlp")),
        (lambda name: name.replace("language_model.", ""), {}, ("no module for 8 tensors",)),
        (str, {"target_modules": LAYERS[1:]}, ("no module for 2 tensors", "q_proj")),
        (str, {"target_modules": [*LAYERS, "o_proj"]}, ("lacks 2 tensors", "o_proj")),
        (str, {"r": 8}, ("adapter", "shape")),
        (str, {"peft_type": "PREFIX_TUNING"}, ("PREFIX_TUNING",)),
        (str, {"alora_invocation_tokens": [1]}, ("alora_invocation_tokens",)),
        (str, {"megatron_config": {"a": 1}, "megatron_core": "this"}, ("megatron_config",)),
    ],
)
def test_an_adapter_that_cannot_be_applied_whole_is_refused(tmp_path, rename, config, message):
    fine_tune(tmp_path, ".")
    path = tmp_path / "adapter_model.safetensors"
    save_file({rename(name): tensor.clone() for name, tensor in load_file(path).items()}, path)
    change_adapter(tmp_path, **config)
    with pytest.raises(ClefError) as refusal:
        predictions(tmp_path, REQUESTS, tmp_path)
    assert_mentions(refusal.value, *message)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_adapter_is_not_applied_to_a_backbone_that_peft_merged_it_into(tmp_path, dtype):
    expected = fine_tune(tuned := tmp_path / "tuned")
    merged = peft.PeftModel.from_pretrained(load_backbone(RELEASE), tuned / "adapter").merge_and_unload()
    merged.to(dtype).save_pretrained(tmp_path / "merged")
    shutil.copyfile(RELEASE / "tokenizer.json", tmp_path / "merged/tokenizer.json")
    with pytest.raises(ClefError, match="a fine-tune already"):
        predictions(tuned, REQUESTS, tmp_path, backbone=tmp_path / "merged")
    assert_logits(
        predictions(tuned, REQUESTS, tmp_path, backbone=shutil.copytree(RELEASE, tmp_path / "copy")), expected
    )

    unrelated = shutil.copytree(RELEASE, tmp_path / "unrelated")
    weights = {name: w + 0.01 * torch.randn_like(w) for name, w in load_file(RELEASE / "model.safetensors").items()}
    save_file(weights, unrelated / "model.safetensors", {"format": "pt"})
    assert predictions(tuned, REQUESTS, tmp_path, backbone=unrelated)


def test_an_adapter_that_was_trained_in_4_bits_does_not_run_on_the_plain_base_unasked(tmp_path):
    expected = fine_tune(tuned := tmp_path / "tuned", ".")
    (tuned / "unsloth_decision_config.json").write_text(json.dumps({"load_in_4bit": True}))
    with pytest.raises(ClefError, match="trained on its base in 4 bits"):
        predictions(tuned, REQUESTS, tmp_path)
    assert_logits(predictions(tuned, REQUESTS, tmp_path, backbone=RELEASE), expected)
