"""`extract` against Cloudflare's prompt and model, on tiny random backbones in each release's layout."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels

import clef_cli
from clef_cli import ClefError
from clef_cli.extraction import devices, language_model, libraries, upcast
from clef_cli.extraction.backbone import BackboneOptions
from clef_cli.extraction.libraries import loading
from clef_cli.extraction.open_backbone import open_backbone
from tests.support import backbones
from tests.support.backbones import RELEASE, SHIPPED, file_tokenizer, load_backbone, release_logits
from tests.support.peers import release_module
from tests.support.prompts import QUESTIONS, REQUEST, one_token_a_piece
from tests.support.running import CLEF, GOLDEN, SAMPLE, assert_logits, assert_mentions, read_lines, write_lines

PLAIN = {"q": {"type": "noul", "instructions": "Is it?"}}
AWKWARD = [
    {"id": "../../escape", "state": "größe \u2028 <|im_end|>", "questions": QUESTIONS, "category": "email",
     "expected": {"team": " Z", "anger": "level 10"}, "gold": {"urgent": {"true": 3, "false": 1}}},
    REQUEST,
    {"id": 7, "state": "long " * 2000, "questions": PLAIN},
    {"id": "empty", "state": "", "questions": PLAIN},
]  # fmt: skip
REQUESTS = read_lines(SHIPPED / "requests.jsonl")
GOLDEN_LOGITS = [
    {name: list(answer["logits"].values()) for name, answer in line["answers"].items()}
    for line in read_lines(SHIPPED / "requests_float64.jsonl")
]
MATRIX = "model.language_model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def extract(tmp_path):
    """Gives the records, with whole paths."""

    def run(model, requests=REQUESTS, **keywords):
        out = tmp_path / "out"
        clef_cli.extract(requests, out, model, **{"device": "cpu", "overwrite": True} | keywords)
        records = read_lines(out / "records.jsonl")
        return [record | {name: out / record[name] for name in ("hidden", "lexical")} for record in records]

    return run


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "model", copy_function=shutil.copyfile)


@pytest.fixture(scope="module", params=["qwen3_5", "omni", "qwen4"])
def release(request, tmp_path_factory):
    if request.param == "qwen3_5":
        return RELEASE
    torch.manual_seed(0)
    return backbones.write_release(tmp_path_factory.mktemp(request.param), getattr(backbones, request.param)())


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def change_weights(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def test_the_golden_prompt_is_the_releases():
    record = release_module().encode_record(
        lambda text, **_: SimpleNamespace(input_ids=one_token_a_piece(text)), REQUEST
    )
    golden = json.loads((GOLDEN / "prompt.json").read_text(encoding="utf-8"))
    assert golden.items() <= json.loads(json.dumps(dataclasses.asdict(record))).items()


def test_the_tokenizer_is_its_file_as_written(extract, copy):
    saved_by_a_trainer = tokenizers.Tokenizer.from_file(str(copy / "tokenizer.json"))
    saved_by_a_trainer.enable_padding(length=16)
    saved_by_a_trainer.enable_truncation(16)
    saved_by_a_trainer.save(str(copy / "tokenizer.json"))
    for model in (RELEASE, copy):
        records = extract(model, dtype="float32")
        assert [len(record["input_ids"]) for record in records] == [333, 334, 375, 343]
        assert_logits(clef_cli.score(records, model), GOLDEN_LOGITS)


def test_awkward_requests_give_the_releases_tokens_and_logits(extract, tmp_path):
    records = extract(RELEASE, AWKWARD, dtype="float32", max_length=1500)
    for request, record in zip(AWKWARD, records, strict=True):
        encoded = release_module().encode_record(file_tokenizer(RELEASE), request, 1500)
        assert record["input_ids"] == list(encoded.input_ids)
    expected = list(release_logits(load_backbone(RELEASE), RELEASE, AWKWARD, 1500))
    for model in (RELEASE, clef_cli.load_model(RELEASE, lm_head=RELEASE)):
        assert_logits(clef_cli.score(records, model), expected)
    assert [(record["id"], "truncated" in record) for record in records] == [
        ("../../escape", False), (2, False), (7, True), ("empty", False)
    ]  # fmt: skip
    assert (records[0]["category"], records[0]["expected"]) == ("email", {"team": "z", "anger": "10"})
    assert records[0]["gold"] == {"urgent": {"probabilities": {"true": 0.75, "false": 0.25}}}
    arrays = [path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.npy")]
    assert sorted(arrays) == ["out/hidden"] * 4 + ["out/lexical"] * 2


@pytest.mark.parametrize("how", ["float32", "batched", "widened", "widened and batched"])
def test_each_layout_gives_the_releases_logits(extract, release, how, monkeypatch):
    monkeypatch.setattr(language_model, "cpu_is_fast_in", lambda dtype: False)
    monkeypatch.setattr(upcast, "_BLOCK_VALUES", 5000)  # several blocks, the last one short
    keywords = {"dtype": None if "widened" in how else "float32", "batch_tokens": 1200 if "batched" in how else None}
    records = extract(release, **keywords)
    assert records[0]["provenance"]["dtype"] == "float32"
    assert_logits(clef_cli.score(records, release), release_logits(load_backbone(release), release, REQUESTS))


def test_widening_keeps_the_float32_tensors_of_a_bfloat16_checkpoint(extract, copy, monkeypatch):
    name = "model.language_model.layers.0.linear_attn.norm.weight"
    change_weights(copy, lambda tensors: tensors.update({name: tensors[name].float() + 1 / 300}))
    monkeypatch.setattr(language_model, "cpu_is_fast_in", lambda dtype: False)
    assert_logits(clef_cli.score(extract(copy), copy), release_logits(load_backbone(copy), copy, REQUESTS))


def opened(model):
    return open_backbone(model, None, None, BackboneOptions(device="cpu"))


def test_each_layout_has_its_releases_length_and_no_batches_on_the_cpu(release):
    backbone = opened(release)
    assert (backbone.max_length, backbone.batch_tokens) == (64_000 if "omni" in release.name else 16_384, 0)


def test_widened_weights_take_the_checkpoints_memory(release, monkeypatch):
    monkeypatch.setattr(language_model, "cpu_is_fast_in", lambda dtype: False)
    weights = list(opened(release)._model._text_model.parameters())
    assert sum(weight.nbytes for weight in weights) < 1.05 * sum(2 * weight.numel() for weight in weights)


def test_a_cpu_with_bfloat16_keeps_it(extract, monkeypatch):
    monkeypatch.setattr(language_model, "cpu_is_fast_in", lambda dtype: True)
    [record] = extract(RELEASE, REQUESTS[:1])
    with torch.inference_mode():
        text_model = load_backbone(RELEASE, torch.bfloat16).model.language_model
        [expected] = text_model(input_ids=torch.tensor([record["input_ids"]])).last_hidden_state
    assert record["provenance"]["dtype"] == "bfloat16"
    assert np.load(record["hidden"]).dtype == "V2"
    np.testing.assert_array_equal(np.load(record["hidden"]).view(np.int16), expected.view(torch.int16))
    [record] = extract(RELEASE, REQUESTS[:1], store="float16")
    np.testing.assert_array_equal(np.load(record["hidden"]), expected.half().numpy(), strict=True)


@pytest.mark.parametrize("cap", ["", "AVX2", "AVX512_CORE"])
def test_bfloat16_counts_as_fast_just_when_onednn_uses_its_instructions(cap):
    code = (
        "import torch; from clef_cli.extraction.upcast import cpu_is_fast_in; x = torch.ones(256, 256).bfloat16();"
        "torch.nn.functional.linear(x, x); print(cpu_is_fast_in(torch.bfloat16))"
    )
    env = os.environ | {"ONEDNN_VERBOSE": "1"} | ({"ONEDNN_MAX_CPU_ISA": cap} if cap else {})
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=300)
    lines = done.stdout.splitlines()
    kernels_used = [line.split("matmul,")[1].split(",")[0] for line in lines if ",exec,cpu,matmul," in line]
    assert (
        str(any("core_bf16" in name or "avx10" in name or "amx" in name or "acl" in name for name in kernels_used))
        in lines
    )


def test_only_the_text_model_goes_to_the_device(release):
    """PyTorch's `meta` device stands in for an accelerator."""
    outline = load_backbone(release)
    text_model, device = language_model._text_model(outline), torch.device("meta")
    placement = language_model._placement(outline.config, device, "float32")
    model = type(outline).from_pretrained(release, dtype=torch.float32, device_map=placement, use_kernels=False)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        stays = any(part in name for part in ("visual.", "audio_tower.", "lm_head.", "ngram_embedding.weight"))
        assert tensor.device.type == ("cpu" if stays else "meta"), name
    needed = sum(weight.nbytes for weight in model.parameters() if weight.is_meta)
    assert devices.device_map(outline, text_model, device, [2 * needed, 2 * needed]) == placement
    assert devices.device_map(outline, text_model, device, [needed, needed]) == "balanced"


