"""What effects need of a model: its predictions and their slopes, with gradients in the parameters.

Any model can be a `FunctionPredictor`. `LinearPredictor` gives the same numbers far sooner for one
whose K means follow from J linear predictors: a GLM has J = K = 1, and a multinomial J = K - 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from robustmodels.arrays import DIFFERENCE, Array, PerRow, pick
from robustmodels.backends.design import Design
from robustmodels.data.variables import Variables, assigned, probe
from robustmodels.families import Family
from robustmodels.inference.column_space import IN_SPAN
from robustmodels.inference.estimates import Estimates

# The step of a difference in a parameter, in standard errors.
PARAMETER_STEP = 1e-3
# Near zero, the step in a variable that is not always positive stays this share of its usual size.
LEAST_STEP = 1e-2
# Of two slopes this many times apart on either side of a value, the steeper is a jump.
JUMP = 100


@dataclass(frozen=True, eq=False)
class Mean:
    """A row's prediction, were some variables set to a value, or to a function of their own."""

    setting: dict[Any, Any]

    def values(self, rows: pd.DataFrame) -> dict[Any, Any]:
        """Return what the variables become in these rows."""
        return {name: to(rows[name]) if callable(to) else to for name, to in self.setting.items()}


@dataclass(frozen=True, eq=False)
class Slope:
    """The derivative of a row's prediction in a variable, or in its logarithm.

    `observed` is the variable on all the rows in use.
    """

    observed: pd.Series
    in_logs: bool = False

    @property
    def name(self) -> Any:
        return self.observed.name

    @property
    def spread(self) -> float:
        """A typical distance between the variable's values."""
        return self._range[2]

    def of(self, function: Callable[[Array], Array], rows: pd.DataFrame, centre: Array) -> Array:
        """Differentiate a `function` of the variable, which at these rows is `centre`, (n, m).

        A jump, such as that of ``I(x > 0)``, is no part of the derivative.
        """
        x, (low, high, spread) = rows[self.name].to_numpy(float), self._range
        step = DIFFERENCE * np.abs(x).clip(0 if low > 0 else LEAST_STEP * spread, spread)
        # A spline ends where the data does, so there both points go to the inner side.
        inward = (x >= low) * (x - step < low) * 1.0 - (x <= high) * (x + step > high)
        ends = [x + step * (2 * inward + side) for side in (1, -1)]
        rises, runs = [function(end) - centre for end in ends], [(end - x)[:, None] for end in ends]
        up, down = (rise / run for rise, run in zip(rises, runs, strict=True))
        central = (rises[0] - rises[1]) / (runs[0] - runs[1])
        gentler = np.where((np.abs(up) < np.abs(down)) | np.isnan(down), up, down)
        slopes = np.where(np.abs(up - down) < JUMP * np.abs(gentler), central, gentler)
        slopes[np.isnan(x)] = 0  # The formula fills these in.
        return slopes

    def unit(self, rows: pd.DataFrame) -> PerRow:
        """Return what the derivative in the variable itself is to be multiplied by."""
        return rows[self.name].to_numpy(float)[:, None] if self.in_logs else 1.0

    @cached_property
    def _range(self) -> tuple[float, float, float]:
        """The least and greatest values, and a typical distance between values."""
        low, high = self.observed.min(), self.observed.max()
        gaps = self.observed.iloc[probe(len(self.observed))].diff().abs()
        return low, high, np.fmin(gaps[gaps > 0].median(), high - low)


Quantity = Mean | Slope


