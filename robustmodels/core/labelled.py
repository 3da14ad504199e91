"""What the calibration of labels needs from a classifier."""

from typing import Any, Protocol

from robustmodels.arrays import Array

LEAST_PROBABILITY = 1e-14
# At a lower temperature the search drops every misclassified row and its slopes diverge.
LABEL_NOISE = 4.0


class Labelled(Protocol):
    """A model of K classes through J linear predictors. Rows run along the last axis.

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

    def probabilities(self, eta: Array) -> tuple[Array, Array]:
        """Return the class probabilities (K, n) and their slopes in the predictors (J, K, n)."""

    def newton(self, curvature: Array, params: Array, mass: float) -> Any:
        """Factor the information, given per row as (J, J, n). The result has a `root`."""

    def gradients(self, scores: list[Array]) -> Array:
        """Sum m sets of derivatives in the predictors, (J, n) each, into shape (m, p)."""

    def step(self, model: Any, scores: Array, params: Array) -> Array:
        """Take the Newton step of a factored model, for scores of shape (J, n)."""
