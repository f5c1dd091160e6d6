"""Finding a fine-tune's parts, fingerprinting them, and refusing another model's states."""

import shutil
import threading

import numpy as np
import pytest

import clef_cli
from clef_cli import ClefError
from clef_cli.checkpoint.fingerprints import adapter_fingerprint, backbone_fingerprint, tokenizer_fingerprint
from clef_cli.checkpoint.folders import LocalFolder
from clef_cli.checkpoint.locate import locate
from clef_cli.schema.provenance import Provenance
from tests.support.gguf_models import llama_cpp_layout, write_gguf
from tests.support.running import assert_logits, assert_mentions
from tests.support.shipped_models import (
    BACKBONE,
    CONFIG,
    HEAD,
    RELEASE,
    SHIPPED,
    TABLE,
    plain_logits,
    save_bfloat16,
    score,
    write_adapter,
    write_json,
    write_merged,
    write_tuned_head,
)

ELSEWHERE = "/mnt/another-machine/clef-flash"
OF_THE_RELEASE = Provenance(
    backbone_fingerprint(LocalFolder(RELEASE)), None, None, "float32", clef_cli.load_model(RELEASE).fingerprint
)


@pytest.fixture
def tuned(tmp_path):
    """A checkpoint as clef-finetune saves it, from a run in tmp_path whose base was models/base."""
    shutil.copytree(RELEASE, tmp_path / "models/base")
    folder = tmp_path / "run/checkpoint-40"
    write_tuned_head(folder)
    write_adapter(folder / "adapter", "models/base")
    write_json(folder / "train_config.json", {"model": {"path": "models/base", "revision": None}})
    return folder


def name_base(folder, base):
    write_adapter(folder / "adapter", base)
    write_json(folder / "train_config.json", {"model": {"path": base}})


def test_the_config_and_the_table_come_from_the_base_wherever_clef_runs(tuned, tmp_path):
    expected = plain_logits(write_tuned_head(tuned))
    for model in (tuned, tuned / "joint_head.safetensors"):
        assert_logits(score(model), expected)
    found = clef_cli.inspect(tuned)
    assert (found["problems"], found["adapter"]["folder"]) == ([], str(tuned / "adapter"))
    assert found["backbone"] == {
        "folder": str(tmp_path / "models/base"),
        "fingerprint": OF_THE_RELEASE.backbone,
        "caveat": None,
    }


def test_unsloths_adapter_at_the_root(tmp_path):
    head = write_tuned_head(tmp_path)
    write_adapter(tmp_path, str(RELEASE))
    write_json(tmp_path / "joint_head_config.json", CONFIG)
    write_json(tmp_path / "unsloth_decision_config.json", {"base_model": ELSEWHERE, "max_len": 6144})
    assert_logits(score(tmp_path), plain_logits(head))
    parts = clef_cli.load_model(tmp_path).checkpoint.parts
    assert (parts.adapter, parts.max_length) == (tmp_path, 6144)


def test_a_base_on_another_machine_is_asked_for_only_when_it_is_needed(tuned):
    expected = score(tuned)
    name_base(tuned, ELSEWHERE)
    with pytest.raises(ClefError) as raised:
        score(tuned)
    assert_mentions(raised.value, ELSEWHERE, "backbone=", "config=")
    with pytest.raises(ClefError, match="not on this machine"):
        score(tuned, config=RELEASE / "joint_head_config.json")
    assert score(tuned, backbone=RELEASE) == expected
    assert score(tuned, config=RELEASE / "joint_head_config.json", lm_head=RELEASE) == expected
    found = clef_cli.inspect(tuned, config=RELEASE / "joint_head_config.json")
    assert found["problems"] == []
    assert ELSEWHERE in found["backbone"]["caveat"]


def test_a_given_backbone_and_config_override_the_base(tuned, tmp_path):
    assert score(tuned, backbone=SHIPPED / "mlx") == score(tuned, lm_head=SHIPPED / "mlx") != score(tuned)
    write_json(tmp_path / "config.json", CONFIG | {"heads": 8})
    own, other = clef_cli.load_model(tuned), clef_cli.load_model(tuned, config=tmp_path / "config.json")
    assert own.fingerprint == other.fingerprint
    assert other.config_fingerprint != own.config_fingerprint
    write_json(tmp_path / "config.json", {"dropout": 0.1} | dict(reversed(CONFIG.items())))
    assert clef_cli.load_model(tuned, config=tmp_path / "config.json").config_fingerprint == own.config_fingerprint


def test_a_relative_base_that_could_be_two_folders_is_not_guessed_at(tuned, tmp_path):
    shutil.copytree(RELEASE, tmp_path / "run/models/base")
    with pytest.raises(ClefError, match="could be any of"):
        score(tuned)


def test_an_adapter_that_changes_the_table_rules_out_the_bases(tuned):
    write_adapter(tuned / "adapter", "models/base", module="lm_head")
    with pytest.raises(ClefError, match="lm_head that the adapter leaves unchanged"):
        score(tuned)


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_half_an_adapter_is_not_taken_for_none(tuned, name):
    (tuned / "adapter" / name).unlink()
    assert f"no adapter/{name}" in clef_cli.inspect(tuned)["problems"][0]


