"""Intervals for the mean of a row, and for its response were it clean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtr, softmax
from statsmodels.genmod.families import Binomial, Gaussian, Poisson

from robustmodels.arrays import Array, blocks
from robustmodels.families import Family, read_family
from robustmodels.inference.estimates import Estimates, critical_value

# About the number of values that `Family.outcomes` tabulates for a row.
OUTCOMES_PER_ROW = 128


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
    which : {"mean", "linear"} or None
        What was asked for. If anything was, `summary_frame` describes that alone.
    """

    family: Family
    linpred: Array
    se_linpred: Array
    size: Array
    dispersion: Array
    df: float
    row_labels: pd.Index | None
    which: str | None = None

    @property
    def predicted(self) -> Array:
        """The linear predictor if that was asked for, and otherwise the mean."""
        return self.linpred if self.which == "linear" else self.predicted_mean

    @property
    def se(self) -> Array:
        """The standard error of `predicted`."""
        return self.se_linpred if self.which == "linear" else self.se_mean

    @cached_property
    def predicted_mean(self) -> Array:
        """The mean response of each row."""
        return self.family.mean(self.linpred.ravel()).reshape(self.linpred.shape)

    @cached_property
    def se_mean(self) -> Array:
        """The standard error of `predicted_mean`."""
        slopes = self.family.fitted(self.linpred.ravel())[1]
        return np.abs(slopes * self.se_linpred.ravel()).reshape(self.linpred.shape)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Return intervals of level 1 - `alpha` for `predicted`; if `obs`, for a clean new row."""
        reach = critical_value(alpha, self.df)
        if obs and self.which:
            raise ValueError("a new row's interval needs a regression's prediction, without which=")
        if self.which == "linear":
            return self.linpred[:, None] + np.outer(reach * self.se_linpred, [-1, 1])
        with np.errstate(all="ignore"):
            if obs:
                return self._response_interval(reach, critical_value(alpha, np.inf))
            return self._means_at(reach * self.se_linpred).reshape(*self.linpred.shape, 2)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the predictions and their intervals, under statsmodels' column names."""
        index, columns = self.row_labels, [self.predicted.ravel(), self.se.ravel()]
        columns += list(self.conf_int(alpha=alpha).reshape(-1, 2).T)
        names = ["predicted", "se", "ci_lower", "ci_upper"]
        if not self.which:
            columns += list(self.conf_int(True, alpha).T)
            names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
            names += ["obs_ci_lower", "obs_ci_upper"]
        return pd.DataFrame(dict(zip(names, columns, strict=True)), index)

    def __repr__(self) -> str:
        return f"<Prediction for {len(self.linpred)} rows; see summary_frame()>"

    def _means_at(self, distance: Array) -> Array:
        """Return the means this far to either side of the predictor, the lower first."""
        return np.sort(self.family.mean(self.linpred.reshape(-1, 1) + np.outer(distance, [-1, 1])))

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


def family_of(link: str) -> Family:
    """Return a family with this link, in which a prediction's interval is to be symmetric."""
    kind = {"identity": Gaussian, "log": Poisson, "logit": Binomial}[link]
    return read_family(kind(), np.arange(2.0), 1.0)


def mean_prediction(
    family: Family, linpred: Array, errors: Array, df: float, index: Any, outcomes: pd.Index
) -> Prediction:
    """Describe means alone. With a column for each of the `outcomes`, a row has several lines."""
    if linpred.ndim == 2:
        rows = pd.RangeIndex(len(linpred)) if index is None else index.to_flat_index()
        index = pd.MultiIndex.from_product([rows, outcomes], names=[None, outcomes.name])
    unknown = np.full(len(linpred), np.nan)
    return Prediction(family, linpred, errors, unknown, unknown, float(df), index, "mean")


@np.errstate(all="ignore")
def class_prediction(
    estimates: Estimates, exog: Array, index: Any, classes: pd.Index
) -> Prediction:
    """Predict a multinomial's probabilities, each as that of one class against the rest."""
    odds = np.pad(exog @ estimates.values.reshape(-1, exog.shape[1]).T, [(0, 0), (1, 0)])
    logits, errors = np.empty(odds.shape), np.empty(odds.shape)
    for k, own in enumerate(np.eye(odds.shape[1])):
        rest = np.where(own, -np.inf, odds)
        logits[:, k] = odds[:, k] - logsumexp(rest, axis=1)
        slopes = (own - softmax(rest, axis=1))[:, 1:]
        for rows in blocks(len(exog), len(estimates.values)):
            gradients = slopes[rows, :, None] * exog[rows, None]
            errors[rows, k] = estimates.errors(gradients.reshape(len(gradients), -1))
    return mean_prediction(family_of("logit"), logits, errors, np.max(estimates.df), index, classes)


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
