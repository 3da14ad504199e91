"""Counts: Poisson and negative binomial."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import stats
from scipy.special import gammaln

from robustmodels.arrays import Array, PerRow
from robustmodels.families.family import Family

GRID_POINTS = 64
# Less excess variance than this is none, and its reciprocal would swamp the log-gamma terms.
LEAST_EXCESS = 1e-7


@dataclass(frozen=True)
class Counts(Family):
    """A count, or a rate over `size` units.

    The count has mean m = size · mean and variance m · (1 + alpha · mean). With a dispersion above
    one, it is taken to be negative binomial with that much more.
    """

    name: str = "Poisson"
    alpha: float = 0.0

    has_scale: ClassVar[bool] = False

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return endog < 0, "zero or positive"

    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        gap = endog - mean
        poisson = endog * np.log(np.maximum(endog, 1e-200) / mean)
        if not self.alpha:
            return 2 * size * np.maximum(poisson - gap, 0)
        shape = 1 / self.alpha
        # log1p is exact near the Poisson limit, but rounds to -inf far below the mean.
        relative = gap / (mean + shape)
        log_ratio = np.log1p(relative)
        low = relative < -0.99
        log_ratio[low] = np.log(((endog + shape) / (mean + shape))[low])
        return 2 * size * np.maximum(poisson - (endog + shape) * log_ratio, 0)

    def variance(self, mean: Array, size: PerRow) -> PerRow:
        if not self.alpha:
            return mean / size
        return mean * (1 + self.alpha * mean) / size

    def outcomes(self, mean: Array, size: Array, dispersion: PerRow) -> tuple[Array, Array]:
        count = size * mean
        excess = np.maximum(dispersion * (1 + self.alpha * mean) - 1, LEAST_EXCESS)
        sd = np.sqrt(count * (1 + excess))
        values, widths = count_grid(count - 7 * sd, count + 7 * sd + 20 * excess + 8)
        # The negative binomial's mass by the beta density, which stays accurate for vast counts.
        shape = count / excess
        masses = stats.beta.pdf(excess / (1 + excess), values + 1, shape) / (values + shape)
        return values / size, widths * masses

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        counts = endog * size
        # Half the least count, which is half an event in whatever unit the response has.
        least = counts[counts > 0].min(initial=counts.max() or 1.0)
        return self.link.predictor(endog + least / 2 / size)

    def grid_position(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, 1e-7))


def log_negative_binomial(count: Array, mean: Array, shape: PerRow) -> Array:
    """Return the log probability of a count whose variance is mean + mean² / shape."""
    ways = gammaln(count + shape) - gammaln(shape) - gammaln(count + 1)
    return ways - count * np.log1p(shape / mean) - shape * np.log1p(mean / shape)


def count_grid(low: Array, high: Array) -> tuple[Array, Array]:
    """Cover a range of counts with cells: single counts at first, then even in the square root."""
    low, high = np.sqrt(np.maximum(low, 0)), np.sqrt(high)
    edges = np.floor((low + (high - low) * np.linspace(0, 1, GRID_POINTS + 1)) ** 2)
    edges = np.maximum(edges, edges[:, :1] + np.arange(GRID_POINTS + 1))
    return (edges[:, 1:] + edges[:, :-1] - 1) / 2, np.diff(edges)
