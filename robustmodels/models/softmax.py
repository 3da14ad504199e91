"""What every model of K classes through a softmax shares, whatever its predictors are made of."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from robustmodels.arrays import Array, PerRow, counted, weighted_sum
from robustmodels.backends.design import Design, inverse_root
from robustmodels.backends.newton import (
    MAX_NEWTON_STEPS,
    NEGLIGIBLE_LOSS,
    NEWTON_TOLERANCE,
    ROUGH_COLD_STEPS,
    backtrack,
)
from robustmodels.core.labelled import (
    DEVIANCE_FLOOR,
    SLOW_RATE,
    from_pairs,
    label_positions,
    over_pairs,
)
from robustmodels.core.problem import BaseProblem

# A subsample holds at least this many rows of every class that has them.
ROWS_PER_CLASS = 30
# Information this small, against the largest, is rounding: the classes are separated there.
LEAST_INFORMATION = 1e-13


class Factor(NamedTuple):
    """A root R of the penalised information, so that RRᵀ is its inverse, and the rows' weight."""

    root: Array
    mass: float


class Descent(NamedTuple):
    """Where some Newton steps ended, the root that the last used, and the fall in the loss."""

    params: Array
    root: Array
    fall: float


class Softmax(BaseProblem):
    """A problem whose loss is the multinomial deviance. It is its own `Labelled`.

    The K - 1 predictors are the log-odds of each class against the first.

    Attributes
    ----------
    ridge : ndarray
        The matrix Q of the penalty paramsᵀ·Q·params, which is added to every row's loss.
    """

    ridge: Array
    divisible = True
    checks_covariates = False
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
        """Return a root of the information in the pairs, with the penalty of this many rows."""

    def log_probabilities(self, params: Array) -> Array:
        """Return the logarithm of each class's probability, of shape (K, n)."""
        return log_softmax(self.predictor(params))

    def likeliest(self, params: Array) -> Array:
        """Return each row's most probable class."""
        return self.log_probabilities(params).argmax(axis=0)

    def penalty(self, params: Array) -> float:
        """Return what is added to every row's loss."""
        return float(params @ self.ridge @ params)

    def loss(self, params: Array) -> Array:
        return self._losses(params, self.log_probabilities(params))

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        steps = MAX_NEWTON_STEPS if not self.is_rough else ROUGH_COLD_STEPS if start is None else 1
        return self.descend(weights, start, steps).params

    def descend(
        self, weights: Array, start: Array | None, steps: int, least_fall: float = 0.0
    ) -> Descent:
        """Take Newton steps, until one would lower the weighted loss by `least_fall` at most."""
        mass = counted(weights, self.counts)
        total, params = mass.sum(), np.zeros(len(self.ridge)) if start is None else start

        def attempt(params: Array, step: PerRow, length: float) -> tuple[float, Any]:
            logs = self.log_probabilities(trial := params + length * step)
            loss = weighted_sum(mass, self._losses(trial, logs))
            return loss, (trial, logs, loss)

        params, logs, loss = attempt(params, 0.0, 0.0)[1]
        root, fall, initial = np.empty((len(params), 0)), 0.0, loss
        for _ in range(steps):
            mu = np.exp(logs)
            gradient = self.gradient(self._scores(mass, mu)) - total * (self.ridge @ params)
            whitened, enough = gradient @ root, max(least_fall, NEWTON_TOLERANCE * loss)
            if fall and whitened @ whitened <= enough:
                return Descent(params + root @ whitened, root, initial - loss + whitened @ whitened)
            if whitened @ whitened >= SLOW_RATE**2 * fall:
                root = self.factor(over_pairs(np.multiply, mu * np.sqrt(mass)), total)
                whitened = gradient @ root
            if (better := backtrack(partial(attempt, params, root @ whitened), loss)) is None:
                break
            (params, logs, loss), fall = better, whitened @ whitened
            if not fall or loss <= NEGLIGIBLE_LOSS * total:
                break
        return Descent(params, root, initial - loss)

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.classes, part.nobs, part.counts = self.classes[rows], len(rows), None
        return part

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        lacking = ROWS_PER_CLASS - np.bincount(sample.classes, minlength=self.nclasses)
        probabilities = lacking / np.bincount(self.classes, minlength=self.nclasses).clip(1)
        return np.flatnonzero(rng.random(self.nobs) < 2 * probabilities[self.classes])

    def noise_floor(self) -> float:
        return DEVIANCE_FLOOR

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        # A subset small enough to be clean would be separated, or lack a class.
        yield self.solve(np.ones(self.nobs))

    def calibratable(self) -> Self:
        return self

    def classifier(self) -> Self:
        return self

    def shrunk(self, eta: Array) -> Array:
        return eta

    def probabilities(self, eta: Array) -> tuple[Array, PerRow]:
        odds = _logits(eta)
        np.exp(odds, out=odds)
        odds /= odds.sum(axis=0)
        return odds, 1.0

    def newton(self, curvature: Array, params: Array, mass: float) -> Factor:
        return Factor(self.factor(curvature, mass), mass)

    def step(self, model: Factor, scores: Array, params: Array) -> Array:
        gradient = self.gradient(scores) - model.mass * (self.ridge @ params)
        return model.root @ (model.root.T @ gradient)

    def _losses(self, params: Array, logs: Array) -> Array:
        return self.penalty(params) - 2 * logs.take(label_positions(self.classes))

    def _scores(self, mass: Array, mu: Array) -> Array:
        """Return each weighted row's gradient in its predictors, of shape (K - 1, n)."""
        return mass * ((self.classes == np.arange(1, self.nclasses)[:, None]) - mu[1:])


def log_softmax(eta: Array) -> Array:
    """Turn log-odds against the first class, (K - 1, n), into log-probabilities (K, n)."""
    logits = _logits(eta)
    logits -= np.log(np.exp(logits).sum(axis=0))
    return logits


def _logits(eta: Array) -> Array:
    """Return the log-odds of every class against each row's likeliest."""
    logits = np.empty((len(eta) + 1, eta.shape[1]))
    logits[0] = -eta.max(axis=0, initial=0)
    np.add(eta, logits[0], out=logits[1:])
    return logits


def information_of(design: Design, curvature: Array, nclasses: int, basis: Array | None) -> Array:
    """Sum the rows' information in the pairs into that in each class's coefficients."""
    grams = from_pairs(design.grams(curvature, basis), nclasses)
    return grams.swapaxes(1, 2).reshape((nclasses - 1) * grams.shape[-1], -1)


def information_root(information: Array) -> Array:
    """Return R with RRᵀ the inverse information, leaving out directions that hold none."""
    root = inverse_root(information)
    if root is not None:
        return root
    norms = np.sqrt(information.diagonal().clip(1e-300))[:, None]
    values, vectors = np.linalg.eigh(information / norms / norms.T)
    held = values > LEAST_INFORMATION * values[-1]
    return vectors[:, held] / np.sqrt(values[held]) / norms
