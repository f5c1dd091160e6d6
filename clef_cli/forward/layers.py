"""The row-wise layers. Each maps [N, in] to [N, out], so it runs once on the rows of a whole batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clef_cli.forward.inputs import Floats

Tensors = Mapping[str, Floats]

NORM_EPS = 1e-5

# A minimax fit of log(Phi(x) / Phi(-x)) = x * P(x^2), highest power first. It keeps GELU within 7e-8 of the
# erf form. P grows beyond the fitted range (|x| < 6), so the tails need no clamp.
_GELU_POLYNOMIAL = (
    3.618726704e-09,
    -2.672937425e-07,
    7.946226524e-06,
    -1.105558844e-04,
    -6.590951526e-05,
    7.266782267e-02,
    1.595768985e00,
)
_GELU_BLOCK = 1 << 16  # values: the polynomial's many passes then stay in cache
_FEW_ROWS = 200  # below this, OpenBLAS is faster with the larger matrix on the left


@dataclass(frozen=True)
class Linear:
    weight: Floats  # [out, in], as stored: transposing it would cost more than most runs take
    bias: Floats | None = None  # [out]

    @classmethod
    def load(cls, tensors: Tensors, name: str) -> Self:
        return cls(tensors[f"{name}.weight"], tensors.get(f"{name}.bias"))

    def __call__(self, x: Floats) -> Floats:
        y = inner(x, self.weight)
        if self.bias is not None:
            y += self.bias
        return y


@dataclass(frozen=True)
class Norm:
    """LayerNorm."""

    gain: Floats
    bias: Floats

    @classmethod
    def load(cls, tensors: Tensors, name: str) -> Self:
        return cls(tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    def __call__(self, x: Floats) -> Floats:
        y = centre(x)
        y *= inverse_deviation(y)[:, None]
        return self.affine(y)

    def affine(self, y: Floats) -> Floats:
        """The gain and the bias, applied in place to rows that are already standardised."""
        y *= self.gain
        y += self.bias
        return y

    def fold_into(self, linear: Linear) -> Linear:
        """Rewrite: the layer that maps `x * scale` to `linear(norm(x))`, with `scale` each row's 1 / deviation.

        M (gain * (x - mean(x)) * scale + bias) = centre(M * gain) (x * scale) + M bias
        """
        weight = linear.weight * self.gain
        weight -= weight.mean(-1, keepdims=True)
        bias = linear.weight @ self.bias
        return Linear(weight, bias if linear.bias is None else bias + linear.bias)


@dataclass(frozen=True)
class Feedforward:
    up: Linear
    down: Linear

    @classmethod
    def load(cls, tensors: Tensors, up: str, down: str) -> Self:
        return cls(Linear.load(tensors, up), Linear.load(tensors, down))

    def __call__(self, x: Floats) -> Floats:
        return self.down(gelu(self.up(x)))


def inner(a: Floats, b: Floats) -> Floats:
    """a b^T: [..., N, D] and [..., M, D] to [..., N, M]."""
    return np.ascontiguousarray((b @ a.mT).mT) if a.ndim <= 3 and a.shape[-2] < _FEW_ROWS else a @ b.mT


def centre(x: Floats) -> Floats:
    centred: Floats = x - x.mean(-1, keepdims=True)
    return centred


def inverse_deviation(centred: Floats) -> Floats:
    """LayerNorm's scale [N] for centred rows [N, W]."""
    variance = np.vecdot(centred, centred) / centred.shape[-1] + NORM_EPS
    scale: Floats = np.sqrt(variance) / variance  # an overflow gives NaN, where 1 / sqrt would hide it as 0
    return scale


@np.errstate(over="ignore")  # far below zero exp gives inf, and x / inf is the right limit
def gelu(x: Floats) -> Floats:
    """x * Phi(x), the erf form, in place. NumPy has no erf, so Phi(x) = 1 / (1 + exp(-x * P(x^2)))."""
    step = max(1, _GELU_BLOCK // x.shape[-1])
    for start in range(0, len(x), step):
        block = x[start : start + step]
        square = block * block
        y = square * -_GELU_POLYNOMIAL[0]
        for coefficient in _GELU_POLYNOMIAL[1:-1]:
            y -= coefficient
            y *= square
        y -= _GELU_POLYNOMIAL[-1]
        y *= block
        np.exp(y, out=y)
        y += 1
        block /= y
    return x


def cosine(a: Floats, b: Floats, least_norm: float) -> NDArray[np.float64]:
    """Row by row. In float64, because a logit holds up to 100 times a cosine's error."""

    def dot(u: Floats, v: Floats) -> NDArray[np.float64]:
        products: NDArray[np.float64] = np.einsum("nw,nw->n", u, v, dtype=np.float64)
        return products

    norm_a, norm_b = (np.maximum(np.sqrt(dot(x, x)), least_norm) for x in (a, b))
    cosines: NDArray[np.float64] = dot(a, b) / (norm_a * norm_b)
    return cosines
