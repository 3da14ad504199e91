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
MAX_NEWTON_STEPS = 100
# Enough to bring a cold start near its optimum; the search then takes one step per reweighting.
ROUGH_COLD_STEPS = 3
# The predicted fall in the loss, relative to the loss, that leaves eight good digits.
NEWTON_TOLERANCE = 1e-17
# Under separation the loss falls for ever; stop when a row's share of it is this small.
NEGLIGIBLE_LOSS = 1e-13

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
        return self.root @ (self.root.T @ self.design.sums(scores))


def minimise(
    loss: Callable[[Array], float],
    newton: Callable[[Array], tuple[Array, float]],
    params: Array,
    current: float,
    steps: int,
    negligible: float,
) -> Array:
    """Take up to `steps` damped Newton steps from the `current` loss, or until it is `negligible`.

    `newton` returns the step from some parameters, and the fall in the loss that it predicts.
    """
    for _ in range(steps):
        step, fall = newton(params)
        if (better := descend(loss, params, step, current)) is None:
            break
        params, current = better
        if fall <= NEWTON_TOLERANCE * current or current <= negligible:
            break
    return params


def descend(
    loss: Callable[[Array], float], params: Array, step: Array, current: float
) -> tuple[Array, float] | None:
    """`backtrack` along a step in the parameters; return the new ones and their loss."""

    def attempt(length: float) -> tuple[float, tuple[Array, float]]:
        merit = loss(trial := params + length * step)
        return merit, (trial, merit)

    return backtrack(attempt, current)


def backtrack(attempt: Callable[[float], tuple[float, Trial]], current: float) -> Trial | None:
    """Halve a step until its merit is no worse than `current`; None if no length will do."""
    for halvings in range(MAX_HALVINGS):
        merit, trial = attempt(0.5**halvings)
        if np.isfinite(merit) and merit <= current + ROUNDING * abs(current):
            return trial
    return None
