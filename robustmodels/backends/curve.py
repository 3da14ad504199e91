"""Weighted fits of a user's curve, by the Levenberg-Marquardt code that ``curve_fit`` uses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.optimize import leastsq

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.backends.newton import NewtonStep

# Stands in for a value that is not finite: a step to it is refused, and its square is finite.
UNDEFINED = 1e100
# The most steps of a fit, and the relative fall in its loss at which it stops. A full fit may take
# ten times what curve_fit allows. A search needs only the basin, and must give up a bad start.
FULL, ROUGH = (2000, 1e-13), (25, 1e-2)
# Steps for a central difference, relative to the parameter, in the order in which they are tried.
# One far from zero, such as a peak's place in time, needs a short one.
DIFFERENCES = (1e-5, 1e-8, 1e-11, 1e-14, 1e-2)
# The relative error that a derivative may have.
SLOPE_ERROR = 1e-8
# A Gauss-Newton step that lowers the loss as predicted, to this share, has at most as much of its
# way left, and the next reweighting makes that up.
LINEAR_ENOUGH = 0.02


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
        return np.array([slope for slope, _ in self._differences(params)]).T

    def fit(self, target: Array, weights: Array, start: Array, rough: bool = False) -> Array:
        """Minimise Σ weights·(target - f)² from `start`, or from the guess if f fails there."""
        roots, still = np.sqrt(weights), (0.0,) * len(start)
        shares = self._first_shares if rough else self._shares(start)

        # MINPACK's own differences and tolerances are relative to its unknowns. So it is given
        # the slopes, and solves for the move, which does not depend on the parameters' origins.
        # It and SciPy each ask for the same point several times.
        @lru_cache(1)
        def values(*move: float) -> Array:
            return self(start + move)

        @lru_cache(1)
        def slopes(*move: float) -> Array:
            params = start + move
            nudges = shares * self._sizes(params)
            rises = np.array([self(params + nudge) for nudge in np.diag(nudges)]) - values(*move)
            return rises * roots / nudges[:, None]

        centre = values(*still)
        if start is not self.start and (centre == UNDEFINED)[weights > 0].any():
            return self.fit(target, weights, self.start, rough)
        if start is not self.start and rough:  # Only a warm start is one step from its fit.
            model = NewtonStep(Design(slopes(*still).T), np.ones(len(roots)))
            step = model.step(scores := roots * (target - centre), start)
            if _is_linear(model, step, scores, roots * (self(start + step) - centre)):
                return start + step
        # A first step that moved the curve by far more than its own size could jump over a pole.
        reach = np.linalg.norm(roots * centre) + np.linalg.norm(roots * target) / 100 or 1.0
        steps, fall = ROUGH if rough else FULL
        move, *_ = leastsq(
            lambda move: roots * (values(*move) - target),
            still,
            Dfun=lambda move: slopes(*move).copy(),  # MINPACK may factor it in place.
            col_deriv=True,
            full_output=True,
            factor=reach,
            ftol=fall,
            maxfev=steps + 1,
        )
        return start + move

    @cached_property
    def _first_shares(self) -> Array:
        return self._shares(self.start)

    def _shares(self, params: Array) -> Array:
        return np.array([share for _, share in self._differences(params)])

    def _sizes(self, params: Array) -> Array:
        return np.maximum(np.abs(params), np.where(self.start, np.abs(self.start), 1))

    def _differences(self, params: Array) -> Iterator[tuple[Array, float]]:
        """Yield each parameter's first accurate difference, or else its best, with the step."""
        centre = self(params)
        defined = np.abs(centre) < UNDEFINED
        rounding = np.spacing(np.abs(centre[defined]).max(initial=0))

        def side(step: Array) -> tuple[Array, Array]:
            end = self(params + step)
            # At the edge of the curve's domain the difference is one-sided.
            usable = defined & (np.abs(end) < UNDEFINED)
            return np.where(usable, end - centre, 0), usable

        for size in np.diag(self._sizes(params)):
            best, least = (np.zeros_like(centre), DIFFERENCES[0]), np.inf
            for share in DIFFERENCES:
                step = (params + share * size) - params
                (up, has_up), (down, has_down) = side(step), side(-step)
                rises = up - down
                rise, bend = np.abs(rises).max(), np.abs(up + down).max()
                # The second difference shows the error of truncation.
                error = (bend / rise) ** 2 + rounding / rise if rise > rounding else np.inf
                if error < least / 2:
                    lengths = np.where(has_up & has_down, 2 * step.sum(), step.sum())
                    best, least = (rises / lengths, share), error
                if least < SLOPE_ERROR:
                    break
            yield best


class CurveStep(NewtonStep):
    """A Gauss-Newton step or, since that can overshoot wildly, one to the weighted fit."""

    def __init__(self, curve: Curve, curvature: Array, params: Array) -> None:
        super().__init__(Design(curve.jacobian(params)), curvature)
        self.curve = curve

    def step(self, scores: Array, params: Array) -> Array:
        weights, step, centre = self.curvature, super().step(scores, params), self.curve(params)
        if _is_linear(self, step, scores, self.curve(params + step) - centre):
            return step
        residuals = np.divide(scores, weights, out=np.zeros_like(scores), where=weights > 0)
        return self.curve.fit(centre + residuals, weights, params) - params


def _is_linear(model: NewtonStep, step: Array, scores: Array, rises: Array) -> bool:
    """Whether a step that moved the curve by `rises` lowered the loss as the model predicts."""
    predicted = scores @ model.design.times(step)
    fall = (2 * scores - model.curvature * rises) @ rises
    return bool(abs(fall - predicted) < LINEAR_ENOUGH * predicted)
