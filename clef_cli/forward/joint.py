"""Clef's joint schema head. Attribute names are the checkpoint's."""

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
    stack_spans,
    untapped,
)
from clef_cli.forward.layers import Feedforward, Linear, Norm, Tensors, cosine, gelu
from clef_cli.forward.memory import Memory, split_memory
from clef_cli.forward.tokens import TokenEncoder

SCALARS = ("prior_logit_scale", "joint_logit_scale", "residual_gate")


@dataclass(frozen=True)
class JointConfig:
    hidden_size: int
    width: int
    routing_layers: int
    layers: int
    heads: int
    feedforward: int


@dataclass(frozen=True)
class EvidenceLayer:
    """Options read the normalised memory. They don't attend to each other."""

    name: str
    query_norm: Norm
    attention: Attention  # with memory_norm folded in
    feedforward_norm: Norm
    feedforward: Feedforward

    @classmethod
    def load(cls, tensors: Tensors, name: str, heads: int) -> Self:
        return cls(
            name,
            Norm.load(tensors, f"{name}.query_norm"),
            Attention.load(tensors, f"{name}.attention", heads).after(Norm.load(tensors, f"{name}.memory_norm")),
            Norm.load(tensors, f"{name}.feedforward_norm"),
            Feedforward.load(tensors, f"{name}.feedforward.0", f"{name}.feedforward.3"),
        )

    def __call__(
        self, r: Floats, counts: Ints, memories: Sequence[Memory], parallel_map: ParallelMap, tap: Tap
    ) -> Floats:
        r = r + tap(f"{self.name}.attention", self.attention.over(self.query_norm(r), counts, memories, parallel_map))
        return tap(self.name, r + self.feedforward(self.feedforward_norm(r)))


@dataclass(frozen=True)
class FieldLayer:
    """A record's questions read each other, then the memory as it is."""

    name: str
    norm1: Norm
    norm2: Norm
    norm3: Norm
    self_attn: Attention
    multihead_attn: Attention
    feedforward: Feedforward

    @classmethod
    def load(cls, tensors: Tensors, name: str, heads: int) -> Self:
        return cls(
            name,
            Norm.load(tensors, f"{name}.norm1"),
            Norm.load(tensors, f"{name}.norm2"),
            Norm.load(tensors, f"{name}.norm3"),
            Attention.load(tensors, f"{name}.self_attn", heads),
            Attention.load(tensors, f"{name}.multihead_attn", heads),
            Feedforward.load(tensors, f"{name}.linear1", f"{name}.linear2"),
        )

    def __call__(
        self, f: Floats, counts: Ints, memories: Sequence[Memory], parallel_map: ParallelMap, tap: Tap
    ) -> Floats:
        f = f + tap(f"{self.name}.self_attn", self.self_attn.among(self.norm1(f), counts))
        f = f + tap(
            f"{self.name}.multihead_attn", self.multihead_attn.over(self.norm2(f), counts, memories, parallel_map)
        )
        return tap(self.name, f + self.feedforward(self.norm3(f)))


