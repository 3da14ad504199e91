"""What the calibration of labels needs from a classifier, and the pairs of classes that both use.

A row's information is held as one number for each pair of classes: that in their log-odds.
"""

from functools import cache
from typing import Any, Protocol

import numpy as np

from robustmodels.arrays import Array, PerRow

LEAST_PROBABILITY = 1e-14
# At a lower temperature the search drops every misclassified row and its slopes diverge.
DEVIANCE_FLOOR = 4.0
# The information costs K² a row and the gradient K, so the information is found anew only when a
# step is longer than this share of the last.
SLOW_RATE = 0.2


class Labelled(Protocol):
    """A model of K classes through J = K - 1 linear predictors. Rows run along the last axis.

    Attributes
    ----------
    classes : ndarray of shape (n,)
        The position of each row's label.
    unit : float
        The mean prior weight, which `mass` has been divided by.
    """

    classes: Array
    nclasses: int
    unit: float

    @property
    def problem(self) -> Any:
        """The problem itself, for its weighted solve, its penalty and its covariates."""

    @property
    def mass(self) -> Array:
        """How many observations each row stands for."""

    def predictor(self, params: Array) -> Array:
        """Return the predictors, of shape (J, n)."""

    def shrunk(self, eta: Array) -> Array:
        """Return the part of the predictors that a weak prior pulls to zero."""

    def probabilities(self, eta: Array) -> tuple[Array, PerRow]:
        """Return the class probabilities (K, n), and the slope of log-odds in their predictor."""

    def gradient(self, scores: Array) -> Array:
        """Sum derivatives in the predictors, (..., J, n), into ones in the parameters."""

    def newton(self, curvature: Array, params: Array, mass: float) -> Any:
        """Factor the information, given for each pair of classes and row. It has a `root`."""

    def step(self, model: Any, scores: Array, params: Array) -> Array:
        """Take the Newton step of a factored model, for scores of shape (J, n)."""


def label_positions(classes: Array) -> Array:
    """Locate each row's own label in a flattened table of shape (K, n)."""
    return classes * np.intp(len(classes)) + np.arange(len(classes))


def over_pairs(operation: np.ufunc, values: Array) -> Array:
    """Combine the values (K, n) of each class with those of every later one."""
    nclasses, end = len(values), 0
    result = np.empty((nclasses * (nclasses - 1) // 2, values.shape[1]))
    for first in range(nclasses - 1):
        start, end = end, end + nclasses - 1 - first
        operation(values[first + 1 :], values[first], out=result[start:end])
    return result


def from_pairs(information: Array, nclasses: int) -> Array:
    """Turn the information in each pair's log-odds into that in the predictors, (J, J, ...)."""
    (first, second), each = pairs(nclasses), np.arange(nclasses)
    table = np.zeros((nclasses, nclasses, *information.shape[1:]))
    table[first, second] = table[second, first] = -information
    table[each, each] = -table.sum(axis=1)
    return table[1:, 1:]


@cache
def pairs(nclasses: int) -> tuple[Array, ...]:
    """List the first and the second class of each pair."""
    return np.triu_indices(nclasses, 1)


@cache
def mean_square(nclasses: int) -> Array:
    """Return A, such that etaᵀ·A·eta is the mean squared log-odds between two classes."""
    return (np.eye(nclasses - 1) - 1 / nclasses) * 2 / (nclasses - 1)
