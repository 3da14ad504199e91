"""A binomial regression on zeros and ones, as the calibration of labels sees it."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, PerRow, counted, mean_of
from robustmodels.backends.newton import NewtonStep
from robustmodels.core.labelled import LEAST_PROBABILITY


class BinaryLabels:
    """A `Labelled` of two classes and one predictor."""

    nclasses = 2

    def __init__(self, problem: Any) -> None:
        self.problem = problem
        self.classes = problem.endog.astype(np.int8)
        weights = problem.data.var_weights
        # Variance weights have no unit that could count as evidence.
        self.unit = 1.0 if weights is None else mean_of(weights, problem.data.counts)

    @property
    def mass(self) -> Array:
        """How many observations each row stands for."""
        problem = self.problem
        return counted(np.full(problem.nobs, problem.size / self.unit), problem.counts)

    def predictor(self, params: Array) -> Array:
        return self.problem.predictor(params)[None]

    def shrunk(self, eta: Array) -> Array:
        offset = self.problem.offset
        return eta - offset if isinstance(offset, np.ndarray) else eta

    def probabilities(self, eta: Array) -> tuple[Array, PerRow]:
        mean, slope = self.problem.family.fitted(eta[0])
        mu = np.array([1 - mean, mean])
        variance = mu[0] * mean
        # A mean that is held off 0 or 1 cannot move, and a gross covariate would magnify its slope.
        variance[variance < LEAST_PROBABILITY] = np.inf
        return mu, slope / variance

    def gradient(self, scores: Array) -> Array:
        return self.problem.design.sums(scores[..., 0, :])

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        # Where flips explain a label, rounding may leave its information just under zero.
        return self.problem.newton(curvature.clip(0, out=curvature)[0], params, mass)

    def step(self, model: NewtonStep, scores: Array, params: Array) -> Array:
        return model.step(scores[0], params)
