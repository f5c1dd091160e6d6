import shutil
import struct
import sys

import gguf
import numpy as np
import pytest

import clef_cli
from clef_cli import ClefError
from clef_cli.files.gguf_file import read_gguf
from tests.support.gguf_models import TYPES, llama_cpp_layout, ollama_layout, quantised, write_gguf
from tests.support.plain_head import softmax
from tests.support.running import assert_logits, assert_mentions, clef, logits_of, read_lines, refusal
from tests.support.shipped_models import CONFIG, HEAD, RECORDS, RELEASE, SHIPPED, TABLE, plain_logits, score, write_json

MIXED = SHIPPED / "mixed.gguf"
METADATA, TENSORS = llama_cpp_layout(HEAD, CONFIG)
TENSORS |= {"output.weight": TABLE}
EXPECTED = plain_logits()
DEQUANTISED = [ggml_type for ggml_type in TYPES if hasattr(gguf.quants, ggml_type.name)]


def test_a_mixed_quantisation_gives_the_releases_logits_and_its_own_temperatures():
    predictions = score(MIXED)
    expected = logits_of(read_lines(SHIPPED / "gguf_float64.jsonl"))
    np.testing.assert_allclose(logits_of(predictions), expected, rtol=0, atol=5e-5)
    for answer in predictions[0]["answers"].values():
        logits = np.array(list(answer["logits"].values())) / {"choice": 1.5, "noul": 0.8, "score": 1}[answer["type"]]
        assert list(answer["probabilities"].values()) == pytest.approx(softmax(logits), rel=1e-9)


def test_each_bucket_of_temperatures(tmp_path):
    buckets = {"2": 2.0, "3_5": 3.0, "6_10": 6.0, "11": 11.0}
    metadata = METADATA | {f"clef.decision.temperature.score.{name}": value for name, value in buckets.items()}
    temperature = clef_cli.load_model(write_gguf(tmp_path / "m.gguf", metadata, TENSORS)).architecture.temperature
    assert [temperature("score", options) for options in (2, 3, 5, 6, 10, 11, 99)] == [2, 3, 3, 6, 6, 11, 11]
    assert temperature("choice", 3) == 1


@pytest.mark.parametrize("layout", [llama_cpp_layout, ollama_layout])
def test_each_layout_as_a_blob_with_a_tied_table(tmp_path, layout):
    head = HEAD | {"residual_scorer.3.weight": HEAD["residual_scorer.3.weight"][0]}
    metadata, tensors = layout(head, CONFIG)
    metadata |= {"tokenizer.ggml.tokens": ["a", "é", ""], "tokenizer.ggml.token_type": [1, 1, 3], "long": "x" * 5000}
    blob = write_gguf(
        tmp_path / "sha256-0a", metadata | {"general.alignment": 64}, tensors | {"token_embd.weight": TABLE}
    )
    assert_logits(score(blob), EXPECTED)
    found = clef_cli.inspect(blob)
    assert ({tensor["name"] for tensor in found["tensors"]}, found["config"]) == (HEAD.keys(), CONFIG)


@pytest.mark.parametrize("gate", [-200.0, 200.0])
def test_a_gate_that_float32_rounds_to_0_or_1(tmp_path, gate):
    head = HEAD | {"residual_gate": np.array(gate)}
    metadata, tensors = llama_cpp_layout(head, CONFIG)
    assert_logits(score(write_gguf(tmp_path / "m.gguf", metadata, tensors), lm_head=RELEASE), plain_logits(head))


@pytest.mark.parametrize("ggml_type", DEQUANTISED, ids=lambda ggml_type: ggml_type.name)
def test_every_type_is_read_as_the_gguf_package_reads_it(tmp_path, ggml_type):
    data = np.random.default_rng(0).integers(
        256, size=gguf.quant_shape_to_byte_shape((300, 256), ggml_type), dtype="u1"
    )
    path = write_gguf(tmp_path / "m.gguf", METADATA, {"first": TABLE[0, :3], "matrix": (data, ggml_type)})
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, ggml_type)
    tensor, ids = read_gguf(path).tensors["matrix"], np.array([299, 0, 7, 7])
    assert tensor.dtype == ggml_type.name
    np.testing.assert_array_equal(tensor.read(), expected)
    np.testing.assert_array_equal(next(tensor.gather([ids])), expected[ids])


def test_a_backbone_alone_is_a_table_but_no_model(tmp_path):
    data, ggml_type = quantised(TABLE, TYPES.Q4_0)
    tensors = {"token_embd.weight": -TABLE, "output.weight": (data, ggml_type)}
    path = write_gguf(tmp_path / "m.gguf", {"general.architecture": "qwen35"}, tensors)
    expected = plain_logits(table=gguf.dequantize(data, ggml_type))
    for table in (path, tmp_path):
        assert_logits(score(RELEASE, lm_head=table), expected)
    assert_mentions(refusal("inspect", path), "no decision head", "--lm-head")


