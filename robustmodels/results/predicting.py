"""The methods that predict or weigh rows by a regression, and the readers of any model's rows."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.data import MatrixEncoder, RegressionData, align, as_floats
from robustmodels.data.columns import as_frame, column_names, is_table
from robustmodels.data.rows import all_rows
from robustmodels.inference.prediction import Prediction
from robustmodels.models.nonlinear import Nonlinear, row_labels
from robustmodels.models.regression import Regression
from robustmodels.results.base import labelled


def predict(
    results: Any,
    exog: Any = None,
    transform: bool = True,
    *,
    offset: Any = None,
    exposure: Any = None,
    which: str = "mean",
) -> Any:
    """Predict the mean response.

    Parameters
    ----------
    exog : DataFrame, dict or array_like, optional
        New rows: the formula's variables, or the model's columns. The default is the fitted
        rows. A row with a missing value gets NaN.
    transform : bool
        False says that `exog` already holds the columns that the formula would make.
    offset, exposure : float, array_like or str, optional
        One value, one per row, or the name of a column of `exog`. New rows need whichever the
        model has, unless they hold the column that `from_formula` was told to use.
    which : {"mean", "linear"}
        Whether to return the mean, or the linear predictor.

    Returns
    -------
    Series or ndarray
    """
    _check_which(which)
    _, eta, index = results._locate(exog, offset, exposure, transform)
    return labelled((results._family.mean(eta) if which == "mean" else eta).copy(), index)


def get_prediction(
    results: Any,
    exog: Any = None,
    transform: bool = True,
    *,
    offset: Any = None,
    exposure: Any = None,
    weights: Any = None,
    which: str | None = None,
) -> Prediction:
    """Predict, with intervals for the mean and for a clean new row.

    Parameters
    ----------
    exog, transform, offset, exposure
        As for `predict`.
    weights : float, array_like or str, optional
        The variance weight or number of trials of each row, which sets the width of its
        prediction interval. The default is 1 for new rows.
    which : {"mean", "linear"}, optional
        Describe the mean alone, or the linear predictor, in statsmodels' columns predicted,
        se, ci_lower and ci_upper.

    Returns
    -------
    Prediction
        Call its ``summary_frame``.
    """
    _check_which("mean" if which is None else which)
    estimates = results._for_tests().given_zero(results._aliased)
    rows, eta, index = results._locate(exog, offset, exposure, transform)
    if exog is None:
        results._require_unchanged()
    if not results.fit_.calibrated:  # The search says nothing valid about the noise.
        size = np.full(rows.nobs, np.nan)
    elif weights is None:
        size = np.ones(rows.nobs) * (rows.size if exog is None else 1)
    else:
        size = per_row(weights, "weights", exog, index, rows.nobs)
    errors = estimates.errors(rows.design_at(results.fit_.params).exog)
    noise = results._dispersion.at(rows, eta, size)
    return Prediction(results._family, eta.copy(), errors, size, noise, results._df, index, which)


def weights_for(
    results: Any,
    exog: Any,
    endog: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    weights: Any = None,
) -> Any:
    """Return the probability that each new row is clean, under the fitted model.

    Parameters
    ----------
    exog : DataFrame, dict or array_like
        As for `predict`. For a formula it holds the response too.
    endog : array_like, optional
        The response, for a model without a formula.
    offset, exposure, weights
        As for `get_prediction`. Trials are read from a response of two columns.

    Returns
    -------
    Series or ndarray
        From 0 to 1, as `weights` is; NaN for a row with a missing value.
    """
    require_weighing(results, endog)
    rows, eta, index = results._locate(exog, offset, exposure)
    rows.endog, trials = read_response(results, exog, endog, rows.nobs, results._family)
    size = per_row(1 if weights is None else weights, "weights", exog, index, rows.nobs)
    size *= 1 if trials is None else trials
    rows.size, rows.counts = np.where(size > 0, size, 1), None

    with np.errstate(all="ignore"):
        clean = results._weigher.weigh(rows, results.fit_.params)
    clean[~(size > 0) | np.isnan(eta + rows.endog)] = np.nan
    return labelled(clean, index, "weight")


def read_rows(
    results: Any, exog: Any, offset: Any, exposure: Any, transform: bool
) -> tuple[Regression, pd.Index | None]:
    """Return a copy of the fitted regression that has these rows, and their labels."""
    fitted = results._regression
    if isinstance(fitted, Nonlinear):
        rows, index = fitted.at(exog), row_labels(exog)
    else:
        rows, (matrix, index) = copy(fitted), read_columns(results._data, exog, transform)
        rows.design, rows.nobs = Design(matrix), len(matrix)
    if exposure is not None and fitted.family.link.name != "Log":
        raise ValueError("exposure needs a family with the log link; otherwise pass offset")
    rows.offset = read_offset(results, exog, index, rows.nobs, offset, exposure)
    return rows, index


def read_columns(data: RegressionData, exog: Any, transform: bool) -> tuple[Array, pd.Index | None]:
    """Return the design of new rows, and their labels."""
    encoder = data.encoder if transform or not data.formula else MatrixEncoder.of(data.labels)
    return encoder.exog(exog)


def read_offset(
    results: Any, exog: Any, index: pd.Index | None, nrows: int, offset: Any, exposure: Any = None
) -> Array:
    """Return new rows' offset plus their log exposure: as given, or from the fit's own columns."""
    data, used = results._data, results.settings.columns

    def read(name: str, given: Any, needed: Array | None, neutral: int) -> Array:
        if given is None and is_table(exog) and used.get(name) in column_names(exog):
            given = used.get(name)
        if given is None and needed is not None:
            hint = f", or add the column {used[name]!r}" if name in used else ""
            raise ValueError(
                f"the model has an {name}, so new rows need one: pass {name}= "
                f"({neutral} leaves it out){hint}"
            )
        return per_row(neutral if given is None else given, name, exog, index, nrows)

    offset = read("offset", offset, data.offset, 0)
    return offset + np.log(read("exposure", exposure, data.log_exposure, 1))


def require_weighing(results: Any, endog: Any) -> None:
    """Refuse a fit that cannot weigh new rows, or a response that is given the wrong way."""
    if not results._weighs_new_rows:
        raise ValueError("only a calibrated fit with eps above 0 can weigh new rows")
    if (endog is None) != (results._data.formula is not None):
        raise ValueError("pass the response in exog for a formula, and as endog otherwise")


def read_response(
    results: Any, exog: Any, endog: Any, nrows: int, family: Any
) -> tuple[Array, Array | None]:
    """Return the response and any trials of new rows that are to be weighed under `family`."""
    response, trials = results._data.encoder.endog(exog if endog is None else endog)
    if len(response) != nrows:
        raise ValueError(f"endog has {len(response)} rows, but exog has {nrows}")
    impossible, possible = family.impossible(response)
    if impossible.any():
        raise ValueError(f"the response must be {possible}; got {response[impossible][0]:g}")
    return response, trials


def per_row(values: Any, name: str, exog: Any, index: pd.Index | None, nrows: int) -> Array:
    """Read a number, a column's name, or one number for each new row."""
    if isinstance(values, str):
        values = as_frame(exog, [values])[values].to_numpy()
    elif np.ndim(values):
        values = align(values, all_rows(index, nrows, []), name)
    numbers = np.ones(nrows) * as_floats(values, name).ravel()
    if np.isinf(numbers).any():
        raise ValueError(f"{name} must be finite")
    if name != "offset" and (numbers <= 0).any():
        raise ValueError(f"{name} must be positive")
    return numbers


def _check_which(which: str) -> None:
    if which not in ("mean", "linear"):
        raise ValueError(f'which must be "mean" or "linear"; got {which!r}')
