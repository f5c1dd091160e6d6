import hashlib
import json
import shutil
import struct

import numpy as np
import pytest

import clef_cli
from tests.support.running import GOLDEN, assert_logits, assert_mentions, clef, clef_json, refusal
from tests.support.workloads import bfloat16_bits, from_bfloat16, load_tensors, save_tensors

HEAD, CONFIG, INDEX = "joint_head.safetensors", "joint_head_config.json", "model.safetensors.index.json"
SHARD = "model-00001-of-00001.safetensors"
TENSORS = load_tensors(GOLDEN / "head/model" / HEAD)
TABLE = load_tensors(GOLDEN / "head/model" / SHARD)["lm_head.weight"]
EMBEDDINGS = "model.language_model.embed_tokens.weight"


@pytest.fixture
def bare(case):
    """The model's folder, without its table."""
    for name in (SHARD, INDEX):
        (case.model / name).unlink()
    return case.model


@pytest.mark.parametrize(
    ("tensors", "config"),
    [
        ({"lm_head.weight": TABLE, EMBEDDINGS: -TABLE}, {}),
        ({"thinker.lm_head.weight": TABLE, "talker.lm_head.weight": -TABLE}, {}),
        ({EMBEDDINGS: TABLE, "norm": TABLE[0]}, {"text_config": {"tie_word_embeddings": True}}),
    ],
)
def test_a_table_in_one_model_file(case, bare, tensors, config):
    save_tensors(bare / "model.safetensors", tensors)
    (bare / "config.json").write_text(json.dumps(config))
    assert_logits(case.score(), case.expected)


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({EMBEDDINGS: TABLE}, {}, "no lm_head"),
        (
            {EMBEDDINGS: TABLE},
            {"tie_word_embeddings": False, "text_config": {"tie_word_embeddings": True}},
            "no lm_head",
        ),
        ({"lm_head.weight": TABLE.view(np.uint32), "lm_head.scales": TABLE}, {}, "quantised"),
        ({"lm_head.weight": TABLE.astype(np.uint8)}, {}, "quantised (F8_E4M3)"),
        ({"lm_head.weight": TABLE[:, :40]}, {}, "40 wide, but the head's hidden size is 48"),
    ],
)
def test_a_table_that_would_be_misread(case, bare, tensors, config, message):
    save_tensors(bare / "model.safetensors", tensors)
    (bare / "config.json").write_text(json.dumps(config))
    assert_mentions(case.refusal(), message, "--lm-head")


def test_the_litert_layout(case, bare):
    (bare / "head").mkdir()
    for name in (HEAD, CONFIG):
        (bare / name).rename(bare / "head" / name)
    save_tensors(bare / "lm_head.safetensors", {"weight": bfloat16_bits(TABLE)})
    for model in (bare, bare / "head" / HEAD):
        assert_logits(case.score("--model", model), case.expected)


def test_a_fine_tune_asks_for_its_missing_parts_by_name(case):
    (tuned := case.folder / "tuned").mkdir()
    save_tensors(tuned / HEAD, {name: t.reshape(t.shape or 1) for name, t in TENSORS.items()})
    np.save(case.folder / "table.npy", TABLE)
    assert "--config" in case.refusal("--model", tuned)
    assert "--lm-head" in case.refusal("--model", tuned, "--config", case.model / CONFIG)
    for table in (case.model, case.folder / "table.npy"):
        assert_logits(case.score("--model", tuned, "--config", case.model / CONFIG, "--lm-head", table), case.expected)


def test_a_float16_head_scores_as_its_float32_copy(case):
    logits = []
    for dtype in (np.float16, np.float32):
        save_tensors(case.model / HEAD, {name: t.astype(np.float16).astype(dtype) for name, t in TENSORS.items()})
        logits.append(case.score()[0]["answers"])
    assert logits[0] == logits[1]


def test_only_the_needed_rows_of_a_2_gb_table_are_read(case):
    rows = (2 << 30) // (48 * 4)
    header = json.dumps({"lm_head.weight": {"dtype": "F32", "shape": [rows, 48], "data_offsets": [0, rows * 48 * 4]}})
    with (case.model / SHARD).open("wb") as file:  # sparse, with the real rows last and NaN first
        file.write(struct.pack("<Q", len(header)) + header.encode() + (TABLE * np.nan).tobytes())
        file.seek(8 + len(header) + (rows - len(TABLE)) * 48 * 4)
        file.write(TABLE.tobytes())
    assert "holds NaN or inf" in case.refusal()
    case.record["input_ids"] = [token + rows - len(TABLE) for token in case.record["input_ids"]]
    assert_logits(case.score(), case.expected)


