"""For each kind of problem, its residuals and a step towards the fit in which they are clipped."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, chdtri

from robustmodels.arrays import Array, PerRow, counted, weighted_sum
from robustmodels.backends.matrix import whiten
from robustmodels.backends.newton import descend
from robustmodels.baselines.moments import Moments, clipped_moments, huber_weights
from robustmodels.baselines.results import NotDefinedError
from robustmodels.core.driver import Control, alternate
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem
from robustmodels.families import Family
from robustmodels.families.gaussian import Gaussian
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.location import Location
from robustmodels.models.multivariate.pca import PCA
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.regression import Regression
from robustmodels.weighting import Weighting

# Maps the squared residuals, their counts, the limit, the expected sum of the clipped and
# standardised squares, and the last scale (at first, zero) to the next scale.
ScaleRule = Callable[[Array, Array | None, float, float, float], float]
# Past this relative size, a move is more than the rounding of the arithmetic that made it.
SETTLED = 1e-12
# A zero count or a label that is fitted this closely is left as it is. Its true pull is under
# 1e-9, and its mean lies beyond the tables of the moments, whose error would pull harder.
SATURATED_SQUARE = 1e-6
# Beyond least squares no loss must fall, but a step that raises the deviance this much is wild.
MOST_RISE = 1.5
# Outliers may throw the classical start far off, and each step takes back only a share of that.
CONTROL = Control(maxiter=1000, tol=1e-7)


class State(NamedTuple):
    """The parameters, their squared residuals, and the scale that standardises those.

    `df` is the number of rows, less the degrees of freedom that the classical fit uses.
    """

    params: Array
    squares: Array
    scale: float
    df: float


class Clipped(ABC):
    """Both halves of the alternation, for residuals of `dimension` numbers each.

    Attributes
    ----------
    limit : float
        The squared length at which a standardised residual is clipped.
    clipped_square : float
        The mean of a normal residual's squared length after clipping.
    """

    is_least_squares = True

    def __init__(self, problem: Any, threshold: float, rule: ScaleRule, dimension: int = 1) -> None:
        self.problem, self.counts, self.scale_rule = problem, problem.counts, rule
        self.mass = counted(np.ones(problem.nobs), problem.counts)
        # A tail too thin to represent would make the limit infinite.
        tail = max(chdtrc(1, threshold**2), 1e-300)
        self.limit = max(chdtri(dimension, tail), threshold**2)
        self.clipped_square = dimension * chdtr(dimension + 2, self.limit) + self.limit * tail

    @abstractmethod
    def start(self) -> State:
        """Describe the classical fit."""

    @abstractmethod
    def solve(self, weights: Array, start: State) -> State:
        """Take a step towards the fit under these weights."""

    def fit(self) -> Fit:
        """Alternate from the classical fit until the weights and the parameters settle."""
        self.problem.check(0)
        with np.errstate(all="ignore"):
            state, (weights, *_), status, history = alternate(self, self, self.start(), CONTROL, "")
            return self._review(
                Fit(params=state.params, weights=weights, status=status, history=history)
            )

    def loss(self, state: State) -> Array:
        return state.squares / state.scale

    def reweight(self, losses: Array, counts: Array | None, last: Weighting | None) -> Weighting:
        return Weighting(huber_weights(losses, self.limit))

    def change(self, old: State, new: State) -> float:
        moved = self.problem.change(old.params, new.params)
        return float(np.maximum(moved, abs(new.scale / old.scale - 1)))

    def _review(self, fit: Fit) -> Fit:
        return self.problem.review(fit)


class ClippedPearson(Clipped):
    """Solves Σ (ψ(r) - E ψ(r))·∂mean/∂params / sd = n·∂penalty/∂params by scoring."""

    def __init__(self, problem: Regression, threshold: float, rule: ScaleRule) -> None:
        super().__init__(problem, threshold, rule)
        self.family: Family = problem.family
        self.is_least_squares = isinstance(self.family, Gaussian)
        self.extreme = self.family.at_boundary(problem.endog)

    def start(self) -> State:
        problem, params = self.problem, self.problem.solve(np.ones(self.problem.nobs), None)
        curvature = self._score_and_curvature(params)[1]
        model = problem.newton(self.mass * curvature, params, self.mass.sum())
        used = problem.used_df(model, model.design.squared_norms(model.root))
        return self._state(params, self.clipped_square, 0.0, max(self.mass.sum() - used, 1))

    def solve(self, weights: Array, start: State) -> State:
        problem, params, rows = self.problem, start.params, self.mass.sum()
        scores, curvature = self._score_and_curvature(params)
        moments = self._moments(start)
        shift = moments.shift * self.family.link.direction * np.sqrt(start.scale * curvature)
        model = problem.newton(self.mass * weights * moments.slope * curvature, params, rows)
        saturated = self.extreme & (start.squares < SATURATED_SQUARE)
        step = model.step(self.mass * np.where(saturated, 0, weights * scores - shift), params)

        merit = partial(self._merit, weights)
        # A linear step is exact, and rounding in the deviance must not cut it short.
        allowance = 1 if self.is_least_squares and not problem.is_linear else MOST_RISE
        better = descend(merit, params, step, allowance * merit(params))
        moved = params if better is None else better[0]
        state = self._state(moved, moments.square, start.scale, start.df)
        old, new = (np.sqrt(np.append(each.squares, each.scale)) for each in (start, state))
        # If only rounding is left, staying put lets the weights settle.
        # The rounding scale is a generous bound, and several such steps may be still to come.
        settled = np.allclose(new, old, SETTLED, np.sqrt(problem.rounding_scale(params)) / 20)
        return start if settled else state

    def _score_and_curvature(self, params: Array) -> tuple[Array, PerRow]:
        eta = self.problem.predictor(params)
        return self.family.score_and_curvature(self.problem.endog, eta, self.problem.size)

    def _merit(self, weights: Array, params: Array) -> float:
        """Sum the weighted deviance, which for least squares bounds Huber's loss from above."""
        problem, rows = self.problem, self.mass.sum()
        losses = self.family.loss(problem.endog, problem.predictor(params), problem.size)
        return weighted_sum(self.mass * weights, losses) + rows * problem.penalty(params)

    def _state(self, params: Array, clipped_square: PerRow, last: float, df: float) -> State:
        problem, mean = self.problem, self.family.mean(self.problem.predictor(params))
        squares = (problem.endog - mean) ** 2 / self.family.variance(mean, problem.size)
        if not self.family.has_scale:
            return State(params, squares, 1.0, df)
        expected = df * np.sum(self.mass * clipped_square) / self.mass.sum()
        scale = self.scale_rule(squares, self.counts, self.limit, expected, last)
        return State(params, squares, max(scale, problem.rounding_scale(params)), df)

    def _moments(self, state: State) -> Moments:
        if self.is_least_squares:
            return Moments(0.0, self.clipped_square, 1.0)
        mean = self.family.mean(self.problem.predictor(state.params))
        return clipped_moments(self.family, mean, self.problem.size, state.scale, self.limit)


