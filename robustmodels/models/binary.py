"""A binomial regression on zeros and ones, as the calibration of labels sees it."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, blocks, counted, mean_of
from robustmodels.backends.newton import NewtonStep
from robustmodels.core.labelled import LEAST_PROBABILITY


class BinaryLabels:
    """A `Labelled` of two classes and one predictor."""

    nclasses = 2

    def __init__(self, problem: Any) -> None:
        self.problem = problem
        self.classes = problem.endog.astype(np.intp)
        sizes, weights = np.full(problem.nobs, problem.size), problem.data.var_weights
        # Variance weights have no unit that could count as evidence.
        self.unit = 1.0 if weights is None else mean_of(weights, problem.data.counts)
        self.mass = counted(sizes / self.unit, problem.counts)

    def predictor(self, params: Array) -> Array:
        return self.problem.predictor(params)[None]

    def shrunk(self, eta: Array) -> Array:
        offset = self.problem.offset
        return eta - offset if isinstance(offset, np.ndarray) else eta

    def probabilities(self, eta: Array) -> tuple[Array, Array]:
        mean, slope = self.problem.family.fitted(eta[0])
        # A mean that is held off 0 or 1 cannot move, and a gross covariate would magnify its slope.
        if mean.min() < LEAST_PROBABILITY or mean.max() > 1 - LEAST_PROBABILITY:
            slope = slope * (np.minimum(mean, 1 - mean) >= LEAST_PROBABILITY)
        table = np.empty((2, 2, len(mean)))
        table[0, 0], table[0, 1], table[1, 0], table[1, 1] = 1 - mean, mean, -slope, slope
        return table[0], table[1:]

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        return self.problem.newton(curvature[0, 0], params, mass)

    def gradients(self, scores: list[Array]) -> Array:
        exog, sums = self.problem.design.exog, np.zeros((len(scores), self.problem.design.ncols))
        for rows in blocks(*exog.shape):
            sums += [each[0, rows] @ exog[rows] for each in scores]
        return sums

    def step(self, model: NewtonStep, scores: Array, params: Array) -> Array:
        return model.step(scores[0], params)
