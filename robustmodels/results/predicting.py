"""Read new rows, and predict or weigh them by a fitted regression."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.data import MatrixEncoder, align, as_floats
from robustmodels.data.columns import as_frame, column_names, is_table
from robustmodels.data.rows import all_rows
from robustmodels.inference.new_rows import dispersions, label_weights, residual_weights
from robustmodels.inference.prediction import Prediction
from robustmodels.models.nonlinear import Nonlinear, row_labels
from robustmodels.models.regression import Regression


def prediction(
    results: Any, exog: Any, transform: bool, offset: Any, exposure: Any, weights: Any, which: Any
) -> Prediction:
    """Predict with intervals. See `RegressionResults.get_prediction`."""
    check_which("mean" if which is None else which)
    estimates = results._without_aliases(results._for_tests(None))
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
    noise = dispersions(results.fit_, results._regression, rows, eta, size)
    return Prediction(results._family, eta.copy(), errors, size, noise, results._df(), index, which)


def clean_probabilities(
    results: Any, exog: Any, endog: Any, offset: Any, exposure: Any, weights: Any
) -> Any:
    """Weigh new rows. See `RegressionResults.weights_for`."""
    fit, fitted = results.fit_, results._regression
    if not fit.calibrated or results.settings.is_classical:
        raise ValueError("only a calibrated fit with eps above 0 can weigh new rows")
    if (endog is None) != (fitted.data.formula is not None):
        raise ValueError("pass the response in exog for a formula, and as endog otherwise")
    results._require_unchanged()
    rows, eta, index = results._locate(exog, offset, exposure)
    rows.endog, trials = fitted.data.encoder.endog(exog if endog is None else endog)
    if len(rows.endog) != rows.nobs:
        raise ValueError(f"endog has {len(rows.endog)} rows, but exog has {rows.nobs}")
    impossible, possible = results._family.impossible(rows.endog)
    if impossible.any():
        raise ValueError(f"the response must be {possible}; got {rows.endog[impossible][0]:g}")
    size = per_row(1 if weights is None else weights, "weights", exog, index, rows.nobs)
    size *= 1 if trials is None else trials
    rows.size, rows.counts = np.where(size > 0, size, 1), None

    with np.errstate(all="ignore"):
        high_leverage = fit.bulk.robust_distance(rows) > 1
        if results._family.is_binary:
            clean = label_weights(fit, fitted, rows)
        else:
            clean = residual_weights(fit, fitted, rows, high_leverage)
    clean[~(size > 0) | np.isnan(eta + rows.endog)] = np.nan
    return clean if index is None else pd.Series(clean, index, name="weight")


def check_which(which: str) -> None:
    """Refuse anything but the mean and the linear predictor."""
    if which not in ("mean", "linear"):
        raise ValueError(f'which must be "mean" or "linear"; got {which!r}')


def read_rows(
    fitted: Regression, exog: Any, offset: Any, exposure: Any, transform: bool, used: dict[str, str]
) -> tuple[Regression, pd.Index | None]:
    """Return a copy of a regression that has these rows, and their labels.

    `used` names the columns that held the fit's offset and exposure.
    """
    data = fitted.data
    if isinstance(fitted, Nonlinear):
        rows: Regression = fitted.at(exog)
        index = row_labels(exog)
    else:
        encoder = data.encoder if transform or not data.formula else MatrixEncoder.of(data.labels)
        matrix, index = encoder.exog(exog)
        rows = copy(fitted)
        rows.design, rows.nobs = Design(matrix), len(matrix)
    if exposure is not None and fitted.family.link.name != "Log":
        raise ValueError("exposure needs a family with the log link; otherwise pass offset")

    def read(name: str, given: Any, needed: Array | None, neutral: int) -> Array:
        if given is None and is_table(exog) and used.get(name) in column_names(exog):
            given = used.get(name)
        if given is None and needed is not None:
            hint = f", or add the column {used[name]!r}" if name in used else ""
            raise ValueError(
                f"the model has an {name}, so new rows need one: pass {name}= "
                f"({neutral} leaves it out){hint}"
            )
        return per_row(neutral if given is None else given, name, exog, index, rows.nobs)

    rows.offset = read("offset", offset, data.offset, 0)
    rows.offset += np.log(read("exposure", exposure, data.log_exposure, 1))
    return rows, index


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
