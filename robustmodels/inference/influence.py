"""Clustered, autocorrelated and White's covariances, from each row's influence on the fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from robustmodels.arrays import VECTOR_BLOCK, Array, counted, pick, slices, sum_blocks, total
from robustmodels.backends.design import Design
from robustmodels.core.equations import SOLE_SUPPORT, Equations
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.problem import Estimating
from robustmodels.inference.cov_type import CovarianceRequest
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.regression import Regression

# The power of 1 - leverage that each of White's estimators divides a squared score by.
# The classical fit has no sandwich of its own, and gets HC3.
LEVERAGE_POWER = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2, "sandwich": 2}
# Terms of the series for leaving a cluster out. Stopping here bounds one of leverage near one.
JACKKNIFE_TERMS = 3


class RowInfluence(NamedTuple):
    """What one copy of each row does to the fit, to first order.

    Attributes
    ----------
    moves : ndarray of shape (n, r)
        How far it moves the parameters along each column of `basis`.
    basis : ndarray of shape (p, r)
    leverage : ndarray
        Its share in its own fitted value.
    used : int
        The degrees of freedom that the parameters use.
    jacobian : ndarray of shape (n, r), optional
        Its share of the equations' Jacobian is the outer product of its row of this. With it,
        clusters get the jackknife's correction in place of the usual factor.
    effects : int, optional
        The degrees of freedom that absorbed effects use besides. Where it is given, both ways of
        clustering are corrected by the smaller number of clusters, as in fixest.
    """

    moves: Array
    basis: Array
    leverage: Array
    used: int
    jacobian: Array | None = None
    effects: int | None = None

    def deletions(self, rows: Array | slice = slice(None)) -> Array:
        """Return the parameters less those of the fit without each row, in shape (n, p)."""
        spare = np.maximum(1 - self.leverage[rows], SOLE_SUPPORT)
        return (np.dot(self.basis, self.moves[rows].T) / spare).T


def equations_at(problem: Estimating, fit: Fit) -> Equations:
    """Return the estimating equations of a finished fit, which does not keep them."""
    with np.errstate(all="ignore"):
        return problem.equations(problem.refit(fit.weights * fit.sampling, fit.params, None))


def row_moves(problem: Any, fit: InferredFit) -> Array:
    """Return how far one copy of each row moves the fit, in the basis of its influence."""
    influence = fit.influence
    if isinstance(problem, Multinomial):
        terms = problem.row_gradients(influence.scores)
        return influence._replace(scores=np.ones(problem.nobs)).rows(terms)
    # A regression's equations are in its own columns, unless it has further parameters or effects.
    is_plain = isinstance(problem, Regression) and problem.design.ncols == len(fit.params)
    if is_plain and not problem.keeps_design:
        return influence.rows(problem.design_at(fit.params).exog)
    return influence.rows(equations_at(problem, fit).design.exog)


def row_influence(problem: Any, fit: InferredFit, jackknife: bool = False) -> RowInfluence:
    """Find the rows' influence in any model with scores. A multinomial has no jackknife."""
    basis, leverage = fit.influence.basis, fit.weights * fit.leverage
    if not jackknife or isinstance(problem, Multinomial):
        return RowInfluence(row_moves(problem, fit), basis, leverage, basis.shape[1])
    equations = equations_at(problem, fit)
    moves, rows = fit.influence.rows(equations.design.exog), equations.design.times(basis)
    curvature = equations.factored / counted(np.ones(problem.nobs), problem.counts)
    if not np.any(curvature):
        # As in a GLM, a row's Jacobian is taken to lie along its score, and to have its leverage.
        norms = np.vecdot(rows, rows)
        curvature = leverage / np.where(norms > 0, norms, np.inf)
    rows *= np.sqrt(curvature.clip(0))[:, None]
    return RowInfluence(moves, basis, leverage, basis.shape[1], rows)


def summed(request: CovarianceRequest, rows: RowInfluence, counts: Array | None) -> Array:
    """Add up the rows' influences as `request` asks, into a covariance in their basis."""
    nobs = total(len(rows.moves), counts)
    if request.strata is not None and request.drawn is not None:
        return _stratified(rows, request.strata, request.drawn, *request.groups)
    spare_rows = max(nobs - rows.used - (rows.effects or 0), 1)
    inflation = nobs / spare_rows
    if request.periods is not None:
        sums = _cluster_sums(lambda at: rows.moves[at], request.periods, counts)
        correction = len(sums) / (len(sums) - 1) * (nobs - 1) / spare_rows
        covariance = sums.T @ _smoothed(sums, None, request.window)
        return covariance * (correction if request.use_correction else 1)
    if request.groups:
        ways = [(1, codes) for codes in request.groups]
        if len(ways) == 2:  # Rows that share both clusters have been counted twice.
            first, second = request.groups
            ways.append((-1, pd.factorize(first * (second.max() + 1) + second)[0]))
        return np.sum([sign * _clustered(request, rows, way, counts) for sign, way in ways], axis=0)
    if request.kind == "HAC":
        covariance = rows.moves.T @ _smoothed(rows.moves, counts, request.window)
        return covariance * (inflation if request.use_correction else 1)
    spare = np.maximum(1 - rows.leverage, SOLE_SUPPORT) ** LEVERAGE_POWER[str(request.kind)]
    covariance = (rows.moves.T * counted(1 / spare, counts)) @ rows.moves
    return covariance * (inflation if request.kind == "HC1" else 1)


