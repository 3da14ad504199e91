"""The reference backend: every weighted fit is statsmodels' own ``WLS`` or ``GLM``."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import WLS
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from robustmodels.arrays import Array, PerRow
from robustmodels.backends.design import involved
from robustmodels.backends.newton import NewtonStep


class StatsmodelsStep(NewtonStep):
    """A Newton step as the ``WLS`` fit of the working residuals."""

    def step(self, scores: Array, params: Array) -> Array:
        # statsmodels cannot take rows of weight zero, and is given unit columns because its
        # pseudo-inverse would drop a column in small units.
        rows, columns = self.curvature > 0, involved(self.root)
        exog, weights = self.design.exog[np.ix_(rows, columns)], self.curvature[rows]
        norms = np.sqrt(weights @ exog**2)
        model = WLS(scores[rows] / weights, exog / norms, weights=weights, hasconst=False)
        step = np.zeros(len(columns))
        step[columns] = model.fit(method="qr").params / norms
        return step


def refit_glm(
    exog: Array, endog: Array, family: Any, offset: PerRow, weights: Array, start: Array
) -> Array:
    """Fit a ``GLM`` with these variance weights."""
    rows = weights > 0
    model = GLM(
        endog[rows],
        exog[rows],
        # A binomial family remembers the trials of the last model that it served.
        family=deepcopy(family),
        offset=np.broadcast_to(offset, len(endog))[rows],
        # Tiny weights would stop the iteration early.
        var_weights=weights[rows] / weights[rows].mean(),
    )
    # The finished fit reports separation itself, and names the coefficients.
    with warnings.catch_warnings(action="ignore", category=PerfectSeparationWarning):
        return model.fit(start_params=start, tol_criterion="params", atol=1e-12, rtol=1e-10).params
