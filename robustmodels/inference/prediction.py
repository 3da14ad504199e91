"""Intervals for the mean of a row, and for its response were it clean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from robustmodels.arrays import Array, blocks
from robustmodels.families import Family
from robustmodels.inference.estimates import Estimates, critical_value

# About the number of values that `Family.outcomes` tabulates for a row.
OUTCOMES_PER_ROW = 128
# A variance this small, against the terms that cancel to make it, has under two good digits.
LOST_DIGITS = 1e-14


@dataclass(frozen=True, repr=False)
class Prediction:
    """Predicted means with their uncertainty, as `get_prediction` returns them.

    Attributes
    ----------
    linpred, se_linpred : ndarray
        The linear predictor, offset included, and its standard error.
    size : ndarray
        Each row's variance weight times its number of trials.
    dispersion : ndarray
        Each row's variance over that which its family and size imply.
    row_labels : pandas.Index or None
    """

    family: Family
    linpred: Array
    se_linpred: Array
    size: Array
    dispersion: Array
    df: float
    row_labels: pd.Index | None

    @cached_property
    def predicted_mean(self) -> Array:
        """The mean response of each row."""
        return self.family.mean(self.linpred)

    @cached_property
    def se_mean(self) -> Array:
        """The standard error of `predicted_mean`."""
        return np.abs(self.family.fitted(self.linpred)[1]) * self.se_linpred

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Return intervals of level 1 - `alpha`: for the mean, or if `obs` for a clean new row."""
        reach = critical_value(alpha, self.df)
        with np.errstate(all="ignore"):
            if obs:
                return self._response_interval(reach, critical_value(alpha, np.inf))
            return self._means_at(reach * self.se_linpred)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the means and both kinds of interval, under statsmodels' column names."""
        columns: dict[str, Any] = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for name, obs in [("mean", False), ("obs", True)]:
            columns[f"{name}_ci_lower"], columns[f"{name}_ci_upper"] = self.conf_int(obs, alpha).T
        return pd.DataFrame(columns, index=self.row_labels)

    def __repr__(self) -> str:
        return f"<Prediction for {len(self.linpred)} rows; see summary_frame()>"

    def _means_at(self, distance: Array) -> Array:
        """Return the means this far to either side of the predictor, the lower first."""
        return np.sort(self.family.mean(self.linpred[:, None] + np.outer(distance, [-1, 1])))

    def _response_interval(self, reach: float, normal_reach: float) -> Array:
        family, (mean, slope) = self.family, self.family.fitted(self.linpred)
        noise = np.sqrt(self.dispersion * family.variance(mean, self.size))
        if family.is_normal:
            return mean[:, None] + np.outer(np.hypot(noise, self.se_mean), [-reach, reach])

        # Each end is a quantile at a mean moved outwards, by what the fit's own error adds to the
        # noise. That is exact for a normal response, and never leaves the response's range.
        noise = noise / np.abs(slope)
        extra = self.se_linpred**2 / (np.hypot(noise, self.se_linpred) + noise)
        means = self._means_at(reach * extra)
        tail = ndtr(-(reach if family.has_scale else normal_reach))
        ends = np.full(means.shape, np.nan)
        known = np.flatnonzero(np.isfinite(means).all(axis=1) & np.isfinite(self.size))
        for block in blocks(len(known), OUTCOMES_PER_ROW):
            rows = known[block]
            for side, share in enumerate([tail, 1 - tail]):
                ends[rows, side] = _quantile(
                    family, means[rows, side], self.size[rows], self.dispersion[rows], share
                )
        return ends


def linear_errors(estimates: Estimates, exog: Array) -> Array:
    """Return the standard error of each row's linear predictor; NaN where it has none."""
    covariance, root = estimates.finite_covariance[: exog.shape[1], : exog.shape[1]], estimates.root
    variance = np.empty(len(exog))
    for rows in blocks(*exog.shape):
        if root is None:
            variance[rows] = np.vecdot(exog[rows] @ covariance, exog[rows])
        else:
            variance[rows] = np.sum((exog[rows] @ root[: exog.shape[1]]) ** 2, axis=1)
        variance[rows][estimates.undetermined(exog[rows])] = np.nan
    first = next(blocks(*exog.shape), slice(0))
    terms = np.abs(exog[first]) * np.sqrt(covariance.diagonal().clip(0))
    lost = variance[first] < LOST_DIGITS * terms.sum(axis=1) ** 2
    if root is None and 2 * lost.sum() > len(lost):
        raise ValueError(
            "a column lies so far from zero, for its spread, that rounding swamps the standard "
            "errors of predictions; centre it"
        )
    return np.sqrt(variance.clip(0))


def _quantile(family: Family, mean: Array, size: Array, dispersion: Array, share: float) -> Array:
    """Read a quantile off the tabulated outcomes, each spread evenly up to its neighbours."""
    values, masses = np.broadcast_arrays(
        *family.outcomes(mean[:, None], size[:, None], dispersion[:, None])
    )
    falling = values[:, :1] > values[:, -1:]
    values, masses = (np.where(falling, table[:, ::-1], table) for table in (values, masses))
    cumulative, rows = masses.cumsum(axis=1), np.arange(len(mean))
    target = share * cumulative[:, -1]
    cell = np.argmax(cumulative >= target[:, None], axis=1)
    before, here, after = (
        values[rows, (cell + k).clip(0, values.shape[1] - 1)] for k in (-1, 0, 1)
    )
    along = 1 - (cumulative[rows, cell] - target) / masses[rows, cell]
    quantile = np.where(cell == 0, here, (before + here + along * (after - before)) / 2)
    # A family without a scale counts something.
    return quantile if family.has_scale else np.round(quantile * size) / size