class JointHead:
    def __init__(self, config: JointConfig, tensors: Tensors) -> None:
        self.encode_tokens = TokenEncoder.load(tensors)
        self.question_projection = Linear.load(tensors, "question_projection")
        self.global_projection = Linear.load(tensors, "global_projection")
        self.option_question_projection = Linear.load(tensors, "option_question_projection")
        self.option_context_projection = Linear.load(tensors, "option_context_projection")
        self.option_lexical_projection = Linear.load(tensors, "option_lexical_projection")
        self.type_embedding = tensors["type_embedding.weight"]
        self.evidence_layers = [
            EvidenceLayer.load(tensors, f"evidence_layers.{i}", config.heads) for i in range(config.routing_layers)
        ]
        self.layers = [FieldLayer.load(tensors, f"layers.{i}", config.heads) for i in range(config.layers)]
        self.option_summary_norm = Norm.load(tensors, "option_summary_norm")
        self.field_norm = Norm.load(tensors, "field_norm")
        self.option_norm = Norm.load(tensors, "option_norm")
        self.residual_scorer = Feedforward.load(tensors, "residual_scorer.0", "residual_scorer.3")
        self.prior_scale, self.joint_scale, self.gate = effective_scalars(tensors).values()

    def __call__(
        self, batch: Sequence[Inputs], parallel_map: ParallelMap = run_in_sequence, tap: Tap = untapped
    ) -> Floats:
        shapes = [(len(record.question_spans), len(record.option_spans)) for record in batch]
        record_questions, record_options = np.array(shapes).T  # [B]
        record_tokens = np.array([len(record.hidden) for record in batch])  # [B]
        question_options = np.concatenate([record.option_counts for record in batch])  # [Q]
        record_of = np.repeat(np.arange(len(batch)), record_questions)  # [Q]
        question_of = np.repeat(np.arange(len(question_options)), question_options)  # [O]

        # Pool: the last token g [B, H], the questions q [Q, H] and the options' contexts c [O, H].
        memory, scale, means = self.encode_tokens(
            [record.hidden for record in batch], _stacked_spans(batch), parallel_map, tap
        )
        memories = list(split_memory(memory, scale, record_tokens, shapes))
        g, q, c = np.split(means, [len(batch), len(batch) + len(question_options)])
        q, c = tap("question_means", q), tap("option_means", c)
        distinct_lexical, lexical_of = _distinct_lexical(batch)
        lexical = tap("lexical", distinct_lexical[lexical_of])

        # Options r [O, W] gather evidence from the tokens.
        r = self.option_context_projection(c)
        r += self.option_lexical_projection(distinct_lexical)[lexical_of]
        r += self.option_question_projection(q)[question_of]
        tap("options", r)
        for evidence_layer in self.evidence_layers:
            r = evidence_layer(r, record_options, memories, parallel_map, tap)

        # Fields f [Q, W] start from a summary of their options.
        f = self.question_projection(q)
        f += self.option_summary_norm(_summarise(r, f[question_of], question_options))
        f += self.global_projection(g)[record_of]
        f += self.type_embedding[np.concatenate([record.types for record in batch])]
        tap("fields", f)
        unnormalised = [memory._replace(scale=None) for memory in memories]
        for layer in self.layers:
            f = layer(f, record_questions, unnormalised, parallel_map, tap)

        f, o = tap("field_norm", self.field_norm(f)), tap("option_norm", self.option_norm(r))
        prior = self.prior_scale * cosine(lexical, (q + g[record_of])[question_of], 1e-12)
        tap("prior", prior.astype(np.float32))
        joint = self.joint_scale * cosine(f[question_of], o, 1e-8) + self._residual(f, o, question_of)
        return tap("logits", (prior + self.gate * joint).astype(np.float32))

    def _residual(self, f: Floats, o: Floats, question_of: Ints) -> Floats:
        """residual_scorer([f, o, f * o, |f - o|]). Rewrite: f's block of the first layer runs once per question."""
        first, width, each = self.residual_scorer.up, f.shape[1], f[question_of]
        hidden = Linear(first.weight[:, width:])(np.hstack([o, each * o, abs(each - o)]))
        hidden += Linear(first.weight[:, :width], first.bias)(f)[question_of]
        return self.residual_scorer.down(gelu(hidden))[:, 0]


def effective_scalars(tensors: Tensors) -> dict[str, float]:
    """The head's three scalars as the logits use them: two scales of at most 100, and a sigmoid gate."""
    prior, joint, gate = (tensors[name].item() for name in SCALARS)
    return {
        "prior_scale": math.exp(min(prior, math.log(100))),
        "joint_scale": math.exp(min(joint, math.log(100))),
        "gate": (1 + math.tanh(gate / 2)) / 2,
    }


def _stacked_spans(batch: Sequence[Inputs]) -> Ints:
    """The spans [B + Q + O, 2] of last tokens, questions and options, as rows of the stacked states."""
    lengths = np.array([len(record.hidden) for record in batch])
    questions = stack_spans([record.question_spans for record in batch], lengths)
    options = stack_spans([record.option_spans for record in batch], lengths)
    return np.concatenate([np.cumsum(lengths)[:, None] + [-1, 0], questions, options])


def _distinct_lexical(batch: Sequence[Inputs]) -> tuple[Floats, Ints]:
    """Rewrite: records of one schema share one lexical array, so it is projected once.

    Returns the distinct arrays stacked [N, H], and each option's row among them [O].
    """
    distinct = {id(record.lexical): record.lexical for record in batch}
    first = dict(zip(distinct, first_rows(np.array([len(rows) for rows in distinct.values()])), strict=True))
    rows = [first[id(record.lexical)] + np.arange(len(record.lexical)) for record in batch]
    return np.concatenate(list(distinct.values())), np.concatenate(rows)


def _summarise(r: Floats, fields: Floats, counts: Ints) -> Floats:
    """Each question's mean [Q, W] of its options r [O, W], weighted by softmax(r . field / sqrt(W))."""
    starts = first_rows(counts)
    scores = np.vecdot(r, fields) / math.sqrt(r.shape[1])
    weights = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(counts))
    weights /= np.add.reduceat(weights, starts).repeat(counts)
    summaries: Floats = np.add.reduceat(weights[:, None] * r, starts)
    return summaries
