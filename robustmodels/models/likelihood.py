"""A user's own likelihood, and the adapter that makes it a problem with estimating equations."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from robustmodels.arrays import DIFFERENCE, Array, common_value, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.newton import descend
from robustmodels.core.driver import Status
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.labelled import LABEL_NOISE
from robustmodels.core.outlyingness import covariate_distance
from robustmodels.core.problem import Estimating
from robustmodels.data import Labels, align, as_floats, read_matrix
from robustmodels.data.rows import all_rows, first_label, narrow, require_finite, require_rows
from robustmodels.models.estimability import with_inestimable

# A solve ends when its next step is this short, in squared standard errors, or after so many.
SETTLED, MOST_STEPS = 1e-12, 200
# With a unit diagonal, the information in a direction that the data do not determine is under this.
SINGULAR = 1e-9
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
        steps = _steps(params, self.scores(params, y, X), weights)
        rises = [
            weights @ (self.scores(params + move, y, X) - self.scores(params - move, y, X))
            for move in np.diag(steps)
        ]
        return np.array(rises).T / (2 * steps)


class LikelihoodProblem(Estimating):
    """Fits a `Likelihood` by Newton's method. The loss is twice the negative log-likelihood."""

    divisible = True

    def __init__(self, model: Likelihood) -> None:
        self.model, self.name = model, type(model).__name__
        self.response, exog, labels = _read_rows(model.endog, model.exog)
        self.design, self.nobs = Design(exog), len(exog)
        self.response_name = "y"
        if isinstance(model.endog, pd.Series) and model.endog.name is not None:
            self.response_name = str(model.endog.name)
        self.covariate_names = labels.columns
        self.start, names = _read_start(model.start, labels.columns)
        self._labels, self.dimension = replace(labels, columns=names), len(names)
        with np.errstate(all="ignore"):
            self._check_model()

    @property
    def labels(self) -> Labels:
        return self._labels

    @property
    def endog(self) -> Array:  # type: ignore[override]
        return self.response if self.response.ndim == 1 else self.response[:, 0]

    @property
    def covariates(self) -> Array:
        return self.design.exog

    def loss(self, params: Array) -> Array:
        losses = -2 * self.model.loglike(params, self.response, self.covariates)
        return np.where(np.isfinite(losses), losses, np.inf)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        def merit(params: Array) -> float:
            return weighted_sum(weights, self.loss(params))

        params = start if start is not None and np.isfinite(merit(start)) else self.start
        for _ in range(1 if self.is_rough and start is not None else MOST_STEPS):
            root, gradient = self._quadratic(weights, params)
            if gradient @ gradient < SETTLED:
                break
            if (better := descend(merit, params, root @ gradient, merit(params))) is None:
                break
            params = better[0]
        return params

    def read_start(self, params: Any) -> Array:
        params = as_floats(params, "start")
        if params.shape != self.start.shape or not np.isfinite(params).all():
            raise ValueError(f"start must hold {self.dimension} finite numbers")
        return params

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.response, part.design = self.response[rows], self.design.take(rows)
        part.nobs = len(rows)
        return part

    def noise_floor(self) -> float:
        # A colder search would collapse onto a common response, such as the zeros of a count.
        return 0.0 if np.isnan(common_value(np.sort(self.endog))) else LABEL_NOISE

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        return covariate_distance(self.covariates, rng)

    def residuals(self, params: Array) -> tuple[Array, Array]:
        values = self.model.residuals(params, self.response, self.covariates)
        values = np.nan_to_num(
            values, nan=LARGEST_RESIDUAL, posinf=LARGEST_RESIDUAL, neginf=-LARGEST_RESIDUAL
        )
        return values, np.zeros(self.nobs)  # No one number is the predictor of any likelihood.

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        refitted = self.solve(weights, params)
        root, (residuals, predictor) = (
            self._quadratic(weights, refitted)[0],
            self.residuals(refitted),
        )
        rank, step = root.shape[1], np.linalg.lstsq(root, refitted - params)[0]
        return Linearisation(
            refitted,
            weights,
            residuals,
            predictor,
            self._leverage(weights, refitted, residuals, root),
            used=rank,
            least=np.finfo(float).eps,
            travel=step @ step / max(rank, 1),
            work=root,
        )

    def equations(self, state: Linearisation) -> Equations:
        scores = self.model.scores(state.params, self.response, self.covariates)
        design, ones = Design(np.where(state.weights[:, None] > 0, scores, 0)), np.ones(self.nobs)
        return Equations(design, ones, state.work, 0.0, 0.0, state.leverage, state.residuals**2)

    def classical_scale(self, dispersion: float) -> float:
        return 1.0

    def review(self, fit: Fit) -> Fit:
        """Say if the solve has not settled, and name the parameters that it left loose."""
        _, gradient = self._quadratic(fit.weights, fit.params)
        if fit.status is Status.CONVERGED and not gradient @ gradient < np.sqrt(SETTLED):
            fit = replace(fit, status=Status.MAXITER)
        _, values, vectors = self._information(fit.weights, fit.params)
        loose = np.sum(vectors[:, values <= SINGULAR] ** 2, axis=1) > np.sqrt(SINGULAR)
        cause = (
            "Other values give the kept rows the same likelihood: look for columns that repeat "
            "one another, or that need centring."
        )
        return with_inestimable(fit, self.labels.columns, {cause: loose})

    def _weighted_rows(self, weights: Array) -> tuple[Array, Array, Array]:
        """Leave out the rows of weight zero, whose scores need not be finite."""
        used = weights > 0
        return self.response[used], self.covariates[used], weights[used]

    def _information(self, weights: Array, params: Array) -> tuple[Array, Array, Array]:
        """Return the units that give the information a unit diagonal, and its eigenpairs there."""
        jacobian = self.model.jacobian(params, *self._weighted_rows(weights))
        jacobian = np.where(np.isfinite(jacobian), jacobian, 0)
        units = np.abs(jacobian.diagonal())
        units = np.where(units > 0, units, np.inf)[:, None] ** -0.5
        values, vectors = np.linalg.eigh(units * (jacobian + jacobian.T) / 2 * units.T)
        # Far from its maximum a likelihood may be convex, and a step must still go uphill.
        return units, np.abs(values), vectors

    def _quadratic(self, weights: Array, params: Array) -> tuple[Array, Array]:
        """Return a root of the inverse information, and the gradient in the root's basis."""
        units, values, vectors = self._information(weights, params)
        root = units * vectors[:, values > SINGULAR] / np.sqrt(values[values > SINGULAR])
        y, X, weights = self._weighted_rows(weights)
        return root, weights @ self.model.scores(params, y, X) @ root

    def _leverage(self, weights: Array, params: Array, residuals: Array, root: Array) -> Array:
        """Sum the squares of how far one standard error in each direction moves each residual."""
        y, X, leverage = self.response, self.covariates, np.zeros(self.nobs)
        pull = weights * residuals / max(weights @ residuals**2, np.finfo(float).tiny)
        for move in root.T / 2:
            rise = self.model.residuals(params + move, y, X)
            rise = rise - self.model.residuals(params - move, y, X)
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
        for j, move in enumerate(np.diag(_steps(start, scores, np.ones(self.nobs)))):
            rise = model.loglike(start + move, *data) - model.loglike(start - move, *data)
            error = np.abs(rise - 2 * scores @ move).sum()
            # Wide enough for any rounding, and too narrow for a lost sign, factor or term.
            if error > 0.01 * np.abs(rise).sum() + 1e-10 * (1 + level).sum():
                raise ValueError(
                    f"{self.name}.scores is not the gradient of loglike: they disagree on "
                    f"{self.labels.columns[j]!r}"
                )


def _steps(params: Array, scores: Array, weights: Array) -> Array:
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
