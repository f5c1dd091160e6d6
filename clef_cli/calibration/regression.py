"""Fitting many scalings at once, each to its own group of answers, by Newton's method.

A scaling is fitted as softmax(sharpness * z - drop * zero + biases), where sharpness is 1 / temperature and `zero`
marks the probabilities that were rounded to 0. The log loss is convex in these parameters, which are kept in that
order. G counts groups, P parameters, K options and M a group's answers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clef_cli.ragged import Bools, Doubles, Ints, Ragged

TEMPERATURE_BOUNDS = (0.05, 50.0)
SHARPNESS, DROP, BIASES = 0, 1, slice(2, None)

_FARTHEST = 1e9  # a logit this far below the top has no weight at any temperature
_DROP_PRIOR, _BIAS_PRIOR = 3.0, 2.0  # standard deviations; they keep both finite when an option is never the label
_LONGEST_STEP = 4.0
_STEPS = 100
_SIZE_GROWTH = 1.3  # groups share a tile if their sizes are within this factor, so little of it is padding


class Examples(NamedTuple):
    """Labelled answers, as a regression reads them."""

    layout: Ragged
    inputs: Doubles  # [O], z
    zero: Bools  # [O]
    targets: Doubles  # [O]

    def take(self, rows: Ints) -> "Examples":
        """The examples of some answers."""
        at = self.layout.options_of(rows)
        return Examples(Ragged(self.layout.counts[rows]), self.inputs[at], self.zero[at], self.targets[at])


class _Tile(NamedTuple):
    """Groups with one number of options, as dense arrays. Sums over these are several times as fast as ragged ones."""

    group: Ints  # [G]
    rows: Ints  # [G, M], the answers; -1 for padding
    features: Doubles  # [G, 1 or 2, K, M], what sharpness and, if there are zeros, drop multiply
    targets: Doubles  # [G, K, M]
    wanted: Doubles  # [G, 1 or 2, M], the features' mean under the targets

    def of(self, groups: Bools) -> "_Tile":
        """The part of this tile that holds the chosen `groups`."""
        kept = groups[self.group]
        return self if kept.all() else _Tile(*(part[kept] for part in self))  # type: ignore[arg-type]

    def predict(self, parameters: Doubles) -> tuple[Doubles, Doubles]:
        """The probabilities [G, K, M] and the losses [G, M]."""
        own = parameters[self.group]
        logits = np.einsum("gf,gfkm->gkm", own[:, : self.features.shape[1]], self.features)
        if own[:, BIASES].size:
            logits += own[:, BIASES, None]
        logits -= logits.max(axis=1, keepdims=True)
        wanted = np.einsum("gkm,gkm->gm", self.targets, logits)
        weights = np.exp(logits, out=logits)
        total = weights.sum(axis=1)
        weights /= total[:, None]
        return weights, np.log(total) - wanted

    def derivatives(self, parameters: Doubles, weight: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """The summed loss [G], its gradient [G, P] and its Hessian [G, P, P], given each answer's weight [G, M].

        The gradient is the features' mean under the probabilities less their mean under the targets, and the Hessian
        is their covariance. A bias's feature is 1 for its option.
        """
        p, losses = self.predict(parameters)
        size, shared = parameters.shape[1], slice(self.features.shape[1])
        gradient, hessian = np.zeros((len(p), size)), np.zeros((len(p), size, size))
        weighted = p * weight[:, None]
        mean = np.einsum("gkm,gfkm->gfm", p, self.features)
        gradient[:, shared] = np.einsum("gfm,gm->gf", mean - self.wanted, weight)
        hessian[:, shared, shared] = np.einsum("gkm,gekm,gfkm->gef", weighted, self.features, self.features)
        hessian[:, shared, shared] -= (mean * weight[:, None]) @ mean.mT
        if parameters[:, BIASES].size:
            predicted = weighted.sum(axis=2)
            gradient[:, BIASES] = predicted - (self.targets @ weight[..., None])[..., 0]
            hessian[:, shared, BIASES] = np.einsum("gkm,gfkm->gfk", weighted, self.features) - mean @ weighted.mT
            hessian[:, BIASES, shared] = hessian[:, shared, BIASES].mT
            hessian[:, BIASES, BIASES] = predicted[:, None] * np.eye(p.shape[1]) - weighted @ p.mT
        return (losses * weight).sum(axis=1), gradient, hessian


class Regression:
    """A scaling for each group. `group` [N] is each answer's, without gaps. With biases, all have as many options."""

    def __init__(self, examples: Examples, group: Ints, biases: int = 0) -> None:
        self._group, self._tiles = group, list(_tiles(examples, group))
        self.start = np.zeros((group.max(initial=-1) + 1, 2 + biases))
        self.start[:, SHARPNESS] = 1
        self._least = np.array([1 / TEMPERATURE_BOUNDS[1], 0, *[-np.inf] * biases])
        self._most = np.array([1 / TEMPERATURE_BOUNDS[0], np.inf, *[np.inf] * biases])
        self._penalty = np.array([0, _DROP_PRIOR**-2, *[_BIAS_PRIOR**-2] * biases])

    def losses(self, parameters: Doubles) -> Doubles:
        """Each answer's log loss [N]."""
        losses = np.zeros(len(self._group) + 1)  # padding lands in the extra place
        for tile in self._tiles:
            losses[tile.rows] = tile.predict(parameters)[1]
        return losses[:-1]

    def fit(self, used: Bools, start: Doubles, precision: float) -> Doubles:
        """The parameters [G, P] that are best for some answers [N], to within `precision` of loss an answer."""
        weight = np.append(used, False).astype(np.float64)
        enough = precision * np.bincount(self._group[used], minlength=len(start))
        best, trial = start.copy(), start.copy()
        lowest, active = np.full(len(start), np.inf), enough > 0
        for _ in range(_STEPS):
            if not active.any():
                break
            loss, gradient, hessian = self._derivatives(trial, weight, active)
            better, overshot = active & (loss <= lowest), active & ~(loss <= lowest)
            best[better], lowest[better] = trial[better], loss[better]
            trial[overshot] = (trial[overshot] + best[overshot]) / 2
            trial[better], gain = self._step(best[better], gradient[better], hessian[better])
            active[better] = gain > enough[better]
        return np.where(active[:, None], best, trial)

    def _derivatives(self, parameters: Doubles, weight: Doubles, groups: Bools) -> tuple[Doubles, Doubles, Doubles]:
        """The loss, gradient and Hessian of the chosen `groups`, summed over the tiles, with the priors' penalty."""
        gradient = self._penalty * parameters
        loss = (gradient * parameters).sum(axis=1) / 2
        hessian = np.tile(np.diag(self._penalty), (len(parameters), 1, 1))
        for tile in (tile.of(groups) for tile in self._tiles if groups[tile.group].any()):
            for total, part in zip(
                (loss, gradient, hessian), tile.derivatives(parameters, weight[tile.rows]), strict=True
            ):
                total[tile.group] += part
        return loss, gradient, hessian

    def _step(self, parameters: Doubles, gradient: Doubles, hessian: Doubles) -> tuple[Doubles, Doubles]:
        """The next parameters [G, P], and the fall in loss [G] that a whole step promises."""
        held = self._leaves_bounds(parameters, -gradient)
        held |= self._leaves_bounds(parameters, _newton_step(gradient, hessian, held))
        step = _newton_step(gradient, hessian, held)
        # The step ends at the first bound, or sooner: where probabilities saturate, a whole one goes much too far.
        low, high = parameters - _LONGEST_STEP, parameters + _LONGEST_STEP
        low[:, SHARPNESS], high[:, SHARPNESS] = np.outer([1 / _LONGEST_STEP, _LONGEST_STEP], parameters[:, SHARPNESS])
        limit = np.where(step > 0, high, low).clip(self._least, self._most)
        shares = np.divide(limit - parameters, step, out=np.full_like(step, np.inf), where=abs(step) > 1e-100)
        share = shares.min(axis=1, keepdims=True).clip(max=1)
        return np.where(shares == share, limit, parameters + share * step), -(gradient * step).sum(axis=1) / 2

    def _leaves_bounds(self, parameters: Doubles, direction: Doubles) -> Bools:
        """The parameters [G, P] that are at a bound and that `direction` would take past it."""
        return (parameters <= self._least) & (direction < 0) | (parameters >= self._most) & (direction > 0)


