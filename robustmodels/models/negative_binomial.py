"""statsmodels' ``NegativeBinomial``, whose last parameter is the dispersion alpha."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from robustmodels.arrays import Array, counted, weighted_sum
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem, Calibratable
from robustmodels.data import as_floats
from robustmodels.families.counts import EstimatedNegativeBinomial, log_negative_binomial
from robustmodels.inference.sandwich import classical_fit
from robustmodels.models.regression import Regression

# From Poisson in all but name to counts that are nearly all zero.
ALPHA_RANGE = (1e-7, 1e4)
MAX_ROUNDS = 50
ALPHA_TOLERANCE = 1e-7


class NegativeBinomialRegression(BaseProblem):
    """The loss is twice the negative log-likelihood, since a deviance cannot compare alphas."""

    def __init__(self, regression: Regression) -> None:
        self.regression = regression
        self.nobs, self.counts = regression.nobs, regression.counts
        self.dimension = regression.dimension + 1
        regression.family = EstimatedNegativeBinomial(regression.family.link)

    @property
    def labels(self) -> Any:
        return self.regression.labels

    def loss(self, params: Array) -> Array:
        return self._loss_at(self._mean(params), params[-1])

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        """Fit the coefficients and alpha in turn. They are orthogonal, so few rounds suffice."""
        alpha = 1.0 if start is None else start[-1]
        slopes = self._at(alpha).rough().solve(weights) if start is None else start[:-1]
        for _ in range(MAX_ROUNDS):
            slopes = self._at(alpha).solve(weights, slopes)
            alpha, last = self._fit_alpha(counted(weights, self.counts), self._mean(slopes)), alpha
            if abs(alpha - last) < ALPHA_TOLERANCE * (1 + alpha):
                break
        return np.append(slopes, alpha)

    def read_start(self, params: Any) -> Array:
        params = as_floats(params, "start")
        if params.shape != (self.regression.design.ncols + 1,) or not params[-1] > 0:
            raise ValueError("start must hold one coefficient per column, then a positive alpha")
        return np.append(self.regression.read_start(params[:-1]), params[-1])

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        return (np.append(slopes, 1.0) for slopes in self.regression.rough().starts(rng))

    def calibratable(self) -> Calibratable:
        return self.regression

    def classical(self) -> Fit:
        params = self.solve(np.ones(self.nobs))
        return classical_fit(self.regression, params[:-1], self._at(params[-1]).family)

    def review(self, fit: Fit) -> Fit:
        return self.regression.review(fit)

    def _at(self, alpha: float) -> Regression:
        regression = copy(self.regression)
        regression.family = regression.family.with_dispersion((alpha,))
        return regression

    def _mean(self, params: Array) -> Array:
        return self.regression.family.mean(self.regression.predictor(params))

    def _loss_at(self, mean: Array, alpha: float) -> Array:
        return -2 * log_negative_binomial(self.regression.endog, mean, 1 / alpha)

    def _fit_alpha(self, weights: Array, mean: Array) -> float:
        best = minimize_scalar(
            lambda log_alpha: weighted_sum(weights, self._loss_at(mean, np.exp(log_alpha))),
            bounds=np.log(ALPHA_RANGE),
            options={"xatol": ALPHA_TOLERANCE / 10},
        )
        return float(np.exp(best.x))
