"""The Gaussian family."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from robustmodels.arrays import Array, PerRow, pick
from robustmodels.families.family import POSITIVE, Family, Support
from robustmodels.families.fan import Fan, initial_fan, refit_fan
from robustmodels.families.links import Identity

# A fan only shapes the weights, and this many rows fix it well enough for that.
FAN_ROWS = 5000
NORMAL_GRID = np.linspace(-6, 6, 121)
NORMAL_CHANCES = np.exp(-(NORMAL_GRID**2) / 2)


@dataclass(frozen=True)
class Gaussian(Family):
    """Variance scale / size, times a `fan` where the noise depends on the mean."""

    name: str = "Gaussian"
    fan: Fan | None = None

    @property
    def support(self) -> Support | None:
        # The identity and inverse links reach means of either sign.
        return None if getattr(self.link.source, "power", None) in (1, -1) else POSITIVE

    @property
    def is_linear(self) -> bool:
        return isinstance(self.link, Identity)

    @property
    def shape_varies(self) -> tuple[bool, bool]:
        return False, False

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return np.zeros(len(endog), bool), "any number"

    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        return (endog - mean) ** 2 / self.variance(mean, size)

    def variance(self, mean: Array, size: PerRow) -> PerRow:
        return self.inflation(mean, size) / size

    def inflation(self, mean: Array, size: PerRow) -> PerRow:
        return self.fan(mean) if self.fan else 1.0

    def declared(self) -> Self:
        return replace(self, fan=None) if self.fan else self

    def started(self, endog: Array, mean: Array, size: PerRow) -> Self:
        fanned = replace(self, fan=initial_fan(mean, (endog - mean) * np.sqrt(size)))
        return fanned.with_dispersion(fanned.initial_dispersion(endog, mean, size))

    def reshaped(
        self, eta: Array, deviance: Array, weights: Array, counts: Array | None, pace: float
    ) -> Self:
        rows = slice(None, None, len(eta) // FAN_ROWS + 1)
        mean = self.mean(eta[rows])
        squares = deviance[rows] * self.inflation(mean, 1.0)
        fan = refit_fan(self.fan, mean, squares, weights[rows], pick(counts, rows), pace)
        return replace(self, fan=fan) if fan or self.fan else self

    def judged(self, residuals: Array, mean: Array, size: PerRow) -> Array:
        # A fan excuses noisy rows but never indicts quiet ones, which barely move the fit.
        return residuals * np.sqrt(np.minimum(self.fan(mean), 1)) if self.fan else residuals

    def outcomes(self, mean: Array, size: Array) -> tuple[Array, Array]:
        return mean + np.sqrt(self.scale * self.variance(mean, size)) * NORMAL_GRID, NORMAL_CHANCES[
            None
        ]

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        return endog if self.is_linear else super().observed_predictor(endog, size)

    def at_boundary(self, endog: Array) -> Array:
        return np.zeros(len(endog), bool)

    def grid_mean(self, position: Array) -> Array:
        # The tables hold for the noisy end of a fan, where rows are judged by their own spread.
        return position + (max(self.fan.edges, key=self._fan_at) if self.fan else 0)

    def _fan_at(self, mean: float) -> float:
        return float(np.sum(self.inflation(np.array([mean]), 1.0)))