class ClippedOffsets(Clipped):
    """The residual is a row's offset from a point or a subspace, so its square is the loss."""

    def start(self) -> State:
        return self._state(self.problem.solve(np.ones(self.problem.nobs), None), 0.0)

    def solve(self, weights: Array, start: State) -> State:
        return self._state(self._refit(weights, start.params), start.scale)

    def _refit(self, weights: Array, start: Array) -> Array:
        return self.problem.solve(weights, start)

    def _state(self, params: Array, last: float) -> State:
        squares, grain = self.problem.loss(params), self.problem.columns.grain
        df = self.mass.sum() - self.problem.dimension
        scale = self.scale_rule(squares, self.counts, self.limit, df * self.clipped_square, last)
        return State(params, squares, max(scale, grain @ grain), df)


class ClippedDistances(ClippedOffsets):
    """The covariance is that of the clipped offsets, enlarged to be right for normal rows."""

    is_least_squares = False

    def _refit(self, weights: Array, start: Array) -> Array:
        location = self.problem.solve(weights, None)[0]
        moments = self.problem.solve(weights**2, None)
        gap = moments[0] - location
        expected = (self.mass.sum() - 1) * self.clipped_square / len(location)
        covariance = (moments[1:] + np.outer(gap, gap)) * (self.mass @ weights**2) / expected
        return np.vstack([location, covariance])

    def _review(self, fit: Fit) -> Fit:
        # The problem would put the plain weighted covariance in place of this one.
        return replace(self.problem.review(fit), params=fit.params)

    def _state(self, params: Array, last: float) -> State:
        root = whiten(params[1:], self.problem.columns.grain)[0]
        squares = self.problem.matrix.squared_distances(params[0], root)
        return State(params, squares, 1.0, self.mass.sum() - 1)


def clipped(problem: BaseProblem, threshold: float, rule: ScaleRule) -> Clipped:
    """Prepare to clip a problem's residuals at `threshold` standard deviations."""
    match problem:
        case Regression():
            return ClippedPearson(problem, threshold, rule)
        case Location():
            return ClippedOffsets(problem, threshold, rule, problem.data.shape[1])
        case Covariance():
            return ClippedDistances(problem, threshold, rule, problem.data.shape[1])
        case PCA():
            outside = max(problem.data.shape[1] - problem.n_components, 1)
            return ClippedOffsets(problem, threshold, rule, outside)
        case NegativeBinomialRegression():
            raise NotDefinedError(
                "huber and outlier_correction cannot estimate alpha. For huber, fix it: "
                "GLM(y, X, family=families.NegativeBinomial(alpha=...))."
            )
    raise NotDefinedError(
        "huber and outlier_correction clip residuals, and this model has only a loss. "
        "Use sever or RobustModel."
    )
