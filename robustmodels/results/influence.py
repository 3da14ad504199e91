"""Deletion diagnostics, as `get_influence` returns them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from robustmodels.arrays import Array
from robustmodels.core.equations import SOLE_SUPPORT
from robustmodels.inference.estimates import Estimates


@dataclass(frozen=True, repr=False)
class InfluenceMeasures:
    """What leaving out each row would do to the fit, with the other rows' weights held fixed.

    A row of weight zero has no leverage and no influence, however large its residual. The names
    are those of statsmodels' ``OLSInfluence`` and ``GLMInfluence``.

    Attributes
    ----------
    hat_matrix_diag : ndarray
        Each row's share in its own fitted value.
    resid_studentized : ndarray
        Each Pearson residual over its standard deviation.
    dfbeta : ndarray of shape (n, p)
        The coefficients less those of the fit without the row; one step towards it for a GLM.
    scale_ratio : ndarray
        The scale without the row over that with it; 1 except for least squares.
    """

    hat_matrix_diag: Array
    resid_studentized: Array
    dfbeta: Array
    scale_ratio: Array
    weights: Array
    estimates: Estimates
    rank: int
    df_resid: float
    row_labels: pd.Index

    @property
    def resid_studentized_internal(self) -> Array:
        """Another name for `resid_studentized`."""
        return self.resid_studentized

    @property
    def resid_studentized_external(self) -> Array:
        """`resid_studentized`, under the scale of the other rows."""
        return self.resid_studentized / np.sqrt(self.scale_ratio)

    @property
    def dfbetas(self) -> Array:
        """`dfbeta` in standard errors, under the scale of the other rows."""
        errors = np.outer(np.sqrt(self.scale_ratio), self.estimates.bse)
        return self.dfbeta / np.where(errors > 0, errors, np.nan)

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        """Cook's distances, and their upper tails under the F distribution."""
        distances = self._moved**2 / max(self.rank, 1)
        return distances, fdtrc(self.rank, self.df_resid, distances)

    @property
    def dffits(self) -> tuple[Array, float]:
        """How far each row moves its own fitted value, in standard errors, and the usual limit."""
        limit = 2 * np.sqrt(self.rank / (self.df_resid + self.rank))
        return self._moved / np.sqrt(self.scale_ratio), limit

    def summary_frame(self) -> pd.DataFrame:
        """Tabulate the measures, one row per observation, under statsmodels' column names."""
        names = [f"dfb_{name}" for name in self.estimates.names]
        return pd.DataFrame(self.dfbetas, self.row_labels, names).assign(
            cooks_d=self.cooks_distance[0],
            standard_resid=self.resid_studentized,
            hat_diag=self.hat_matrix_diag,
            dffits_internal=self._moved,
            student_resid=self.resid_studentized_external,
            dffits=self.dffits[0],
        )

    def __repr__(self) -> str:
        return f"<InfluenceMeasures for {len(self.weights)} rows; see summary_frame()>"

    @property
    def _moved(self) -> Array:
        hat = self.hat_matrix_diag
        odds = hat / np.where(hat < 1, 1 - hat, np.nan)
        return self.resid_studentized * np.sqrt(self.weights * odds)


def get_influence(results: Any) -> InfluenceMeasures:
    """Measure each row's leverage, and how far leaving it out would move the fit.

    Returns
    -------
    InfluenceMeasures
        With ``hat_matrix_diag``, ``cooks_distance``, ``dfbetas`` and ``summary_frame()``.
    """
    if results._own_cov_type is None:
        raise ValueError("only a calibrated fit without a penalty has influence measures")
    results._require_unchanged()
    rows, weights, df = results._influence(jackknife=False), results.fit_.weights, results.df_resid
    scale = 1 if results._is_least_squares else results.scale * results.dispersion
    with np.errstate(all="ignore"):
        # A row in the fit draws it nearer, and one outside it adds the fit's error to its own.
        spare = 1 + (1 - 2 * weights) * results.fit_.leverage
        spare = np.where(spare > SOLE_SUPPORT, spare, np.nan)
        residuals = np.asarray(results.resid_pearson) / np.sqrt(scale * spare)
        ratio = (df - weights * residuals**2) / (df - weights)
    ratio = np.where(ratio > 0, ratio, np.nan) if results._is_least_squares else np.ones(len(ratio))
    measures = rows.leverage, residuals, rows.deletions(), ratio, weights
    return InfluenceMeasures(
        *measures, results._estimates, rows.used, df, results.problem.labels.rows
    )
