"""Tiny random backbones in each release's layout, and Cloudflare's own model over them as the oracle.

As a script it is the benchmark's peer: python -m tests.support.backbones MODEL REQUESTS
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from tests.support.peers import read, release_module

SHIPPED = Path(__file__).parents[1] / "golden/shipped"
RELEASE = SHIPPED / "release"
_SMALL = {"hidden_size": 256, "vocab_size": 512, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
_EXPERTS = {"num_hidden_layers": 2, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_ROPE = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 256}


def omni():
    text = _SMALL | _EXPERTS | {"intermediate_size": 16, "rope_parameters": _ROPE, "initializer_range": 0.06}
    audio = {"encoder_layers": 1, "d_model": 8, "encoder_attention_heads": 2, "encoder_ffn_dim": 8, "output_dim": 256}
    thinker = {
        "text_config": text,
        "vision_config": _VISION | {"deepstack_visual_indexes": [0], "num_position_embeddings": 4},
        "audio_config": audio | {"downsample_hidden_size": 4},
    }
    config = transformers.Qwen3OmniMoeConfig(thinker_config=thinker, enable_audio_output=False)
    return transformers.Qwen3OmniMoeForConditionalGeneration(config)


def qwen4():
    text = _SMALL | _EXPERTS | {"rope_parameters": _ROPE, "initializer_range": 0.06, "eos_token_id": 1}
    text |= {"layer_types": ["linear_attention", "indexed_attention"], "shared_expert_intermediate_size": 16}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 16}
    text |= {"linear_value_head_dim": 16, "hc_lowrank": 8, "indexer_head_dim": 32}
    text |= {"ple_layer_ids": [1], "ple_embed_dim": 32, "ngram_vocab_size_base": 50, "split_ngram_parts": 2}
    config = transformers.Qwen4MoeConfig(text_config=text, vision_config=_VISION | {"num_position_embeddings": 4})
    return transformers.Qwen4MoeForConditionalGeneration(config)


def write_release(folder, backbone):
    """`backbone` in bfloat16 and in shards, with the golden release's head and tokenizer."""
    backbone.to(torch.bfloat16).save_pretrained(folder, max_shard_size="400KB")
    for name in ("joint_head.safetensors", "joint_head_config.json", "tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((RELEASE / name).read_bytes())
    return folder


def load_backbone(folder, dtype=torch.float32):
    [name] = json.loads((folder / "config.json").read_text())["architectures"]
    return getattr(transformers, name).from_pretrained(folder, dtype=dtype, use_kernels=False)


def file_tokenizer(folder):
    """tokenizer.json as it is written, called as the release calls a tokenizer."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text, **options: SimpleNamespace(input_ids=tokenizer.encode(text, **options).ids)


@torch.inference_mode()
def release_logits(backbone, folder, requests, max_length=16_384):
    """For each request, a list of logits by question id, from Cloudflare's loop over `backbone`."""
    release, tokenizer = release_module(), file_tokenizer(folder)
    head = release.JointSchemaHead(**json.loads((folder / "joint_head_config.json").read_text()))
    head.load_state_dict(load_file(folder / "joint_head.safetensors"))
    model = release.ClefModel(getattr(backbone, "thinker", backbone), head.to(backbone.dtype)).eval()
    for request in requests:
        record = release.encode_record(tokenizer, request, max_length)
        [logits] = model(release.collate_records([record], 0, torch.device("cpu")))
        yield {q.question_id: values.tolist() for q, values in zip(record.questions, logits, strict=True)}


def main(model, requests):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for logits in release_logits(load_backbone(Path(model), torch.bfloat16), Path(model), read(requests)):
        print(json.dumps(logits))


if __name__ == "__main__":
    main(*sys.argv[1:])
