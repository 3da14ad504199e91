"""Clustered, autocorrelated and White's covariances, from each row's influence on the fit."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from robustmodels.arrays import Array, counted, total
from robustmodels.core.equations import SOLE_SUPPORT
from robustmodels.inference.cov_type import CovarianceRequest

# The power of 1 - leverage that each of White's estimators divides a squared score by.
# The classical fit has no sandwich of its own, and gets HC3.
LEVERAGE_POWER = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2, "sandwich": 2}
# Terms of the series for leaving a cluster out. Stopping here bounds one of leverage near one.
JACKKNIFE_TERMS = 3

# Given one move of the parameters per row, returns how far each row would pull the fit along.
Feedback = Callable[[Array], Array]


def from_influence(
    request: CovarianceRequest,
    influence: Array,
    counts: Array | None,
    leverage: Array,
    df: float,
    feedback: Feedback | None,
) -> Array:
    """Add up the rows' influences, of shape (n, parameters), as `request` asks.

    `leverage` is each row's share in its own fit, and `df` the rows' count less the coefficients'.
    With `feedback`, clusters get the jackknife's correction in place of the usual factor.
    """
    nobs = total(len(influence), counts)
    if request.kind == "cluster":

        def one_way(codes: Array) -> Array:
            copies = counted(np.ones(len(codes)), counts)
            members = csr_array((copies, (codes, np.arange(len(codes)))))
            sums = members @ influence
            if not request.use_correction:
                return sums.T @ sums
            if feedback is None:
                return sums.T @ sums * (len(sums) / (len(sums) - 1) * (nobs - 1) / df)
            moves = sums
            for _ in range(JACKKNIFE_TERMS):
                moves = sums + members @ feedback(moves[codes])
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
