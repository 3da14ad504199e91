"""What a likelihood of a few linear predictors must provide."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.data import RegressionData, as_floats
from robustmodels.data.rows import column_titles, first_label, require_finite

# For each predictor, the positions of its parameters and each row's derivatives in them.
Slopes = list[tuple[slice, Array]]


class Jet(NamedTuple):
    """A function of each row's J predictors, with derivatives of shapes (J, n) and (J, J, n)."""

    value: Array
    first: Array
    second: Array

    def plus(self, other: "Jet", sign: float = 1.0) -> "Jet":
        """Add a function of the same predictors."""
        return Jet(*(a + sign * b for a, b in zip(self, other, strict=True)))

    def beside(self, other: "Jet") -> "Jet":
        """Add a function of further predictors."""
        own, first = len(self.first), np.vstack([self.first, other.first])
        second = np.zeros((len(first), *first.shape))
        second[:own, :own], second[own:, own:] = self.second, other.second
        return Jet(self.value + other.value, first, second)

    def where(self, rows: Array, other: "Jet") -> "Jet":
        """Take this function at the marked rows, and the other elsewhere."""
        return Jet(*(np.where(rows, a, b) for a, b in zip(self, other, strict=True)))


class Part(NamedTuple):
    """The parameters behind one predictor.

    Attributes
    ----------
    at : slice
        Their positions.
    columns : ndarray, slice or None
        The covariates that they multiply. With None, the predictor is the logarithm of one.
    start : float
        A value of the predictor under which every row is possible.
    """

    at: slice
    columns: Array | slice | None
    start: float


class Second(NamedTuple):
    """A second design, whose columns join the main one's as the covariates.

    Attributes
    ----------
    argument : str
        What statsmodels calls it, such as ``"exog_infl"``.
    names : list of str
    columns : ndarray
        Its columns' positions among the covariates.
    extra : dict
        The columns that the main design lacks, by name.
    """

    argument: str
    names: list[str]
    columns: Array
    extra: dict[str, Array]


class Outcome(ABC):
    """A row's log-likelihood as a function of its response `y` and its predictors `eta`.

    A subclass is built from the statsmodels model and the data read from it.

    Attributes
    ----------
    names : list of str
        The parameters, as statsmodels names and orders them.
    parts : list of Part
        One for each predictor. The first is the main one, to which any offset is added.
    second : Second or None
    models_spread : bool
        Whether the spread has covariates of its own.
    facts : dict
        What the summary's header says of the model.
    """

    # What `predict` takes as `which`, the default first, with the link in which intervals are even.
    predictions: ClassVar[dict[str, str]]
    # Which of "offset" and "exposure" new rows may have.
    takes: ClassVar[tuple[str, ...]] = ()
    # Whether no response is an error for being unlikely.
    trusts_response: ClassVar[bool] = False

    names: list[str]
    parts: list[Part]
    facts: dict[str, str]
    second: Second | None = None
    models_spread = False

    @abstractmethod
    def loglike(self, y: Array, *eta: Any) -> Array:
        """Return the log-likelihood, less any term in `y` alone."""

    @abstractmethod
    def derivatives(self, y: Array, *eta: Any) -> Jet:
        """Return the same with its derivatives."""

    @abstractmethod
    def residuals(self, y: Array, *eta: Any) -> Array:
        """Return residuals that are roughly standard normal; NaN where `y` is impossible."""

    @abstractmethod
    def observed(self, y: Array) -> PerRow:
        """Return the main predictor that would fit each response best; NaN if there is none."""

    @abstractmethod
    def predict(self, which: str, values: Array, *eta: Any) -> Array:
        """Return one number for each row, or one for each of the `values` of its response."""

    def impossible(self, endog: Array) -> tuple[Array, str]:
        """Mark the responses outside the model's range, and describe that range."""
        return endog < 0, "zero or positive"

    def check(self, data: RegressionData) -> None:
        """Name the first response that the model cannot have."""
        outside, possible = self.impossible(data.endog)
        if outside.any():
            raise ValueError(
                f"the response {data.response_name!r} must be {possible} for {data.model_name}, "
                f"but is {data.endog[outside][0]:g} in row "
                f"{first_label(data.labels.rows, outside)} ({outside.sum()} such rows in all)"
            )

    def mean(self, *eta: Any) -> Array:
        """Return the expected response."""
        return self.predict("mean", np.empty(0), *eta)

    def first_guess(self, params: Array) -> Array:
        """Fill in any parameters that `parts` does not start."""
        return params

    def spaced(self, y: Array) -> Array:
        """Return the responses on a scale where a missing code lies beyond a gap."""
        return y

    def predictors(self, params: Array, X: Array, offset: PerRow) -> list[Any]:
        """Return `eta`."""
        eta = [
            np.log(params[at]) if columns is None else X[:, columns] @ params[at]
            for at, columns, _ in self.parts
        ]
        return [eta[0] + offset, *eta[1:]]

    def slopes(self, params: Array, y: Array, X: Array) -> Slopes:
        """Return the slopes of the predictors that `derivatives` has."""
        return [
            (at, np.full((len(X), 1), 1 / params[at]) if columns is None else X[:, columns])
            for at, columns, _ in self.parts
        ]

    def moved(self, params: Array, step: Array) -> Array:
        """Take a step that is straight in the predictors, so that no range is left."""
        moved = params + step
        for at, columns, _ in self.parts:
            if columns is None:
                moved[at] = params[at] * np.exp(step[at] / params[at])
        return moved


def read_second(data: RegressionData, argument: str, exog: Any, names: list[str]) -> Second:
    """Place a second design's columns among the main ones.

    A variable that is in both is held once, so that an error in it is one error.
    """
    exog = as_floats(exog, argument).reshape(len(data.exog), -1)
    titles = [f"{title} of {argument}" for title in column_titles(names)]
    require_finite(exog, titles, data.labels.rows)
    columns, extra = [], dict[str, Array]()
    for name, column in zip(names, exog.T, strict=True):
        alike = np.flatnonzero(data.exog[0] == column[0])
        same = next((j for j in alike if np.array_equal(data.exog[:, j], column)), None)
        columns.append(data.exog.shape[1] + len(extra) if same is None else same)
        if same is None:
            taken = name in data.labels.columns or name in extra
            extra[f"{argument}[{len(columns) - 1}]" if taken else name] = column
    return Second(argument, names, np.array(columns), extra)
