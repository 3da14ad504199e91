"""A user's own likelihood, and the problem that every likelihood is fitted as."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from robustmodels.arrays import DIFFERENCE, Array, common_value, spaced, weighted_sum
from robustmodels.backends.ascent import Quadratic
from robustmodels.backends.design import Design
from robustmodels.core.equations import Linearisation
from robustmodels.core.fit import Fit
from robustmodels.core.labelled import DEVIANCE_FLOOR
from robustmodels.data import Labels, align, as_floats, read_matrix
from robustmodels.data.rows import all_rows, first_label, narrow, require_finite, require_rows
from robustmodels.models.estimability import with_inestimable
from robustmodels.models.maximum_likelihood import MaximumLikelihood

# So many rows show what a typical one's loss is.
TYPICAL_ROWS = 1000
# The normal quantile of the least positive number, which a CDF that rounds to 0 or 1 is given.
LARGEST_RESIDUAL = 38.5


class Likelihood(ABC):
    """A model of your own that gets a calibrated fit, standard errors and tests.

    Subclass it, and write `loglike`, `scores` and `residuals`. Each is given the parameters as a
    vector and some of the rows as the arrays `y` and `X`, so it must take its data from those.

    Parameters
    ----------
    endog : array_like of shape (n,) or (n, m)
        The response. Columns after the first can hold what else a row needs, such as its exposure.
    exog : array_like or DataFrame of shape (n, k)
        The covariates. Rows with a missing value here or in `endog` are dropped.
    start : array_like, dict or Series of p numbers
        Parameters under which every row is possible. A dict or a Series also names them.

    Examples
    --------
    >>> from scipy.special import ndtri
    >>> from robustmodels import RobustModel
    >>> class Exponential(Likelihood):
    ...     def loglike(self, params, y, X):
    ...         return X @ params - y * np.exp(X @ params)
    ...     def scores(self, params, y, X):
    ...         return (1 - y * np.exp(X @ params))[:, None] * X
    ...     def residuals(self, params, y, X):
    ...         return -ndtri(np.exp(-y * np.exp(X @ params)))
    >>> waits = np.append(-np.log(np.linspace(0.01, 0.99, 50)), 90)
    >>> model = Exponential(waits, np.ones(51), start={"log rate": 0})
    >>> RobustModel(model).fit().outliers.index.tolist()
    [50]
    """

    def __init__(self, endog: Any, exog: Any, start: Any) -> None:
        self.endog, self.exog, self.start = endog, exog, start

    @abstractmethod
    def loglike(self, params: Array, y: Array, X: Array) -> Array:
        """Return each row's log-likelihood; NaN or -inf where `params` are out of range."""

    @abstractmethod
    def scores(self, params: Array, y: Array, X: Array) -> Array:
        """Return each row's gradient of `loglike`, in shape (rows, p)."""

    @abstractmethod
    def residuals(self, params: Array, y: Array, X: Array) -> Array:
        """Return a residual for each row that is about standard normal if the model is right.

        The normal quantile of the row's CDF always serves. For a discrete response, take the CDF
        half way up its step.
        """

    def jacobian(self, params: Array, y: Array, X: Array, weights: Array) -> Array:
        """Return the (p, p) Jacobian of ``weights @ scores``; by default, from differences."""
        steps = difference_steps(params, self.scores(params, y, X), weights)
        rises = [
            weights @ (self.scores(params + move, y, X) - self.scores(params - move, y, X))
            for move in np.diag(steps)
        ]
        return np.array(rises).T / (2 * steps)


@dataclass(frozen=True)
class SumOfRows:
    """The `Point` of a likelihood that has one term for each row."""

    problem: "LikelihoodProblem"
    weights: Array
    params: Array

    @cached_property
    def loss(self) -> float:
        return weighted_sum(self.weights, self.problem.loss(self.params))

    @cached_property
    def local(self) -> Quadratic:
        loglike, gradient, hessian, curvature = self.problem.sums(self.weights, self.params)
        hessian, singular = np.where(np.isfinite(hessian), hessian, 0), self.problem.singular
        units = np.abs(hessian.diagonal())
        units = np.where(units > 0, units, np.inf)[:, None] ** -0.5
        values, vectors = np.linalg.eigh(units * (hessian + hessian.T) / -2 * units.T)
        # Far from its maximum a likelihood may be convex, and a step must still go uphill.
        free = np.abs(values) > singular
        root = units * vectors[:, free] / np.sqrt(np.abs(values[free]))
        loose = np.sum(vectors[:, ~free] ** 2, axis=1) > np.sqrt(singular)
        is_concave = bool((values[free] > 0).all())
        return Quadratic(-2 * loglike, root, gradient @ root, is_concave, loose, curvature)

    def moved(self, step: Array) -> Self:
        return replace(self, params=self.problem.moved(self.params, step))


