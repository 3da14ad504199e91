"""Noise that fans out towards the high or the low fitted values."""

from dataclasses import dataclass, replace

import numpy as np

from robustmodels.arrays import Array, counted, quantile

# A slope counts only once it is this many standard errors from zero.
SIGNIFICANT = 2.5
# A slope that only more rows than this could show is too slight to matter to the weights.
TELLING_ROWS = 1500
# The start asks this much of each sign of residual apart, and this many rows of each.
SUGGESTIVE, LEAST_ROWS = 1.5, 10
# Beyond these quantiles of the fitted values the variance is held level, not extrapolated.
EDGE = 0.02
# Scoring steps on a log variance can overshoot; this keeps them within a factor of e.
LONGEST_STEP = 1.0


@dataclass(frozen=True)
class Fan:
    """A relative variance exp(tilt·z + bow·|z| - level), at z = asinh((mean - centre) / spread).

    For skewed means the inverse sine acts as a logarithm, and the variance as a power of the mean.
    """

    centre: float
    spread: float
    edges: tuple[float, float]
    slopes: tuple[float, float] = (0.0, 0.0)
    level: float = 0.0

    def __call__(self, mean: Array) -> Array:
        z = self._position(mean)
        return np.exp(self.slopes[0] * z + self.slopes[1] * np.abs(z) - self.level)

    def sides(self, mean: Array) -> Array:
        """Return z and |z| as the rows of a matrix."""
        z = self._position(mean)
        return np.array([z, np.abs(z)])

    def sloped(self, slopes: Array, sides: Array, mass: Array) -> "Fan | None":
        """Set the slopes, at the level that averages one; None if both are zero."""
        if not np.abs(slopes).max() > 0:
            return None
        level = np.log(mass @ np.exp(slopes @ sides) / mass.sum())
        return replace(self, slopes=tuple(slopes), level=level)

    def _position(self, mean: Array) -> Array:
        return np.arcsinh((mean.clip(*self.edges) - self.centre) / self.spread)


def initial_fan(mean: Array, residuals: Array) -> Fan | None:
    """Look for a fan among rows that still hold outliers, by regressing the log squares.

    Outliers bunched at one end would mimic a fan, so it must show in residuals of both signs.
    """
    flat = _flat_fan(mean, None)
    if flat is None or min(np.sum(residuals > 0), np.sum(residuals < 0)) < LEAST_ROWS:
        return None
    sides, slopes = flat.sides(mean), []
    for rows in (residuals > 0, residuals < 0):
        logs = 2 * np.log(np.abs(residuals[rows]))
        slope, variance = _regress(sides[:, rows], logs, np.ones(len(logs)))
        slopes.append(np.where(slope**2 > SUGGESTIVE**2 * variance, slope, 0))
    agreed = np.median([*slopes, np.zeros(2)], axis=0)
    return flat.sloped(agreed.clip([-np.inf, 0]), sides, np.ones(len(mean)))


def refit_fan(
    fan: Fan | None, mean: Array, squares: Array, weights: Array, counts: Array | None, pace: float
) -> Fan | None:
    """Take a share `pace` of a scoring step on the fan; None if the squared residuals show none."""
    flat, mass = _flat_fan(mean, counts), counted(weights, counts)
    if flat is None:
        return None
    sides, slopes = flat.sides(mean), np.array((fan or flat).slopes)
    relative = squares / np.exp(slopes @ sides)
    step, variance = _regress(sides, relative * (mass.sum() / (mass @ relative)), mass)
    free = slopes + step.clip(-LONGEST_STEP, LONGEST_STEP)
    # A garrote: weak slopes vanish, strong ones hardly shrink, and nothing jumps in between.
    variance = variance * max(mass.sum() / TELLING_ROWS, 1)
    shrunk = free * np.maximum(1 - SIGNIFICANT**2 * variance / free**2, 0)
    return flat.sloped(slopes + pace * (shrunk.clip([-np.inf, 0]) - slopes), sides, mass)


def _flat_fan(mean: Array, counts: Array | None) -> Fan | None:
    shares = (EDGE, 0.25, 0.5, 0.75, 1 - EDGE)
    low, lower, centre, upper, high = (quantile(mean, share, counts) for share in shares)
    if not high - low > 1e-9 * (abs(high) + abs(low)):
        return None
    # Most means may tie, as in a design of factors alone.
    return Fan(centre, max((upper - lower) / 2, (high - low) / 1000), (low, high))


def _regress(sides: Array, target: Array, mass: Array) -> tuple[Array, Array]:
    """Return the two least-squares slopes and their variances."""
    nobs = mass.sum()
    centred, target = sides - (sides @ mass / nobs)[:, None], target - mass @ target / nobs
    (a, b), (_, d) = (centred * mass) @ centred.T + np.eye(2)
    inverse = np.array([[d, -b], [-b, a]]) / (a * d - b * b)
    moments = centred @ (mass * target)
    slopes = inverse @ moments
    # The noise is at least that of a squared normal, and more under heavy tails.
    return slopes, inverse.diagonal() * max((mass @ target**2 - slopes @ moments) / nobs, 2)
