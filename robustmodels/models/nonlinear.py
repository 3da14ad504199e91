"""A curve with Gaussian noise, as in ``scipy.optimize.curve_fit``."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import is_dataclass, replace
from itertools import islice
from numbers import Real
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Gaussian

from robustmodels.arrays import Array, counted
from robustmodels.backends.curve import SLOPE_ERROR, UNDEFINED, Curve, CurveStep
from robustmodels.backends.design import Design
from robustmodels.backends.newton import NewtonStep
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.problem import Estimating, no_distance
from robustmodels.data import Labels, MatrixEncoder, RegressionData, align, as_floats
from robustmodels.data.lazy import refuse_dask
from robustmodels.data.rows import all_rows, first_label, narrow, require_rows
from robustmodels.models.estimability import with_inestimable
from robustmodels.models.regression import Regression

# A direction weaker than this could be made of the errors in the derivatives.
LEAST_SINGULAR_VALUE = 10 * SLOPE_ERROR
# Under this share of its largest slope, a parameter does not matter at a row.
NEGLIGIBLE_SLOPE = 1e-6


class Nonlinear(Regression):
    """A robust ``curve_fit``: the response is ``f(x, *params)`` plus Gaussian noise.

    Parameters
    ----------
    f : callable
        ``f(x, *params)`` returns one value per row. Its signature names the parameters.
    x : array_like or object
        Whatever `f` takes first: a vector, an array of shape (k, n), a tuple, a DataFrame.
    y : array_like of shape (n,)
        Rows with a missing x, y or sigma are dropped.
    start : array_like
        A first guess at the parameters, as ``p0`` is for ``curve_fit``.
    sigma : array_like of shape (n,), optional
        Each row's standard deviation, up to a common factor that is estimated.

    Examples
    --------
    >>> from robustmodels import RobustModel
    >>> x = np.linspace(0, 5, 30)
    >>> y = 10 * np.exp(-x) + 0.1 * np.sin(50 * x) + 5 * (np.arange(30) == 12)
    >>> curve = Nonlinear(lambda x, top, rate: top * np.exp(-rate * x), x, y, start=[5, 0.5])
    >>> RobustModel(curve).fit().outliers.index.tolist()
    [12]
    """

    # The checks and repairs that a free regression gets assume a linear predictor.
    is_free = is_linear = checks_covariates = False

    def __init__(
        self, f: Callable[..., Any], x: Any, y: Any, start: Any, sigma: Any = None
    ) -> None:
        if not callable(f):
            raise TypeError(f"f must be a function f(x, *params); got {type(f).__name__}")
        endog, start = np.array(as_floats(y, "y")), np.array(as_floats(start, "start"), ndmin=1)
        if endog.ndim != 1 or not endog.size:
            raise ValueError(f"y must hold one number per row; got shape {endog.shape}")
        if start.ndim != 1 or not start.size or not np.isfinite(start).all():
            raise ValueError("start must hold one finite number per parameter")
        labels = all_rows(row_labels(y, x), len(endog), _parameter_names(f, len(start)))
        _refuse_reordered(x, labels.rows)
        self.curve = Curve(f, _read_x(x, f, start), start, slice(None))
        guess = self.curve(start)
        if guess.shape != endog.shape:
            raise ValueError(f"f(x, *start) gives {len(guess)} values, but y has {len(endog)}")
        sigma = _read_sigma(sigma, labels)
        gaps = np.isnan(endog) | np.isnan(sigma) | _gaps(self.curve.x, guess == UNDEFINED)
        if gaps.any():
            labels, self.curve = narrow(labels, ~gaps), replace(self.curve, rows=~gaps)
            require_rows(labels, "each has a missing value")
            endog, sigma, guess = endog[~gaps], sigma[~gaps], guess[~gaps]
        for bad, fault, way_out in [
            (np.isinf(endog), "y is infinite", "correct the value or drop the row"),
            (guess == UNDEFINED, "f(x, *start) is not finite", "check x, or try another start"),
            (~((sigma > 0) & (sigma < np.inf)), "sigma is not positive and finite", "correct it"),
        ]:
            if bad.any():
                raise ValueError(f"{fault} at row {first_label(labels.rows, bad)}; {way_out}")

        name = str(getattr(y, "name", None) or "y")
        exog, encoder = self.curve.jacobian(start), MatrixEncoder.of(labels)
        data = RegressionData(exog, endog, Gaussian(), "Nonlinear", name, labels, encoder)
        self._least_slopes = NEGLIGIBLE_SLOPE * np.abs(exog).max(axis=0) + 1e-300
        super().__init__(replace(data, var_weights=None if np.all(sigma == 1) else sigma**-2))

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.design.ncols

    @property
    def covariates(self) -> Array:
        """How much each parameter matters at each row, in logs, since misfit is largest there."""
        slopes = np.abs(self.design.exog)
        return np.log(slopes + self._least_slopes)

    def predictor(self, params: Array) -> Array:
        return self.curve(params)

    def design_at(self, params: Array) -> Design:
        return Design(self.curve.jacobian(params))

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        return CurveStep(self.curve, curvature, params)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        weights = counted(weights, self.counts) * self.size
        start = self.curve.start if start is None else start
        return self.curve.fit(self.endog, weights, start, self.is_rough)

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the user's guess, the ordinary fit, and fits to small random subsets."""
        yield self.curve.start
        # A guess in the wrong units is more steps away than a rough fit takes.
        yield self.curve.fit(self.endog, np.ones(self.nobs) * self.size, self.curve.start)
        yield from islice(Estimating.starts(self, rng), 1, None)

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        # Doses and times are spread over decades by design.
        return no_distance

    def mend_start(
        self, params: Array, fits: Callable[[Array], Array], high_leverage: Array
    ) -> tuple[Array, Array]:
        """Prefer the optimum that the user's guess leads to, since a curve may have mirror ones."""
        params, kept = super().mend_start(params, fits, high_leverage)
        guided = self.solve(1.0 * kept, None)
        is_as_good = self.loss(guided)[kept].sum() <= self.loss(params)[kept].sum()
        params = guided if is_as_good else params
        # A curve can fit its flat parts exactly, by giving up the rows that alone show its shape.
        leverage = self.refit(1.0 * kept, params, None).leverage
        unpredictable = ~kept & ~high_leverage & (leverage > 1)
        if unpredictable.sum() <= 2:
            return params, kept
        return self.solve(1.0 * (kept | unpredictable), None), kept | unpredictable

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        positions = np.arange(self.labels.supplied)[self.curve.rows]
        part.curve = replace(self.curve, rows=positions[rows])
        return part

    def at(self, x: Any) -> Self:
        """Return the curve at new `x`, for prediction: NaN wherever it is undefined."""
        new, x = copy(self), _read_x(x, self.curve.f, self.curve.start)
        new.curve = replace(self.curve, x=x, rows=slice(None), undefined=np.nan)
        new.design = Design(new.curve.jacobian(new.curve.start))
        new.nobs = new.design.nobs
        return new

    def review(self, fit: Fit) -> Fit:
        """Name the parameters that can move without moving the curve at the kept rows."""
        fit = super().review(fit)
        slopes = self.curve.jacobian(fit.params).T * np.sqrt(fit.kept * self.size)
        slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
        directions, strengths, _ = np.linalg.svd(slopes, full_matrices=False)
        # A parameter takes part in a flat direction unless its share of it is rounding.
        flat = directions[:, strengths < LEAST_SINGULAR_VALUE]
        lost = (flat**2).sum(axis=1) > LEAST_SINGULAR_VALUE
        cause = (
            "Other values give the same curve at the kept rows. Try another start, a centred x, "
            "or a curve with fewer parameters."
        )
        return with_inestimable(fit, self.labels.columns, {cause: lost})


