"""The Gaussian family."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.families.family import POSITIVE, Family, Support
from robustmodels.families.links import Identity


@dataclass(frozen=True)
class Gaussian(Family):
    """Variance dispersion / size."""

    name: str = "Gaussian"

    is_normal: ClassVar[bool] = True

    @cached_property
    def support(self) -> Support | None:
        # Some links, such as the identity and the inverse, reach means of either sign.
        with np.errstate(all="ignore"):
            return None if self.link.mean(self.link.predictor(np.array([-0.5]))) < 0 else POSITIVE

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
        scores = np.linspace(-6, 6, 121)[None]
        return mean + np.sqrt(dispersion / size) * scores, np.exp(-(scores**2) / 2)

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        return endog if self.is_linear else super().observed_predictor(endog, size)

    def at_boundary(self, endog: Array) -> Array:
        return np.zeros(len(endog), bool)
