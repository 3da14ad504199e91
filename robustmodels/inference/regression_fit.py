"""A regression's fit, with all that inference needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robustmodels.arrays import Array, counted, weighted_sum
from robustmodels.core.fit import Fit
from robustmodels.families import Family


@dataclass(frozen=True)
class Influence:
    """To first order, a row moves the parameters by [x·scores, nuisance] @ inverse.

    Attributes
    ----------
    scores : ndarray of shape (n,)
        Each row's term of the estimating equations, per unit of x and per copy of the row.
    nuisance : ndarray of shape (n, m)
        Its terms in the equations of any further parameters, such as flip rates or alpha.
    inverse : ndarray of shape (p + m, number of parameters)
    """

    scores: Array
    nuisance: Array
    inverse: Array

    def rows(self, exog: Array) -> Array:
        """Return the influence of one copy of each row on each parameter."""
        ncols = exog.shape[1]
        direct = exog @ self.inverse[:ncols]
        direct *= self.scores[:, None]
        return direct + self.nuisance @ self.inverse[ncols:] if self.nuisance.size else direct


@dataclass(frozen=True, kw_only=True)
class RegressionFit(Fit):
    """A calibrated or classical regression.

    Attributes
    ----------
    eta : ndarray
        Each row's linear predictor.
    family : Family
        The family at its estimated dispersion.
    covariance : ndarray
        The default covariance of `params`, of the kind named by `cov_type`.
    df_resid : float
        The weights' sum less the number of coefficients.
    leverage : ndarray
        Each row's leverage in the weighted fit. A rejected row's can exceed one.
    curve : WeightCurve or None
        Turns a normal score into a weight; None for labels, and for the classical fit.
    accounts : dict or None
        For labels, the `Verdict` on each account of their flips.
    tied : ndarray or None
        The rows that share one response, where they are too many for a continuous family.
    ruler : float
        The least scale that rows were judged by, which such ties raise.
    is_exact : bool
        Whether the kept rows fit to within rounding, so that the scale is really zero.
    inestimable : ndarray or None
        Which columns' coefficients the kept rows do not determine.
    """

    eta: Array
    family: Family
    covariance: Array
    cov_type: str
    influence: Influence
    df_resid: float
    leverage: Array
    curve: Any = None
    accounts: dict[str, Any] | None = None
    tied: Array | None = None
    ruler: float = 0.0
    is_exact: bool = False
    inestimable: Array | None = None

    def inflation(self, problem: Any) -> float:
        """Return the kept rows' Pearson dispersion, if the family has no scale to absorb it."""
        if self.family.has_scale or not any(self.family.dispersion):
            return 1.0
        mean = self.family.mean(self.eta)
        squares = (problem.endog - mean) ** 2 / problem.family.variance(mean, problem.size)
        return max(weighted_sum(counted(self.weights, problem.counts), squares) / self.df_resid, 1)


def no_nuisance(nobs: int) -> Array:
    """Return the nuisance scores of a fit that has no further parameters."""
    return np.empty((nobs, 0))


def no_inference() -> dict[str, Any]:
    """Return the empty covariance and influence of a fit that has no valid standard errors."""
    empty = np.empty((0, 0))
    return {"covariance": empty, "influence": Influence(np.empty(0), empty, empty)}
