"""What the label-flip calibration needs from a classifier, and the binary GLM's version of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from robustmodels.arrays import Array, blocks, counted, total
from robustmodels.backends.newton import NewtonStep
from robustmodels.inference.regression_fit import Influence, RegressionFit

if TYPE_CHECKING:
    from robustmodels.models.regression import Regression

LEAST_CHANCE = 1e-14


class Labelled(Protocol):
    """A model of K classes through J linear predictors. Rows run along the last axis.

    Attributes
    ----------
    problem : BaseProblem
        The problem itself, for its classical solve and its penalty.
    classes : ndarray of shape (n,)
        The position of each row's label.
    mass : ndarray of shape (n,)
        How many observations each row stands for.
    """

    problem: Any
    classes: Array
    nclasses: int
    mass: Array

    def predictor(self, params: Array) -> Array:
        """Return the predictors, of shape (J, n)."""

    def shrunk(self, eta: Array) -> Array:
        """Return the part of the predictors that a weak prior pulls to zero."""

    def probabilities(self, eta: Array) -> tuple[Array, Array]:
        """Return the class probabilities (K, n) and their slopes in the predictors (J, K, n)."""

    def linearise(self, curvature: Array, params: Array) -> Any:
        """Factor the information, given per row as (J, J, n). The result has a `root`."""

    def gradients(self, scores: list[Array]) -> Array:
        """Sum m sets of derivatives in the predictors, (J, n) each, into shape (m, p)."""

    def step(self, model: Any, scores: Array, params: Array) -> Array:
        """Take the Newton step of a factored model, for scores of shape (J, n)."""

    def report(self, average: Any) -> Any:
        """Turn the `Average` of the candidate models into a `Fit`."""


class BinaryLabels:
    """A binomial regression on zeros and ones."""

    nclasses = 2

    def __init__(self, problem: Regression) -> None:
        self.problem = problem
        self.classes = problem.endog.astype(np.intp)
        self.mass = counted(np.full(problem.nobs, problem.size), problem.counts)

    def predictor(self, params: Array) -> Array:
        return self.problem.predictor(params)[None]

    def shrunk(self, eta: Array) -> Array:
        offset = self.problem.offset
        return eta - offset if isinstance(offset, np.ndarray) else eta

    def probabilities(self, eta: Array) -> tuple[Array, Array]:
        mean, slope = self.problem.family.fitted(eta[0])
        # A mean that is held off 0 or 1 cannot move, and a gross covariate would magnify its slope.
        if mean.min() < LEAST_CHANCE or mean.max() > 1 - LEAST_CHANCE:
            slope = slope * (np.minimum(mean, 1 - mean) >= LEAST_CHANCE)
        table = np.empty((2, 2, len(mean)))
        table[0, 0], table[0, 1], table[1, 0], table[1, 1] = 1 - mean, mean, -slope, slope
        return table[0], table[1:]

    def linearise(self, curvature: Array, params: Array) -> NewtonStep:
        return self.problem.linearise(curvature[0, 0], params, self.mass.sum())

    def gradients(self, scores: list[Array]) -> Array:
        exog, sums = self.problem.design.exog, np.zeros((len(scores), self.problem.design.ncols))
        for rows in blocks(*exog.shape):
            sums += [each[0, rows] @ exog[rows] for each in scores]
        return sums

    def step(self, model: NewtonStep, scores: Array, params: Array) -> Array:
        return model.step(scores[0], params)

    def report(self, average: Any) -> Any:
        problem, best = self.problem, average.best

        def per_copy(values: Array) -> Array:
            return values if problem.counts is None else values / problem.counts

        leverage = problem.design.rough_norms(average.root)
        leverage *= per_copy(best.curvature[0, 0])
        return RegressionFit(
            **average.fields,
            eta=problem.predictor(average.fields["params"]),
            family=problem.family,
            covariance=average.covariance,
            cov_type="model-averaged",
            influence=Influence(
                per_copy(best.scores[0]), per_copy(best.rate_scores).T, average.inverse
            ),
            df_resid=total(problem.nobs, problem.counts) - problem.dimension,
            leverage=leverage,
            accounts=average.accounts,
        )