def test_splits_and_other_tensors_change_neither_logits_nor_fingerprint(tmp_path):
    whole = score(write_gguf(tmp_path / "whole", METADATA, TENSORS))
    write_gguf(tmp_path / "m.gguf", METADATA, TENSORS | {"blk.0.ffn_up.weight": TABLE}, split_max_tensors=60)
    (tmp_path / "mmproj-f16.gguf").touch()
    first, second, third = sorted(tmp_path.glob("m-*"))
    for model in (first, third, tmp_path):
        assert score(model) == whole
    changed = TENSORS | {"decision.field_norm.bias": HEAD["field_norm.bias"] + 1}
    assert score(write_gguf(tmp_path / "changed", METADATA, changed))[0]["model"] != whole[0]["model"]

    shutil.copy(third, second)
    with pytest.raises(ClefError, match="is not split 2"):
        score(first)
    second.unlink()
    with pytest.raises(ClefError, match=f"{second.name} is not beside it"):
        score(first)
    with pytest.raises(ClefError, match="found by their names"):
        score(first.rename(tmp_path / "blob"))


def test_a_folder_of_several_quantisations_is_not_guessed_at(tmp_path):
    for name in ("q4.gguf", "q8.gguf"):
        shutil.copy(MIXED, tmp_path / name)
    with pytest.raises(ClefError, match=r"several GGUF models: 'q4.gguf', 'q8.gguf'"):
        clef_cli.load_model(tmp_path)


def test_files_beside_a_gguf_are_no_part_of_it(tmp_path):
    folder = shutil.copytree(RELEASE, tmp_path / "release")
    write_json(folder / "unsloth_decision_config.json", {"head_temperature": 3})
    write_json(folder / "joint_head_config.json", CONFIG | {"heads": 4})
    without_table = {name: tensor for name, tensor in TENSORS.items() if name != "output.weight"}
    path = write_gguf(folder / "m.gguf", METADATA, without_table)
    assert clef_cli.inspect(path)["config"] == CONFIG
    with pytest.raises(ClefError, match="no lm_head"):
        score(path)


