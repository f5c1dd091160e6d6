"""Writing a head as GGUF with the gguf package. Names are mapped here apart from clef's, so each checks the other."""

import re

import gguf
import numpy as np

TYPES = gguf.GGMLQuantizationType
SCALARS = ("prior_logit_scale", "joint_logit_scale", "residual_gate")

_RENAMES = [
    (r"^(\w+)_projection", r"decision.proj_\1"),
    (r"^(hidden|option_summary|field|option)_norm", r"decision.\g<0>"),
    (r"^residual_scorer\.0", "decision.scorer"),
    (r"^residual_scorer\.3", "decision.scorer_out"),
    (r"^type_embedding", "token_types"),
    (r"\.(attention|multihead_attn)\.", ".cross_attn."),
    (r"\.self_attn\.", ".attn."),
    (r"\.out_proj", "_o"),
    (r"query_norm|norm2", "cross_attn_norm"),
    (r"memory_norm", "cross_attn_norm_kv"),
    (r"norm1", "attn_norm"),
    (r"feedforward_norm|norm3", "ffn_norm"),
    (r"feedforward\.0|linear1", "ffn_up"),
    (r"feedforward\.3|linear2", "ffn_down"),
    (r"^evidence_layers", "dec.blk"),
]


def llama_cpp_layout(head, config):
    """The metadata and the tensors."""
    prior, joint, gate = (float(head[name]) for name in SCALARS)
    scales = [min(np.exp(prior), 100), min(np.exp(joint), 100), 1 / (1 + np.exp(-gate))]
    tensors = {"decision.scales": np.array(scales, np.float32)}
    for name, values in head.items():
        if name in SCALARS:
            continue
        name = re.sub(r"^layers\.(\d+)", lambda match: f"dec.blk.{int(match[1]) + config['routing_layers']}", name)
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if ".in_proj_" in name:
            parts = zip("qkv", np.split(values, 3), strict=True)
            tensors |= {name.replace(".in_proj_", f"_{letter}."): part for letter, part in parts}
        else:
            tensors[name] = values
    metadata = {
        "general.architecture": "clef",
        "clef.decision.type": "clef",
        "clef.decision.routing_block_count": config["routing_layers"],
        "clef.decision.block_count": config["layers"],
        "clef.decision.head_count": config["heads"],
        "clef.attention.layer_norm_epsilon": 1e-5,
    }
    return metadata, tensors


def ollama_layout(head, config):
    metadata = {f"qwen35.decision.{key}": value for key, value in (config | {"type": "clef"}).items()}
    tensors = {f"clef.{name}": np.atleast_1d(values) for name, values in head.items()}
    return {"general.architecture": "qwen35"} | metadata, tensors


def quantised(values, ggml_type):
    return gguf.quantize(values, ggml_type), ggml_type


def write_gguf(path, metadata, tensors, **options):
    """A tensor is an array, or a pair of bytes and their type. `options` are GGUFWriter's."""
    writer = gguf.GGUFWriter(path, metadata["general.architecture"], **options)
    for key, value in metadata.items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        data, ggml_type = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=ggml_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