@pytest.mark.parametrize("shard", ["../table.safetensors", "/table.safetensors", "..\\table.safetensors", "C:table"])
def test_a_shard_cannot_lie_outside_its_model(case, shard):
    shutil.copy(case.model / SHARD, case.folder / "table.safetensors")
    (case.model / INDEX).write_text(json.dumps({"weight_map": {"lm_head.weight": shard}}))
    assert "reaches outside" in case.refusal()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"GGUF\3\0\0\0" + bytes(32), "GGUF"),
        (b"PK\3\4" + bytes(32), "PyTorch pickle"),
        (b"", "empty"),
        ((GOLDEN / "head/model" / HEAD).read_bytes()[:-10], "cut-off"),
    ],
    ids=range(5),
)
def test_a_head_that_is_something_else(case, content, message):
    (case.model / HEAD).write_bytes(content)
    assert_mentions(case.refusal(), HEAD, message)


def test_wrong_tensors_are_listed_and_inspect_still_shows_the_rest(case):
    tensors = TENSORS | {"extra.weight": TABLE, "field_norm.bias": TABLE[0]}
    del tensors["layers.2.norm1.weight"]
    save_tensors(case.model / HEAD, tensors)
    done = clef("inspect", case.model, status=2)
    for message in (case.refusal(), done.stderr):
        assert_mentions(message, "layers.2.norm1.weight", "extra.weight", "field_norm.bias is [48], expected [32]")
    assert_mentions(done.stdout, *tensors)


def test_a_weight_that_is_not_finite(case):
    save_tensors(case.model / HEAD, TENSORS | {"option_norm.bias": np.full(32, np.nan, np.float32)})
    assert_mentions(case.refusal(), "option_norm.bias", "NaN")
    assert "option_norm.bias" in clef_json("inspect", case.model, status=2)["problems"][0]


def test_weights_that_overflow_give_an_error_not_nan(case):
    save_tensors(case.model / HEAD, TENSORS | {"memory_projection.weight": TENSORS["memory_projection.weight"] * 1e37})
    assert "overflow" in case.refusal()


@pytest.mark.parametrize(
    ("change", "message"), [({"rope": 1}, "'rope'"), ({"heads": 5}, "must divide"), ({"layers": 10**9}, "'layers'")]
)
def test_a_bad_config(case, change, message):
    config = json.loads((case.model / CONFIG).read_text()) | {"dropout": 0.1}
    (case.model / CONFIG).write_text(json.dumps(config | change))
    assert message in case.refusal()
    assert len(clef_json("inspect", case.model, status=2)["tensors"]) == 122


def test_a_mistyped_local_path_never_goes_to_the_hub(case):
    assert_mentions(refusal("inspect", "modle", cwd=case.folder), "no file or folder", "Did you mean 'model'")
    assert "no file or folder" in refusal("inspect", "model/v2", cwd=case.folder)


def test_inspect_describes_every_tensor(case):
    found = clef_json("inspect", case.model)
    assert found["sha256"] == hashlib.sha256((case.model / HEAD).read_bytes()).hexdigest()
    assert (found["n_tensors"], found["n_parameters"]) == (122, sum(t.size for t in TENSORS.values()))
    assert found["config"] == json.loads((case.model / CONFIG).read_text())
    assert found["scalars"] == pytest.approx(
        {"prior_scale": 100, "joint_scale": np.exp(3), "gate": 1 / (1 + np.exp(-0.5))}
    )
    assert (found["release"], found["problems"], found["table"]["shape"]) == (None, [], [96, 48])
    for tensor in found["tensors"]:
        values = TENSORS[tensor["name"]].astype(np.float64)
        assert (tensor["shape"], tensor["dtype"]) == (list(values.shape), "BF16")
        statistics = [tensor[key] for key in ("mean", "std", "min", "max")]
        assert statistics == pytest.approx([values.mean(), values.std(), values.min(), values.max()], abs=1e-6)


def test_inspect_recognises_a_sysone_folder():
    found = clef_cli.inspect(GOLDEN / "compact")
    assert (found["family"], found["problems"], found["table"]) == ("sysone", [], None)


def test_inspect_against_another_head(case):
    weight = TENSORS["global_projection.weight"].copy()
    weight[:8] = from_bfloat16(bfloat16_bits(weight[:8] + 0.5))
    save_tensors(case.model / HEAD, TENSORS | {"global_projection.weight": weight})
    difference = clef_json("inspect", case.model, "--against", GOLDEN / "head/model")["against"]
    gap = weight - TENSORS["global_projection.weight"]
    relative = np.linalg.norm(gap) / np.linalg.norm(TENSORS["global_projection.weight"])
    expected = {
        "name": "global_projection.weight",
        "dtype": "F32",
        "other_dtype": "BF16",
        "max_change": gap.max(),
        "relative_change": relative,
        "unchanged": 0.75,
    }
    assert difference["changed"] == [pytest.approx(expected)]
    assert difference["unchanged"] == pytest.approx(1 - 8 * 48 / sum(t.size for t in TENSORS.values()))
    assert "1 of 122 tensors differ" in clef("inspect", case.model, "--against", GOLDEN / "head/model").stdout
