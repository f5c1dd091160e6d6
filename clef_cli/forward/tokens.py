"""The joint head's one pass over the hidden states, which is most of its work.

With x = hidden_norm(h), the head needs memory_projection(x) for every token and the mean of x over a few
spans. Rewrite: both are linear in `h * scale`, with `scale` each row's 1 / deviation, so x is never formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from clef_cli.forward.inputs import Floats, Ints, ParallelMap, Rows, Tap, first_rows, untapped
from clef_cli.forward.layers import NORM_EPS, Linear, Norm, Tensors, centre, inverse_deviation

_BLOCK_TOKENS = 1280  # enough rows for a product at full rate, few enough to stay in cache


@dataclass(frozen=True)
class TokenEncoder:
    hidden_norm: Norm
    memory_projection: Linear  # with hidden_norm folded in

    @classmethod
    def load(cls, tensors: Tensors) -> Self:
        hidden_norm = Norm.load(tensors, "hidden_norm")
        folded = hidden_norm.fold_into(Linear.load(tensors, "memory_projection"))
        weight = _staggered(*folded.weight.T.shape).T  # this one weight is used enough to repay transposing
        weight[:] = folded.weight
        return cls(hidden_norm, Linear(weight, folded.bias))

    def __call__(
        self, states: Sequence[Rows], spans: Ints, parallel_map: ParallelMap, tap: Tap
    ) -> tuple[Floats, Floats, Floats]:
        """The stacked memory [T, W], the scale [T] that a norm of it would apply, and the mean of x over each span.

        The spans [N, 2] count rows of the records' stacked states. Their means are [N, H].
        """
        width, hidden_size = self.memory_projection.weight.shape
        lengths = np.array([len(rows) for rows in states])
        tokens = int(lengths.sum())
        memory, memory_scale = _staggered(tokens, width), np.empty(tokens, np.float32)

        def encode(start: int, end: int) -> tuple[Ints, Floats]:
            h = _stack(states, lengths, start, np.empty((end - start, hidden_size), np.float32))
            scale = _norm_scale(h)
            if tap is not untapped:
                tap("hidden_norm", self.hidden_norm.affine(centre(h) * scale[:, None]))
            block = np.matmul(h, self.memory_projection.weight.T, out=memory[start:end])
            block *= scale[:, None]
            block += self.memory_projection.bias
            memory_scale[start:end] = inverse_deviation(block - _row_means(block)[:, None])
            return _span_sums(h, scale, spans - start)

        sums = np.zeros((len(spans), hidden_size), np.float32)
        starts = range(0, tokens, _BLOCK_TOKENS)
        for touched, part in parallel_map(
            partial(encode, start, min(start + _BLOCK_TOKENS, tokens)) for start in starts
        ):
            sums[touched] += part
        means = centre(sums)
        means /= np.diff(spans).astype(np.float32)
        return tap("memory_projection", memory), memory_scale, self.hidden_norm.affine(means)


def _staggered(rows: int, width: int) -> Floats:
    """An empty array with a gap after each row, if rows a whole number of KB apart would compete for cache sets."""
    return np.empty((rows, width if width % 256 else width + 16), np.float32)[:, :width]


def _stack(states: Sequence[Rows], lengths: Ints, start: int, out: Floats) -> Floats:
    """Fill `out` with the records' stacked states from row `start` on."""
    firsts = first_rows(lengths) - start
    for record, begin, end in zip(*_overlaps(np.stack([firsts, firsts + lengths], 1), len(out)), strict=True):
        states[record].copy_to(out[begin:end], begin - int(firsts[record]))
    return out


def _span_sums(h: Floats, scale: Floats, spans: Ints) -> tuple[Ints, Floats]:
    """Which spans reach into this block, and the sum of `h * scale` over their rows in it."""
    touched, begins, ends = _overlaps(spans, len(h))
    sums = np.empty((len(touched), h.shape[1]), np.float32)
    for out, begin, end in zip(sums, begins, ends, strict=True):
        np.dot(scale[begin:end], h[begin:end], out=out)
    return np.array(touched, np.int64), sums


def _overlaps(spans: Ints, size: int) -> tuple[list[int], list[int], list[int]]:
    """The spans that overlap [0, size), and where each begins and ends inside it."""
    begins, ends = spans.clip(0, size).T
    inside = np.flatnonzero(begins < ends)
    return inside.tolist(), begins[inside].tolist(), ends[inside].tolist()


def _row_means(x: Floats) -> Floats:
    return x @ np.full(x.shape[1], 1 / x.shape[1], np.float32)  # several times as fast as x.mean(1)


@np.errstate(over="ignore", invalid="ignore")
def _norm_scale(h: Floats) -> Floats:
    """Each row's 1 / deviation, without centring h.

    That is safe while a row's mean is below its deviation; in real states it is about a tenth. In other rows
    both E[h^2] - E[h]^2 and the folded projection would cancel, so those are standardised in place, in float64.
    """
    mean = _row_means(h)
    variance = np.vecdot(h, h) / h.shape[1] - mean * mean
    scale: Floats = 1 / np.sqrt(variance + NORM_EPS)
    fragile = ~((mean * mean <= variance) & np.isfinite(variance))
    if fragile.any():
        rows = h[fragile].astype(np.float64)
        rows -= rows.mean(-1, keepdims=True)
        h[fragile] = rows * inverse_deviation(rows)[:, None]
        scale[fragile] = 1
    return scale
