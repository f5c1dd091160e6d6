"""Tables quantised by MLX, heads in subfolders, formats that are not read, and a model's own temperatures."""

import shutil

import numpy as np
import pytest

import clef_cli
from clef_cli import ClefError
from tests.support.plain_head import softmax
from tests.support.running import assert_logits, assert_mentions, clef, logits_of, read_lines
from tests.support.shipped_models import BACKBONE, RELEASE, SHIPPED, TABLE, plain_logits, score, write_json
from tests.support.workloads import bfloat16_bits, save_tensors

HEAD_FILES = ("joint_head.safetensors", "joint_head_config.json")
EXPECTED = plain_logits()


def copy_head(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in HEAD_FILES:
        shutil.copy(RELEASE / name, folder)
    return folder


def mlx_table(module, bits, group_size=32):
    """Random tensors of a quantised module, packed with Python's integers, and the values that they stand for."""
    rng = np.random.default_rng(bits)
    q = rng.integers(2**bits, size=TABLE.shape)
    rows = [sum(value << (bits * i) for i, value in enumerate(row)).to_bytes(32 * bits, "little") for row in q.tolist()]
    scales = (0.1 / 2**bits * rng.standard_normal((len(q), 256 // group_size))).astype(np.float16)
    biases = (0.05 * rng.standard_normal(scales.shape)).astype(np.float16)
    packed = np.frombuffer(b"".join(rows), np.uint32).reshape(len(q), -1)
    tensors = {f"{module}.weight": packed, f"{module}.scales": scales, f"{module}.biases": biases}
    return tensors, q * scales.repeat(group_size, 1).astype(np.float64) + biases.repeat(group_size, 1)


def test_a_table_that_mlx_quantised():
    expected = logits_of(read_lines(SHIPPED / "mlx_float64.jsonl"))
    np.testing.assert_allclose(logits_of(score(SHIPPED / "mlx")), expected, rtol=0, atol=5e-5)
    assert score(RELEASE, lm_head=SHIPPED / "mlx/model.safetensors") == score(SHIPPED / "mlx")


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_every_bit_width_as_a_modules_own_setting_with_a_shard_for_each_part(tmp_path, bits):
    tensors, values = mlx_table("language_model.lm_head", bits)
    for name, tensor in tensors.items():
        save_tensors(copy_head(tmp_path) / f"{name}.safetensors", {name: tensor})
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": {n: f"{n}.safetensors" for n in tensors}})
    own = {"language_model.lm_head": {"bits": bits, "group_size": 32}}
    write_json(tmp_path / "config.json", {"quantization": {"bits": 4, "group_size": 64, "mode": "mxfp4"} | own})
    assert_logits(score(tmp_path), plain_logits(table=values))


def test_a_tied_mlx_table(tmp_path):
    tensors, values = mlx_table("model.embed_tokens", 4)
    save_tensors(copy_head(tmp_path) / "model.safetensors", tensors)
    write_json(tmp_path / "config.json", {"tie_word_embeddings": True, "quantization": {"bits": 4, "group_size": 32}})
    assert_logits(score(tmp_path), plain_logits(table=values))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bits": 4, "group_size": 64}, "don't fit 4 bits in groups of 64"),
        ({"bits": 4, "group_size": 32, "mode": "mxfp4"}, "'mxfp4'"),
        ({"bits": 7, "group_size": 32}, "its bits are 7"),
        (None, "no config.json with 'quantization'"),
    ],
)
def test_an_mlx_table_that_would_be_misread(tmp_path, settings, message):
    save_tensors(copy_head(tmp_path) / "model.safetensors", mlx_table("lm_head", 4)[0])
    write_json(tmp_path / "config.json", {"quantization": settings})
    with pytest.raises(ClefError, match=message):
        score(tmp_path)


@pytest.mark.parametrize("parts", [("weight", "weight_scale"), ("qweight", "scales"), ("weight_packed",)])
def test_other_quantised_tables_are_refused_rather_than_passed_over_for_the_embeddings(tmp_path, parts):
    tensors = {f"lm_head.{part}": TABLE for part in parts} | {"model.embed_tokens.weight": TABLE}
    save_tensors(copy_head(tmp_path) / "model.safetensors", tensors)
    write_json(tmp_path / "config.json", {"tie_word_embeddings": True})
    with pytest.raises(ClefError, match="quantised in a way that clef does not read"):
        score(tmp_path)


@pytest.mark.parametrize(
    ("head", "table"), [("head", "tables/lm_head.safetensors"), ("clef_head", "model.safetensors")]
)
def test_a_head_in_a_subfolder(tmp_path, head, table):
    folder = copy_head(tmp_path / head)
    (tmp_path / table).parent.mkdir(exist_ok=True)
    save_tensors(tmp_path / table, {"lm_head.weight": bfloat16_bits(TABLE)})
    for model in (tmp_path, folder, folder / HEAD_FILES[0]):
        assert_logits(score(model), EXPECTED)


@pytest.mark.parametrize(("name", "message"), [("model.onnx", "ONNX"), ("clef.litertlm", "LiteRT"), ("h.pt", "pickle")])
def test_a_format_that_is_not_read_is_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(bytes(100))
    for model in (tmp_path, tmp_path / name):
        with pytest.raises(ClefError, match=f"does not read .*{message}"):
            clef_cli.load_model(model)


def test_unsloths_temperatures_are_clamped_and_leave_the_logits_raw(tmp_path):
    folder = shutil.copytree(RELEASE, tmp_path / "model")
    config = {
        "head_temperature": 2.0,
        "temperature": [1.1, 0.1, 3.0],
        "temperature_by_options": {"choice:3-5": 9.0, "score:6-10": 4.0},
    }
    write_json(folder / "unsloth_decision_config.json", config)
    predictions = score(folder)
    assert_logits(predictions, EXPECTED)
    for answer in predictions[0]["answers"].values():
        logits = np.array(list(answer["logits"].values())) / {"choice": 10, "score": 1, "noul": 6}[answer["type"]]
        assert list(answer["probabilities"].values()) == pytest.approx(softmax(logits), rel=1e-9)
    assert clef_cli.inspect(folder)["config"]["temperatures"] == {"choice": 2.2, "score": 1, "noul": 6}
    assert clef_cli.load_model(folder).config_fingerprint != clef_cli.load_model(RELEASE).config_fingerprint


@pytest.mark.parametrize("config", [{"temperature": [1, 2]}, {"temperature": [1, 1, "x"]}, {"head_temperature": 0}])
def test_bad_temperatures_name_their_file(tmp_path, config):
    write_json(copy_head(tmp_path) / "unsloth_decision_config.json", config)
    with pytest.raises(ClefError, match=r"unsloth_decision_config\.json: .*temperature"):
        clef_cli.load_model(tmp_path)


def test_inspect_does_not_call_a_quantised_backbone_sound(tmp_path):
    name = next(name for name in BACKBONE if name.endswith("q_proj.weight"))
    scaled = {name: BACKBONE[name].astype(np.uint8), f"{name}_scale": np.ones(1, np.float32)}
    save_tensors(copy_head(tmp_path) / "model.safetensors", BACKBONE | scaled)
    write_json(tmp_path / "config.json", {})
    found = clef_cli.inspect(tmp_path)
    assert_mentions(found["problems"], f"{name}_scale", "no quantization_config")
    assert found["table"]["shape"] == [512, 256]

    write_json(tmp_path / "config.json", {"quantization_config": {"quant_method": "homemade"}})
    shown = clef("inspect", tmp_path).stdout
    assert "quantised (homemade)" in shown
    assert "sound" not in shown.replace(str(tmp_path), "")