def _newton_step(gradient: Doubles, hessian: Doubles, held: Bools) -> Doubles:
    """The step [G, P] that leaves the held parameters where they are."""
    identity = np.eye(gradient.shape[1])
    hessian = np.where(held[:, None] | held[:, :, None], identity, hessian) + 1e-12 * identity
    return np.linalg.solve(hessian, np.where(held, 0, -gradient)[..., None])[..., 0].astype(np.float64)


def _tiles(examples: Examples, group: Ints) -> Iterator[_Tile]:
    """Pack the ragged examples into dense tiles, by number of options and by size of group."""
    layout = examples.layout
    for options in np.unique(layout.counts).tolist():
        rows = np.flatnonzero(layout.counts == options)
        rows = rows[np.argsort(group[rows], kind="stable")]
        groups, starts, sizes = np.unique(group[rows], return_index=True, return_counts=True)
        size_class = np.ceil(np.log(sizes) / np.log(_SIZE_GROWTH))
        for chosen in (size_class == one for one in np.unique(size_class)):
            places = np.arange(sizes[chosen].max())
            padded = np.where(places < sizes[chosen, None], rows.take(starts[chosen, None] + places, mode="clip"), -1)
            at = layout.starts[np.where(padded < 0, rows[0], padded)][:, None] + np.arange(options)[:, None]
            inputs, zero = examples.inputs[at], examples.zero[at]
            with np.errstate(over="ignore"):
                inputs = np.maximum(inputs - inputs.max(axis=1, keepdims=True), -_FARTHEST)
            features = np.stack([inputs, -1.0 * zero] if zero.any() else [inputs], axis=1)
            targets = examples.targets[at]
            yield _Tile(groups[chosen], padded, features, targets, np.einsum("gkm,gfkm->gfm", targets, features))