def test_layers_on_two_devices_give_the_same_logits(extract, monkeypatch):
    class Cpu(str):
        """No two are equal, so transformers puts its hooks between their layers, as it does for two GPUs."""

        __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    first = ("model.visual", *(f"model.language_model.{name}" for name in ("embed_tokens", "rotary_emb", "layers.0")))
    second = "lm_head", "model.language_model.layers.1", "model.language_model.norm"
    spread = dict.fromkeys(first, Cpu("cpu")) | dict.fromkeys(second, Cpu("cpu"))
    monkeypatch.setattr(language_model, "_placement", lambda *_: spread)
    assert hasattr(opened(RELEASE)._model._text_model.layers[1], "_hf_hook")
    assert_logits(clef_cli.score(extract(RELEASE, dtype="float32"), RELEASE), GOLDEN_LOGITS)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_a_batch_that_runs_out_of_memory_is_split(extract, monkeypatch, error):
    forward, sizes = transformers.Qwen3_5TextModel.forward, []

    def small_device(self, input_ids, **options):
        sizes.append(len(input_ids))
        if len(input_ids) > 2:
            raise error
        return forward(self, input_ids, **options)

    monkeypatch.setattr(transformers.Qwen3_5TextModel, "forward", small_device)
    assert_logits(clef_cli.score(extract(RELEASE, dtype="float32", batch_tokens=4000), RELEASE), GOLDEN_LOGITS)
    assert sizes == [4, 2, 2]


