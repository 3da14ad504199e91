"""The geometry of separation: in which directions coefficients can run off at no cost."""

from typing import Any, Protocol

import numpy as np

from robustmodels.arrays import Array, blockwise, spaced
from robustmodels.backends.design import SUBSAMPLE_ROWS, Design

# A direction that moves the predictor by this share of its own terms moves it only by rounding.
LEAST_EFFECT = 1e-12
HALF = np.array([0.5])


class Separable(Protocol):
    """A model that fits some responses exactly only with infinite coefficients.

    Attributes
    ----------
    classes : ndarray or None
        Each row's class, if the response is a label.
    """

    design: Design

    @property
    def classes(self) -> Array | None: ...

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        """Minimise the weighted loss, however far that leads."""

    def predictor(self, params: Array) -> Array:
        """Return the linear predictors."""

    def likeliest(self, params: Array) -> Array:
        """Return each row's most probable class."""

    def unseen(self, params: Array, rows: Array, deviance: float) -> Array:
        """Find the directions, one per column, that none of `rows` informs.

        A response at the edge of its range, fitted to within `deviance`, carries no information.
        """

    def run_out(self, params: Array, limit: Array, directions: Array) -> Array:
        """Move `params` along `directions` alone, as far as `limit` has gone."""


class SeparableRegression:
    """The `Separable` side of a generalised linear model."""

    def __init__(self, problem: Any) -> None:
        self.problem, self.design = problem, problem.design
        self.extreme = problem.family.at_boundary(problem.endog)
        self.classes = problem.endog.astype(np.int8) if problem.family.is_binary else None

    @property
    def can_diverge(self) -> bool:
        """Whether some response lies where the link reaches only in the limit."""
        return not self.problem.family.has_walls and bool(self.extreme.any())

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        return self.problem.solve(weights, None if start is None else start[: self.design.ncols])

    def predictor(self, params: Array) -> Array:
        return self.problem.predictor(params)

    def likeliest(self, params: Array) -> Array:
        link = self.problem.family.link
        return link.direction * self.predictor(params) > link.direction * link.predictor(HALF)

    def null_space(self, params: Array, rows: Array) -> Array:
        """Find the directions from `params` that nothing holds, given only these rows."""
        return np.empty((self.design.ncols, 0)) if rows.all() else self.design.null_space(rows)

    def unseen(self, params: Array, rows: Array, deviance: float) -> Array:

        def informative(problem: Any, at: Array | slice) -> Array:
            eta = problem.predictor(params)
            losses = blockwise(problem.family.loss, problem.endog, eta, problem.size)
            return rows[at] & ~(self.extreme[at] & (losses < deviance))

        # What a few of the rows inform, all of them do.
        if len(some := spaced(len(rows), SUBSAMPLE_ROWS)) < len(rows):
            part = self.problem.take(some)
            if part.design.root(1.0 * informative(part, some)).shape[1] == self.design.ncols:
                return np.empty((self.design.ncols, 0))
        return self.null_space(params, informative(self.problem, slice(None)))

    def run_out(self, params: Array, limit: Array, directions: Array) -> Array:
        exog, ncols = self.design.exog[self.extreme], self.design.ncols
        directions = directions / (np.abs(exog).mean(axis=0) @ np.abs(directions)).clip(1e-300)
        gap = exog @ (limit - params[:ncols])
        lengths = np.linalg.lstsq(exog @ directions, gap, rcond=LEAST_EFFECT)[0]
        # A negative binomial's alpha follows the coefficients.
        return np.append(params[:ncols] + directions @ lengths, params[ncols:])
