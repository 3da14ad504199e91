"""The default backend: Newton steps from a factor of the blocked Gram matrix."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.design import Design

# A step that is still uphill at 2⁻⁵⁰ of its length is rounding noise.
MAX_HALVINGS = 50
# Near the optimum a true descent can look like a rise of this relative size.
ROUNDING = 1e-13

Trial = TypeVar("Trial")


class NewtonStep:
    """The quadratic model of a weighted loss, factored once for any number of steps.

    Attributes
    ----------
    root : ndarray of shape (p, r)
        The directions in which the parameters are free to move, scaled to unit curvature.
    slack : float
        tr((I - H)²) / tr(I - H) for the hat matrix H: under one where a ridge shrinks H.
    """

    slack = 1.0

    def __init__(self, design: Design, curvature: Array) -> None:
        self.design = design
        self.curvature = curvature
        self.root = design.root(curvature)

    def step(self, scores: Array, params: Array) -> Array:
        """Minimise the model, given each row's negative derivative in its linear predictor."""
        return self.root @ (self.root.T @ (scores @ self.design.exog))


def backtrack(attempt: Callable[[float], tuple[float, Trial]], current: float) -> Trial | None:
    """Halve a step until its merit is no worse than `current`; None if no length will do."""
    for halvings in range(MAX_HALVINGS):
        merit, trial = attempt(0.5**halvings)
        if np.isfinite(merit) and merit <= current + ROUNDING * abs(current):
            return trial
    return None
