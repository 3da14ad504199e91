"""What every model of K classes through a softmax shares, whatever its predictors are made of."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import helmert

from robustmodels.arrays import Array, counted, weighted_sum
from robustmodels.backends.design import inverse_root
from robustmodels.backends.newton import (
    MAX_NEWTON_STEPS,
    NEGLIGIBLE_LOSS,
    ROUGH_COLD_STEPS,
    minimise,
)
from robustmodels.core.labelled import LABEL_NOISE
from robustmodels.core.problem import BaseProblem

# A subsample holds at least this many rows of every class that has them.
ROWS_PER_CLASS = 30
# Information this small, against the largest, is rounding: the classes are separated there.
LEAST_INFORMATION = 1e-13


class Factor(NamedTuple):
    """A root R of the penalised information, so that RRᵀ is its inverse, and the rows' weight."""

    root: Array
    mass: float


class Softmax(BaseProblem):
    """A problem whose loss is the multinomial deviance. It is its own `Labelled`.

    The K - 1 predictors are orthogonal contrasts of the logits, so that the calibration's prior
    favours no class. Their squared length is the mean squared log-odds between two classes.

    Attributes
    ----------
    ridge : ndarray
        The matrix Q of the penalty paramsᵀ·Q·params, which is added to every row's loss.
    """

    ridge: Array
    divisible = True
    has_cells = False
    unit = 1.0
    has_covariance = True

    def __init__(self, classes: Array, nclasses: int, counts: Array | None) -> None:
        self.classes, self.nclasses, self.counts = classes, nclasses, counts
        self.nobs = len(classes)

    @property
    def problem(self) -> Any:
        """Itself, as the calibration asks of a `Labelled`."""
        return self

    @property
    def mass(self) -> Array:
        """How many observations each row stands for."""
        return np.ones(self.nobs) if self.counts is None else self.counts

    @abstractmethod
    def predictor(self, params: Array) -> Array:
        """Return the predictors, of shape (K - 1, n)."""

    @abstractmethod
    def gradient(self, scores: Array) -> Array:
        """Sum derivatives in the predictors into ones in the parameters."""

    @abstractmethod
    def factor(self, curvature: Array, mass: float) -> Array:
        """Return a root of the information, with the penalty of this many rows added."""

    def log_probabilities(self, params: Array) -> Array:
        """Return the logarithm of each class's probability, of shape (K, n)."""
        return log_softmax(contrasts(self.nclasses) @ self.predictor(params))

    def likeliest(self, params: Array) -> Array:
        """Return each row's most probable class."""
        return self.log_probabilities(params).argmax(axis=0)

    def penalty(self, params: Array) -> float:
        """Return what is added to every row's loss."""
        return float(params @ self.ridge @ params)

    def loss(self, params: Array) -> Array:
        seen = self.log_probabilities(params)[self.classes, np.arange(self.nobs)]
        return self.penalty(params) - 2 * seen

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        mass = counted(weights, self.counts)

        def loss(params: Array) -> float:
            return weighted_sum(mass, self.loss(params))

        def newton(params: Array) -> tuple[Array, float]:
            scores, curvature = self._derivatives(mass, params)
            root = self.factor(curvature, mass.sum())
            gradient = root.T @ (self.gradient(scores) - mass.sum() * (self.ridge @ params))
            return root @ gradient, gradient @ gradient

        params = np.zeros(len(self.ridge)) if start is None else start
        steps = MAX_NEWTON_STEPS if not self.is_rough else ROUGH_COLD_STEPS if start is None else 1
        return minimise(loss, newton, params, loss(params), steps, NEGLIGIBLE_LOSS * mass.sum())

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.classes, part.nobs, part.counts = self.classes[rows], len(rows), None
        return part

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        lacking = ROWS_PER_CLASS - np.bincount(sample.classes, minlength=self.nclasses)
        probabilities = lacking / np.bincount(self.classes, minlength=self.nclasses).clip(1)
        return np.flatnonzero(rng.random(self.nobs) < 2 * probabilities[self.classes])

    def noise_floor(self) -> float:
        return LABEL_NOISE

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        # A subset small enough to be clean would be separated, or lack a class.
        yield self.solve(np.ones(self.nobs))

    def calibratable(self) -> Self:
        return self

    def classifier(self) -> Self:
        return self

    def gradients(self, scores: list[Array]) -> Array:
        return np.array([self.gradient(each) for each in scores])

    def shrunk(self, eta: Array) -> Array:
        return eta

    def probabilities(self, eta: Array) -> tuple[Array, Array]:
        logits = contrasts(self.nclasses)
        mu = np.exp(log_softmax(logits @ eta))
        return mu, mu * (logits.T[:, :, None] - (logits.T @ mu)[:, None])

    def newton(self, curvature: Array, params: Array, mass: float) -> Factor:
        return Factor(self.factor(curvature, mass), mass)

    def step(self, model: Factor, scores: Array, params: Array) -> Array:
        gradient = self.gradient(scores) - model.mass * (self.ridge @ params)
        return model.root @ (model.root.T @ gradient)

    def _derivatives(self, weights: Array, params: Array) -> tuple[Array, Array]:
        """Return each weighted row's score (J, n) and information (J, J, n) in its predictors."""
        logits = contrasts(self.nclasses).T
        mu, slopes = self.probabilities(self.predictor(params))
        return weights * (logits[:, self.classes] - logits @ mu), weights * (logits @ slopes)


@cache
def contrasts(nclasses: int) -> Array:
    """Return the map from predictors to logits, of shape (K, K - 1)."""
    return -helmert(nclasses).T * np.sqrt((nclasses - 1) / 2)


def log_softmax(logits: Array) -> Array:
    """Normalise logits of shape (K, n) into log-probabilities."""
    logits = logits - logits.max(axis=0)
    return logits - np.log(np.exp(logits).sum(axis=0))


def information_root(information: Array) -> Array:
    """Return R with RRᵀ the inverse information, leaving out directions that hold none."""
    root = inverse_root(information)
    if root is not None:
        return root
    norms = np.sqrt(information.diagonal().clip(1e-300))[:, None]
    values, vectors = np.linalg.eigh(information / norms / norms.T)
    held = values > LEAST_INFORMATION * values[-1]
    return vectors[:, held] / np.sqrt(values[held]) / norms
