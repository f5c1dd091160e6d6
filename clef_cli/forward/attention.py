"""PyTorch's multi-head attention, without masks, over the stacked rows of a batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from clef_cli.forward.inputs import Floats, Ints, ParallelMap, first_rows, split_rows
from clef_cli.forward.layers import Linear, Norm, Tensors, inner
from clef_cli.forward.memory import Memory

_BLOCK_SCORES = 1 << 21  # scores held at once: 8 MB, whatever the record's length
_BLOCK_TOKENS = range(64, 2048)


@dataclass(frozen=True)
class Attention:
    """The key's bias is dropped, as it adds the same to all of a query's scores. The value's bias is added
    after mixing, as the weights sum to 1."""

    heads: int
    query: Linear
    key: Linear
    value: Linear
    out_proj: Linear

    @classmethod
    def load(cls, tensors: Tensors, name: str, heads: int) -> Self:
        weights, biases = (np.split(tensors[f"{name}.in_proj_{part}"], 3) for part in ("weight", "bias"))
        query, key, value = map(Linear, weights, biases)
        return cls(heads, query, key, value, Linear.load(tensors, f"{name}.out_proj"))

    def after(self, memory_norm: Norm) -> Self:
        """This attention with `memory_norm` folded in. Each `Memory` must then carry the norm's scale."""
        return replace(self, key=memory_norm.fold_into(self.key), value=memory_norm.fold_into(self.value))

    def among(self, x: Floats, counts: Ints) -> Floats:
        """Self-attention within each sequence of `counts` rows of x [N, W]. Sequences of one length go together."""
        q, (k, v) = self._queries(x), self._keys_and_values(x)
        mixed = np.empty_like(q)
        for length in set(counts.tolist()):
            rows = first_rows(counts)[counts == length, None] + np.arange(length)  # [sequences, length]
            parts = (rows[:, block] for block in _token_blocks(length, rows.size * self.heads))
            mixed[rows] = _attend_by_head(q[rows], (_Tokens(k[part], v[part]) for part in parts))
        return self._output(mixed)

    def over(self, x: Floats, counts: Ints, memories: Sequence[Memory], parallel_map: ParallelMap) -> Floats:
        """Cross-attention from each record's `counts` rows of x [N, W] to that record's memory."""
        q = self._queries(x)
        mixed = np.empty_like(q)
        records, tokens = np.array([memory.rows.shape[:2] for memory in memories]).T
        counts = np.add.reduceat(counts, first_rows(records))  # now by memory
        move = moving_is_cheaper(counts // records, tokens, x.shape[1], self.heads)
        for route, chosen in ((self._move_queries, move), (self._project_tokens, ~move)):
            if chosen.any():
                rows = np.repeat(chosen, counts)
                mixed[rows] = route(q[rows], counts[chosen], list(compress(memories, chosen)), parallel_map)
        return self._output(mixed)

    def _project_tokens(self, q: Floats, counts: Ints, memories: Sequence[Memory], parallel_map: ParallelMap) -> Floats:
        """As written: every token becomes a key and a value. [N, A, D] to [N, A, D]."""

        def attend(queries: Floats, memory: Memory) -> Floats:
            parts = _parts(memory, len(queries) * self.heads)
            blocks = (_Tokens(*self._keys_and_values(rows), scale, present) for rows, scale, present in parts)
            return _attend_by_head(queries.reshape(len(memory.rows), -1, *q.shape[1:]), blocks).reshape(queries.shape)

        by_memory = zip(split_rows(q, counts), memories, strict=True)
        return np.concatenate(parallel_map(partial(attend, *pair) for pair in by_memory))

    def _move_queries(self, q: Floats, counts: Ints, memories: Sequence[Memory], parallel_map: ParallelMap) -> Floats:
        """Rewrite: move both projections to the queries, which then attend to the memory itself.

        q . (K m) = (K^T q) . m     and     sum_t p_t (V m_t) = V (sum_t p_t m_t)
        """

        def attend_in_place(queries: Floats, memory: Memory) -> None:
            blocks = (_Tokens(rows, rows, scale, present) for rows, scale, present in _parts(memory, len(queries)))
            by_record = queries.reshape(len(memory.rows), -1, width)
            by_record[:] = _attend(by_record, blocks)

        width = q[0].size
        key, value = (layer.weight.reshape(self.heads, -1, width) for layer in (self.key, self.value))  # [A, D, W]
        moved = np.empty((len(q), self.heads, width), np.float32)
        np.matmul(q.swapaxes(0, 1), key, out=moved.swapaxes(0, 1))
        by_memory = zip(split_rows(moved.reshape(-1, width), counts * self.heads), memories, strict=True)
        parallel_map(partial(attend_in_place, *pair) for pair in by_memory)
        return (moved.swapaxes(0, 1) @ value.mT).swapaxes(0, 1)

    def _queries(self, x: Floats) -> Floats:
        q = self.query(x).reshape(len(x), self.heads, -1)
        q *= q.shape[-1] ** -0.5
        return q

    def _keys_and_values(self, x: Floats) -> tuple[Floats, Floats]:
        """[..., W] to two of [..., A, D]."""
        rows, shape = x.reshape(-1, x.shape[-1]), (*x.shape[:-1], self.heads, -1)
        k, v = (Linear(layer.weight)(rows).reshape(shape) for layer in (self.key, self.value))
        return k, v

    def _output(self, mixed: Floats) -> Floats:
        rows = mixed.reshape(len(mixed), -1)
        if self.value.bias is not None:
            rows += self.value.bias
        return self.out_proj(rows)


def moving_is_cheaper(queries: Ints, tokens: Ints, width: int, heads: int) -> np.typing.NDArray[np.bool]:
    """Compares the two routes' multiply-adds, each divided by 2 W. In the releases they meet near 68 queries."""
    return queries * (width + heads * tokens) < tokens * (width + queries)


class _Tokens(NamedTuple):
    """A block of the tokens that are attended to. `scale` and `present` are as in `Memory`."""

    keys: Floats
    values: Floats
    scale: Floats | None = None
    present: Floats | None = None


class _Softmax(NamedTuple):
    """A softmax-weighted sum over some of the tokens, not yet divided by its total weight."""

    top: Floats  # the largest score, which the weights are relative to
    total: Floats
    mixed: Floats

    def merge(self, other: "_Softmax") -> "_Softmax":
        top = np.maximum(self.top, other.top)
        a: Floats = np.exp(self.top - top)
        b: Floats = np.exp(other.top - top)
        return _Softmax(top, a * self.total + b * other.total, a * self.mixed + b * other.mixed)


def _attend(queries: Floats, blocks: Iterable[_Tokens]) -> Floats:
    """softmax(queries keys^T) values, a block of tokens at a time. [..., N, D] and [..., T, D] to [..., N, D]."""

    def weigh(keys: Floats, values: Floats, scale: Floats | None, present: Floats | None) -> _Softmax:
        scores = inner(queries, keys)
        if scale is not None:
            scores *= scale
        top = scores.max(-1, keepdims=True)
        scores -= top
        weights = np.exp(scores, out=scores)
        if present is not None:
            weights *= present
        total = weights.sum(-1, keepdims=True)
        if scale is not None:
            weights *= scale
        return _Softmax(top, total, weights @ values)

    _, total, mixed = reduce(_Softmax.merge, (weigh(*block) for block in blocks))
    mixed /= total
    return mixed


def _attend_by_head(queries: Floats, blocks: Iterable[_Tokens]) -> Floats:
    """`_attend` for each attention head. [B, N, A, D] and [B, T, A, D] to [B, N, A, D]."""

    def by_head(block: _Tokens) -> _Tokens:
        scale, present = (None if x is None else x[:, None] for x in (block.scale, block.present))
        return _Tokens(block.keys.swapaxes(1, 2), block.values.swapaxes(1, 2), scale, present)

    return _attend(queries.swapaxes(1, 2), map(by_head, blocks)).swapaxes(1, 2)


def _parts(memory: Memory, queries: int) -> Iterator[Memory]:
    return map(memory.part, _token_blocks(memory.rows.shape[1], queries))


def _token_blocks(tokens: int, queries: int) -> list[slice]:
    size = min(max(_BLOCK_SCORES // queries, _BLOCK_TOKENS.start), _BLOCK_TOKENS.stop)
    return [slice(start, start + size) for start in range(0, tokens, size)]
