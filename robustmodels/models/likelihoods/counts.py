"""The Poisson and negative binomial distributions, from which the models of counts are built.

Both have the mean μ = exp(η). A log-probability leaves out log P(y) at the Poisson mean y, which is
zero at y = 0, so that it is on the scale of a deviance however large the counts.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln, ndtri_exp, xlogy

from robustmodels.arrays import Array
from robustmodels.backends.gamma import remainder, remainder_slopes
from robustmodels.data import RegressionData
from robustmodels.models.likelihoods.outcome import Jet, Outcome, Part

# The square of a mean stays finite within this predictor.
LARGEST_PREDICTOR = 300
# A residual keeps this share of the deviance's, or a missing code would hardly stand out.
LEAST_SHARE = 1 / 3


class Poisson:
    """The variance is μ."""

    name, extra = "Poisson", list[str]()

    def parts(self, first: int, columns: slice, start: float) -> list[Part]:
        """Describe the parameters, which begin at position `first`."""
        end = first + columns.stop
        alpha = [Part(slice(end, end + 1), None, 0.0)] * len(self.extra)
        return [Part(slice(first, end), columns, start), *alpha]

    def loglike(self, y: Array, *eta: Any) -> Array:
        return -self.deviance(y, *eta) / 2

    def deviance(self, y: Array, *eta: Any) -> Array:
        mean = mean_at(eta[0])
        return 2 * (y * np.log((y + (y == 0)) / mean) - y + mean)

    def derivatives(self, y: Array, *eta: Any) -> Jet:
        mean = mean_at(eta[0])
        return Jet(self.loglike(y, *eta), (y - mean)[None], -mean[None, None])

    def variance(self, *eta: Any) -> Array:
        return mean_at(eta[0])

    def residuals(self, y: Array, *eta: Any) -> Array:
        """Return the deviance residual, or a lognormal's of the same moments if that is smaller.

        Honest counts often have a longer upper tail than either distribution allows.
        """
        mean, sizes = mean_at(eta[0]), np.sqrt(self.deviance(y, *eta).clip(0))
        spread = np.sqrt(np.log1p(self.variance(*eta) / mean**2))
        lognormal = np.log(np.maximum(y / mean, 1)) / spread + spread / 2
        return np.where(y > mean, lognormal.clip(LEAST_SHARE * sizes, sizes), -sizes)

    def log_zero(self, *eta: Any) -> Array:
        """Return log P(y = 0)."""
        return -self.deviance(np.zeros(len(eta[0])), *eta) / 2


class NegativeBinomial(Poisson):
    """The variance is μ + α·μ^power, so the size is s = μ^(2 - power) / α. `eta` is η and log α."""

    extra = ["alpha"]

    def __init__(self, power: float) -> None:
        self.power, self.name = power, f"NB{power:g}"

    def loglike(self, y: Array, *eta: Any) -> Array:
        size = self._size(*eta)
        return remainder(y + size) - remainder(size) - self.deviance(y, *eta) / 2

    def deviance(self, y: Array, *eta: Any) -> Array:
        mean, size = mean_at(eta[0]), self._size(*eta)
        return 2 * (y * np.log((y + (y == 0)) / mean) - (y + size) * _log_ratio(y, mean, size))

    def derivatives(self, y: Array, *eta: Any) -> Jet:
        mean, size = mean_at(eta[0]), self._size(*eta)
        gap, share = (y - mean) / (mean + size), mean / (mean + size)
        (psi_sum, twice_sum), (psi, twice) = remainder_slopes(y + size), remainder_slopes(size)
        # In log μ and log s; then log s = (2 - power)·η - log α.
        in_mean, in_size = size * gap, size * (_log_ratio(y, mean, size) - gap + (psi_sum - psi))
        mean_twice, cross = -size * share * (y + size) / (mean + size), in_mean * share
        size_twice = in_size + size**2 * (twice_sum - twice) + in_mean**2 / (y + size)
        tilt = 2 - self.power
        mixed = -(cross + tilt * size_twice)
        second = [[mean_twice + tilt * (cross - mixed), mixed], [mixed, size_twice]]
        first = np.array([in_mean + tilt * in_size, -in_size])
        return Jet(self.loglike(y, *eta), first, np.array(second))

    def variance(self, *eta: Any) -> Array:
        mean = mean_at(eta[0])
        return mean + mean**2 / self._size(*eta)

    def _size(self, eta: Array, log_alpha: Array) -> Array:
        """Return one size for all the rows, where they share it."""
        return mean_at(-log_alpha if self.power == 2 else (2 - self.power) * eta - log_alpha)


class Counts(Outcome):
    """What the models of counts share.

    Attributes
    ----------
    count : Poisson or NegativeBinomial
        The distribution of the main part, whose predictors come first.
    """

    count: Poisson

    def typical_predictor(self, data: RegressionData, needs_zeros: bool) -> float:
        """Check the counts, and return the logarithm of a typical positive one."""
        self.check(data)
        positive = data.endog[data.endog > 0]
        if not len(positive) or (needs_zeros and len(positive) == len(data.endog)):
            raise ValueError(
                f"{data.model_name} cannot be fitted, since the response {data.response_name!r} "
                f"has {'no zeros' if len(positive) else 'nothing but zeros'}"
            )
        return float(np.log(np.median(positive)))

    def observed(self, y: Array) -> Array:
        return np.log(np.where(y > 0, y, np.nan))

    def residuals(self, y: Array, *eta: Any) -> Array:
        """Judge a zero by half its probability, and any other count by the main part alone."""
        residuals = self.count.residuals(y, *eta[: 1 + len(self.count.extra)])
        return np.where(y == 0, ndtri_exp(self.loglike(0 * y, *eta) - np.log(2)), residuals)

    def probabilities(self, values: Array, *eta: Any) -> Array:
        """Return each row's probability of each of the `values`."""
        logs = [self.loglike(np.full(len(eta[0]), float(value)), *eta) for value in values]
        return np.exp(np.array(logs).T + xlogy(values, values) - values - gammaln(values + 1))


def read_count(model: Any) -> Poisson:
    """Translate statsmodels' ``Poisson`` or ``NegativeBinomialP``."""
    power = getattr(model, "parameterization", None)
    return Poisson() if power is None else NegativeBinomial(float(power))


def mean_at(eta: Array) -> Array:
    """Invert the log link."""
    return np.exp(eta.clip(-LARGEST_PREDICTOR, LARGEST_PREDICTOR))


def _log_ratio(y: Array, mean: Array, size: Array) -> Array:
    """Return log((y + s) / (μ + s)), exactly near the Poisson limit and far below the mean."""
    return np.copysign(np.log1p(np.abs(y - mean) / (np.minimum(y, mean) + size)), y - mean)