@dataclass(frozen=True, kw_only=True)
class Predictor(ABC):
    """A model's predictions, as functions of its variables and its parameters.

    Attributes
    ----------
    variables : Variables
    outcomes : sequence
        The names of a row's K predictions, if it has several.
    """

    variables: Variables
    outcomes: Sequence[Any] = ()

    @property
    def width(self) -> int:
        """About how many numbers `evaluate` holds for each row."""
        return self.variables.frame.shape[1] + len(self.outcomes)

    def aliases(self) -> tuple[Array, Array]:
        """Mark the parameters that aliasing makes zero; give the changes that move no fit."""
        return np.zeros(0, bool), np.empty((0, 0))

    def require_whole_effect(self, name: Any) -> None:
        """Refuse a variable if some column that depends on it would not move with it."""
        return  # Most models build every column from the variables.

    @abstractmethod
    def evaluate(
        self, estimates: Estimates, rows: Array, shares: Array, quantities: list[Quantity]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each quantity at some `rows`, in shape (n, K), and a gradient.

        That is the gradient of their sum under `shares`, in the first so many parameters.
        """


@dataclass(frozen=True, kw_only=True)
class FunctionPredictor(Predictor):
    """Any model, with its derivatives taken by differences.

    Attributes
    ----------
    predict : callable
        ``predict(params, rows)`` has shape (n,) or (n, K). `rows` are some of ``variables.frame``
        with values changed, and their index finds whatever else a row has, such as its offset.
    """

    predict: Callable[[Array, pd.DataFrame], Array]

    def evaluate(
        self, estimates: Estimates, rows: Array, shares: Array, quantities: list[Quantity]
    ) -> Iterator[tuple[Array, Array]]:
        frame, params, errors = self.variables.frame.iloc[rows], estimates.values, estimates.bse
        fallback = DIFFERENCE * np.where(params, np.abs(params), 1)
        steps = np.where(
            params + PARAMETER_STEP * errors > params, PARAMETER_STEP * errors, fallback
        )
        for quantity in quantities:
            at = partial(self._values, quantity, frame)
            pairs = [(params + step, params - step) for step in np.diag(steps)]
            gradient = [shares @ (at(up) - at(down)) / np.sum(up - down) for up, down in pairs]
            yield at(params), np.transpose(gradient)

    def _values(self, quantity: Quantity, rows: pd.DataFrame, params: Array) -> Array:
        def predict(setting: dict[Any, Any]) -> Array:
            return np.reshape(self.predict(params, assigned(rows, setting)), (len(rows), -1))

        if isinstance(quantity, Mean):
            return predict(quantity.values(rows))
        slopes = quantity.of(lambda x: predict({quantity.name: x}), rows, predict({}))
        return slopes * quantity.unit(rows)


@dataclass(frozen=True, kw_only=True)
class LinearPredictor(Predictor):
    """A model whose first parameters are the p coefficients of each linear predictor in turn.

    Only the columns that a variable enters are built again.

    Attributes
    ----------
    exog : ndarray of shape (n, p)
    means : callable
        Maps predictors of shape (n, J) to the means (n, K) and their slopes (n, K, J).
    has_walls : bool
        Whether a predictor near zero may have no valid mean just beyond it.
    aliased : ndarray or None
        Marks the columns that the fit dropped, as combinations of others.
    """

    exog: Array
    means: Callable[[Array], tuple[Array, Array]]
    npredictors: int = 1
    offset: PerRow = 0.0
    has_walls: bool = False
    aliased: Array | None = None

    @property
    def width(self) -> int:
        return self.exog.shape[1] + len(self.outcomes) * self.npredictors**2

    def aliases(self) -> tuple[Array, Array]:
        if self.aliased is None or not self.aliased.any():
            return super().aliases()
        free = np.kron(np.eye(self.npredictors), alias_directions(self.exog, self.aliased))
        return np.tile(self.aliased, self.npredictors), free

    def evaluate(
        self, estimates: Estimates, rows: Array, shares: Array, quantities: list[Quantity]
    ) -> Iterator[tuple[Array, Array]]:
        variables, exog, frame = self.variables, self.exog[rows], self.variables.frame.iloc[rows]
        offset, ncols = np.reshape(pick(self.offset, rows), (-1, 1)), exog.shape[1]
        coefficients = estimates.values[: ncols * self.npredictors].reshape(-1, ncols).T
        if any(isinstance(quantity, Slope) for quantity in quantities):
            slopes, curvatures = self._derivatives(exog @ coefficients + offset)

        def summed(terms: Array, columns: Array) -> Array:
            return np.tensordot(terms * shares[:, None, None], columns, (0, 0))

        for quantity in quantities:
            if isinstance(quantity, Mean):
                setting = quantity.values(frame)
                columns = [j for name in setting for j in variables.columns(name)]
                new = np.hstack([variables.encode(name, frame, setting[name]) for name in setting])
                others = coefficients.copy()
                others[columns] = 0
                values, moved = self.means(exog @ others + new @ coefficients[columns] + offset)
                gradient = summed(moved, exog)
                gradient[:, :, columns] = summed(moved, new)
            else:
                columns, rises = variables.columns(quantity.name), np.ones((len(exog), 1))
                if not variables.is_plain(quantity.name):
                    encode = partial(variables.encode, quantity.name, frame)
                    rises = quantity.of(encode, frame, exog[:, columns])
                rises *= quantity.unit(frame)
                moves = np.dot(rises, coefficients[columns])
                values = np.einsum("nkj,nj->nk", slopes, moves)
                gradient = summed(np.einsum("lnkj,nl->nkj", curvatures, moves), exog)
                gradient[:, :, columns] += summed(slopes, rises)
            yield values, gradient.reshape(len(gradient), -1)

    def _derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Return the means' slopes, and the (J, n, K, J) derivatives of those."""
        step = DIFFERENCE * np.abs(eta).max(axis=1, initial=1 - self.has_walls)[:, None]
        axes = np.eye(self.npredictors)
        rises = [self.means(eta + step * e)[1] - self.means(eta - step * e)[1] for e in axes]
        return self.means(eta)[1], np.array(rises) / (2 * step[:, :, None])


@dataclass(frozen=True, kw_only=True)
class AbsorbedPredictor(LinearPredictor):
    """A model whose intercepts follow its slopes. `exog` is its columns, then their centres."""

    def evaluate(
        self, estimates: Estimates, rows: Array, shares: Array, quantities: list[Quantity]
    ) -> Iterator[tuple[Array, Array]]:
        both = replace(estimates, values=np.append(estimates.values, -estimates.values))
        for values, gradient in super().evaluate(both, rows, shares, quantities):
            yield values, np.subtract(*np.hsplit(gradient, 2))


def regression_predictor(problem: Any, family: Family) -> LinearPredictor:
    """Describe a regression's means."""
    return LinearPredictor(
        variables=Variables.of(problem.data),
        exog=problem.design.exog,
        means=partial(family_means, family),
        offset=problem.offset,
        has_walls=family.has_walls,
        aliased=problem.design.aliased if problem.is_free else None,
    )


def alias_directions(exog: Array, aliased: Array) -> Array:
    """Return, for each aliased column, the change of coefficients that trades it for the others."""
    root, lost = Design(exog).root(np.ones(len(exog))), exog[:, aliased]
    lengths = np.sqrt(np.einsum("np,np->p", exog, exog))
    parts = root @ (root.T @ (exog.T @ lost))
    parts[np.abs(parts) * lengths[:, None] <= IN_SPAN * lengths[aliased]] = 0
    return np.eye(len(aliased))[:, aliased] - parts


def family_means(family: Family, eta: Array) -> tuple[Array, Array]:
    """Return a GLM's means and slopes, in the shapes of `LinearPredictor.means`."""
    mean, slope = family.fitted(eta[:, 0])
    return mean[:, None], (slope * np.ones_like(mean))[:, None, None]


def class_probabilities(odds: Array) -> tuple[Array, Array]:
    """Return a multinomial's probabilities and slopes, from the log-odds on the first class."""
    means = softmax(np.pad(odds, [(0, 0), (1, 0)]), axis=1)
    return means, means[:, :, None] * (np.eye(means.shape[1])[:, 1:] - means[:, None, 1:])
