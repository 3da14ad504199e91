"""The reference backend: every weighted fit is statsmodels' own ``WLS`` or ``GLM``."""

import warnings
from copy import deepcopy

import numpy as np
from statsmodels.genmod.families import NegativeBinomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import WLS
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from robustmodels.arrays import Array, counted
from robustmodels.backends.design import embedded, involved
from robustmodels.backends.newton import NewtonStep
from robustmodels.models.regression import Regression


class StatsmodelsStep(NewtonStep):
    """A Newton step as the ``WLS`` fit of the working residuals."""

    def step(self, scores: Array, params: Array) -> Array:
        # statsmodels cannot take rows of weight zero, and is given unit columns because its
        # pseudo-inverse would drop a column in small units.
        rows, columns = self.curvature > 0, involved(self.root)
        exog, weights = self.design.exog[np.ix_(rows, columns)], self.curvature[rows]
        norms = np.sqrt(weights @ exog**2)
        model = WLS(scores[rows] / weights, exog / norms, weights=weights, hasconst=False)
        return embedded(model.fit(method="qr").params / norms, columns, len(columns))


class RefittedRegression(Regression):
    """Single steps are ``WLS`` fits, and full solves ``GLM`` fits."""

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        return StatsmodelsStep(self.design, curvature)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        if self.is_rough or self.is_linear:
            return super().solve(weights, start)
        # statsmodels has no line search, so it is started near the answer.
        start, used = self.rough().solve(weights, start), ~self.design.aliased
        # A binomial family remembers the trials of the last model that it served.
        family = deepcopy(self.data.family)
        if self.data.estimates_alpha and self.family.alpha:  # type: ignore[attr-defined]
            family = NegativeBinomial(alpha=self.family.alpha)  # type: ignore[attr-defined]
        weights = counted(weights, self.counts) * self.size
        rows = weights > 0
        model = GLM(
            self.endog[rows],
            self.design.exog[np.ix_(rows, used)],
            family=family,
            offset=np.broadcast_to(self.offset, self.nobs)[rows],
            # Tiny weights would stop the iteration early.
            var_weights=weights[rows] / weights[rows].mean(),
        )
        # The finished fit reports separation itself, and names the coefficients.
        with warnings.catch_warnings(action="ignore", category=PerfectSeparationWarning):
            fit = model.fit(start[used], tol_criterion="params", atol=1e-12, rtol=1e-10)
        return embedded(fit.params, used, len(used))
