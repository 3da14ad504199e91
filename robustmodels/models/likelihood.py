"""A user's own likelihood, and the problem that every likelihood is fitted as."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from robustmodels.arrays import DIFFERENCE, Array, common_value, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.newton import backtrack
from robustmodels.core.driver import Status
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.labelled import LABEL_NOISE
from robustmodels.core.outlyingness import covariate_distance
from robustmodels.core.problem import Estimating
from robustmodels.data import Labels, align, as_floats, read_matrix
from robustmodels.data.rows import all_rows, first_label, narrow, require_finite, require_rows
from robustmodels.models import rare_levels
from robustmodels.models.estimability import with_inestimable

# A solve ends when its next step is this short, in squared standard errors, or after so many.
SETTLED, MOST_STEPS = 1e-7, 200
# A search needs no more than the first figure, and a finished fit must have reached the second.
ROUGHLY_SETTLED, CONVERGED = 1.0, 0.01
# A step that gains what Newton's method foresaw, to within this share, has all but arrived.
FORESEEN = 0.02
# Towards a maximum at infinity, a step changes a parameter by more than this share of its size,
# and its variance by a factor near e. At a finite maximum it changes neither.
DIVERGING_STEP, DIVERGING_VARIANCE = 1e-3, 1.4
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


class Quadratic(NamedTuple):
    """The weighted log-likelihood near some parameters.

    Attributes
    ----------
    root : ndarray of shape (p, r)
        A root of the inverse information, in whose basis `gradient` is.
    loose : ndarray of bool
        Marks the parameters that the information does not determine.
    curvature : ndarray or None
        Each row's negative second derivative in its linear predictor, if there is one.
    """

    loss: float
    root: Array
    gradient: Array
    is_concave: bool
    loose: Array
    curvature: Array | None

    @property
    def foreseen(self) -> float:
        """The fall in loss that Newton's step predicts: its length in squared standard errors."""
        return float(self.gradient @ self.gradient)


class NewtonMove(NamedTuple):
    """Where a step ended, the model that it was taken on, and the fall in loss."""

    params: Array
    local: Quadratic
    gain: float


