"""What a response family must provide."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.families.links import Link

# Short of this predictor, what rounding leaves of a row's curvature stays negligible.
GROSS_PREDICTOR = 1e4


class Support(NamedTuple):
    """The range of a mean, and how near its ends a mean can be used in arithmetic."""

    ends: tuple[float, float]
    usable: tuple[float, float]


POSITIVE = Support((0, np.inf), (1e-100, 1e100))
PROBABILITY = Support((0, 1), (1e-15, 1 - 1e-15))


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution with its link.

    Throughout, `size` is a row's prior weight times its number of trials. A response has the
    variance ``dispersion * variance(mean, size)``.
    """

    link: Link
    name: str = ""

    # Whether the ordinary fit estimates the dispersion, and does not take it to be one.
    has_scale: ClassVar[bool] = True
    # A 0/1 response is calibrated through mislabelling, not through residuals.
    is_binary: ClassVar[bool] = False
    is_normal: ClassVar[bool] = False

    @property
    def support(self) -> Support | None:
        """The range of the mean; None for the whole line."""
        return POSITIVE

    @property
    def is_linear(self) -> bool:
        """Whether one Newton step solves a weighted fit."""
        return False

    @cached_property
    def has_walls(self) -> bool:
        """Whether some finite eta gives no valid mean."""
        return self.support is not None and any(map(math.isfinite, self._limits[0]))

    @abstractmethod
    def impossible(self, endog: Array) -> tuple[Array, str]:
        """Mark the responses outside the family's range, and describe that range."""

    @abstractmethod
    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        """Return each row's deviance."""

    @abstractmethod
    def variance(self, mean: Array, size: PerRow) -> PerRow:
        """Return each row's variance at a dispersion of one."""

    @abstractmethod
    def outcomes(self, mean: Array, size: Array, dispersion: PerRow) -> tuple[Array, Array]:
        """Tabulate a clean response: for each mean and size, values and unnormalised masses.

        The arrays have shape (m, 1), and the results (m, k).
        """

    def mean(self, eta: Array) -> Array:
        """Invert the link, stopping just short of the ends of the support."""
        return self.link.mean(self._usable(eta))

    def fitted(self, eta: Array) -> tuple[Array, PerRow]:
        """Return the mean and its slope in eta, which is zero where eta gives no valid mean."""
        usable = self._usable(eta)
        mean = self.link.mean(usable)
        slope, invalid = self.link.slope(usable, mean), self.invalid(eta)
        return mean, slope if invalid is None else np.where(invalid, 0.0, slope)

    def loss(self, endog: Array, eta: Array, size: PerRow) -> Array:
        """Return the deviance from the linear predictor; infinite if it gives no valid mean."""
        loss, invalid = self._deviance_at(endog, eta, size), self.invalid(eta)
        return loss if invalid is None else np.where(invalid, np.inf, loss)

    def score_and_curvature(self, endog: Array, eta: Array, size: PerRow) -> tuple[Array, PerRow]:
        """Return half the deviance's negative derivative in eta, and its expected curvature."""
        mean, slope = self.fitted(eta)
        gain = slope / self.variance(mean, size)
        if self.support and (gross := np.abs(eta) > GROSS_PREDICTOR).any():
            # A mean held just off the end at which its response lies has nothing more to say. A
            # gross covariate would turn its trace of curvature into most of the information.
            gain = np.where(gross & (np.abs(endog - mean) < 2 * self.support.usable[0]), 0, gain)
        return gain * (endog - mean), gain * slope

    def residuals(self, endog: Array, eta: Array, size: PerRow) -> Array:
        """Return the signed root of each row's deviance."""
        mean = self.mean(eta)
        # A deviance that overflows must still be squared and summed.
        deviance = np.fmin(self.deviance(endog, mean, size), 1e290)
        return np.copysign(np.sqrt(deviance.clip(0)), endog - mean)

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        """Put the responses on the predictor's scale, moved off the ends of the support."""
        positive = endog[endog > 0]
        least = np.median(positive) / 10 if len(positive) else 1.0
        return self.link.predictor(np.where(endog > 0, endog, least))

    def invalid(self, eta: Array) -> Array | None:
        """Mark the predictors that give no valid mean; None if the link has no such values."""
        if not self.has_walls:
            return None
        return (eta < self._limits[0][0]) | (eta > self._limits[0][1])

    def at_boundary(self, endog: Array) -> Array:
        """Mark the responses that only a mean at an end of the support fits exactly."""
        return np.isin(endog, self.support.ends if self.support else ())

    def grid_position(self, mean: Array) -> Array:
        """Place means on an axis along which expectations change evenly."""
        return np.log(mean)

    def grid_mean(self, position: Array) -> Array:
        """Invert `grid_position`."""
        return np.exp(position)

    def _deviance_at(self, endog: Array, eta: Array, size: PerRow) -> Array:
        return self.deviance(endog, self.mean(eta), size)

    def _usable(self, eta: Array) -> Array:
        if self.support is None:
            return eta
        low, high = self._limits[1]
        return eta.clip(low, high)

    @cached_property
    def _limits(self) -> list[list[float]]:
        """The ranges of eta that give a valid mean, and a usable one."""
        assert self.support is not None
        link, (low, high) = self.link, self.support.ends
        outward = link.direction * np.array([-1, 1])
        with np.errstate(all="ignore"):
            limits = link.predictor(np.array(self.support, dtype=float))
            # A link that clips its argument has finite limits, past which the mean goes on.
            edge, beyond = link.mean(limits[0] + [[0], [1]] * outward * (1 + np.abs(limits[0])))
            goes_on = [low <= beyond[0] <= edge[0], edge[1] <= beyond[1] <= high]
        limits[0, goes_on] = np.nan
        return np.sort(np.where(np.isnan(limits), outward * np.inf, limits)).tolist()
