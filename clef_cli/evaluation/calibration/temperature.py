"""Fitting a temperature."""

import numpy as np

from clef_cli.ragged import Bools, Doubles, Ragged

BOUNDS = (0.05, 50.0)

_STEPS = 100
_PRECISION = 1e-10
_FARTHEST = 1e9  # a logit this far below the top has no weight at any temperature


class CrossEntropy:
    """The cross-entropy of softmax(b * logits) against the targets, with b = 1 / temperature. It is convex in b."""

    def __init__(self, layout: Ragged, logits: Doubles, targets: Doubles) -> None:
        self._layout = layout
        with np.errstate(over="ignore"):
            self._logits = np.maximum(logits - layout.spread(layout.max(logits)), -_FARTHEST)
        self._wanted = layout.sum(targets * self._logits)

    def best_temperature(self, use: Bools) -> float:
        """The temperature within `BOUNDS` that minimises it over some of the questions [N]."""
        low, high = 1 / BOUNDS[1], 1 / BOUNDS[0]
        rising, falling = self._derivatives(low, use)[0] >= 0, self._derivatives(high, use)[0] <= 0
        if rising or falling:
            return 1.0 if rising and falling else BOUNDS[1] if rising else BOUNDS[0]
        b = 1.0
        for _ in range(_STEPS):  # Newton's method, bisecting whenever it would leave the bracket
            slope, curvature = self._derivatives(b, use)
            if abs(slope) <= _PRECISION * b * curvature:
                break
            low, high = (b, high) if slope < 0 else (low, b)
            step = b - slope / curvature if curvature > 0 else low
            b = step if low < step < high else (low * high) ** 0.5
        return 1 / b

    def _derivatives(self, b: float, use: Bools) -> tuple[float, float]:
        """The slope is the expected logit less the target's, and the curvature is the logit's variance."""
        layout, weights = self._layout, np.exp(b * self._logits)
        total, weighted = layout.sum(weights), weights * self._logits
        expected = layout.sum(weighted) / total
        variance = layout.sum(weighted * self._logits) / total - expected * expected
        return float((expected - self._wanted)[use].sum()), float(variance[use].sum())