def test_a_terabyte_of_backbone_is_neither_read_nor_hashed(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", METADATA, TENSORS | {"blk.0.huge": np.zeros((3, 256), np.float32)})
    data = path.read_bytes()
    entry = b"blk.0.huge" + struct.pack("<IQ", 2, 256)
    with path.open("wb") as file:
        file.write(data.replace(entry + struct.pack("<Q", 3), entry + struct.pack("<Q", 1 << 30)))
        file.truncate(len(data) + (1 << 40))  # sparse
    assert '"layout": "GGUF (llama.cpp)"' in clef("inspect", path, "--format", "json").stdout
    assert_logits(score(path), EXPECTED)


@pytest.mark.parametrize(
    ("metadata", "tensors", "message"),
    [
        ({"clef.attention.layer_norm_epsilon": 1e-6}, {}, "layer_norm_epsilon is 1e-06"),
        ({"clef.decision.type": "laya"}, {}, "'laya' model"),
        ({"clef.decision.block_count": 2**31 - 1}, {}, "'clef.decision.block_count' must be"),
        ({"clef.decision.block_count": 3}, {}, "unexpected tensors: 'dec.blk.5"),
        ({"clef.decision.head_count": 5}, {}, "must divide"),
        ({"clef.decision.temperature.noul": 0.0}, {}, "temperature of 'noul'"),
        ({}, {"decision.proj_extra.weight": TABLE}, "1 unexpected tensor: 'decision.proj_extra.weight'"),
        ({}, {"dec.blk.0.attn_q.weight": TABLE}, "1 unexpected tensor: 'dec.blk.0.attn_q.weight'"),
        ({}, {"dec.blk.3.attn_k.bias": None}, "1 missing tensor: 'layers.1.self_attn.in_proj_bias'"),
        ({}, {"dec.blk.3.attn_k.bias": TABLE[0]}, "dec.blk.3.attn_v.bias differ"),
        ({}, {"decision.proj_memory.weight": None}, "no matrix decision.proj_memory.weight"),
        ({}, {"decision.scales": np.array([101, 1, 0.5], np.float32)}, "scales from 0 to 100"),
        ({}, {"decision.scales": np.array([1, 1, np.nan], np.float32)}, "gate from 0 to 1"),
        ({}, {"token_types.weight": np.zeros((3, 32), np.int8)}, "type_embedding.weight is I8"),
        ({}, {"output.scale": TABLE[0, :1]}, "F32 with output.scale"),
    ],
)
def test_a_head_that_would_be_misread(tmp_path, metadata, tensors, message):
    tensors = {name: tensor for name, tensor in (TENSORS | tensors).items() if tensor is not None}
    with pytest.raises(ClefError) as raised:
        score(write_gguf(tmp_path / "m.gguf", METADATA | metadata, tensors))
    assert_mentions(raised.value, "m.gguf", message)


def _header(n_tensors=0, n_keys=1, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, n_tensors, n_keys)


def _text(text):
    return struct.pack("<Q", len(text)) + text


def _entry(name, size, offset, type_id=0):
    return _text(name) + struct.pack("<IQIQ", 1, size, type_id, offset)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (_header(version=3 << 24), "big-endian"),
        (_header(version=4), "version 4"),
        (_header(n_tensors=2**63), "claims 9,223,372,036,854,775,808 tensors"),
        (_header() + _text(b"k") + struct.pack("<IIQ", 9, 8, 10**9), "claims 1,000,000,000 strings"),
        (_header() + _text(b"k") + struct.pack("<IIQQ", 9, 8, 2, 2**64 - 1), "header runs past its end"),
        (_header() + _text(b"k") + struct.pack("<IIQ", 9, 4, 2**62), "header runs past its end"),
        (_header() + _text(b"general.alignment") + struct.pack("<II", 4, 0), "alignment"),
        (_header(1, 0) + _entry(b"a", 8, 2**63), "'a' runs past its end"),
        (_header(1, 0) + _entry(b"a", 8, 4), "'a' is not aligned"),
        (_header(1, 0) + _entry(b"a", 33, 0, TYPES.Q8_0), "not whole Q8_0 blocks"),
        (_header(2, 0) + _entry(b"a", 16, 0) + _entry(b"b", 8, 32), "'a' and 'b' overlap"),
        (_header(2, 0) + _entry(b"a", 8, 0) + _entry(b"a", 8, 32), "'a' twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_header(tmp_path, content, message):
    (tmp_path / "m.gguf").write_bytes(content + bytes(256))
    with pytest.raises(ClefError, match=message):
        read_gguf(tmp_path / "m.gguf")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = MIXED.read_bytes()
    for length in [*range(40), *np.geomspace(40, len(data) - 1, 60).astype(int)]:
        (tmp_path / "m.gguf").write_bytes(data[:length])
        with pytest.raises(ClefError, match=r"cut-off|empty|not a GGUF"):
            read_gguf(tmp_path / "m.gguf")


def test_a_fuzzed_header_gives_a_model_or_one_error(tmp_path):
    config = CONFIG | {"routing_layers": 1, "layers": 0}
    head = {name: values for name, values in HEAD.items() if "layers." not in name or "evidence_layers.0" in name}
    metadata, tensors = llama_cpp_layout(head, config)
    metadata |= {"tokens": ["a", "bc"], "types": [1, 2], "clef.decision.temperature.choice.3_5": 1.5}
    tensors |= {"output.weight": quantised(TABLE, TYPES.Q8_0)}
    data = write_gguf(path := tmp_path / "m.gguf", metadata, tensors).read_bytes()
    header_bytes, rng, refused = gguf.GGUFReader(path).data_offset, np.random.default_rng(0), 0
    numbers = [0, 1, 2, 3, 8, 9, 12, 32, 255, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
    for _ in range(600):
        damage = struct.pack("<Q", numbers[rng.integers(len(numbers))])[: rng.choice([1, 4, 8])]
        with path.open("r+b") as file:
            file.write(data[: header_bytes + 8])
            file.seek(rng.integers(rng.choice([500, header_bytes])))  # the keys, which come first, get extra turns
            file.write(damage if rng.random() < 0.7 else rng.bytes(1))
        try:
            clef_cli.load_model(path, threads=1).lm_head().means(np.arange(2), np.array([[0, 2]]))
        except ClefError:
            refused += 1
    assert 300 < refused < 600


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ClefError, match=r"\[gguf\]"):
        clef_cli.load_model(MIXED)


def test_no_output_may_replace_a_gguf(tmp_path):
    path = shutil.copy(MIXED, tmp_path / "m.gguf")
    assert "may be an input" in refusal("score", RECORDS, "--model", tmp_path, "-o", path)


def test_inspect_against_the_original_shows_what_quantising_did():
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(MIXED).tensors}

    def error(name, original):
        values = gguf.dequantize(stored[name].data, stored[name].tensor_type)
        return np.linalg.norm(values - original) / np.linalg.norm(original)

    found = clef_cli.inspect(MIXED, against=RELEASE)
    changed, table = {change["name"]: change for change in found["against"]["changed"]}, found["against"]["table"]
    errors = [change["relative_change"] for change in changed.values()]
    assert errors == sorted(errors, reverse=True)
    assert changed["memory_projection.weight"]["relative_change"] == pytest.approx(
        error("decision.proj_memory.weight", HEAD["memory_projection.weight"]), rel=1e-5
    )
    assert changed["layers.0.self_attn.in_proj_weight"]["dtype"] == "Q5_0+Q8_0"
    assert all(HEAD[name].ndim == 2 for name in changed)  # a scale that the converter clamped is no change
    assert (table["dtype"], table["other_dtype"], table["n_rows"]) == ("Q6_K", "BF16", 512)
    assert table["relative_change"] == pytest.approx(error("output.weight", TABLE), rel=1e-5)
    shown = clef("inspect", MIXED, "--against", RELEASE).stdout
    assert_mentions(shown, "Q4_K", "output.weight", "choice of 3-5 options 1.5")