class LikelihoodProblem(Estimating):
    """Fits a `Likelihood` by Newton's method. The loss is twice the negative log-likelihood."""

    divisible = has_cells = True
    # With a unit diagonal, the information in a direction that the data do not determine is under
    # this, if it comes from differences.
    singular = 1e-9
    least_variance = float(np.finfo(float).eps)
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

    @property
    def covariates(self) -> Array:
        return self.design.exog

    def loss(self, params: Array) -> Array:
        losses = -2 * self._loglike(params)
        return np.where(np.isfinite(losses), losses, np.inf)

    def deviances(self, params: Array) -> Array:
        return self.residuals(params)[0] ** 2

    def penalty(self, params: Array) -> float:
        """Return the loss of a typical row that fits exactly, which a deviance would leave out."""
        part = self.take(np.arange(0, self.nobs, max(self.nobs // TYPICAL_ROWS, 1)))
        return float(np.median(part.loss(params) - part.residuals(params)[0] ** 2))

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        params = self.start if start is None else start
        for step in self._steps(weights, params):
            # One step more would only lead further towards a maximum at infinity.
            if step.local.is_concave and step.local.foreseen < SETTLED**2:
                break
            params = step.params
            if self.is_rough and (start is not None or step.local.foreseen < ROUGHLY_SETTLED):
                break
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

    def with_covariates(self, covariates: Array) -> Self:
        other = copy(self)
        other.design = Design(covariates)
        return other

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        extremes = rare_levels.extreme_rows(self.design, sample.design)
        return np.union1d(rare_levels.rare_rows(self, sample, rng), extremes).astype(int)

    def noise_floor(self) -> float:
        # A colder search would collapse onto a common response, such as the zeros of a count.
        return 0.0 if np.isnan(common_value(np.sort(self.endog))) else LABEL_NOISE

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        return covariate_distance(self.covariates, rng)

    def residuals(self, params: Array) -> tuple[Array, Array]:
        values, predictor = self._residuals(params)
        most = LARGEST_RESIDUAL
        return np.nan_to_num(values, nan=most, posinf=most, neginf=-most), predictor

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        travel = 0.0
        for refitted, local, gain in self._steps(weights, params):
            if local.is_concave and local.foreseen < SETTLED:
                break
            params, travel = refitted, travel + local.foreseen
            if abs(gain - local.foreseen) < FORESEEN * local.foreseen:
                break
        (residuals, predictor), rank = self.residuals(params), local.root.shape[1]
        return Linearisation(
            params,
            weights,
            residuals,
            predictor,
            self._leverage(weights, params, residuals, local),
            used=rank,
            least=self.least_variance,
            travel=travel / max(rank, 1),
            work=local.root,
        )

    def equations(self, state: Linearisation) -> Equations:
        scores = np.where(state.weights[:, None] > 0, self._scores(state.params), 0)
        design, ones = Design(scores), np.ones(self.nobs)
        return Equations(design, ones, state.work, 0.0, 0.0, state.leverage, state.residuals**2)

    def classical_scale(self, dispersion: float) -> float:
        return 1.0

    def review(self, fit: Fit) -> Fit:
        """Say if the solve has not settled, and name the parameters that it left loose."""
        local = self._quadratic(fit.weights, fit.params)
        if fit.status is Status.CONVERGED and not local.foreseen < CONVERGED:
            fit = replace(fit, status=Status.MAXITER)
        edge = (
            "The likelihood of the kept rows is greatest at an end of the range, as it is with no "
            "excess of zeros, no overdispersion, separation or an empty category. Predictions "
            "still hold."
        )
        flat = (
            "Other values give the kept rows the same likelihood: look for columns that repeat "
            "one another, or that need centring."
        )
        causes = {edge: self._diverging(fit, local), flat: local.loose}
        return with_inestimable(fit, self.labels.columns, causes)

    def _hold(
        self, response: Array, exog: Array, labels: Labels, start: Array, names: list[str]
    ) -> None:
        """Keep the data, whose columns `labels` names, and a start for the named parameters."""
        self.response, self.design, self.nobs = response, Design(exog), len(exog)
        self.covariate_names, self._labels = labels.columns, replace(labels, columns=names)
        self.start, self.dimension = start, len(names)

    def _steps(self, weights: Array, params: Array) -> Iterator[NewtonMove]:
        """Take damped Newton steps, until they settle or fail."""

        def attempt(length: float) -> tuple[float, tuple[Array, float]]:
            trial = self._moved(params, length * (local.root @ local.gradient))
            merit = weighted_sum(weights, self.loss(trial))
            return merit, (trial, merit)

        last = 0.0
        for _ in range(MOST_STEPS):
            if not np.isfinite((local := self._quadratic(weights, params)).loss):
                params, local = self.start, self._quadratic(weights, self.start)
            params, loss = backtrack(attempt, local.loss) or (params, local.loss)
            yield NewtonMove(params, local, local.loss - loss)
            if local.foreseen < SETTLED:
                # On a plateau that is no maximum, short steps grow longer.
                if local.is_concave or local.foreseen < 2 * last:
                    return
            elif not local.loss - loss > SETTLED / 10:
                return  # Where a likelihood is unbounded, rounding at last defeats every step.
            last = local.foreseen

    def _quadratic(self, weights: Array, params: Array) -> Quadratic:
        loglike, gradient, hessian, curvature = self._sums(weights, params)
        hessian = np.where(np.isfinite(hessian), hessian, 0)
        units = np.abs(hessian.diagonal())
        units = np.where(units > 0, units, np.inf)[:, None] ** -0.5
        values, vectors = np.linalg.eigh(units * (hessian + hessian.T) / -2 * units.T)
        # Far from its maximum a likelihood may be convex, and a step must still go uphill.
        free = np.abs(values) > self.singular
        root = units * vectors[:, free] / np.sqrt(np.abs(values[free]))
        loose = np.sum(vectors[:, ~free] ** 2, axis=1) > np.sqrt(self.singular)
        is_concave = bool((values[free] > 0).all())
        return Quadratic(-2 * loglike, root, gradient @ root, is_concave, loose, curvature)

    def _diverging(self, fit: Fit, local: Quadratic) -> Array:
        """Mark the parameters that head for an end of their range."""
        step = local.root @ local.gradient
        moving = np.abs(step) > DIVERGING_STEP * np.abs(fit.params)
        if not (moving.any() and local.foreseen < CONVERGED):
            return np.zeros(self.dimension, bool)
        further = self._quadratic(fit.weights, self._moved(fit.params, step))
        ratios = np.sum(further.root**2, axis=1) / np.sum(local.root**2, axis=1)
        return np.abs(np.log(ratios)) > np.log(DIVERGING_VARIANCE)

    # What follows is all that asks the model, and so all that a subclass need replace.

    def _loglike(self, params: Array) -> Array:
        return self.model.loglike(params, self.response, self.covariates)

    def _scores(self, params: Array) -> Array:
        return self.model.scores(params, self.response, self.covariates)

    def _residuals(self, params: Array) -> tuple[Array, Array]:
        values = self.model.residuals(params, self.response, self.covariates)
        return values, np.zeros(self.nobs)  # No one number is the predictor of any likelihood.

    def _moved(self, params: Array, step: Array) -> Array:
        return params + step

    def _sums(self, weights: Array, params: Array) -> tuple[float, Array, Array, Array | None]:
        """Return the weighted log-likelihood, its two derivatives, and any rows' curvature."""
        # A row of weight zero need not have a finite score.
        used = np.flatnonzero(weights > 0)
        part, weights = self.take(used), weights[used]
        hessian = self.model.jacobian(params, part.response, part.covariates, weights)
        loglike = weighted_sum(weights, part._loglike(params))
        return loglike, weights @ part._scores(params), hessian, None

    def _leverage(self, weights: Array, params: Array, residuals: Array, local: Quadratic) -> Array:
        """Sum the squares of how far one standard error in each direction moves each residual."""
        leverage = np.zeros(self.nobs)
        pull = weights * residuals / max(weights @ residuals**2, np.finfo(float).tiny)
        for move in local.root.T / 2:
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
