"""What a model tells the calibration and the sandwich about a weighted fit."""

from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.backends.design import Design

# A row this close to leverage one has a parameter to itself, so nothing can contradict it.
SOLE_SUPPORT = 1e-7
# Beyond the first figure a score grows at least as this power of its residual. In a small sample
# an exact normal score would bring a gross outlier in so near that it passed for a heavy tail.
TAIL_SCORE, TAIL_POWER = 3.0, 0.7


class Linearisation(NamedTuple):
    """A weighted fit, with what it takes to judge each row as if it had been left out.

    Attributes
    ----------
    weights : ndarray
        Those that `params` were fitted under.
    residuals, predictor : ndarray
        As from `Estimating.residuals`.
    leverage : ndarray
        The variance of each row's prediction over that of its noise.
    used : float
        The degrees of freedom that the parameters use.
    least : float
        The mean squared residual that rounding alone would give an exact fit.
    travel : float
        The squared length of the step that led here, in standard errors per parameter, times the
        mean squared residual.
    slack : float
        tr((I - H)²) / tr(I - H) for the hat matrix H: under one where a ridge shrinks H.
    work : object
        Whatever the model wants back at its next refit.
    """

    params: Array
    weights: Array
    residuals: Array
    predictor: Array
    leverage: Array
    used: float
    least: float
    travel: float
    slack: float = 1.0
    work: Any = None


class Equations(NamedTuple):
    """Estimating equations Σ wᵢ·scoresᵢ·xᵢ = 0, where xᵢ is a row of `design`.

    In general the design holds each row's whole score, and `scores` is one. A GLM keeps its own
    design, and so makes no matrix of n × p.

    Attributes
    ----------
    root : ndarray of shape (p, r)
        RRᵀ is the inverse of the equations' negative Jacobian.
    curvature, factored : ndarray or float
        Where the Jacobian is -Σ wᵢ·curvatureᵢ·xᵢxᵢᵀ, each row's curvature; and the weighted one
        that `root` was found from, which may be out of date. Otherwise both are zero.
    leverage : ndarray
    squares : ndarray
        Each row's squared Pearson residual.
    unit : ndarray or float
        The variance of a score, in the basis of `root`, over that of a residual.
    """

    design: Design
    scores: Array
    root: Array
    curvature: PerRow
    factored: PerRow
    leverage: Array
    squares: Array
    unit: PerRow = 1.0


class Influence(NamedTuple):
    """To first order, a row moves the parameters by [x·scores, nuisance] @ inverse @ basis.T.

    Attributes
    ----------
    scores : ndarray of shape (n,)
        Each row's term of the estimating equations, per unit of x and per copy of the row.
    inverse : ndarray of shape (p + m, r)
    basis : ndarray of shape (number of parameters, r)
        Directions of about equal information, in which sums of squares lose no digits.
    nuisance : ndarray of shape (n, m)
        Its terms in the equations of any further parameters, such as rates of mislabelling.
    """

    scores: Array
    inverse: Array
    basis: Array
    nuisance: Array = np.empty((0, 0))

    def rows(self, exog: Array) -> Array:
        """Return the influence of one copy of each row, in the basis."""
        ncols = exog.shape[1]
        direct = exog @ self.inverse[:ncols]
        direct *= self.scores[:, None]
        return direct + self.nuisance @ self.inverse[ncols:] if self.nuisance.size else direct
