"""A regression whose every weighted fit is made by statsmodels."""

import numpy as np
from statsmodels.genmod.families import NegativeBinomial

from robustmodels.arrays import Array, counted
from robustmodels.backends.newton import NewtonStep
from robustmodels.backends.statsmodels import StatsmodelsStep, refit_glm
from robustmodels.models.regression import Regression


class RefittedRegression(Regression):
    """Single steps are ``WLS`` fits, and full solves ``GLM`` fits."""

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        return StatsmodelsStep(self.design, curvature)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        if self.is_rough or self.is_linear:
            return super().solve(weights, start)
        # statsmodels has no line search, so it is started near the answer.
        start, used = self.rough().solve(weights, start), ~self.design.aliased
        params = np.zeros_like(start)
        family = self.data.family
        if self.data.estimates_alpha and self.family.alpha:  # type: ignore[attr-defined]
            family = NegativeBinomial(alpha=self.family.alpha)  # type: ignore[attr-defined]
        params[used] = refit_glm(
            self.design.exog[:, used],
            self.endog,
            family,
            self.offset,
            counted(weights, self.counts) * self.size,
            start[used],
        )
        return params
