"""Weighted fits of a user's curve, by the Levenberg-Marquardt code that ``curve_fit`` uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import leastsq

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.backends.newton import NewtonStep

# Stands in for a value that is not finite: a step to it is refused, and its square is finite.
UNDEFINED = 1e100
# Steps that a full fit may take: ten times what curve_fit allows.
FULL_STEPS = 2000
FIT_TOLERANCE = 1e-13
# MINPACK's default for its longest first step, in multiples of the start.
FIRST_REACH = 100
# The cube root of the machine's precision balances a central difference's two errors.
DIFFERENCE = 6e-6
# A difference that moves the curve by a share outside this range is retaken with another step.
USABLE_CHANGE = (1e-8, 1e-3)
STEP_ATTEMPTS = 5
# A parameter with little effect must not be moved so far that its slope becomes a chord.
LONGEST_DIFFERENCE = 1e-3


@dataclass(frozen=True)
class Curve:
    """f(x, *params) on some rows. f always sees the whole of x, so it need not act row by row."""

    f: Callable[..., Any]
    x: Any
    start: Array
    rows: Array | slice
    undefined: float = UNDEFINED

    def __call__(self, params: Array) -> Array:
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.f(self.x, *params), dtype=float).ravel()[self.rows]
        except (ArithmeticError, ValueError):  # How the math module says overflow and NaN.
            if np.array_equal(params, self.start):
                raise
            return np.full_like(self(self.start), self.undefined)
        return np.where(np.abs(values) < UNDEFINED, values, self.undefined)

    def jacobian(self, params: Array) -> Array:
        """Differentiate in each parameter; a row where the curve is undefined gets zeros."""
        centre = self(params)
        return np.column_stack([self._slope(params, centre, j) for j in range(len(params))])

    def fit(self, target: Array, weights: Array, start: Array, steps: int = FULL_STEPS) -> Array:
        """Minimise Σ weights·(target - f)² from `start`."""
        roots = np.sqrt(weights)
        # MINPACK's differences are relative, so rounding noise in place of zero would blind it.
        start = np.where(np.abs(start) < FIT_TOLERANCE * np.abs(self.start), 0.0, start)
        # It also differences the residuals, in which a curve far below its target is rounding.
        height, goal = (np.abs(roots * values).max() for values in (self(start), target))
        dwarfed = 0 < height < DIFFERENCE * goal
        return leastsq(
            lambda params: roots * (self(params) - target),
            start,
            Dfun=(lambda params: roots[:, None] * self.jacobian(params)) if dwarfed else None,
            factor=FIRST_REACH * (goal / height if dwarfed else 1),
            full_output=True,
            ftol=FIT_TOLERANCE,
            xtol=FIT_TOLERANCE,
            maxfev=steps * (len(start) + 1),
        )[0]

    def _slope(self, params: Array, centre: Array, j: int) -> Array:
        defined, unit = np.abs(centre) < UNDEFINED, np.eye(len(params))[j]
        size = np.abs(centre[defined]).max(initial=1e-300)
        longest = LONGEST_DIFFERENCE * max(abs(params[j]), abs(self.start[j]) or 1.0)
        step = DIFFERENCE * abs(params[j]) or DIFFERENCE * longest
        for _ in range(STEP_ATTEMPTS):
            ends = np.array([self(params + step * unit), self(params - step * unit)])
            # At the edge of the curve's domain the difference is one-sided.
            usable = defined & (np.abs(ends) < UNDEFINED)
            rise = np.subtract(*np.where(usable, ends, np.where(defined, centre, 0)))
            slope = rise / (step * np.maximum(usable.sum(axis=0), 1))
            change = np.abs(rise).max() / size
            better = min(step * DIFFERENCE / max(change, DIFFERENCE**2), longest)
            if USABLE_CHANGE[0] < change < USABLE_CHANGE[1] or better == step:
                break
            step = better
        return slope


class CurveStep(NewtonStep):
    """A step all the way to the weighted fit, since a Gauss-Newton step can overshoot wildly."""

    def __init__(self, curve: Curve, curvature: Array, params: Array) -> None:
        super().__init__(Design(curve.jacobian(params)), curvature)
        self.curve = curve

    def step(self, scores: Array, params: Array) -> Array:
        weights = self.curvature
        residuals = np.divide(scores, weights, out=np.zeros_like(scores), where=weights > 0)
        return self.curve.fit(self.curve(params) + residuals, weights, params) - params
