"""Families whose variance is a power of the mean: Gamma, inverse Gaussian and Tweedie."""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, gammaln, logsumexp

from robustmodels.arrays import Array, PerRow
from robustmodels.families.family import Family
from robustmodels.families.gaussian import Gaussian
from robustmodels.families.links import Link

GRID_POINTS = 128
# With more jumps than this in a compound Poisson sum, the saddlepoint density is within 1%.
SADDLEPOINT_JUMPS = 10


def tweedie(link: Link, power: float, name: str) -> Family:
    """Choose the class for a variance power."""
    if power == 0:
        return Gaussian(link)
    if power < 1:
        raise ValueError(f"a Tweedie var_power must be 0 or at least 1; got {power}")
    return (CompoundPoisson if power < 2 else Tweedie)(link, name, power=power)


@dataclass(frozen=True)
class Tweedie(Family):
    """Variance dispersion · mean ** power / size, for a positive response (power ≥ 2)."""

    power: float = 2.0

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return endog <= 0, "positive"

    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        ratio = endog / mean
        if self.power == 2:
            return 2 * size * (ratio - 1 - np.log(ratio))
        # Box-Cox terms keep their accuracy when the response is near its mean.
        floored = np.maximum(ratio, 1e-300)
        relative = ratio * boxcox(floored, 1 - self.power) - boxcox(floored, 2 - self.power)
        return 2 * size * mean ** (2 - self.power) * np.maximum(relative, 0)

    def variance(self, mean: Array, size: PerRow) -> PerRow:
        return mean**self.power / size

    def outcomes(self, mean: Array, size: Array, dispersion: PerRow) -> tuple[Array, Array]:
        # The shape depends only on the squared coefficient of variation.
        cv2 = (dispersion * mean ** (self.power - 2) / size).clip(1e-30, 1e6)
        cv = np.sqrt(cv2)
        # A grid in log(response / mean), dense near zero, out to about 6.5 standard deviations.
        unit = 2 * np.minimum(cv, 1)
        low = np.arcsinh(np.minimum(6.5 * cv + 20 * cv2, 200) / unit)
        high = np.arcsinh(np.log1p(6.5 * cv + 20 * max(self.power - 1, 1) * cv2) / unit)
        grid = (high + low) * np.linspace(0, 1, GRID_POINTS) - low
        log_ratio, width = unit * np.sinh(grid), unit * np.cosh(grid) * (high + low)
        masses = np.exp(self._log_density(log_ratio, cv2)) * width / (GRID_POINTS - 1)
        return mean * np.exp(log_ratio), masses

    def _log_density(self, log_ratio: Array, cv2: Array) -> Array:
        """Approximate the log ratio's density by the saddlepoint, exact for powers 2 and 3."""
        deviance = self.deviance(np.exp(log_ratio), np.ones(1), 1 / cv2)
        return (1 - self.power / 2) * log_ratio - (deviance + np.log(2 * np.pi * cv2)) / 2


@dataclass(frozen=True)
class CompoundPoisson(Tweedie):
    """A Poisson number of Gamma jumps, so zero or positive (1 ≤ power < 2)."""

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return endog < 0, "zero or positive"

    def outcomes(self, mean: Array, size: Array, dispersion: PerRow) -> tuple[Array, Array]:
        values, masses = super().outcomes(mean, size, dispersion)
        jumps = size * mean ** (2 - self.power) / (2 - self.power) / dispersion
        zero = np.exp(-jumps)
        masses *= (1 - zero) / masses.sum(axis=1, keepdims=True).clip(1e-300)
        return np.hstack([0 * zero, values]), np.hstack([zero, masses])

    def _log_density(self, log_ratio: Array, cv2: Array) -> Array:
        log_density = super()._log_density(log_ratio, cv2)
        # Nearer to power one the density is a comb, too fine for the grid.
        power = max(self.power, 1.1)
        rate, log_ratio = np.broadcast_arrays(1 / (cv2 * (2 - power)), log_ratio)
        few = rate * np.exp((2 - power) * log_ratio) < SADDLEPOINT_JUMPS
        rate, jump_shape = rate[few], (2 - power) / (power - 1)
        log_sum = log_ratio[few] + np.log(rate * jump_shape)
        jumps = np.arange(1, 2.5 * SADDLEPOINT_JUMPS)[:, None]
        terms = jumps * (np.log(rate) + jump_shape * log_sum)
        terms -= gammaln(jumps + 1) + gammaln(jumps * jump_shape)
        log_density[few] = logsumexp(terms, axis=0) - rate - np.exp(log_sum)
        return log_density
