"""sysone's compact head. Attribute names are the checkpoint's.

Each question is a short sequence of its own: a type embedding, its option vectors, and a summary vector.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from clef_cli.forward.attention import Attention
from clef_cli.forward.inputs import (
    Floats,
    Inputs,
    Ints,
    ParallelMap,
    Tap,
    first_rows,
    run_in_sequence,
    split_rows,
    stack_spans,
    untapped,
)
from clef_cli.forward.layers import Feedforward, Linear, Norm, Tensors


@dataclass(frozen=True)
class CompactConfig:
    hidden_size: int
    head_dim: int
    head_layers: int

    @property
    def heads(self) -> int:
        """The most attention heads that divide `head_dim` and are each at least 64 wide; else one."""
        return max(heads for heads in range(1, max(1, self.head_dim // 64) + 1) if self.head_dim % heads == 0)


@dataclass(frozen=True)
class EncoderLayer:
    name: str
    norm1: Norm
    norm2: Norm
    self_attn: Attention
    feedforward: Feedforward

    @classmethod
    def load(cls, tensors: Tensors, name: str, heads: int) -> Self:
        return cls(
            name,
            Norm.load(tensors, f"{name}.norm1"),
            Norm.load(tensors, f"{name}.norm2"),
            Attention.load(tensors, f"{name}.self_attn", heads),
            Feedforward.load(tensors, f"{name}.linear1", f"{name}.linear2"),
        )

    def __call__(self, x: Floats, counts: Ints, tap: Tap) -> Floats:
        x = x + tap(f"{self.name}.self_attn", self.self_attn.among(self.norm1(x), counts))
        return tap(self.name, x + self.feedforward(self.norm2(x)))


class CompactHead:
    def __init__(self, config: CompactConfig, tensors: Tensors) -> None:
        self.config = config
        self.input_proj = Linear.load(tensors, "input_proj")
        self.type_embedding = tensors["type_embedding.weight"]
        self.input_norm = Norm.load(tensors, "input_norm")
        self.blocks = [
            EncoderLayer.load(tensors, f"blocks.layers.{i}", config.heads) for i in range(config.head_layers)
        ]
        self.final_norm = Norm.load(tensors, "final_norm")
        self.summary_proj = Linear.load(tensors, "summary_proj")
        self.option_proj = Linear.load(tensors, "option_proj")

    def __call__(
        self, batch: Sequence[Inputs], parallel_map: ParallelMap = run_in_sequence, tap: Tap = untapped
    ) -> Floats:
        lengths = np.array([len(record.hidden) for record in batch])
        hidden = np.empty((lengths.sum(), self.config.hidden_size), np.float32)
        for record, out in zip(batch, split_rows(hidden, lengths), strict=True):
            record.hidden.copy_to(out, 0)
        option_rows = stack_spans([record.option_spans for record in batch], lengths)[:, 0]
        summary_rows = stack_spans([record.question_spans for record in batch], lengths)[:, 0]

        # Where the type embeddings, options and summaries go in the stacked sequences x [Q + O + Q, W].
        counts = np.concatenate([record.option_counts for record in batch])
        question_of = np.repeat(np.arange(len(counts)), counts)
        types = first_rows(counts + 2)
        options = np.arange(len(question_of)) + 2 * question_of + 1
        summaries = types + counts + 1

        vectors = tap("input_proj", self.input_proj(hidden))
        x = np.empty((len(options) + 2 * len(counts), self.config.head_dim), np.float32)
        x[types] = self.type_embedding[np.concatenate([record.types for record in batch])]
        x[options], x[summaries] = vectors[option_rows], vectors[summary_rows]

        x = tap("input_norm", self.input_norm(x))
        for block in self.blocks:
            x = block(x, counts + 2, tap)
        x = tap("final_norm", self.final_norm(x))
        products = np.vecdot(self.summary_proj(x[summaries])[question_of], self.option_proj(x[options]))
        return tap("logits", products / math.sqrt(self.config.head_dim))
