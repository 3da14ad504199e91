"""Clustered, autocorrelated and White's covariances, from each row's influence on the fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from robustmodels.arrays import Array, counted, total
from robustmodels.core.equations import SOLE_SUPPORT, Equations
from robustmodels.core.fit import InferredFit
from robustmodels.core.problem import BaseProblem, Estimating
from robustmodels.inference.cov_type import CovarianceRequest

# The power of 1 - leverage that each of White's estimators divides a squared score by.
# The classical fit has no sandwich of its own, and gets HC3.
LEVERAGE_POWER = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2, "sandwich": 2}
# Terms of the series for leaving a cluster out. Stopping here bounds one of leverage near one.
JACKKNIFE_TERMS = 3


class RowInfluence(NamedTuple):
    """What one copy of each row does to the fit, to first order.

    Attributes
    ----------
    moves : ndarray of shape (n, p)
        How far it moves each parameter.
    leverage : ndarray
        Its share in its own fitted value.
    hat : tuple of two ndarrays of shape (n, p), optional
        Row i's share of the Jacobian is the outer product of their i-th rows. With it, clusters
        get the jackknife's correction in place of the usual factor.
    """

    moves: Array
    leverage: Array
    hat: tuple[Array, Array] | None = None


def equations_at(problem: Estimating, fit: InferredFit) -> Equations:
    """Return the estimating equations of a finished fit, which does not keep them."""
    with np.errstate(all="ignore"):
        return problem.equations(problem.refit(fit.weights, fit.params, None))


def row_influence(problem: Estimating, fit: InferredFit, jackknife: bool) -> RowInfluence:
    """Find the rows' influence in any model with scores."""
    equations = equations_at(problem, fit)
    exog, root, curvature = equations.design.exog, equations.root, equations.factored
    influence = RowInfluence(fit.influence.rows(exog), fit.weights * fit.leverage)
    if not jackknife:
        return influence
    if not np.any(curvature):
        # As in a GLM, a row's Jacobian is taken to lie along its score, and to have its leverage.
        norms = equations.design.squared_norms(root)
        curvature = counted(influence.leverage, problem.counts) / np.where(norms > 0, norms, np.inf)
        root = equations.design.root(curvature)
    per_copy = curvature / counted(np.ones(problem.nobs), problem.counts)
    return influence._replace(hat=((exog @ root * per_copy[:, None]) @ root.T, exog))


def from_influence(request: CovarianceRequest, rows: RowInfluence, problem: BaseProblem) -> Array:
    """Add up the rows' influences as `request` asks."""
    (influence, leverage, hat), counts = rows, problem.counts
    nobs = total(problem.nobs, counts)
    df = nobs - problem.dimension
    if request.kind == "cluster":

        def one_way(codes: Array) -> Array:
            copies = counted(np.ones(len(codes)), counts)
            members = csr_array((copies, (codes, np.arange(len(codes)))))
            sums = members @ influence
            if not request.use_correction:
                return sums.T @ sums
            if hat is None:
                return sums.T @ sums * (len(sums) / (len(sums) - 1) * (nobs - 1) / df)
            moves = sums
            for _ in range(JACKKNIFE_TERMS):
                moves = sums + members @ (hat[0] * np.vecdot(hat[1], moves[codes])[:, None])
            return moves.T @ moves * ((len(sums) - 1) / len(sums))

        return _clustered(one_way, request.groups)
    if request.kind == "HAC":
        covariance = _autocorrelated(influence, counts, request.window)
        return covariance * (nobs / df if request.use_correction else 1)
    spare = np.maximum(1 - leverage, SOLE_SUPPORT) ** LEVERAGE_POWER[str(request.kind)]
    covariance = (influence.T * counted(1 / spare, counts)) @ influence
    return covariance * (nobs / df if request.kind == "HC1" else 1)


def _autocorrelated(influence: Array, counts: Array | None, window: Array) -> Array:
    from scipy.signal import oaconvolve  # Slow to import, and needed nowhere else.

    if counts is not None:
        if (counts != counts.round()).any():
            raise ValueError('cov_type="HAC" needs freq_weights that are whole numbers')
        influence = np.repeat(influence, counts.astype(int), axis=0)
    smoothed = oaconvolve(influence, window[:, None], mode="same", axes=0)
    return _positive_part(influence.T @ smoothed)


def _clustered(one_way: Callable[[Array], Array], groups: tuple[Array, ...]) -> Array:
    if len(groups) == 1:
        return one_way(groups[0])
    first, second = groups
    cells = pd.factorize(first * (second.max() + 1) + second)[0]
    return _positive_part(one_way(first) + one_way(second) - one_way(cells))


def _positive_part(covariance: Array) -> Array:
    """Drop negative eigenvalues, in units where every variance is one."""
    units = np.sqrt(np.abs(covariance.diagonal())).clip(1e-150)
    values, vectors = np.linalg.eigh(covariance / units / units[:, None])
    return (vectors * values.clip(0)) @ vectors.T * units * units[:, None]
