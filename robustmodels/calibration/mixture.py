"""The calibrated weighting rule: a row's weight is the probability that it is clean."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise, counted, mean_of, pick, total
from robustmodels.weighting import Weighting

# Any data set may hold one outlier of about this size and log-spread: a standing suspicion that
# rejects a lone row from about 3.5 standard deviations, and later as n grows.
LONE_CENTRE, LONE_SPREAD = np.log(3.5), 0.5
# Contamination nearer than this cannot be told from the normal tail that it would eat into.
LEAST_CENTRE = np.log(3.5)
# Unless most of the far rows miss together, on one side. Each may be plausible alone, but not all
# of them, and at their leverage a small miss bends the fit a long way.
BLOC_RESIDUAL, BLOC_SHARE, LEAST_BLOC = 1.5, 0.6, 7
# A narrower bump would fit single rows.
LEAST_SPREAD = 0.2
# A bump must hold more rows than this before it counts; far rows are suspect sooner.
NEAR_CHARGE, FAR_CHARGE = 2.0, 1.0
# Residuals past this seed the bumps: early enough to catch a shoulder, which EM can then drop.
SEED_RESIDUAL = 2.5
# Probabilities this near 0 or 1 are rounded, so clean rows count fully and gross ones not at all.
SNAP = 0.01
# The normal density underflows soon after.
LARGEST_RESIDUAL = 37.0
# A wide log-normal has a spike near zero, which must not accuse the best-fitting rows.
SMALLEST_RESIDUAL = 0.5
# Where the curve is read to find its flat ends; its bumps are wider than these steps.
GRID = np.linspace(0, 10, 201)
# With fewer rows, finding those ends costs more than it saves, and steps are too rough to extend.
SMOOTH_ROWS = 4000
# In a small sample, admitting a row can be what condemns it; damping ends such a cycle.
UNDAMPED_PASSES = 10
# Steps that shrink more slowly than the first rate are extrapolated, by at most the second.
SLOW_RATE, SLOWEST_RATE = 0.3, 0.85


@dataclass(frozen=True)
class WeightCurve:
    """The chance that a row is clean, as a function of its normal score r.

    Clean scores are standard normal. Contamination is log-normal in |r|, with a bump for each of
    four groups: near and negative, near and positive, far and negative, far and positive.

    Attributes
    ----------
    odds, centres, spreads : ndarray of shape (4,)
        Each bump's size against the clean rows, and its mean and deviation of log |r|.
    """

    nobs: float
    odds: Array
    centres: Array
    spreads: Array

    @classmethod
    def unsuspecting(cls, nobs: float) -> "WeightCurve":
        """Return the curve with no bumps."""
        return cls(nobs, np.zeros(4), np.full(4, LEAST_CENTRE), np.ones(4))

    def __call__(self, scores: Array, far: Array | bool = False) -> Array:
        size = np.abs(scores).clip(SMALLEST_RESIDUAL, LARGEST_RESIDUAL)
        log_size, half_square = np.log(size), size * size / 2
        lone = (log_size - LONE_CENTRE) / LONE_SPREAD
        odds = np.exp(half_square - lone * lone / 2) / (LONE_SPREAD * self.nobs)
        if self.odds.any():
            group = _group(scores, far)
            bump = (log_size - self.centres[group]) / self.spreads[group]
            height = (self.odds / self.spreads)[group]
            bumps = height * np.exp(np.maximum(half_square - bump * bump / 2, -700))
            # Outliers on both sides point to heavy tails. The lesser near bump serves both signs,
            # or a gross cluster on one side would leave that tail alone untrimmed.
            lesser = self.odds[:2].argmin()
            if self.odds[lesser] > 0:
                bump = (log_size - self.centres[lesser]) / self.spreads[lesser]
                height = self.odds[lesser] / self.spreads[lesser]
                bumps = np.maximum(bumps, height * np.exp(half_square - bump * bump / 2))
            odds += bumps
        return ((size / (size + odds) - SNAP) / (1 - 2 * SNAP)).clip(0, 1)


class Mixture:
    """Turns normal scores into weights, taking one EM step on the curve each time.

    Attributes
    ----------
    curve : WeightCurve
        The latest curve, which a calibrated solve needs to correct for the weights' bias.
    scores : ndarray
        The latest normal scores.
    """

    def __init__(
        self, eps: float, far: Array, counts: Array | None, pilot: WeightCurve | None = None
    ) -> None:
        self.eps, self.far, self.passes = eps, far, 0
        self._far_rows = np.flatnonzero(far)
        remote = total(len(self._far_rows), pick(counts, self._far_rows))
        self._sizes = np.array([total(len(far), counts) - remote, remote], float)
        self._bloc_residual = np.inf
        if pilot and pilot.centres[2:].min() < LEAST_CENTRE:
            self._bloc_residual = BLOC_RESIDUAL
        self._has_pilot = pilot is not None
        self._gain: PerRow = 1.0
        self._step: PerRow = 0.0
        nobs = self._sizes.sum()
        self.curve = replace(pilot, nobs=nobs) if pilot else WeightCurve.unsuspecting(nobs)

    def reweight(self, scores: Array, counts: Array | None, last: Weighting | None) -> Weighting:
        if last is not None:
            earlier = last.weights
        elif self._has_pilot:
            earlier = self.evaluate(scores)
        else:
            earlier = 1.0 * ~(np.abs(scores) >= SEED_RESIDUAL)
        least_centres = np.full(4, LEAST_CENTRE)
        for group, sign in ((2, -1), (3, 1)):
            bloc = self._far_rows[sign * scores[self._far_rows] > self._bloc_residual]
            if total(len(bloc), pick(counts, bloc)) > max(LEAST_BLOC, BLOC_SHARE * self._sizes[1]):
                earlier, least_centres[group] = earlier.copy(), np.log(self._bloc_residual)
                earlier[bloc] = 0
        rows = np.flatnonzero(earlier < 1)
        suspicion = counted(1 - earlier[rows], pick(counts, rows))
        self.curve = self._fit_bumps(scores[rows], self.far[rows], suspicion, least_centres)
        self.scores, self.passes = scores, self.passes + 1
        weights = self.evaluate(scores)
        if last is not None and self.passes > UNDAMPED_PASSES:
            weights = self._damp(weights, last.weights)
        elif last is not None and len(weights) >= SMOOTH_ROWS:
            weights = self._hasten(weights, last.weights)
        return Weighting(weights)

    def watch_for_bloc(self, leverage: Array) -> None:
        """Let the far rows, which have these leverages, be condemned together.

        They share their prediction's error, so together they must miss by three times that.
        """
        shared = np.median(leverage / (1 + leverage)) + 1 / len(leverage)
        self._bloc_residual = np.fmax(BLOC_RESIDUAL, 3 * np.sqrt(shared))

    def _hasten(self, target: Array, weights: Array) -> Array:
        """Every third pass, jump to where steps that shrink at their present rate would end.

        This is Aitken's extrapolation. EM crawls where the noise's tail and the outliers overlap.
        """
        if self.passes % 3 == 2:
            self._step = target - weights
        if self.passes % 3:
            return target
        step, before, self._step = target - weights, self._step, 0.0
        rate = min(np.vdot(step, before) / (np.vdot(before, before) + 1e-300), SLOWEST_RATE)
        if rate < SLOW_RATE:
            return target
        return (target + step * (rate / (1 - rate)) * ((target > 0) & (target < 1))).clip(0, 1)

    def _damp(self, target: Array, weights: Array) -> Array:
        """Halve a row's step each time that it turns back."""
        step = target - weights
        self._gain = np.where(step * self._step < 0, self._gain / 2, self._gain)
        self._step = step
        # A small step is taken whole, or a gross row would keep a trace of its pull for ever.
        return np.where((target == 0) & (weights < 1e-4), 0, weights + self._gain * step)

    def evaluate(self, scores: Array) -> Array:
        """Weight all the rows by the current curve."""
        if len(scores) < SMOOTH_ROWS:
            return self.curve(scores, self.far)
        # Most rows lie where the curve is flat, and need no arithmetic. Bumps only lower it.
        doubted = (self.curve(np.array([GRID, -GRID])) < 1).any(axis=0)
        quiet = GRID[max(int(doubted.argmax()) - 1, 0)]
        lost = GRID[WeightCurve.unsuspecting(self.curve.nobs)(GRID) == 0].min(initial=np.inf)

        def weigh(scores: Array, far: Array) -> Array:
            size = np.abs(scores)
            weights = 1.0 * (size < quiet)
            rows = np.flatnonzero((far | ~(size < quiet)) & ~(size > lost))
            weights[rows] = self.curve(scores[rows], far[rows])
            return weights

        return blockwise(weigh, scores, self.far)

    def _fit_bumps(
        self, scores: Array, far: Array, suspicion: Array, least_centres: Array
    ) -> WeightCurve:
        """Take the M step, from the doubted rows and how much each is doubted."""
        group = _group(scores, far)
        log_size = np.log(np.abs(scores).clip(SMALLEST_RESIDUAL, LARGEST_RESIDUAL))
        mass, first, second = (np.bincount(group, suspicion * log_size**k, 4) for k in range(3))
        mean, square = first / np.maximum(mass, 1e-300), second / np.maximum(mass, 1e-300)
        centres = np.maximum(mean, least_centres)
        spreads = np.sqrt(np.maximum(square - 2 * centres * mean + centres**2, LEAST_SPREAD**2))

        nobs = self._sizes.sum()
        mass = np.maximum(mass.reshape(2, 2) - [[NEAR_CHARGE], [FAR_CHARGE]], 0)
        mass *= np.minimum(1, self.eps * nobs / np.maximum(mass.sum(axis=1), 1e-300))[:, None]
        clean = np.maximum(self._sizes - mass.sum(axis=1), 1)
        return WeightCurve(nobs, (mass / clean[:, None]).ravel(), centres, spreads)


def shares(weights: Array, counts: Array | None) -> dict[str, Any]:
    """Summarise calibrated weights as the `contamination` and `rejected_share` of a fit."""
    return {
        "contamination": 1 - mean_of(weights, counts),
        "rejected_share": mean_of(weights == 0, counts),
    }


def _group(scores: Array, far: Array | bool) -> Array:
    return (scores > 0) + 2 * np.asarray(far, dtype=np.intp)
