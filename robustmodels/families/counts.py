"""Counts: Poisson and negative binomial, with whatever overdispersion the data shows."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import digamma, gammaln

from robustmodels.arrays import Array, PerRow
from robustmodels.families.family import MEDIAN_DEVIANCE, Family

# A lone event among zeros has about this deviance. A sharper search collapses on the zeros.
COUNT_NOISE = 8.0
# Clean counts reach a median deviance of 1.4, at a mean of log 2; beyond it is overdispersion.
MAX_MEDIAN_DEVIANCE = 1.4
GRID_POINTS = 64
# Less excess variance than this is none, and its reciprocal would swamp the log-gamma terms.
LEAST_EXCESS = 1e-7


@dataclass(frozen=True)
class Counts(Family):
    """A count, or a rate over `size` units.

    The count has mean m = size · mean and variance m · (1 + alpha · mean + d₀ + d₁ · m), and is
    negative binomial. The user fixes `alpha`. The dispersion (d₀, d₁) is estimated: it covers
    both of the usual kinds of overdispersion, and is zero for the model as declared.
    """

    name: str = "Poisson"
    dispersion: tuple[float, ...] = (0.0, 0.0)
    alpha: float = 0.0

    has_scale: ClassVar[bool] = False

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return endog < 0, "zero or positive"

    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        gap = endog - mean
        poisson = endog * np.log(np.maximum(endog, 1e-200) / mean)
        if not (self.alpha or any(self.dispersion)):
            return 2 * size * np.maximum(poisson - gap, 0)
        shape = mean / np.maximum(self._excess(mean, size), 1e-30)
        # log1p is exact near the Poisson limit, but rounds to -inf far below the mean.
        relative = gap / (mean + shape)
        log_ratio = np.log1p(relative)
        remote = relative < -0.99
        log_ratio[remote] = np.log(((endog + shape) / (mean + shape))[remote])
        return 2 * size * np.maximum(poisson - (endog + shape) * log_ratio, 0)

    def variance(self, mean: Array, size: PerRow) -> PerRow:
        if not (self.alpha or any(self.dispersion)):
            return mean / size
        return mean * (1 + self._excess(mean, size)) / size

    def outcomes(self, mean: Array, size: Array) -> tuple[Array, Array]:
        count, excess = size * mean, np.maximum(self._excess(mean, size), LEAST_EXCESS)
        sd = np.sqrt(count * (1 + excess))
        values, widths = count_grid(count - 7 * sd, count + 7 * sd + 20 * excess + 8)
        log_chances = log_negative_binomial(values, count, count / excess)
        # For vast counts the log-gamma terms cancel badly, and the saddlepoint is as good.
        vast = np.broadcast_to(count > 1e9, values.shape)
        if vast.any():
            saddlepoint = -self.deviance(values / size, mean, size) / 2
            saddlepoint -= np.log((values + 1) * (1 + values * excess / count)) / 2
            log_chances = np.where(vast, saddlepoint, log_chances)
        return values / size, widths * np.exp(log_chances)

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        return self.link.predictor(endog + 0.5 / size)

    def noise_floor(self, endog: Array, size: PerRow) -> float:
        return COUNT_NOISE

    def grid_position(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, 1e-7))

    def initial_dispersion(self, endog: Array, mean: Array, size: PerRow) -> tuple[float, ...]:
        median = np.median(self.deviance(endog, mean, size))
        excess = median / MEDIAN_DEVIANCE - 1 if median > MAX_MEDIAN_DEVIANCE else 0.0
        return excess / 2, excess / 2 / np.median(size * mean)

    def dispersion_slopes(self, mean: Array, size: PerRow) -> list[PerRow]:
        slope = 1 / (1 + self._excess(mean, size))
        return [slope, slope * size * mean]

    def inflation(self, mean: Array, size: PerRow) -> PerRow:
        return (1 + self._excess(mean, size)) / (1 + self.alpha * mean)

    def _excess(self, mean: Array, size: PerRow) -> Array:
        flat, proportional = self.dispersion
        return flat + (self.alpha + proportional * size) * mean


@dataclass(frozen=True)
class EstimatedNegativeBinomial(Counts):
    """Variance mean + alpha · mean², where alpha is the one dispersion parameter."""

    name: str = "Negative binomial"
    dispersion: tuple[float, ...] = (0.0,)

    reports_dispersion: ClassVar[bool] = True

    def initial_dispersion(self, endog: Array, mean: Array, size: PerRow) -> tuple[float, ...]:
        return (2 * super().initial_dispersion(endog, mean, size)[1],)

    def dispersion_slopes(self, mean: Array, size: PerRow) -> list[PerRow]:
        return super().dispersion_slopes(mean, size)[1:]

    def dispersion_statistic(
        self, endog: Array, mean: Array, size: PerRow, deviance: Array
    ) -> Array:
        """Rescale the likelihood's score in alpha, so that clean data gives the classical alpha."""
        alpha = self.dispersion[0]
        if alpha < 1e-5:  # The exact score cancels to its Poisson limit.
            score = ((endog - mean) ** 2 - endog) / (2 * (1 + alpha * mean) ** 2)
        else:
            gain = np.log1p(alpha * mean) - digamma(endog + 1 / alpha) + digamma(1 / alpha)
            score = gain / alpha**2 + (endog - mean) / (alpha * (1 + alpha * mean))
        return 1 + 2 * score * (1 / mean + alpha)

    def inflation(self, mean: Array, size: PerRow) -> PerRow:
        return 1.0

    def declared(self) -> Self:
        return self

    def _excess(self, mean: Array, size: PerRow) -> Array:
        return self.dispersion[0] * mean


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
