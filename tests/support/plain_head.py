"""The joint head as it is defined, one record at a time in float64: the oracle where torch is not installed."""

import json
import math

import numpy as np

from tests.support.workloads import load_tensors

erf = np.vectorize(math.erf)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def cosine(a, b, least):
    return (
        (a * b).sum(-1) / np.maximum(np.linalg.norm(a, axis=-1), least) / np.maximum(np.linalg.norm(b, axis=-1), least)
    )


class PlainHead:
    def __init__(self, folder):
        self.config = json.loads((folder / "joint_head_config.json").read_text())
        self.w = {name: t.astype(np.float64) for name, t in load_tensors(folder / "joint_head.safetensors").items()}
        self.table = load_tensors(folder / "model-00001-of-00001.safetensors")["lm_head.weight"].astype(np.float64)

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def norm(self, name, x):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def feedforward(self, up, down, x):
        x = self.linear(up, x)
        return self.linear(down, x * (1 + erf(x / math.sqrt(2))) / 2)

    def attention(self, name, x, memory):
        parts = zip(
            (x, memory, memory), *(np.split(self.w[f"{name}.in_proj_{p}"], 3) for p in ("weight", "bias")), strict=True
        )
        q, k, v = ((rows @ w.T + b).reshape(len(rows), self.config["heads"], -1).swapaxes(0, 1) for rows, w, b in parts)
        mixed = softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v
        return self.linear(f"{name}.out_proj", mixed.swapaxes(0, 1).reshape(x.shape))

    def lexical(self, record):
        spans = [span for question in record["questions"] for span in question["option_spans"]]
        return np.array([self.table[record["input_ids"][start:end]].mean(0) for start, end in spans])

    def __call__(self, record, hidden, lexical=None):
        questions, x = record["questions"], self.norm("hidden_norm", hidden.astype(np.float64))
        memory, g = self.linear("memory_projection", x), x[-1]
        q = np.array([x[slice(*question["question_span"])].mean(0) for question in questions])
        c = np.array([x[slice(*span)].mean(0) for question in questions for span in question["option_spans"]])
        of = np.array([i for i, question in enumerate(questions) for _ in question["option_spans"]])
        lexical = self.lexical(record) if lexical is None else lexical

        r = self.linear("option_context_projection", c) + self.linear("option_lexical_projection", lexical)
        r += self.linear("option_question_projection", q)[of]
        for at in (f"evidence_layers.{i}." for i in range(self.config["routing_layers"])):
            r += self.attention(
                at + "attention", self.norm(at + "query_norm", r), self.norm(at + "memory_norm", memory)
            )
            r += self.feedforward(at + "feedforward.0", at + "feedforward.3", self.norm(at + "feedforward_norm", r))

        f = self.linear("question_projection", q)
        summaries = [softmax(r[of == i] @ b / math.sqrt(len(b))) @ r[of == i] for i, b in enumerate(f)]
        f += self.norm("option_summary_norm", np.array(summaries)) + self.linear("global_projection", g)
        f += self.w["type_embedding.weight"][[question["question_type"] for question in questions]]
        for at in (f"layers.{i}." for i in range(self.config["layers"])):
            f += self.attention(at + "self_attn", *[self.norm(at + "norm1", f)] * 2)
            f += self.attention(at + "multihead_attn", self.norm(at + "norm2", f), memory)
            f += self.feedforward(at + "linear1", at + "linear2", self.norm(at + "norm3", f))

        f, o = self.norm("field_norm", f)[of], self.norm("option_norm", r)
        prior_scale, joint_scale = (min(np.exp(self.w[f"{part}_logit_scale"]), 100) for part in ("prior", "joint"))
        residual = self.feedforward("residual_scorer.0", "residual_scorer.3", np.hstack([f, o, f * o, abs(f - o)]))
        joint = joint_scale * cosine(f, o, 1e-8) + residual[:, 0]
        logits = prior_scale * cosine(lexical, (q + g)[of], 1e-12) + joint / (1 + np.exp(-self.w["residual_gate"]))
        return {question["question_id"]: logits[of == i] for i, question in enumerate(questions)}
