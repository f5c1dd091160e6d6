"""Cloudflare's head on ONNX Runtime in float32, a record at a time: a peer for the benchmarks.

python -m tests.support.onnx_peer export MODEL head.onnx
python -m tests.support.onnx_peer run MODEL head.onnx RECORDS

Spans become pooling matrices, so one graph serves every record. Running imports no torch.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np

from tests.support.workloads import from_bfloat16

AXES = {"hidden": "T", "question_pool": "QT", "option_pool": "OT", "lexical": "O", "owner": "OQ", "types": "Q"}


def export(model, graph):
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    from tests.support.peers import release_module

    config = json.loads((model / "joint_head_config.json").read_text())
    head, width, heads = release_module().JointSchemaHead(**config), config["width"], config["heads"]
    head.load_state_dict(load_file(model / "joint_head.safetensors"))

    def attend(layer, x, memory):
        parts = zip((x, memory, memory), layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True)
        q, k, v = (functional.linear(*part).reshape(-1, heads, width // heads).transpose(0, 1) for part in parts)
        weights = (q * (width // heads) ** -0.5 @ k.transpose(1, 2)).softmax(-1)
        return layer.out_proj((weights @ v).transpose(0, 1).reshape(-1, width))

    def scaled_cosine(scale, a, b):
        return scale.clamp(max=math.log(100)).exp() * (
            functional.normalize(a, dim=-1) * functional.normalize(b, dim=-1)
        ).sum(-1)

    def forward(hidden, question_pool, option_pool, lexical, owner, types):
        x = head.hidden_norm(hidden)
        memory, g, q = head.memory_projection(x), x[-1:], question_pool @ x
        r = head.option_context_projection(option_pool @ x) + head.option_lexical_projection(lexical)
        r = r + owner @ head.option_question_projection(q)
        for layer in head.evidence_layers:
            r = r + attend(layer.attention, layer.query_norm(r), layer.memory_norm(memory))
            r = r + layer.feedforward(layer.feedforward_norm(r))
        f = head.question_projection(q)
        summary = (f @ r.T / math.sqrt(width) + (owner.T - 1) * 1e9).softmax(-1) @ r
        f = f + head.option_summary_norm(summary) + head.global_projection(g) + head.type_embedding(types)
        for layer in head.layers:
            normed = layer.norm1(f)
            f = f + attend(layer.self_attn, normed, normed)
            f = f + attend(layer.multihead_attn, layer.norm2(f), memory)
            f = f + layer.linear2(functional.gelu(layer.linear1(layer.norm3(f))))
        f, o = owner @ head.field_norm(f), head.option_norm(r)
        residual = head.residual_scorer(torch.cat([f, o, f * o, (f - o).abs()], -1))[:, 0]
        joint = scaled_cosine(head.joint_logit_scale, f, o) + residual
        return scaled_cosine(head.prior_logit_scale, lexical, owner @ (q + g)) + head.residual_gate.sigmoid() * joint

    head.forward, size = forward, config["hidden_size"]
    example = *(torch.rand(shape) for shape in ((50, size), (3, 50), (7, 50), (7, size), (7, 3))), torch.arange(3)
    axes = {name: dict(enumerate(letters)) for name, letters in AXES.items()}
    torch.onnx.export(
        head.eval(), example, graph, dynamo=False, input_names=[*AXES], dynamic_axes=axes, opset_version=20
    )


def pooling(spans, tokens):
    matrix = np.zeros((len(spans), tokens), np.float32)
    for row, (start, end) in zip(matrix, spans, strict=True):
        row[start:end] = 1 / (end - start)
    return matrix


def load_states(path):
    array = np.load(path, mmap_mode="r")
    array = array if isinstance(array, np.ndarray) else array["hidden"]
    return from_bfloat16(array.view(np.uint16)) if array.dtype == "V2" else np.asarray(array, np.float32)


def run(model, graph, records):
    import onnxruntime

    session, shard = onnxruntime.InferenceSession(graph), model / "model-00001-of-00001.safetensors"
    table = np.memmap(shard, np.uint16, "r", 8 + int(np.fromfile(shard, "<u8", 1)[0]))
    for row in map(json.loads, records.open()):
        hidden = load_states(records.parent / row["hidden"])
        questions, ids, rows = row["questions"], np.array(row["input_ids"]), table.reshape(-1, hidden.shape[1])
        spans, counts = [s for q in questions for s in q["option_spans"]], [len(q["option_spans"]) for q in questions]
        inputs = (
            hidden,
            pooling([q["question_span"] for q in questions], len(hidden)),
            pooling(spans, len(hidden)),
            np.stack([from_bfloat16(rows[ids[a:b]]).mean(0) for a, b in spans]),
            np.eye(len(questions), dtype=np.float32).repeat(counts, 0),
            np.array([q["question_type"] for q in questions]),
        )
        logits = np.split(session.run(None, dict(zip(AXES, inputs, strict=True)))[0], np.cumsum(counts)[:-1])
        print(json.dumps({q["question_id"]: z.tolist() for q, z in zip(questions, logits, strict=True)}))


if __name__ == "__main__":
    {"export": export, "run": run}[sys.argv[1]](*map(Path, sys.argv[2:]))