def test_a_checkpoint_that_lost_its_adapter_scores_but_does_not_pass_for_its_base(tuned):
    expected = score(tuned)
    shutil.rmtree(tuned / "adapter")
    write_json(tuned / "train_config.json", {"model": {"path": "models/base"}, "lora": {"r": 2}})
    assert score(tuned) == expected
    with pytest.raises(ClefError, match="was trained with an adapter"):
        assert not locate(tuned).parts.adapter
    assert locate(tuned, backbone=RELEASE).parts.adapter is None


def test_a_backbones_fingerprint_survives_copying_and_sharding_but_no_change(tmp_path):
    copy = shutil.copytree(RELEASE, tmp_path / "copy", copy_function=shutil.copy)
    (copy / "model.safetensors").unlink()
    shards = {name: f"{index % 2}.safetensors" for index, name in enumerate(BACKBONE)}
    for shard in set(shards.values()):
        save_bfloat16(copy / shard, {name: BACKBONE[name] for name in reversed(shards) if shards[name] == shard})
    write_json(copy / "model.safetensors.index.json", {"weight_map": shards})
    assert backbone_fingerprint(LocalFolder(copy)) == OF_THE_RELEASE.backbone

    rounded = shutil.copytree(RELEASE, tmp_path / "rounded")
    save_bfloat16(rounded / "model.safetensors", {name: np.round(t * 127) / 127 for name, t in BACKBONE.items()})
    (copy / "config.json").write_text((RELEASE / "config.json").read_text().replace("10000000.0", "10000.0"))
    folders = RELEASE, write_merged(tmp_path / "merged"), rounded, copy
    assert len({backbone_fingerprint(LocalFolder(folder)) for folder in folders}) == len(folders)


def test_the_fingerprints_of_an_adapter_and_a_tokenizer(tmp_path):
    for name, base, seed in (("a", "here", 0), ("moved", "there", 0), ("retrained", "here", 1), ("scaled", "here", 0)):
        write_adapter(tmp_path / name, base, seed=seed)
    write_json(tmp_path / "scaled/adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 64})
    first, moved, *others = (adapter_fingerprint(tmp_path / name) for name in ("a", "moved", "retrained", "scaled"))
    assert first == moved
    assert first not in others

    text, original = (RELEASE / "tokenizer.json").read_bytes(), tokenizer_fingerprint(LocalFolder(RELEASE))
    (tmp_path / "tokenizer.json").write_bytes(text.replace(b"\n", b"\r\n"))
    assert tokenizer_fingerprint(LocalFolder(tmp_path)) == original
    (tmp_path / "tokenizer.json").write_bytes(text.replace(b"im_end", b"im_fin"))
    assert tokenizer_fingerprint(LocalFolder(tmp_path)) != original


def accepts(model, provenance):
    try:
        clef_cli.load_model(model).check_states(provenance)
    except ClefError as error:
        assert "any_states=True" in str(error)
        return False
    return True


def test_a_model_with_its_own_backbone_or_adapter_refuses_another_heads_states(tuned, tmp_path):
    merged = write_merged(tmp_path / "merged")
    metadata, tensors = llama_cpp_layout(HEAD, CONFIG)
    whole_gguf = write_gguf(tmp_path / "m.gguf", metadata, tensors | {"blk.0.ffn_up.weight": TABLE})
    for model in (tuned, merged, whole_gguf):
        assert not accepts(model, OF_THE_RELEASE)
        assert accepts(model, None)
    of_the_adapter = OF_THE_RELEASE._replace(adapter=adapter_fingerprint(tuned / "adapter"), head="sha256:0")
    assert not accepts(RELEASE, of_the_adapter)
    assert accepts(tuned, of_the_adapter)
    assert not accepts(tuned, of_the_adapter._replace(adapter="sha256:1"))


def test_the_states_that_are_still_allowed(tmp_path):
    assert accepts(RELEASE, OF_THE_RELEASE._replace(backbone="sha256:0"))  # as from a quantised backbone
    assert accepts(SHIPPED / "mixed.gguf", OF_THE_RELEASE)  # only a head and a table
    for name, source in (("head and table", SHIPPED / "mlx"), ("head and the same backbone", RELEASE)):
        write_tuned_head(shutil.copytree(source, tmp_path / name))
        assert accepts(tmp_path / name, OF_THE_RELEASE)
    write_tuned_head(tmp_path)
    write_json(tmp_path / "joint_head_config.json", CONFIG)
    assert accepts(tmp_path, OF_THE_RELEASE)


def test_states_extracted_for_no_head_are_refused_only_for_a_missing_adapter(tuned, tmp_path):
    bare = OF_THE_RELEASE._replace(head=None)
    assert accepts(write_merged(tmp_path / "merged"), bare)
    assert not accepts(tuned, bare)
    assert accepts(tuned, bare._replace(adapter=adapter_fingerprint(tuned / "adapter")))


def test_loading_leaves_no_thread_behind_so_a_caller_may_fork():
    before = set(threading.enumerate())
    clef_cli.load_model(RELEASE, threads=3)
    assert set(threading.enumerate()) <= before
