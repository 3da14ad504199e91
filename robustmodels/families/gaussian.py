"""The Gaussian family."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.families.family import POSITIVE, Family, Support
from robustmodels.families.links import Identity

NORMAL_GRID = np.linspace(-6, 6, 121)
NORMAL_CHANCES = np.exp(-(NORMAL_GRID**2) / 2)


@dataclass(frozen=True)
class Gaussian(Family):
    """Variance dispersion / size."""

    name: str = "Gaussian"

    is_normal: ClassVar[bool] = True

    @property
    def support(self) -> Support | None:
        # The identity and inverse links reach means of either sign.
        return None if getattr(self.link.source, "power", None) in (1, -1) else POSITIVE

    @property
    def is_linear(self) -> bool:
        return isinstance(self.link, Identity)

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return np.zeros(len(endog), bool), "any number"

    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        return (endog - mean) ** 2 * size

    def variance(self, mean: Array, size: PerRow) -> PerRow:
        return 1 / size

    def outcomes(self, mean: Array, size: Array, dispersion: PerRow) -> tuple[Array, Array]:
        return mean + np.sqrt(dispersion / size) * NORMAL_GRID, NORMAL_CHANCES[None]

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        return endog if self.is_linear else super().observed_predictor(endog, size)

    def at_boundary(self, endog: Array) -> Array:
        return np.zeros(len(endog), bool)
