"""Link functions that stay accurate in the tails, where outliers put their predictors."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats
from statsmodels.genmod.families import links as sm

from robustmodels.arrays import Array, PerRow


class Link:
    """Maps a mean to the linear predictor eta and back, by a statsmodels link's own methods.

    Attributes
    ----------
    name : str
        ``"Log"`` or ``"Logit"`` only if the link is that function, however it was spelt.
    """

    def __init__(self, source: Any, name: str) -> None:
        self.source, self.name = source, name

    @cached_property
    def direction(self) -> float:
        """The sign of the mean's slope in eta."""
        return float(np.sign(self.source.deriv(_invertible(self.source)[1][-1])))

    def predictor(self, mean: Array) -> Array:
        return self.source(mean)

    def mean(self, eta: Array) -> Array:
        return self.source.inverse(eta)

    def slope(self, eta: Array, mean: Array) -> PerRow:
        """Differentiate the mean in eta."""
        # statsmodels fits by `deriv`, so a subclass may have left its parent's `inverse_deriv`.
        return 1 / self.source.deriv(mean)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        """Return log(mean) and log(1 - mean), for a probability."""
        mean = np.clip(self.mean(eta), 1e-300, 1 - 1e-16)
        return np.log(mean), np.log1p(-mean)


class Identity(Link):
    """mean = eta."""

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return 1.0


class Log(Link):
    """mean = exp(eta)."""

    def predictor(self, mean: Array) -> Array:
        return np.log(mean)

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return mean


class NegativeBinomial(Link):
    """eta = log(mean / (mean + 1 / alpha))."""

    def predictor(self, mean: Array) -> Array:
        return -np.log1p(1 / (self.source.alpha * mean))

    def mean(self, eta: Array) -> Array:
        return 1 / (self.source.alpha * np.expm1(-eta))


class Logit(Link):
    """mean = 1 / (1 + exp(-eta))."""

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return mean * (1 - mean)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        shared = np.log1p(np.exp(-np.minimum(np.abs(eta), 700)))
        return np.minimum(eta, 0) - shared, -np.maximum(eta, 0) - shared


class Probit(Link):
    """mean = Φ(eta)."""

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return special.log_ndtr(eta), special.log_ndtr(-eta)


class CLogLog(Link):
    """mean = 1 - exp(-exp(eta))."""

    def mean(self, eta: Array) -> Array:
        return -np.expm1(-np.exp(eta))

    def slope(self, eta: Array, mean: Array) -> PerRow:
        return self.source.inverse_deriv(eta)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        hazard = np.exp(np.clip(eta, -700, 300))
        return np.log(-np.expm1(-hazard)), -hazard


class LogLog(Link):
    """mean = exp(-exp(-eta)), the mirror image of `CLogLog`."""

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        hazard = np.exp(np.clip(-eta, -700, 300))
        return -hazard, np.log(-np.expm1(-hazard))


def read_link(link: Any) -> Link:
    """Translate a statsmodels link, or the user's subclass of one."""
    stock = stock_class(link, sm, ["__call__", "inverse", "deriv"])
    if stock is None:
        _check_consistent(link)
        return Link(link, f"{type(link).__name__} (user-defined)")
    name = stock.__name__
    if stock in (sm.Power, sm.Identity):
        name = "Identity" if link.power == 1 else f"Power({link.power:g})"
    if stock in (sm.Probit, sm.CDFLink):
        name = "Probit" if isinstance(link.dbn, type(stats.norm)) else "CDFLink"
    accurate = [Identity, Log, NegativeBinomial, Logit, Probit, CLogLog, LogLog]
    return next((kind for kind in accurate if kind.__name__ == name), Link)(link, name)


def stock_class(instance: Any, module: Any, methods: list[str]) -> type | None:
    """Find the class of `module` that `instance` derives from; None if it redefines a method."""
    for kind in type(instance).__mro__:
        # The lower-case links are deprecated aliases of their parents.
        if kind.__module__ == module.__name__ and not kind.__name__.islower():
            used = [getattr(getattr(instance, name), "__func__", None) for name in methods]
            return kind if used == [getattr(kind, name) for name in methods] else None
    return None


def _invertible(link: Any) -> tuple[Array, Array]:
    """Try a few values of eta; return those that the link maps back to, and their means."""
    eta = np.array([[-2.0], [-0.5], [0.5], [2.0]])
    with np.errstate(all="ignore"):
        mean = np.asarray(link.inverse(eta))
        if mean.shape != eta.shape:
            raise ValueError(
                f"the link {type(link).__name__} must be the same function for every row, since "
                "it is applied to subsets of them"
            )
        valid = np.isclose(link(mean), eta)
    return eta[valid], mean[valid]


def _check_consistent(link: Any) -> None:
    """Refuse a link whose methods disagree, as they do if only some of them were overridden."""
    eta, mean = _invertible(link)
    slope = (link.inverse(eta + 1e-5) - link.inverse(eta - 1e-5)) / 2e-5
    if not len(eta) or not np.allclose(slope * link.deriv(mean), 1, atol=1e-3):
        method = "deriv is not its derivative" if len(eta) else "inverse does not invert it"
        raise ValueError(
            f"the link {type(link).__name__} is inconsistent: its {method}. Define __call__, "
            "inverse and deriv together."
        )
