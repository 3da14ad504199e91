"""statsmodels' ``NegativeBinomial``, whose last parameter is the dispersion alpha."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize_scalar
from scipy.special import digamma

from robustmodels.arrays import Array, blockwise, counted, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.newton import MAX_NEWTON_STEPS
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem
from robustmodels.data import as_floats
from robustmodels.families.counts import Counts, log_negative_binomial
from robustmodels.models.regression import Regression

# From Poisson in all but name to counts that are nearly all zero.
ALPHA_RANGE = (1e-7, 1e4)
ALPHA_TOLERANCE = 1e-7


class NegativeBinomialRegression(BaseProblem):
    """The loss is twice the negative log-likelihood, since a deviance cannot compare alphas."""

    def __init__(self, regression: Regression) -> None:
        self.regression = _at(regression, 0.0)
        self.nobs, self.counts = regression.nobs, regression.counts
        self.dimension = regression.dimension + 1

    @property
    def labels(self) -> Any:
        return self.regression.labels

    def loss(self, params: Array) -> Array:
        return self._loss_at(self._mean(params), params[-1])

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        """Fit the coefficients and alpha in turn. They are orthogonal, so few rounds suffice."""
        alpha = 1.0 if start is None else start[-1]
        slopes = _at(self.regression, alpha).rough().solve(weights) if start is None else start[:-1]
        for _ in range(MAX_NEWTON_STEPS):
            slopes = _at(self.regression, alpha).solve(weights, slopes)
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

    def take(self, rows: Array) -> "NegativeBinomialRegression":
        return NegativeBinomialRegression(self.regression.take(rows))

    def calibratable(self) -> "WithAlpha":
        form = WithAlpha.__new__(WithAlpha)
        vars(form).update(vars(self.regression))
        return form

    def review(self, fit: Fit) -> Fit:
        return self.regression.review(fit)

    def _mean(self, params: Array) -> Array:
        return self.regression.family.mean(self.regression.predictor(params))

    def _loss_at(self, mean: Array, alpha: float) -> Array:
        return -2 * blockwise(log_negative_binomial, self.regression.endog, mean, 1 / alpha)

    def _fit_alpha(self, weights: Array, mean: Array) -> float:
        best = minimize_scalar(
            lambda log_alpha: weighted_sum(weights, self._loss_at(mean, np.exp(log_alpha))),
            bounds=np.log(ALPHA_RANGE),
            options={"xatol": ALPHA_TOLERANCE / 10},
        )
        return float(np.exp(best.x))


class WithAlpha(Regression):
    """A Poisson regression to the search. Its refits append alpha to the parameters, and fit it."""

    def family_at(self, params: Array) -> Any:
        alpha = params[self.design.ncols :]
        return replace(self.family, alpha=alpha[0]) if len(alpha) else self.family  # type: ignore[call-arg]

    def loss(self, params: Array) -> Array:
        if len(params) == self.design.ncols:
            return super().loss(params)
        return self.family_at(params).loss(self.endog, self.predictor(params), self.size)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        if start is None or len(start) == self.design.ncols:
            return super().solve(weights, start)
        return np.append(_at(self, start[-1]).solve(weights, start[:-1]), start[-1])

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        """Take a scoring step in the coefficients, and then a Newton step in alpha."""
        mass = counted(weights, self.counts)
        if len(params) == self.design.ncols:  # Start from the method of moments.
            mean = self.family.mean(self.predictor(params))
            excess = weighted_sum(mass, (self.endog - mean) ** 2 - mean)
            params = np.append(params, np.clip(excess / weighted_sum(mass, mean**2), *ALPHA_RANGE))
        state, alpha = super().refit(weights, params, last), params[-1]
        scores, information = self._in_alpha(state.predictor, alpha, mass)
        step = weighted_sum(mass, scores) / information
        moved = np.clip(alpha + np.clip(step, -0.9 * alpha, 3 * alpha + 0.1), *ALPHA_RANGE)
        params = np.append(state.params[:-1], moved)
        return state._replace(
            params=params,
            residuals=self.residuals(params)[0],
            travel=state.travel + (moved - alpha) ** 2 * information,
        )

    def scores(self, params: Array) -> Array:
        """Return each row's gradient of the log-likelihood."""
        eta = self.predictor(params)
        in_eta = self.family_at(params).score_and_curvature(self.endog, eta, self.size)[0]
        in_alpha = _alpha_scores(self.endog, self.family.mean(eta), params[-1])
        return np.column_stack([in_eta[:, None] * self.design.exog, in_alpha])

    def equations(self, state: Linearisation) -> Equations:
        """Join alpha's equation to those of the coefficients, to which it is orthogonal."""
        slopes, mass = super().equations(state), counted(state.weights, self.counts)
        information = self._in_alpha(state.predictor, state.params[-1], mass)[1]
        root = slopes.design.root(np.where(mass > 0, mass * slopes.curvature, 0))
        scores = np.where(mass[:, None] > 0, self.scores(state.params), 0)
        return slopes._replace(
            design=Design(scores),
            scores=np.ones(self.nobs),
            root=block_diag(root, information**-0.5),
            curvature=0.0,
            factored=0.0,
        )

    def _in_alpha(self, eta: Array, alpha: float, mass: Array) -> tuple[Array, float]:
        """Return each row's score in alpha, and the information of all."""
        mean = self.family.mean(eta)
        step = 0.01 * alpha + 1e-3 * mass.sum() / weighted_sum(mass, mean)
        scores, further = (
            blockwise(_alpha_scores, self.endog, mean, a) for a in (alpha, alpha + step)
        )
        fall = weighted_sum(mass, scores - further) / step
        # Far above its estimate the likelihood of alpha is convex.
        return scores, fall if fall > 0 else weighted_sum(mass, scores**2) + 1e-300


def _at(regression: Regression, alpha: float) -> Regression:
    regression = copy(regression)
    regression.family = Counts(regression.family.link, "Negative binomial", alpha)
    return regression


def _alpha_scores(endog: Array, mean: Array, alpha: float) -> Array:
    if alpha < 1e-5:  # The exact score cancels to its Poisson limit.
        return ((endog - mean) ** 2 - endog) / (2 * (1 + alpha * mean) ** 2)
    gain = np.log1p(alpha * mean) - digamma(endog + 1 / alpha) + digamma(1 / alpha)
    return gain / alpha**2 + (endog - mean) / (alpha * (1 + alpha * mean))