def test_provenance_survives_copying_and_tells_backbones_apart(extract, copy):
    made = extract(RELEASE, REQUESTS[:1], dtype="float32")[0]["provenance"]
    assert (made["head"], made["adapter"]) == (clef_cli.load_model(RELEASE).fingerprint, None)
    assert extract(None, REQUESTS[:1], backbone=copy, dtype="float32")[0]["provenance"] == made
    (copy / "joint_head.safetensors").unlink()
    change_weights(copy, lambda tensors: tensors[MATRIX].mul_(2))
    other = extract(None, REQUESTS[:1], backbone=copy, dtype="float32")[0]["provenance"]
    assert {part for part in made if made[part] != other[part]} == {"backbone", "head"}
    assert other["head"] is None


def quantise(dtype, scale):
    def change(tensors):
        step = tensors[MATRIX].abs().max().float() / 127
        tensors[MATRIX] = (tensors[MATRIX] / step).round().to(dtype)
        if scale:
            tensors[MATRIX + scale] = step.reshape(1, 1)

    return change


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


@pytest.mark.parametrize(
    ("change", "quantisation", "message"),
    [
        (quantise(torch.int8, "_scale"), None, (MATRIX, "no quantization_config")),
        (quantise(torch.int8, None), None, (MATRIX, "no quantization_config")),
        (quantise(torch.float8_e4m3fn, "_scale"), None, (MATRIX, "no quantization_config")),
        (quantise(torch.float8_e4m3fn, "_scale"), {"quant_method": "novel"}, ("(novel)",)),
        (quantise(torch.float8_e4m3fn, "_scale"), {"bits": 4, "group_size": 64}, ("no quant_method",)),
        (quantise(torch.float8_e4m3fn, "_scale"), FP8, ("no use for", MATRIX + "_scale")),
        (quantise(torch.float8_e4m3fn, None), None, (MATRIX, "no quantization_config")),
        (quantise(torch.float8_e4m3fn, None), FP8, (MATRIX, "no scale")),
        (quantise(torch.bfloat16, "_scale"), None, (MATRIX + "_scale",)),
        (quantise(torch.bfloat16, "_multiplier"), None, ("no use for", MATRIX + "_multiplier")),
        (lambda tensors: tensors.pop(MATRIX), None, ("lack 1 tensor", MATRIX)),
        (lambda tensors: tensors.update({MATRIX: torch.ones(3, 3)}), None, ("another shape", MATRIX)),
    ],
)
def test_weights_that_would_be_misread_are_refused(extract, copy, change, quantisation, message):
    change_weights(copy, change)
    if quantisation:
        change_config(copy, quantization_config=quantisation)
    with pytest.raises(ClefError) as refusal:
        extract(copy)
    assert_mentions(refusal.value, copy, *message)


def test_a_quantisation_that_transformers_knows_is_run(extract, copy):
    unquantised = ["lm_head", "model.visual", "in_proj_a", "in_proj_b", "out_proj", "down_proj"]
    bits = transformers.BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=unquantised)
    with loading("the oracle"):  # bitsandbytes would fetch a kernel
        quantised = transformers.Qwen3_5ForConditionalGeneration.from_pretrained(
            RELEASE, dtype=torch.float32, quantization_config=bits, device_map="cpu"
        )
    quantised.save_pretrained(copy)
    assert_logits(clef_cli.score(extract(copy), copy), release_logits(quantised, copy, REQUESTS))


def test_a_backbone_that_does_not_fit_its_head_is_refused(extract, copy):
    head_only = shutil.copytree(GOLDEN / "head/model", copy.parent / "head_only")
    with pytest.raises(ClefError, match=r"holds no backbone.*backbone="):
        extract(head_only)
    with pytest.raises(ClefError, match=r"hidden size is 256, but the head reads \d+"):
        extract(head_only, backbone=copy)
    change_config(copy, model_type="qwen9")
    with pytest.raises(ClefError, match=r"'qwen9'.*upgrade transformers"):
        extract(copy)


