"""Each row's gradient of the loss, for every kind of problem.

Row i's gradient is the outer product of ``left[i]`` and ``right[i]``, up to a factor and a term
that all rows share. Kept as factors, the gradients of a covariance take n·p numbers and not n·p².
"""

from typing import Any

import numpy as np

from robustmodels.arrays import DIFFERENCE, Array
from robustmodels.baselines.results import NotDefinedError
from robustmodels.core.problem import BaseProblem
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.location import Location
from robustmodels.models.multivariate.pca import PCA
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.regression import Regression

# Stands in for an infinite slope, and can still be squared.
STEEPEST = 1e150


def gradient_factors(problem: BaseProblem, params: Array) -> tuple[Array, Array]:
    """Return the factors, of shapes (n, a) and (n, b)."""
    ones = np.ones((problem.nobs, 1))
    match problem:
        case Regression():
            eta = problem.predictor(params)
            scores = problem.family.score_and_curvature(problem.endog, eta, problem.size)[0]
            return scores[:, None], problem.design_at(params).exog
        case Multinomial():
            # With a column for every class, it does not matter which class comes first.
            seen = np.eye(problem.nclasses)[problem.classes]
            return seen - np.exp(problem.log_probabilities(params)).T, problem.design.exog
        case Location():
            return ones, problem.data - params
        case Covariance():
            # In the normal's natural parameters about the fitted mean, where the loss is convex. In
            # the covariance itself, an outlier that has inflated the fit shrinks its own gradient.
            offsets = problem.data - params[0]
            return np.c_[-2 * ones, offsets], offsets
        case PCA():
            offsets, components = problem.data - params[0], params[1:]
            scores = offsets @ components.T
            return np.c_[problem.center * ones, scores], offsets - scores @ components
        case NegativeBinomialRegression():
            return ones, problem.calibratable().scores(params)
    return ones, _differenced(problem, params)


def _differenced(problem: BaseProblem, params: Any) -> Array:
    if not isinstance(params, np.ndarray | float):
        raise NotDefinedError(
            "sever differentiates the loss, so it needs parameters that are one array; "
            f"this problem's are a {type(params).__name__}"
        )
    sizes = np.abs(params).ravel()
    # A parameter that is zero but for rounding says nothing of its own units.
    steps = DIFFERENCE * np.maximum(sizes, DIFFERENCE * sizes.max() or 1.0)
    moves = np.diag(steps).reshape(-1, *np.shape(params))
    rises = np.array([problem.loss(params + move) - problem.loss(params - move) for move in moves])
    # A row whose loss is infinite at the fit has no gradient, and is the first to be dropped.
    return np.nan_to_num(rises.T / steps, nan=STEEPEST).clip(-STEEPEST, STEEPEST)
