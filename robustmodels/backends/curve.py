"""Weighted fits of a user's curve, by the Levenberg-Marquardt code that ``curve_fit`` uses."""

from collections.abc import Callable, Iterator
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
# Steps for a central difference, relative to the parameter, in the order in which they are tried.
# One far from zero, such as a peak's place in time, needs a short one.
DIFFERENCES = (1e-5, 1e-8, 1e-11, 1e-14, 1e-2)
# The relative error that a derivative may have.
SLOPE_ERROR = 1e-8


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
        return np.column_stack([slope for slope, _ in self._differences(params)])

    def fit(self, target: Array, weights: Array, start: Array, steps: int = FULL_STEPS) -> Array:
        """Minimise Σ weights·(target - f)² from `start`."""
        roots, still = np.sqrt(weights), np.zeros_like(start)
        shares = np.array([share for _, share in self._differences(start)])

        # MINPACK's own differences and tolerances are relative to its unknowns. So it is given
        # the slopes, and solves for the move, which does not depend on the parameters' origins.
        def residuals(move: Array) -> Array:
            return roots * (self(start + move) - target)

        def slopes(move: Array) -> Array:
            params = start + move
            centre, nudges = self(params), shares * self._sizes(params)
            rises = np.array([self(params + nudge) - centre for nudge in np.diag(nudges)])
            return rises * roots / nudges[:, None]

        # A first step that moved the curve by far more than its own size could jump over a pole.
        reach = np.linalg.norm(roots * self(start)) + np.linalg.norm(roots * target) / 100 or 1.0
        options = {"col_deriv": True, "full_output": True, "ftol": 1e-13, "maxfev": steps + 1}
        return start + leastsq(residuals, still, Dfun=slopes, factor=reach, **options)[0]

    def _sizes(self, params: Array) -> Array:
        return np.maximum(np.abs(params), np.where(self.start, np.abs(self.start), 1))

    def _differences(self, params: Array) -> Iterator[tuple[Array, float]]:
        """Yield each parameter's first accurate difference, or else its best, with the step."""
        centre = self(params)
        defined = np.abs(centre) < UNDEFINED
        rounding = np.spacing(np.abs(centre[defined]).max(initial=0))
        for size in np.diag(self._sizes(params)):
            best, least = (np.zeros_like(centre), DIFFERENCES[0]), np.inf
            for share in DIFFERENCES:
                step = (params + share * size) - params
                ends = np.array([self(params + step), self(params - step)])
                # At the edge of the curve's domain the difference is one-sided.
                usable = defined & (np.abs(ends) < UNDEFINED)
                up, down = np.where(usable, ends - centre, 0)
                rise, bend = np.abs(up - down).max(), np.abs(up + down).max()
                # The second difference shows the error of truncation.
                error = (bend / rise) ** 2 + rounding / rise if rise > rounding else np.inf
                if error < least / 2:
                    lengths = step.sum() * np.maximum(usable.sum(axis=0), 1)
                    best, least = ((up - down) / lengths, share), error
                if least < SLOPE_ERROR:
                    break
            yield best


class CurveStep(NewtonStep):
    """A step all the way to the weighted fit, since a Gauss-Newton step can overshoot wildly."""

    def __init__(self, curve: Curve, curvature: Array, params: Array) -> None:
        super().__init__(Design(curve.jacobian(params)), curvature)
        self.curve = curve

    def step(self, scores: Array, params: Array) -> Array:
        weights = self.curvature
        residuals = np.divide(scores, weights, out=np.zeros_like(scores), where=weights > 0)
        return self.curve.fit(self.curve(params) + residuals, weights, params) - params
