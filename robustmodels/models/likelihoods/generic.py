"""A user's subclass of statsmodels' ``GenericLikelihoodModel``, read as a `Likelihood`."""

from copy import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from statsmodels.base.model import GenericLikelihoodModel

from robustmodels.arrays import DIFFERENCE, Array
from robustmodels.data import as_floats
from robustmodels.data.models import read_labels
from robustmodels.data.rows import column_titles, require_finite
from robustmodels.models.likelihood import TYPICAL_ROWS, Likelihood, LikelihoodProblem

# This share of the rows is taken to fit exactly, where no CDF says how well a row fits.
BEST_SHARE = 0.05
# What a formula leaves on a model. It holds every row, and cannot be pickled.
FORMULA_STATE = ("model_spec", "design_info", "missing_idx")


class Generic(Likelihood):
    """Asks a copy of the model that holds only some rows. The second column of `y` numbers them.

    Attributes
    ----------
    per_row : dict
        The model's attributes that have an entry for each row.
    units : ndarray
        For each parameter, a change that moves a row's log-likelihood by about one at the start.
    """

    def __init__(self, model: Any, y: Array, X: Array, start: Array) -> None:
        super().__init__(y, X, start)
        self.model, self.has_cdf = copy(model), hasattr(model, "cdfobs")
        self.model.data = SimpleNamespace(xnames=model.exog_names, ynames=model.endog_names)
        for name in FORMULA_STATE:
            vars(self.model).pop(name, None)
        self.per_row = {
            name: values.copy()
            for name, values in vars(self.model).items()
            if isinstance(values, np.ndarray | pd.Series | pd.DataFrame)
            and values.shape[:1] == (len(y),)
        }
        vars(self.model).update(self.per_row)
        self.intercept = getattr(model.data, "const_idx", None) or 0
        # A column's coefficient is as much finer than one as the column is large.
        sizes = np.quantile(np.abs(X), 0.9, axis=0) if len(start) >= X.shape[1] else np.empty(0)
        self.units = 1 / np.pad(sizes, (0, len(start) - len(sizes))).clip(1)

    def loglike(self, params: Array, y: Array, X: Array) -> Array:
        return np.asarray(self._on(y, X).loglikeobs(params))

    def scores(self, params: Array, y: Array, X: Array) -> Array:
        model = self._on(y, X)
        if type(model).score_obs is not GenericLikelihoodModel.score_obs:
            return np.asarray(model.score_obs(params))
        return np.column_stack([self._slope(model, params, j) for j in range(len(params))])

    def residuals(self, params: Array, y: Array, X: Array) -> Array:
        """Without a CDF, take the root of a row's loss beyond that of the rows which fit best."""
        model = self._on(y, X)
        if self.has_cdf:
            return ndtri(np.asarray(model.cdfobs(params)))
        some = slice(None, None, max(len(self.endog) // TYPICAL_ROWS, 1))
        typical = np.nan_to_num(self.loglike(params, self.endog[some], self.exog[some]), nan=-1e300)
        excess = np.quantile(typical, 1 - BEST_SHARE) - np.asarray(model.loglikeobs(params))
        return np.copysign(np.sqrt(2 * excess.clip(0)), self._slope(model, params, self.intercept))

    def _on(self, y: Array, X: Array) -> Any:
        model, rows = copy(self.model), y[:, 1].astype(np.intp)
        vars(model).update({name: each.take(rows, axis=0) for name, each in self.per_row.items()})
        model.exog, model.nobs = None if self.model.exog is None else X, len(rows)
        return model

    def _slope(self, model: Any, params: Array, j: int) -> Array:
        step = DIFFERENCE * max(abs(params[j]), self.units[j])
        move = step * (np.arange(len(params)) == j)
        rise = model.loglikeobs(params + move) - model.loglikeobs(params - move)
        return np.asarray(rise) / (2 * step)


class GenericProblem(LikelihoodProblem):
    """Takes the start and the names from the model, as statsmodels' own fit does."""

    # Its second derivatives may be differences of differences.
    singular = 1e-7

    def __init__(self, model: Any) -> None:
        self.name, endog = type(model).__name__, as_floats(model.endog, "endog")
        self.response_name = str(np.ravel(model.endog_names)[0])
        nobs, names = len(endog), list(map(str, model.exog_names or []))
        exog = np.ones((nobs, 1)) if model.exog is None else as_floats(model.exog, "exog").copy()
        labels = read_labels(model, ["const"] if model.exog is None else names[: exog.shape[1]])
        require_finite(exog, column_titles(labels.columns), labels.rows)
        response = np.c_[endog.reshape(nobs, -1)[:, 0], np.arange(nobs)]
        require_finite(response[:, 0], [f"the response {self.response_name!r}"], labels.rows)

        start = getattr(model, "start_params", None)
        start = np.full(len(names), 0.1) if start is None else as_floats(start, "start_params")
        names = names[: len(start)] + [f"par{j}" for j in range(len(start) - len(names))]
        self._hold(response, exog, labels, start.copy(), names)
        self.model = Generic(model, response, exog, self.start)
        with np.errstate(all="ignore"):
            self._check_rows(model)
            self._check_model()
            self.even = np.array([self._is_even(j) for j in range(self.dimension)])

    def moved(self, params: Array, step: Array) -> Array:
        return np.where(self.even, np.copysign(params + step, self.start), params + step)

    def _is_even(self, j: int) -> bool:
        """Tell whether only a parameter's size matters, as it does in ``abs(scale)``."""
        chosen = np.arange(self.dimension) == j
        own, flipped, halved = (
            self.loss(np.where(chosen, factor, 1) * self.start) for factor in (1, -1, 0.5)
        )
        return np.array_equal(own, flipped) and not np.array_equal(own, halved)

    def _check_rows(self, model: Any) -> None:
        """Make sure that the model gives some of its rows what it gives them among the rest."""
        if not any(_defines(model, name) for name in ("loglikeobs", "nloglikeobs")):
            raise TypeError(f"{self.name} must define loglikeobs, with one value for each row")
        try:
            whole = np.asarray(copy(model).loglikeobs(self.start))
        except (ValueError, IndexError) as error:
            raise ValueError(
                f"{self.name}.loglikeobs fails on a start of {self.dimension} parameters; give "
                "the model start_params, with one value for each"
            ) from error
        if whole.shape != (self.nobs,):
            raise ValueError(
                f"{self.name}.loglikeobs must return shape {(self.nobs,)}; got {whole.shape}"
            )
        rows = np.arange(self.nobs)[::-2]
        message = (
            f"{self.name}.loglikeobs does not work on a part of the rows. Each row's value must "
            "come from that row alone, of endog, exog and any other arrays that the model holds"
        )
        try:
            is_same = np.allclose(self.take(rows)._loglike(self.start), whole[rows], equal_nan=True)
        except (ValueError, IndexError, AttributeError) as error:
            raise ValueError(message) from error
        if not is_same:
            raise ValueError(message)


def _defines(model: Any, name: str) -> bool:
    return getattr(type(model), name, None) is not getattr(GenericLikelihoodModel, name, None)