def _read_x(x: Any, f: Callable[..., Any], start: Array) -> Any:
    """Copy x, with its numbers in double precision, so that f neither rounds nor overflows."""
    refuse_dask(x, "x")
    if isinstance(x, list | tuple | np.ndarray | pd.Series | Real):
        wide = np.array(as_floats(x, "x"), ndmin=1)  # As ``curve_fit`` does.
    else:
        wide = _widened(x, np.float64)
    with np.errstate(all="ignore"):
        try:
            values = f(wide, *start)
        except (IndexError, TypeError):  # f may use a column of whole numbers as an index.
            wide = _widened(x, np.int64)
            values = f(wide, *start)
    if (dtype := np.asarray(values).dtype) in (np.float16, np.float32):
        raise ValueError(
            f"f returns {dtype}, which is too coarse to differentiate. Convert the data that it "
            "reads to float64."
        )
    return wide


def _widened(x: Any, integers: type) -> Any:
    """Copy a table or a record of columns, with floats as float64 and integers as asked."""
    if isinstance(x, SimpleNamespace) or (is_dataclass(x) and hasattr(x, "__dict__")):
        x = copy(x)
        vars(x).update(_widened(vars(x), integers))
        return x
    if isinstance(x, Mapping):
        return {name: _widened(column, integers) for name, column in x.items()}
    if hasattr(x, "with_columns"):  # polars
        columns = {name: x[name].to_numpy() for name in x.columns if x[name].dtype.is_numeric()}
        return x.with_columns(**_widened(columns, integers))
    wide = {"f": np.float64, "i": integers, "u": integers}
    if isinstance(x, pd.DataFrame):
        return x.astype({name: wide.get(dtype.kind, dtype) for name, dtype in x.dtypes.items()})
    if isinstance(x, np.ndarray | pd.Series):
        return x.astype(wide.get(x.dtype.kind, x.dtype))
    return deepcopy(x)


def _refuse_reordered(x: Any, rows: pd.Index) -> None:
    """Raise if x has the labels of y in another order, since f pairs them by position."""
    own = row_labels(x)
    if own is not None and not own.equals(rows) and set(own) == set(rows):
        raise ValueError(
            "x and y have the same row labels in different orders; pass x.loc[y.index], or "
            "arrays to pair them by position"
        )


def _read_sigma(sigma: Any, labels: Labels) -> Array:
    if np.ndim(sigma) > 1:
        raise ValueError("sigma must hold one standard deviation per row, not a matrix")
    if np.ndim(sigma):
        return as_floats(align(sigma, labels, "sigma"), "sigma")
    return np.full(labels.supplied, 1.0 if sigma is None else as_floats(sigma, "sigma"))


def _gaps(x: Any, undefined: Array) -> Array:
    """Mark the rows where the curve is undefined and x is missing; f may not use all of x."""
    missing = np.atleast_2d(pd.isna(x))
    if isinstance(x, pd.DataFrame) or missing.shape[-1] != len(undefined):
        missing = missing.T
    if missing.shape[-1] != len(undefined):
        return np.zeros_like(undefined)
    return undefined & missing.reshape(-1, len(undefined)).any(axis=0)


def row_labels(*inputs: Any) -> pd.Index | None:
    """Return the index of the first pandas object."""
    return next((v.index for v in inputs if isinstance(v, pd.Series | pd.DataFrame)), None)


def _parameter_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        bound = inspect.signature(f).bind(None, *[None] * count)
    except TypeError as error:
        raise ValueError(f"start has {count} values, which does not suit f: {error}") from None
    names = []
    for name, value in bound.arguments.items():
        names += [name] if value is None else [f"{name}{j}" for j in range(len(value))]
    return names[1:]
