"""A sysone config doesn't give the number of attention heads, and no tensor's shape shows it."""

import numpy as np
import pytest

import clef_cli
from tests.support.plain_head import PlainHead
from tests.support.running import assert_logits
from tests.support.shipped_models import write_json
from tests.support.workloads import save_tensors

HIDDEN_SIZE, BLOCK = 8, "blocks.layers.0."


class PlainCompactHead(PlainHead):
    """A random head of one block, computed as it is defined."""

    def __init__(self, width, heads, rng):
        linears = {"input_proj": (width, HIDDEN_SIZE), BLOCK + "linear1": (4 * width, width)}
        linears |= {BLOCK + "linear2": (width, 4 * width), BLOCK + "self_attn.in_proj": (3 * width, width)}
        linears |= dict.fromkeys(("summary_proj", "option_proj", BLOCK + "self_attn.out_proj"), (width, width))
        self.config, self.w = {"heads": heads}, {"type_embedding.weight": rng.standard_normal((3, width))}
        for name, shape in linears.items():
            prefix = name + ("_" if name.endswith("in_proj") else ".")
            self.w[prefix + "weight"] = rng.standard_normal(shape) / shape[1] ** 0.5
            self.w[prefix + "bias"] = 0.1 * rng.standard_normal(shape[0])
        for name in ("input_norm", "final_norm", BLOCK + "norm1", BLOCK + "norm2"):
            self.w[f"{name}.weight"], self.w[f"{name}.bias"] = 0.2 * rng.standard_normal((2, width)) + [[1], [0]]

    def __call__(self, vectors):
        """The logits of a choice, from its options' vectors and then its summary's."""
        x = self.norm("input_norm", np.vstack([self.w["type_embedding.weight"][0], self.linear("input_proj", vectors)]))
        x += self.attention(BLOCK + "self_attn", *[self.norm(BLOCK + "norm1", x)] * 2)
        x += self.feedforward(BLOCK + "linear1", BLOCK + "linear2", self.norm(BLOCK + "norm2", x))
        x = self.norm("final_norm", x)
        return self.linear("option_proj", x[1:-1]) @ self.linear("summary_proj", x[-1]) / x.shape[1] ** 0.5


@pytest.mark.parametrize(("width", "heads"), [(96, 1), (126, 1), (128, 2), (192, 3), (200, 2), (259, 1)])
def test_the_number_of_attention_heads_is_sysones(tmp_path, width, heads):
    rng = np.random.default_rng(width)
    plain, vectors = PlainCompactHead(width, heads, rng), rng.standard_normal((4, HIDDEN_SIZE), np.float32)
    save_tensors(tmp_path / "head.safetensors", plain.w)
    sizes = {"params": {"head_layers": 1}, "fitted": {"hidden_size": HIDDEN_SIZE, "head_dim": width}}
    write_json(tmp_path / "config.json", {"format": "sysone", "type_names": ["choice", "score", "noul"]} | sizes)
    spans = {"question_span": [3, 4], "option_spans": [[0, 1], [1, 2], [2, 3]], "option_ids": ["a", "b", "c"]}
    record = {"id": 1, "hidden": vectors, "questions": [{"question_id": "q", "question_type": "choice"} | spans]}
    assert_logits(clef_cli.score([record], tmp_path), [{"q": plain(vectors)}])
