"""The distributions of a latent variable, whose CDFs are the inverse links of a probability."""

from typing import Any

import numpy as np
from scipy import special, stats

from robustmodels.arrays import Array

# SciPy may itself find a density by differences, so its slope needs a long step.
STEP = 1e-3


class Latent:
    """Any continuous distribution of SciPy's, by its own methods."""

    def __init__(self, distr: Any, name: str) -> None:
        self.distr, self.name = distr, name

    def log_tail(self, x: Array, sign: Array) -> Array:
        """Return log F(x) where `sign` is 1, and log(1 - F(x)) where it is -1."""
        return np.where(sign > 0, self.distr.logcdf(x), self.distr.logsf(x))

    def log_density(self, x: Array) -> tuple[Array, Array]:
        """Return log f(x) and its slope."""
        rise = self.distr.logpdf(x + STEP) - self.distr.logpdf(x - STEP)
        return self.distr.logpdf(x), rise / (2 * STEP)

    def log_tail_slopes(self, x: Array, sign: Array, log_mass: Array) -> tuple[Array, Array]:
        """Differentiate twice the logarithm of a mass that holds `sign`·F(x)."""
        log_density, slope = self.log_density(x)
        first = sign * np.exp(log_density - log_mass)
        is_flat = ~(np.abs(first) > 0)
        first[is_flat] = slope[is_flat] = 0
        return first, first * (slope - first)


class Normal(Latent):
    """The probit link."""

    def log_tail(self, x: Array, sign: Array) -> Array:
        return special.log_ndtr(sign * x)

    def log_density(self, x: Array) -> tuple[Array, Array]:
        return -(x * x + np.log(2 * np.pi)) / 2, -x


class Logistic(Latent):
    """The logit link."""

    def log_tail(self, x: Array, sign: Array) -> Array:
        return np.minimum(sign * x, 0) - np.log1p(np.exp(-np.abs(x)))

    def log_density(self, x: Array) -> tuple[Array, Array]:
        return -np.abs(x) - 2 * np.log1p(np.exp(-np.abs(x))), -np.tanh(x / 2)


def read_latent(distr: Any) -> Latent:
    """Translate the name of a link, or a distribution."""
    if distr == "probit" or type(distr) is type(stats.norm):
        return Normal(stats.norm, "probit")
    if distr == "logit" or type(distr) is type(stats.logistic):
        return Logistic(stats.logistic, "logit")
    kind = getattr(distr, "dist", distr)
    if not isinstance(kind, stats.rv_continuous):
        raise TypeError(
            f'distr must be "probit", "logit" or a continuous distribution of scipy.stats; '
            f"got {distr!r}"
        )
    return Latent(distr, type(kind).__name__.removesuffix("_gen"))