class LikelihoodProblem(MaximumLikelihood):
    """Fits a `Likelihood`. The loss is twice the negative log-likelihood."""

    # With a unit diagonal, the information in a direction that the data do not determine is under
    # this, if it comes from differences.
    singular = 1e-9
    model: Any

    def __init__(self, model: Likelihood) -> None:
        self.model, self.name = model, type(model).__name__
        named = isinstance(model.endog, pd.Series) and model.endog.name is not None
        self.response_name = str(model.endog.name) if named else "y"
        response, exog, labels = _read_rows(model.endog, model.exog)
        self._hold(response, exog, labels, *_read_start(model.start, labels.columns))
        with np.errstate(all="ignore"):
            self._check_model()

    @property
    def labels(self) -> Labels:
        return self._labels

    @property
    def endog(self) -> Array:  # type: ignore[override]
        return self.response if self.response.ndim == 1 else self.response[:, 0]

    def loss(self, params: Array) -> Array:
        losses = -2 * self._loglike(params)
        return np.where(np.isfinite(losses), losses, np.inf)

    def penalty(self, params: Array) -> float:
        """Return the loss of a typical row that fits exactly, which a deviance would leave out."""
        part = self.take(spaced(self.nobs, TYPICAL_ROWS))
        return float(np.median(part.loss(params) - part.residuals(params)[0] ** 2))

    def likelihood(self, weights: Array, params: Array) -> SumOfRows:
        return SumOfRows(self, weights, params)

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.response, part.design = self.response[rows], self.design.take(rows)
        part.nobs = len(rows)
        return part

    def with_covariates(self, covariates: Array) -> Self:
        other = copy(self)
        other.design = Design(covariates)
        return other

    def noise_floor(self) -> float:
        # A colder search would collapse onto a common response, such as the zeros of a count.
        return 0.0 if np.isnan(common_value(np.sort(self.endog))) else DEVIANCE_FLOOR

    def residuals(self, params: Array) -> tuple[Array, Array]:
        values, predictor = self._residuals(params)
        most = LARGEST_RESIDUAL
        return np.nan_to_num(values, nan=most, posinf=most, neginf=-most), predictor

    def _first_point(self, weights: Array, start: Array | None) -> SumOfRows:
        point = self.likelihood(weights, self.start if start is None else start)
        return point if np.isfinite(point.local.loss) else self.likelihood(weights, self.start)

    def _params(self, point: SumOfRows) -> Array:
        return point.params

    def _name_inestimable(self, fit: Fit, diverging: Array, loose: Array) -> Fit:
        edge = (
            "The likelihood of the kept rows is greatest at an end of the range, as it is with no "
            "excess of zeros, no overdispersion, separation or an empty category. Predictions "
            "still hold."
        )
        flat = (
            "Other values give the kept rows the same likelihood: look for columns that repeat "
            "one another, or that need centring."
        )
        return with_inestimable(fit, self.labels.columns, {edge: diverging, flat: loose})

    def _hold(
        self, response: Array, exog: Array, labels: Labels, start: Array, names: list[str]
    ) -> None:
        """Keep the data, whose columns `labels` names, and a start for the named parameters."""
        self.response, self.design, self.nobs = response, Design(exog), len(exog)
        self.covariate_names, self._labels = labels.columns, replace(labels, columns=names)
        self.start, self.dimension = start, len(names)

    # What follows is all that asks the model, and so all that a subclass need replace.

    def moved(self, params: Array, step: Array) -> Array:
        """Take a step."""
        return params + step

    def sums(self, weights: Array, params: Array) -> tuple[float, Array, Array, Array | None]:
        """Return the weighted log-likelihood, its two derivatives, and any rows' curvature."""
        # A row of weight zero need not have a finite score.
        used = np.flatnonzero(weights > 0)
        at, weights = (params, self.response[used], self.covariates[used]), weights[used]
        loglike = weighted_sum(weights, self.model.loglike(*at))
        return loglike, weights @ self.model.scores(*at), self.model.jacobian(*at, weights), None

    def _loglike(self, params: Array) -> Array:
        return self.model.loglike(params, self.response, self.covariates)

    def _scores(self, state: Linearisation) -> Array:
        return np.array(self.model.scores(state.params, self.response, self.covariates), float)

    def _residuals(self, params: Array) -> tuple[Array, Array]:
        values = self.model.residuals(params, self.response, self.covariates)
        return values, np.zeros(self.nobs)  # No one number is the predictor of any likelihood.

    def _leverage(self, point: SumOfRows, params: Array, residuals: Array) -> Array:
        """Sum the squares of how far one standard error in each direction moves each residual."""
        leverage, weights = np.zeros(self.nobs), point.weights
        pull = weights * residuals / max(weights @ residuals**2, np.finfo(float).tiny)
        for move in point.local.root.T / 2:
            rise = self._residuals(params + move)[0] - self._residuals(params - move)[0]
            rise = np.where(np.isfinite(rise), rise, 0)
            # The calibration allows for an error in the residuals' common scale by itself.
            leverage += (rise - residuals * (pull @ rise)) ** 2
        return leverage

    def _check_model(self) -> None:
        """Try the user's methods at the start, so that a mistake in one is named."""
        model, start, data = self.model, self.start, (self.response, self.covariates)
        methods = {"loglike": model.loglike, "scores": model.scores, "residuals": model.residuals}
        for role, method in methods.items():
            values, name = method(start, *data), f"{self.name}.{role}"
            shape = (self.nobs, self.dimension) if role == "scores" else (self.nobs,)
            if not isinstance(values, np.ndarray) or values.shape != shape:
                raise ValueError(
                    f"{name} must return an array of shape {shape}; got a "
                    f"{type(values).__name__} of shape {np.shape(values)}"
                )
            faulty = np.isnan(values) if role == "residuals" else ~np.isfinite(values)
            if faulty.any():
                row = first_label(self.labels.rows, faulty.reshape(self.nobs, -1).sum(axis=1) > 0)
                raise ValueError(
                    f"{name} is not finite at row {row} under start; check that the row's response "
                    "is possible, or try another start"
                )
        scores, level = model.scores(start, *data), np.abs(model.loglike(start, *data))
        for j, move in enumerate(np.diag(difference_steps(start, scores, np.ones(self.nobs)))):
            rise = model.loglike(start + move, *data) - model.loglike(start - move, *data)
            error = np.abs(rise - 2 * scores @ move).sum()
            # Wide enough for any rounding, and too narrow for a lost sign, factor or term.
            if error > 0.01 * np.abs(rise).sum() + 1e-10 * (1 + level).sum():
                raise ValueError(
                    f"{self.name}.scores is not the gradient of loglike: they disagree on "
                    f"{self.labels.columns[j]!r}"
                )


