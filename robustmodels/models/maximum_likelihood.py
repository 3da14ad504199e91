"""The solve, refit, equations and review of every model that maximises a likelihood."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.ascent import SETTLED, Point, ascend
from robustmodels.backends.design import Design
from robustmodels.core.driver import Status
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.outlyingness import covariate_distance
from robustmodels.core.problem import Estimating
from robustmodels.data import as_floats
from robustmodels.models import rare_levels

# In squared standard errors: the step after which a search needs no other, and the most that a
# finished fit may have left to go.
ROUGHLY_SETTLED, CONVERGED = 1.0, 0.01
# A step that gains what Newton's method foresaw, to within this share, has all but arrived.
FORESEEN = 0.02
# Towards a maximum at infinity, a step changes a parameter by more than this share of its size,
# and its variance by a factor near e. At a finite maximum it changes neither.
DIVERGING_STEP, DIVERGING_VARIANCE = 1e-3, 1.4


class MaximumLikelihood(Estimating):
    """A model whose weighted likelihood, full or partial, is a `Point` for Newton's method.

    Attributes
    ----------
    least_variance : float
        The `least` of its linearisations.
    """

    divisible = checks_covariates = True
    least_variance = float(np.finfo(float).eps)
    design: Design

    @abstractmethod
    def likelihood(self, weights: Array, params: Any) -> Any:
        """Return the weighted likelihood at these parameters, as a `Point`."""

    @abstractmethod
    def _first_point(self, weights: Array, start: Any) -> Any:
        """Return the same at `start`; if that is None or will not do, at the model's own start."""

    @abstractmethod
    def _params(self, point: Any) -> Any:
        """Return the parameters of a point."""

    @abstractmethod
    def _scores(self, state: Linearisation) -> Array:
        """Return the derivative of the gradient in each row's weight, in shape (n, p)."""

    @abstractmethod
    def _leverage(self, point: Any, params: Any, residuals: Array) -> Array:
        """Return each row's leverage at `params`, by the derivatives at a point near them."""

    @abstractmethod
    def _name_inestimable(self, fit: Fit, diverging: Array, loose: Array) -> Fit:
        """Warn of the parameters that head for an end of their range, or are not determined."""

    @property
    def covariates(self) -> Array:
        return self.design.exog

    def solve(self, weights: Array, start: Any = None) -> Any:
        def suffices(foreseen: float, fall: float) -> bool:
            return self.is_rough and (start is not None or foreseen < ROUGHLY_SETTLED)

        return self._params(ascend(self._first_point(weights, start), SETTLED**2, suffices)[1])

    def read_start(self, params: Any) -> Any:
        params = as_floats(params, "start")
        if params.shape != (self.dimension,) or not np.isfinite(params).all():
            raise ValueError(f"start must hold {self.dimension} finite numbers, one per parameter")
        return params

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        extremes = rare_levels.extreme_rows(self.design, sample.design)
        return np.union1d(rare_levels.rare_rows(self, sample, rng), extremes).astype(int)

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        return covariate_distance(self.covariates, rng)

    def refit(self, weights: Array, params: Any, last: Linearisation | None) -> Linearisation:
        def suffices(foreseen: float, fall: float) -> bool:
            return abs(fall - foreseen) < FORESEEN * foreseen

        near, end, travel = ascend(self._first_point(weights, params), SETTLED, suffices)
        params, rank = self._params(end), near.local.root.shape[1]
        residuals, predictor = self.residuals(params)
        return Linearisation(
            params,
            weights,
            residuals,
            predictor,
            self._leverage(near, params, residuals),
            used=rank,
            least=self.least_variance,
            travel=travel / max(rank, 1),
            work=near,
        )

    def equations(self, state: Linearisation) -> Equations:
        scores, root = self._scores(state), state.work.local.root
        scores[state.weights == 0] = 0  # They need not be finite.
        ones, squares = np.ones(self.nobs), state.residuals**2
        return Equations(Design(scores), ones, root, 0.0, 0.0, state.leverage, squares)

    def classical_scale(self, dispersion: float) -> float:
        return 1.0

    def review(self, fit: Fit) -> Fit:
        """Say if the solve has not settled, and name the parameters that it left loose."""
        point = self.likelihood(fit.weights, fit.params)
        if fit.status is Status.CONVERGED and not point.local.foreseen < CONVERGED:
            fit = replace(fit, status=Status.MAXITER)
        return self._name_inestimable(fit, _diverging(point, fit.params), point.local.loose)


def _diverging(point: Point, params: Any) -> Array:
    """Mark the parameters that head for an end of their range."""
    local = point.local
    moving = np.abs(local.step) > DIVERGING_STEP * np.abs(params)
    if not (moving.any() and local.foreseen < CONVERGED):
        return np.zeros_like(moving)
    further = point.moved(local.step).local
    ratios = np.sum(further.root**2, axis=1) / np.sum(local.root**2, axis=1)
    return np.abs(np.log(ratios)) > np.log(DIVERGING_VARIANCE)
