"""Link functions that stay accurate in the tails, where outliers put their predictors."""

from typing import Any

import numpy as np
from scipy import special
from statsmodels.genmod.families import links as sm

from robustmodels.arrays import Array, PerRow


class Link:
    """Maps a mean to the linear predictor eta and back, by a statsmodels link's own methods.

    Attributes
    ----------
    direction : float
        The sign of the mean's slope in eta.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self.direction = float(np.sign(np.diff(self.predictor(np.array([0.25, 0.5])))[0]))
        self._limits: dict[Any, list[list[float]]] = {}

    def limits(self, ranges: Any) -> list[list[float]]:
        """Map ranges of the mean to ranges of eta."""
        if ranges not in self._limits:
            with np.errstate(all="ignore"):
                limits = self.predictor(np.array(ranges, dtype=float))
            self._limits[ranges] = np.sort(limits).tolist()
        return self._limits[ranges]

    @property
    def name(self) -> str:
        return type(self.source).__name__

    def predictor(self, mean: Array) -> Array:
        return self.source(mean)

    def mean(self, eta: Array) -> Array:
        return self.source.inverse(eta)

    def slope(self, eta: Array, mean: Array) -> PerRow:
        """Differentiate the mean in eta."""
        return self.source.inverse_deriv(eta)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        """Return log(mean) and log(1 - mean), for a probability."""
        mean = np.clip(self.mean(eta), 1e-300, 1 - 1e-16)
        return np.log(mean), np.log1p(-mean)


class Identity(Link):
    """mean = eta."""

    def predictor(self, mean: Array) -> Array:
        return mean

    def mean(self, eta: Array) -> Array:
        return eta

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return 1.0


class Log(Link):
    """mean = exp(eta)."""

    def predictor(self, mean: Array) -> Array:
        return np.log(mean)

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return mean


class LogComplement(Link):
    """mean = 1 - exp(eta)."""

    def predictor(self, mean: Array) -> Array:
        return np.log1p(-mean)


class NegativeBinomial(Link):
    """eta = log(mean / (mean + 1 / alpha))."""

    def predictor(self, mean: Array) -> Array:
        return -np.log1p(1 / (self.source.alpha * mean))

    def mean(self, eta: Array) -> Array:
        return 1 / (self.source.alpha * np.expm1(-eta))

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return mean * (1 + self.source.alpha * mean)


class Logit(Link):
    """mean = 1 / (1 + exp(-eta))."""

    def predictor(self, mean: Array) -> Array:
        return special.logit(mean)

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return mean * (1 - mean)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        shared = np.log1p(np.exp(-np.minimum(np.abs(eta), 700)))
        return np.minimum(eta, 0) - shared, -np.maximum(eta, 0) - shared


class Probit(Link):
    """mean = Φ(eta)."""

    def predictor(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return special.log_ndtr(eta), special.log_ndtr(-eta)


class CLogLog(Link):
    """mean = 1 - exp(-exp(eta))."""

    def predictor(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Array) -> Array:
        return -np.expm1(-np.exp(eta))

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        hazard = np.exp(np.clip(eta, -700, 300))
        return np.log(-np.expm1(-hazard)), -hazard


class LogLog(CLogLog):
    """mean = exp(-exp(-eta)), the mirror image of `CLogLog`."""

    def predictor(self, mean: Array) -> Array:
        return -np.log(-np.log(mean))

    def mean(self, eta: Array) -> Array:
        return np.exp(-np.exp(-eta))

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        log_complement, log_mean = super().log_tails(-eta)
        return log_mean, log_complement


def read_link(link: Any) -> Link:
    """Translate a statsmodels link."""
    # The order matters: statsmodels derives its other probability links from Logit.
    match link:
        case sm.Power(power=1):
            return Identity(link)
        case sm.Log():
            return Log(link)
        case sm.LogC():
            return LogComplement(link)
        case sm.NegativeBinomial():
            return NegativeBinomial(link)
        case sm.Probit():
            return Probit(link)
        case sm.CLogLog():
            return CLogLog(link)
        case sm.LogLog():
            return LogLog(link)
        case sm.Logit() if not isinstance(link, sm.CDFLink):
            return Logit(link)
    return Link(link)
