"""Ridge, lasso and elastic net on any generalised linear model."""

from numbers import Real
from typing import Any

import numpy as np

from robustmodels.arrays import Array, total
from robustmodels.backends.newton import NewtonStep
from robustmodels.backends.shrinkage import LassoStep, PenalizedDesign, RidgeStep
from robustmodels.backends.storage import column_ranges
from robustmodels.models.restricted import Restricted

# However wide the design, the penalty lets a fit rest on this share of the rows.
LARGEST_DIMENSION = 1 / 3


class Penalized(Restricted):
    """A regression that minimises the mean half-deviance plus an elastic-net penalty.

    The penalty is alpha·(l1_ratio·‖b‖₁ + (1 - l1_ratio)·‖b‖²/2), over every coefficient but the
    intercept. Columns are not standardised, and there may be more of them than rows.

    Parameters
    ----------
    model : statsmodels model
        An unfitted ``OLS``, ``WLS``, ``GLM``, ``Logit``, ``Probit`` or ``Poisson``.
    alpha : float
        The strength of the penalty, at least 0.
    l1_ratio : float
        From 0, for ridge, to 1, for the lasso.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> from robustmodels import RobustModel
    >>> x = np.random.default_rng(0).normal(size=(50, 200))
    >>> y = 3 * x[:, 0] + 40 * (np.arange(50) == 7)
    >>> results = RobustModel(Penalized(sm.OLS(y, x), alpha=0.5, l1_ratio=1)).fit()
    >>> np.flatnonzero(results.params).tolist(), int(results.outliers.index[0])
    ([0], 7)
    """

    design: PenalizedDesign
    alpha: float
    l1_ratio: float
    has_covariance = False

    def __init__(self, model: Any, alpha: float, l1_ratio: float = 0) -> None:
        if not isinstance(alpha, Real) or not 0 <= alpha < np.inf:
            raise ValueError(f"alpha must be one finite number of at least 0; got {alpha!r}")
        if not isinstance(l1_ratio, Real) or not 0 <= l1_ratio <= 1:
            raise ValueError(f"l1_ratio must be between 0 (ridge) and 1 (lasso); got {l1_ratio!r}")
        if alpha > 0:
            self.most_columns = np.inf
        super().__init__(model)
        self.alpha, self.l1_ratio, self.is_free = float(alpha), float(l1_ratio), alpha == 0
        exog = self.design.exog
        low, high = column_ranges(exog)
        constant = (low == high) & (low != 0)
        self.design = PenalizedDesign(exog, ~constant | (constant.cumsum() > 1))

    @property
    def dimension(self) -> int:  # type: ignore[override]
        if self.is_free:
            return super().dimension
        most = max(int(LARGEST_DIMENSION * total(self.nobs, self.counts)), 1)
        return min(self.design.ncols, most)

    @property
    def is_wide(self) -> bool:  # type: ignore[override]
        """Whether there are columns enough to fit an outlier."""
        return not self.is_free and self.design.ncols > self.dimension

    def penalty(self, params: Array) -> float:
        slopes = params[self.design.penalized]
        lasso, ridge = np.abs(slopes).sum(), slopes @ slopes / 2
        # The loss is the whole deviance, so the penalty is doubled too.
        return 2 * self.alpha * (self.l1_ratio * lasso + (1 - self.l1_ratio) * ridge)

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        if self.is_free:
            return super().newton(curvature, params, mass)
        lasso, ridge = mass * self.alpha * self.l1_ratio, mass * self.alpha * (1 - self.l1_ratio)
        if lasso == 0:
            return RidgeStep(self.design, curvature, mass, ridge)
        support = (params != 0) | ~self.design.penalized
        return LassoStep(self.design, curvature, mass, ridge, lasso, support)