def effective_clusters(rows: RowInfluence, codes: Array, counts: Array | None) -> Array:
    """Count, for each parameter, the equal clusters that its information is worth.

    With γ a cluster's share in the parameter's variance, were the rows independent, this is
    (Σγ)² / Σγ².
    """
    shares = cluster_shares(rows, codes, counts, jacobian_root(rows, counts))
    with np.errstate(invalid="ignore"):
        return 1 / np.sum((shares / shares.sum(axis=0)) ** 2, axis=0)


def cluster_shares(rows: RowInfluence, codes: Array, counts: Array | None, root: Array) -> Array:
    """Return each cluster's part of each parameter's variance, were the rows independent."""
    jacobian, inverse = rows.jacobian, root @ (rows.basis @ root).T
    assert jacobian is not None
    return _cluster_sums(lambda at: np.dot(jacobian[at], inverse) ** 2, codes, counts)


def jacobian_root(rows: RowInfluence, counts: Array | None) -> Array:
    """Return a root of the inverse of the equations' Jacobian, in the rows' basis."""
    return Design(rows.jacobian).root(counted(np.ones(len(rows.moves)), counts))


def _cluster_sums(terms: Callable[[slice], Array], codes: Array, counts: Array | None) -> Array:
    """Sum, within each cluster, the `terms` of each block of rows."""
    nclusters = codes.max() + 1
    step = max(nclusters, VECTOR_BLOCK)  # A block's sums are no larger than the block.

    def sums(at: slice) -> Array:
        copies = counted(np.ones(size := len(codes[at])), pick(counts, at))
        return csc_array((copies, codes[at], np.arange(size + 1)), (nclusters, size)) @ terms(at)

    return sum_blocks(sums, slices(len(codes), step))


def _clustered(
    request: CovarianceRequest, rows: RowInfluence, codes: Array, counts: Array | None
) -> Array:
    rows = rows if request.use_correction else rows._replace(jacobian=None)
    moves, nobs = left_out(rows, codes, counts), total(len(codes), counts)
    return moves.T @ moves * cluster_correction(request, rows, len(moves), nobs)


def cluster_correction(
    request: CovarianceRequest, rows: RowInfluence, clusters: int, nobs: float
) -> float:
    """Return the small-sample factor of a sum over clusters."""
    if not request.use_correction:
        return 1.0
    if rows.jacobian is None:
        clusters = clusters if rows.effects is None else min(request.nclusters)
        spare_rows = max(nobs - rows.used - (rows.effects or 0), 1)
        return clusters / (clusters - 1) * (nobs - 1) / spare_rows
    # The jackknife does not refit the effects.
    inflation = (nobs - 1) / max(nobs - rows.effects, 1) if rows.effects else 1
    return (clusters - 1) / clusters * inflation


def left_out(
    rows: RowInfluence, codes: Array, counts: Array | None, root: Array | None = None
) -> Array:
    """Return how far leaving out each cluster moves the fit; with no Jacobian, to first order.

    `root` is the `jacobian_root` of all the rows, if these are only some of the clusters.
    """
    moves = sums = _cluster_sums(lambda at: rows.moves[at], codes, counts)
    if (jacobian := rows.jacobian) is None:
        return moves

    def own(at: slice) -> Array:
        return jacobian[at] * np.vecdot(jacobian[at], moves.take(codes[at], axis=0))[:, None]

    root = jacobian_root(rows, counts) if root is None else root
    for _ in range(JACKKNIFE_TERMS):
        moves = sums + _cluster_sums(own, codes, counts) @ root @ root.T
    return moves


def _stratified(
    rows: RowInfluence, strata: Array, drawn: Array, codes: Array | None = None
) -> Array:
    """Return the covariance of a sample of clusters, or rows, drawn apart in each stratum."""
    codes = np.arange(len(strata)) if codes is None else codes
    moves, homes = left_out(rows, codes, None), np.empty(codes.max() + 1, int)
    homes[codes] = strata
    means = _cluster_sums(lambda at: moves[at], homes, None) / drawn[:, None]
    inflation = drawn / (drawn - 1)
    moves -= means[homes]
    # A unit that was drawn, but has no row in use, moves the fit by nothing.
    absent = (drawn - np.bincount(homes)) * inflation
    return (moves.T * inflation[homes]) @ moves + (means.T * absent) @ means


def _smoothed(moves: Array, counts: Array | None, window: Array) -> Array:
    """Sum, over each row's copies, the moves of all the copies near them under the window."""
    from scipy.signal import oaconvolve  # Slow to import, and needed nowhere else.

    if counts is None:
        return oaconvolve(moves, window[:, None], mode="same", axes=0).reshape(moves.shape)
    if (counts != counts.round()).any():
        raise ValueError('cov_type="HAC" needs freq_weights that are whole numbers')
    lags, ends = len(window) // 2, counts.cumsum().astype(np.int64)
    starts, twice = ends - counts.astype(np.int64), np.append(0, window.cumsum()).cumsum()

    def before(gaps: Array) -> Array:
        """Sum the window twice, so that second differences sum it over two runs of copies."""
        inside = gaps.clip(-lags, lags + 1)
        return twice[inside + lags] + (gaps - inside).clip(0) * window.sum()

    smoothed, early = np.zeros_like(moves), np.arange(len(moves))
    for step in range(len(moves)):
        early = early[early + step < len(moves)]
        early = early[starts[early + step] - ends[early] < lags]
        if not len(early):
            break
        late = early + step
        shared = before(ends[early] - starts[late]) - before(starts[early] - starts[late])
        shared -= before(ends[early] - ends[late]) - before(starts[early] - ends[late])
        smoothed[early] += shared[:, None] * moves[late]
        smoothed[late] += (step > 0) * shared[:, None] * moves[early]
    return smoothed
