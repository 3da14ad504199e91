"""What a response family must provide."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.families.links import Link

# The median of a squared standard normal.
MEDIAN_DEVIANCE = 0.4549364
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
    """A response distribution with its link, at a given dispersion.

    Throughout, `size` is a row's prior weight times its number of trials. A response has
    variance ``scale * variance(mean, size)``, which is linear in each entry of `dispersion`.
    The defaults here suit a family whose one dispersion parameter is its scale.
    """

    link: Link
    name: str = ""
    dispersion: tuple[float, ...] = (1.0,)

    has_scale: ClassVar[bool] = True
    # A 0/1 response is calibrated through label flips, not through residuals.
    is_binary: ClassVar[bool] = False
    # Whether the dispersion is listed among the parameters.
    reports_dispersion: ClassVar[bool] = False

    @property
    def support(self) -> Support | None:
        """The range of the mean; None for the whole line."""
        return POSITIVE

    @property
    def is_linear(self) -> bool:
        """Whether one Newton step solves a weighted fit."""
        return False

    @property
    def shape_varies(self) -> tuple[bool, bool]:
        """Whether a standardised response's distribution depends on its mean, and on its size."""
        return True, True

    @cached_property
    def has_walls(self) -> bool:
        """Whether some finite eta gives no valid mean."""
        return self.support is not None and any(map(math.isfinite, self._limits[0]))

    @property
    def scale(self) -> float:
        return self.dispersion[0] if self.has_scale else 1.0

    @abstractmethod
    def impossible(self, endog: Array) -> tuple[Array, str]:
        """Mark the responses outside the family's range, and describe that range."""

    @abstractmethod
    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        """Return each row's deviance, not divided by the scale."""

    @abstractmethod
    def variance(self, mean: Array, size: PerRow) -> PerRow:
        """Return each row's variance, not multiplied by the scale."""

    @abstractmethod
    def outcomes(self, mean: Array, size: Array) -> tuple[Array, Array]:
        """Tabulate a clean response: for each mean and size, values and unnormalised chances.

        The arguments have shape (m, 1), and the results (m, k).
        """

    def mean(self, eta: Array) -> Array:
        """Invert the link, stopping just short of the ends of the support."""
        return self.link.mean(self._usable(eta))

    def fitted(self, eta: Array) -> tuple[Array, PerRow]:
        """Return the mean and its slope in eta, which is zero where eta gives no valid mean."""
        usable = self._usable(eta)
        mean = self.link.mean(usable)
        slope, invalid = self.link.slope(usable, mean), self._invalid(eta)
        return mean, slope if invalid is None else np.where(invalid, 0.0, slope)

    def loss(self, endog: Array, eta: Array, size: PerRow) -> Array:
        """Return the deviance from the linear predictor; infinite if it gives no valid mean."""
        loss, invalid = self._deviance_at(endog, eta, size), self._invalid(eta)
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
        """Return deviance residuals, which are close to standard normal on clean rows."""
        mean = self.mean(eta)
        roots = np.sqrt(self.deviance(endog, mean, size) / self.scale)
        return self.judged(np.copysign(roots, endog - mean), mean, size)

    def judged(self, residuals: Array, mean: Array, size: PerRow) -> Array:
        """Adjust signed deviance residuals into the scores by which rows are weighted."""
        return residuals

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        """Put the responses on the predictor's scale, moved off the ends of the support."""
        positive = endog[endog > 0]
        least = np.median(positive) / 10 if len(positive) else 1.0
        return self.link.predictor(np.where(endog > 0, endog, least))

    def at_boundary(self, endog: Array) -> Array:
        """Mark the responses that only a mean at an end of the support fits exactly."""
        return np.isin(endog, self.support.ends if self.support else ())

    def expects_ties(self, value: float) -> bool:
        """Whether many clean responses may equal this value."""
        return bool(self.at_boundary(np.array([value]))[0])

    def noise_floor(self, endog: Array, size: PerRow) -> float:
        """Return the loss that clean rows reach, where a search could collapse on their ties."""
        return 0.0

    def grid_position(self, mean: Array) -> Array:
        """Place means on an axis along which expectations change evenly."""
        return np.log(mean)

    def grid_mean(self, position: Array) -> Array:
        """Invert `grid_position`."""
        return np.exp(position)

    def with_dispersion(self, dispersion: Array | tuple[float, ...]) -> Self:
        return replace(self, dispersion=tuple(map(float, dispersion)))

    def declared(self) -> Self:
        """Drop the `inflation`, leaving the family whose equations the coefficients solve."""
        if self.has_scale or not any(self.dispersion):
            return self
        return self.with_dispersion((0.0,) * len(self.dispersion))

    def started(self, endog: Array, mean: Array, size: PerRow) -> Self:
        """Return the family to start a calibration from."""
        return self.with_dispersion(self.initial_dispersion(endog, mean, size))

    def reshaped(
        self, eta: Array, deviance: Array, weights: Array, counts: Array | None, pace: float
    ) -> Self:
        """Update any dependence of the variance on the mean that `dispersion` does not hold.

        `pace` is the share of the full step to take.
        """
        return self

    def initial_dispersion(self, endog: Array, mean: Array, size: PerRow) -> tuple[float, ...]:
        """Estimate the dispersion from rows that still hold outliers."""
        return (np.median(self.deviance(endog, mean, size)) / MEDIAN_DEVIANCE,)

    def dispersion_slopes(self, mean: Array, size: PerRow) -> list[PerRow]:
        """Differentiate the log variance in each dispersion parameter."""
        return [1 / self.scale]

    def dispersion_statistic(
        self, endog: Array, mean: Array, size: PerRow, deviance: Array
    ) -> Array:
        """Return the per-row quantity whose weighted mean estimates the dispersion.

        It is about 1 on average and grows with the variance. `deviance` is scaled.
        """
        return deviance

    def inflation(self, mean: Array, size: PerRow) -> PerRow:
        """Divide the variance by that of the model as the user declared it."""
        return 1.0

    def _deviance_at(self, endog: Array, eta: Array, size: PerRow) -> Array:
        return self.deviance(endog, self.mean(eta), size)

    def _usable(self, eta: Array) -> Array:
        if self.support is None:
            return eta
        low, high = self._limits[1]
        return eta.clip(low, high)

    def _invalid(self, eta: Array) -> Array | None:
        if not self.has_walls:
            return None
        return (eta < self._limits[0][0]) | (eta > self._limits[0][1])

    @cached_property
    def _limits(self) -> list[list[float]]:
        return self.link.limits(self.support)
