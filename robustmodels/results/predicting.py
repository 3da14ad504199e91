"""What a fitted regression says about new rows."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from robustmodels.arrays import Array, counted
from robustmodels.backends.design import Design, inverse_root
from robustmodels.data import Encoder, MatrixEncoder, align, as_floats
from robustmodels.data.columns import as_frame, column_names, is_table
from robustmodels.data.rows import all_rows
from robustmodels.families import Family
from robustmodels.inference.estimates import Estimates, covariance_root
from robustmodels.inference.information import distinct_basis
from robustmodels.inference.new_rows import dispersions, label_weights, residual_weights
from robustmodels.inference.prediction import Prediction, linear_errors
from robustmodels.models.declare import problem_for
from robustmodels.results.coefficients import CoefficientResults

# Summing in another order moves a predictor by less than this share of its terms.
SAME_PREDICTOR = 1e-9
NEUTRAL = {"offset": 0, "exposure": 1}


class PredictingResults(CoefficientResults):
    """Adds prediction to the results of a `Regression`."""

    def predict(
        self,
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
        if which not in ("mean", "linear"):
            raise ValueError(f'which must be "mean" or "linear"; got {which!r}')
        _, eta, index = self._locate(exog, offset, exposure, transform)
        values = self._family.mean(eta) if which == "mean" else eta
        return values.copy() if index is None else pd.Series(values, index, copy=True)

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
    ) -> Prediction:
        """Predict, with intervals for the mean and for a clean new row.

        Parameters
        ----------
        exog, transform, offset, exposure
            As for `predict`.
        weights : float, array_like or str, optional
            The variance weight or number of trials of each row, which sets the width of its
            prediction interval. The default is 1 for new rows.

        Returns
        -------
        Prediction
            Call its ``summary_frame``.
        """
        self._require_errors()
        rows, eta, index = self._locate(exog, offset, exposure, transform)
        if exog is None:
            self._require_unchanged()
        if not self.fit_.calibrated:  # The search says nothing valid about the noise.
            size = np.full(rows.nobs, np.nan)
        elif weights is None:
            size = np.ones(rows.nobs) * (rows.size if exog is None else 1)
        else:
            size = _per_row(weights, "weights", exog, index, rows.nobs)
        matrix = rows.design_at(self.fit_.params).exog
        errors = linear_errors(self._without_aliases(), matrix)
        noise = dispersions(self.fit_, self._regression, rows, eta, size)
        return Prediction(self._family, eta.copy(), errors, size, noise, self._estimates.df, index)

    def weights_for(
        self,
        exog: Any,
        endog: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
    ) -> Any:
        """Return the chance that each new row is clean, under the fitted model.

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
        fit, fitted = self.fit_, self._regression
        if not fit.calibrated or self.settings.is_classical:
            raise ValueError("only a calibrated fit with eps above 0 can weigh new rows")
        if (endog is None) != (fitted.data.formula is not None):
            raise ValueError("pass the response in exog for a formula, and as endog otherwise")
        self._require_unchanged()
        rows, eta, index = self._locate(exog, offset, exposure)
        rows.endog, trials = fitted.data.encoder.endog(exog if endog is None else endog)
        if len(rows.endog) != rows.nobs:
            raise ValueError(f"endog has {len(rows.endog)} rows, but exog has {rows.nobs}")
        impossible, possible = self._family.impossible(rows.endog)
        if impossible.any():
            raise ValueError(f"the response must be {possible}; got {rows.endog[impossible][0]:g}")
        size = _per_row(1 if weights is None else weights, "weights", exog, index, rows.nobs)
        size *= 1 if trials is None else trials
        rows.size, rows.counts = np.where(size > 0, size, 1), None

        with np.errstate(all="ignore"):
            far = fit.bulk.remoteness(rows) > 1
            if self._family.is_binary:
                clean = label_weights(fit, fitted, rows)
            else:
                clean = residual_weights(fit, fitted, rows, far)
        clean[~(size > 0) | np.isnan(eta + rows.endog)] = np.nan
        return clean if index is None else pd.Series(clean, index, name="weight")

    @property
    def _regression(self) -> Any:
        """The problem that holds the design and the response."""
        return self.problem

    @property
    def _family(self) -> Family:
        """The family, with any parameter of its own as estimated."""
        return self._regression.family_at(self.fit_.params)

    def _new_rows(self, exog: Any) -> tuple[Any, pd.Index | None]:
        """Return a copy of the regression that has these covariates, and the rows' labels."""
        return self._encoded(self._regression.data.encoder, exog)

    def _encoded(self, encoder: Encoder, exog: Any) -> tuple[Any, pd.Index | None]:
        rows = copy(self._regression)
        matrix, index = encoder.exog(exog)
        rows.design, rows.nobs = Design(matrix), len(matrix)
        return rows, index

    def _prepare(self) -> None:
        # The design is too large to copy, and its predictor is all that most results need of it.
        fit = self.fit_
        self._eta = fit.eta if fit.calibrated else self._regression.predictor(fit.params)
        super()._prepare()

    def _require_unchanged(self) -> None:
        eta = self._regression.predictor(self.fit_.params)
        slack = SAME_PREDICTOR * np.median(np.abs(self._eta[:1000]))
        if not np.allclose(eta, self._eta, rtol=SAME_PREDICTOR, atol=slack, equal_nan=True):
            raise ValueError(
                "the covariates have been overwritten since the fit, which keeps no copy of "
                "them. Fit again, or give the model a copy."
            )

    def _locate(
        self, exog: Any, offset: Any, exposure: Any, transform: bool = True
    ) -> tuple[Any, Array, pd.Index | None]:
        """Return the regression on the rows to predict, their predictors and their labels."""
        fitted = self._regression
        if exog is None:
            if offset is not None or exposure is not None:
                raise ValueError("offset and exposure describe new rows; pass exog with them")
            return fitted, self._eta, fitted.labels.rows if fitted.labels.pandas else None

        if transform or fitted.data.formula is None:
            rows, index = self._new_rows(exog)
        else:
            rows, index = self._encoded(MatrixEncoder.of(fitted.labels), exog)
        if exposure is not None and self._family.link.name != "Log":
            raise ValueError("exposure needs a family with the log link; otherwise pass offset")
        offset = self._find("offset", offset, exog, fitted.data.offset is not None)
        exposure = self._find("exposure", exposure, exog, fitted.data.log_exposure is not None)
        rows.offset = _per_row(offset, "offset", exog, index, rows.nobs)
        rows.offset += np.log(_per_row(exposure, "exposure", exog, index, rows.nobs))
        return rows, rows.predictor(self.fit_.params), index

    def _find(self, name: str, given: Any, exog: Any, is_needed: bool) -> Any:
        """Find new rows' offset or exposure: as given, or in the column that the fit used."""
        column = self.settings.columns.get(name)
        if given is not None:
            return given
        if is_table(exog) and column in column_names(exog):
            return column
        if is_needed:
            hint = f", or add the column {column!r}" if column else ""
            raise ValueError(
                f"the model has an {name}, so new rows need one: pass {name}= "
                f"({NEUTRAL[name]} leaves it out){hint}"
            )
        return NEUTRAL[name]

    def _without_aliases(self) -> Estimates:
        """Return the estimates with the aliased coefficients as the known zeros that they are."""
        blind: Any = self._estimates.blind
        if self._regression.is_free and blind.size:
            aliased = self._regression.design_at(self.fit_.params).aliased
            blind = blind.copy()
            blind[np.flatnonzero(aliased)] = 0
        return replace(self._estimates, blind=blind, root=self._root)

    def _for_tests(self, use_t: bool | None) -> Estimates:
        return replace(super()._for_tests(use_t), root=self._root)

    @cached_property
    def _root(self) -> Array | None:
        """A root of the covariance, if columns such as x + 1e9 have left the matrix few digits.

        It comes from the same fit in columns that do not nearly repeat one another.
        """
        regression, known = self._regression, self._estimates.bse > 0
        if not regression.is_free or not known.any():
            return None
        # The covariance alone shows most fits to be well conditioned, with no pass over the data.
        if inverse_root(self._estimates.covariance[np.ix_(known, known)]) is not None:
            return None
        self._require_unchanged()
        basis = distinct_basis(regression.design, counted(self.fit_.weights, regression.counts))
        if basis is None:
            return None
        exog = regression.design.exog @ basis
        problem = problem_for(replace(regression.data, exog=exog, endog=regression.endog))
        basis = block_diag(basis, np.eye(len(self._names) - len(basis)))
        settings = self.settings
        if not isinstance(settings.start, str):
            settings = replace(settings, start=np.linalg.solve(basis, self.fit_.params))
        twin = type(self)(problem, settings.estimate(problem), settings)
        return basis @ covariance_root(twin._estimates.finite_covariance)


def _per_row(values: Any, name: str, exog: Any, index: pd.Index | None, nrows: int) -> Array:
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