def difference_steps(params: Array, scores: Array, weights: Array) -> Array:
    """Choose a step for each parameter that moves a row's log-likelihood by about `DIFFERENCE`."""
    slopes, sizes = np.sqrt(np.average(scores**2, 0, weights)) + 1e-300, np.abs(params)
    # Far from the fit the slopes are vast, and would ask for a step that rounding loses.
    return np.clip(DIFFERENCE / slopes, 1e-12 + 1e-9 * sizes, DIFFERENCE * np.maximum(sizes, 1))


def _read_rows(endog: Any, exog: Any) -> tuple[Array, Array, Labels]:
    """Return copies of the complete rows of both, and their labels."""
    matrix, labels = read_matrix(exog, "exog")
    if not labels.pandas and isinstance(endog, pd.Series | pd.DataFrame):
        labelled = all_rows(endog.index, len(endog), labels.columns)
        labels = (
            narrow(labelled, labels.rows.to_numpy()) if len(endog) == labels.supplied else labels
        )
    response = as_floats(align(endog, labels, "endog"), "endog")
    columns = response.reshape(len(response), -1)
    require_finite(columns, ["endog"] * columns.shape[1], labels.rows, gaps=True)
    complete = np.asarray(~np.isnan(columns).any(axis=1))
    labels = narrow(labels, complete)
    require_rows(labels, "each has a missing value")
    return response[complete], matrix[complete], labels


def _read_start(start: Any, columns: list[str]) -> tuple[Array, list[str]]:
    """Return the start and its names: its own, or the columns' as far as they go."""
    start = pd.Series(start) if isinstance(start, Mapping) else start
    values = np.array(as_floats(start, "start"), ndmin=1)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError("start must hold one finite number per parameter")
    if isinstance(start, pd.Series):
        return values, list(map(str, start.index))
    names = columns if len(values) >= len(columns) else []
    return values, names + [f"param{j}" for j in range(len(names), len(values))]
