"""The Poisson and negative binomial distributions, from which the models of counts are built.

Both have the mean μ = exp(η). A log-probability leaves out log P(y) at the Poisson mean y, which is
zero at y = 0, so that it is on the scale of a deviance however large the counts.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln, ndtri_exp, xlogy

from robustmodels.arrays import Array, PerRow
from robustmodels.backends.ascent import bounded
from robustmodels.backends.gamma import remainder, remainder_slopes
from robustmodels.data import RegressionData
from robustmodels.models.likelihoods.outcome import Jet, Outcome, Part

# A residual keeps this share of the deviance's, or a gross count would hardly stand out.
LEAST_SHARE = 1 / 3
# A count this many times the next smaller one is no part of a tail.
WIDE_GAP = 3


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
    """A count whose positive values have the probabilities of a main part, times one `share`.

    Attributes
    ----------
    count : Poisson or NegativeBinomial
        The distribution of the main part, whose predictors come first.
    typical : float
        The logarithm of the median positive count.
    reach : float
        The largest count before the first wide gap above that median.
    least_zero : float
        A floor for the log-probability by which a zero is judged.
    """

    predictions = {
        "mean": "log",
        "linear": "identity",
        "mean-main": "log",
        "mean-nonzero": "log",
        "prob-main": "logit",
        "prob-zero": "logit",
        "var": "log",
        "prob": "logit",
    }

    def __init__(self, model: Any, data: RegressionData, needs_zeros: bool) -> None:
        self.check(data)
        positive = data.endog[data.endog > 0]
        if not len(positive) or (needs_zeros and len(positive) == len(data.endog)):
            raise ValueError(
                f"{data.model_name} cannot be fitted, since the response {data.response_name!r} "
                f"has {'no zeros' if len(positive) else 'nothing but zeros'}"
            )
        self.count, self.typical = read_count(model), float(np.log(np.median(positive)))
        upper = np.unique(positive[positive >= np.quantile(positive, 0.5, method="lower")])
        self.reach = upper[:-1][upper[1:] > WIDE_GAP * upper[:-1]].min(initial=np.inf)
        # To a model of the zeros, a zero is a label, and one label cannot be judged alone.
        self.least_zero = np.log(np.mean(data.endog == 0)) if needs_zeros else -np.inf

    def observed(self, y: Array) -> Array:
        return np.log(np.where(y > 0, y, np.nan))

    def residuals(self, y: Array, *eta: Any) -> Array:
        """Judge a zero by half its probability, and any other count by the main part's deviance.

        Honest counts often have a longer tail than the model's. So above the mean, the residual
        under a lognormal of the same two moments serves if it is smaller.
        """
        main, mean = self._split(eta)[0], mean_at(eta[0])
        sizes = np.sqrt(self.count.deviance(y, *main).clip(0))
        spread = np.sqrt(np.log1p(self.count.variance(*main) / mean**2))
        lognormal = np.log(np.maximum(y / mean, 1)) / spread + spread / 2
        above = np.where(y > self.reach, sizes, lognormal.clip(LEAST_SHARE * sizes, sizes))
        zero = ndtri_exp(self.loglike(0 * y, *eta).clip(self.least_zero) - np.log(2))
        return np.where(y == 0, zero, np.where(y > mean, above, -sizes))

    def share(self, *eta: Any) -> PerRow:
        """Return the probability of any positive count, over that in the main part."""
        return 1.0

    def predict(self, which: str, values: Array, *eta: Any) -> Array:
        if which == "prob":
            logs = [self.loglike(np.full(len(eta[0]), float(value)), *eta) for value in values]
            return np.exp(np.array(logs).T + xlogy(values, values) - values - gammaln(values + 1))
        main, mean, share = self._split(eta)[0], mean_at(eta[0]), self.share(*eta)
        return {
            "mean": lambda: share * mean,
            "linear": lambda: eta[0],
            "mean-main": lambda: mean,
            "mean-nonzero": lambda: mean / -np.expm1(self.count.log_zero(*main)),
            "prob-main": lambda: share,
            "prob-zero": lambda: np.exp(self.loglike(np.zeros(len(mean)), *eta)),
            "prob-trunc": lambda: np.exp(self.count.log_zero(*main)),
            "var": lambda: share * (self.count.variance(*main) + (1 - share) * mean**2),
        }[which]()

    def _split(self, eta: Any) -> tuple[Any, Any]:
        """Part the main predictors from the others."""
        own = 1 + len(self.count.extra)
        return eta[:own], eta[own:]


def read_count(model: Any) -> Poisson:
    """Translate statsmodels' ``Poisson`` or ``NegativeBinomialP``."""
    power = getattr(model, "parameterization", None)
    return Poisson() if power is None else NegativeBinomial(float(power))


def mean_at(eta: Array) -> Array:
    """Invert the log link."""
    return np.exp(bounded(eta))


def _log_ratio(y: Array, mean: Array, size: Array) -> Array:
    """Return log((y + s) / (μ + s)), exactly near the Poisson limit and far below the mean."""
    return np.copysign(np.log1p(np.abs(y - mean) / (np.minimum(y, mean) + size)), y - mean)
