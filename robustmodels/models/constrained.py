"""A generalised linear model whose coefficients obey convex constraints."""

from collections.abc import Callable
from typing import Any

import numpy as np

from robustmodels.arrays import Array, blocks, sum_blocks
from robustmodels.backends.design import Design, involved
from robustmodels.backends.newton import NewtonStep
from robustmodels.backends.projection import ProjectedStep
from robustmodels.core.fit import Fit
from robustmodels.models.estimability import separation, with_inestimable
from robustmodels.models.restricted import Restricted
from robustmodels.models.separation import SeparableRegression


class Constrained(Restricted):
    """A regression fitted under constraints on its coefficients.

    Each weighted fit minimises the p × p quadratic model in cvxpy, so the rows cost no more than
    in a free fit.

    Parameters
    ----------
    model : statsmodels model
        An unfitted ``OLS``, ``WLS``, ``GLM``, ``Logit``, ``Probit`` or ``Poisson``.
    constraints : callable
        Takes the cvxpy vector `b` of coefficients, and returns convex constraints written with
        ``<=``, ``>=`` and ``==``. ``b[1]``, ``b["age"]`` and ``b[["age", "dose"]]`` all work.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> from robustmodels import RobustModel
    >>> data = sm.datasets.stackloss.load_pandas()
    >>> model = sm.OLS(data.endog, sm.add_constant(data.exog))
    >>> results = RobustModel(Constrained(model, lambda b: [b[1:] >= 0])).fit()
    >>> results.active_constraints
    ['ACIDCONC >= 0']
    """

    def __init__(self, model: Any, constraints: Callable[[Any], Any]) -> None:
        from robustmodels.backends.region import Region  # It loads cvxpy.

        if not callable(constraints):
            raise TypeError("constraints must be a function, such as lambda b: [b[1] >= 0]")
        super().__init__(model)
        with np.errstate(all="ignore"):
            observed = self.family.observed_predictor(self.endog, self.size)
        exog = self.design.exog
        sizes = sum_blocks(lambda rows: np.abs(exog[rows]).sum(0), blocks(*exog.shape)) / self.nobs
        spread = np.median(np.abs(observed - np.median(observed))) or observed.std() or 1.0
        self.region = Region(constraints, self.labels.columns, spread / np.where(sizes, sizes, 1))

    def penalty(self, params: Array) -> float:
        return 0.0 if self.region.contains(params) else np.inf

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        return ProjectedStep(self.design, curvature, self.region)

    def read_start(self, params: Any) -> Array:
        return self.region.nearest(super().read_start(params))

    def review(self, fit: Fit) -> Fit:
        """Name the coefficients that are left loose, or that no constraint stops from growing."""
        fit = super().review(fit)
        model = _WithinRegion(self)
        cause = (
            "Neither the kept rows nor the active constraints determine them: look for aliased "
            "columns or a rejected level."
        )
        causes = {cause: involved(model.null_space(fit.params, fit.kept))}
        if model.can_diverge:
            fit, separated = separation(model, fit, fit.kept)
            causes |= separated
        return with_inestimable(fit, self.labels.columns, causes)


class _WithinRegion(SeparableRegression):
    """Separation in which an active constraint holds a direction as a row would."""

    problem: Constrained

    def null_space(self, params: Array, rows: Array) -> Array:
        region, ncols = self.problem.region, self.design.ncols
        if self.design.root(1.0 * rows).shape[1] == ncols:
            return np.empty((ncols, 0))
        curved = [np.diag(1.0 * moved) for _, moved in region.active_curves(params)]
        held = np.vstack([region.rows[region.binding(params)], *curved]) * region.units
        held /= np.maximum(np.abs(held).max(axis=1, keepdims=True), 1e-300)
        exog = self.design.exog[rows] * region.units
        # The identity's rows get no weight; they keep any column from counting as aliased.
        stacked = np.vstack([exog / np.abs(exog).max(initial=1e-300), held, np.eye(ncols)])
        weighted = np.arange(len(stacked)) < len(exog) + len(held)
        return region.units[:, None] * Design(stacked).null_space(weighted)

    def run_out(self, params: Array, limit: Array, directions: Array) -> Array:
        return self.problem.region.nearest(super().run_out(params, limit, directions))