def test_states_that_overflow_are_refused(extract, copy):
    change_weights(copy, lambda tensors: tensors["model.language_model.norm.weight"].fill_(1e6))
    with pytest.raises(ClefError, match=r"'r1'.*don't fit store='float16'"):
        extract(copy, store="float16")


def test_a_models_own_code_is_never_run(extract, copy, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    change_config(copy, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(ClefError, match="never runs code"):
        extract(copy)
    assert not (tmp_path / "ran").exists()


def test_no_kernel_is_fetched_from_the_hub(extract, copy, monkeypatch):
    kernels, asked = pytest.importorskip("kernels"), []  # older releases of transformers do not bring it
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    for module, name in ((hub_kernels, "get_kernel_hub"), (hub_kernels, "_kernels_kernelize"), (kernels, "get_kernel")):
        monkeypatch.setattr(module, name, lambda *arguments, **_: asked.append(arguments))
    change_config(copy, attn_implementation="kernels-community/flash-attn2", experts_implementation="sonicmoe")
    assert_logits(clef_cli.score(extract(copy, dtype="float32"), copy), GOLDEN_LOGITS)
    for module in (hub_kernels, kernels):
        with pytest.raises(ClefError, match="never runs downloaded code"), loading("a model"):
            module.get_kernel("kernels-community/finegrained-fp8")
    assert (asked, os.environ["USE_HUB_KERNELS"]) == ([], "YES")
    transformers.Qwen3_5ForConditionalGeneration.from_pretrained(RELEASE)
    assert asked, "transformers no longer binds kernels unasked, so this test shows nothing"


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
def test_shards_under_gnu_parallel(tmp_path):
    write_lines(tmp_path / "requests.jsonl", REQUESTS)
    job = (
        f"{CLEF} extract requests.jsonl -o shards --model {RELEASE} --device cpu --dtype float32 --shard {{}}/2 && "
        f"{CLEF} score shards/records.{{}}-of-2.jsonl --model {RELEASE} -o preds.{{}}.jsonl"
    )
    subprocess.run(["parallel", "--halt", "now,fail=1", job, ":::", "1", "2"], cwd=tmp_path, check=True, timeout=600)
    odd, even = (read_lines(tmp_path / f"preds.{k}.jsonl") for k in (1, 2))
    assert_logits([odd[0], even[0], odd[1], even[1]], GOLDEN_LOGITS)


def test_scoring_never_imports_torch():
    code = "import sys, clef_cli.api.score, clef_cli.api.extract, clef_cli.cli.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_a_real_backbone_gives_the_samples_tokens_and_states(extract):
    [saved], requests = read_lines(SAMPLE / "records.jsonl")[:1], read_lines(SAMPLE / "requests.jsonl")[:1]
    [record] = extract(None, requests, backbone="HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32", store="float16")
    assert record["input_ids"] == saved["input_ids"]
    # The sample's states are float16, whose last bit another processor may round the other way.
    np.testing.assert_allclose(np.load(record["hidden"]), np.load(SAMPLE / saved["hidden"]), rtol=2**-10, atol=1e-4)


@pytest.mark.parametrize("stored", [("embed_tokens", "lm_head"), ("lm_head",), ("embed_tokens",)], ids="+".join)
def test_a_tied_backbone_loads_on_an_accelerator(tmp_path, stored):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, vocab_size=32, tie_word_embeddings=True)
    config.save_pretrained(tmp_path)
    weights = transformers.LlamaForCausalLM(config).state_dict()
    left_out = {"embed_tokens", "lm_head"} - set(stored)
    kept = {name: weight.clone() for name, weight in weights.items() if left_out.isdisjoint(name.split("."))}
    save_file(kept, tmp_path / "model.safetensors", {"format": "pt"})
    placement = language_model._placement(config, torch.device("meta"), "float32")
    with loading("the model"):
        model = transformers.LlamaForCausalLM.from_pretrained(tmp_path, device_map=placement)
    assert {weight.device.type for _, weight in model.named_parameters(remove_duplicate=False)} == {"meta"}


def test_a_gpu_that_cannot_be_asked_for_its_memory_is_passed_over(monkeypatch):
    def free_and_total(index):
        if index == 1:
            raise RuntimeError("CUDA error: device is busy or unavailable")
        return 100, 200

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "mem_get_info", free_and_total)
    assert devices.free_memory(torch.device("cuda")) == [100, 0, 100]


def test_the_way_in_which_mps_runs_out_of_memory_is_known():
    with pytest.raises(MemoryError), libraries.running():
        raise RuntimeError("Invalid buffer size: 48.00 GiB")
