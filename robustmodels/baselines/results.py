"""What a baseline returns, under the user's labels."""

import warnings
from collections.abc import Iterable
from functools import singledispatch
from types import SimpleNamespace
from typing import Any

import pandas as pd

from robustmodels.arrays import Array
from robustmodels.complaints import ConvergenceWarning
from robustmodels.core.driver import Status
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.location import Location
from robustmodels.models.multivariate.pca import PCA
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.regression import Regression


class NotDefinedError(TypeError):
    """The baseline has no definition for this kind of problem."""


class BaselineResults(SimpleNamespace):
    """A baseline's point estimate. Labelled data gives labelled results.

    Attributes
    ----------
    params : array, Series or DataFrame
        Laid out as in the results of `RobustModel.fit`.
    location, covariance, components : array, Series or DataFrame
        The parts of `params`, for the problems that have them.
    weights : array or Series
        One for each row in use, from 0 to 1.
    converged : bool
    """


def report(method: str, problem: BaseProblem, fit: Fit) -> BaselineResults:
    """Label a reviewed fit, and warn of what is wrong with it."""
    complaints = list(fit.complaints)
    if fit.status in (Status.MAXITER, Status.NONFINITE):
        complaints.append(ConvergenceWarning(f"The fit did not converge: {fit.status}."))
    warn(method, complaints, depth=2)
    parts = labelled(problem, fit.params) | {
        "weights": pd.Series(fit.weights, problem.labels.rows, name="weight")
    }
    if not problem.labels.pandas:
        parts = {name: _plain(part) for name, part in parts.items()}
    return BaselineResults(**parts, converged=fit.status is Status.CONVERGED)


def warn(method: str, complaints: Iterable[Warning], depth: int) -> None:
    """Raise each complaint under the method's name, at the user's call `depth` functions out."""
    for complaint in complaints:
        warnings.warn(f"{method}: {complaint}", type(complaint), stacklevel=depth + 2)


def _plain(part: Any) -> Any:
    return part.to_numpy(copy=True) if isinstance(part, pd.Series | pd.DataFrame) else part


@singledispatch
def labelled(problem: BaseProblem, params: Any) -> dict[str, Any]:
    """Name the parameters, under ``"params"``, and their parts."""
    return {"params": params}


@labelled.register
def _regression(problem: Regression, params: Array) -> dict[str, Any]:
    return {"params": pd.Series(params, problem.labels.columns)}


@labelled.register
def _negative_binomial(problem: NegativeBinomialRegression, params: Array) -> dict[str, Any]:
    return {"params": pd.Series(params, [*problem.labels.columns, "alpha"])}


@labelled.register
def _multinomial(problem: Multinomial, params: Array) -> dict[str, Any]:
    return {"params": pd.DataFrame(problem.coefficients(params), problem.labels.columns)}


@labelled.register
def _location(problem: Location, params: Array) -> dict[str, Any]:
    location = pd.Series(params, problem.labels.columns)
    return {"params": location, "location": location}


@labelled.register
def _covariance(problem: Covariance, params: Array) -> dict[str, Any]:
    return _under_location(problem, params, "covariance", problem.labels.columns)


@labelled.register
def _pca(problem: PCA, params: Array) -> dict[str, Any]:
    return _under_location(problem, params, "components", [f"PC{k}" for k in range(1, len(params))])


def _under_location(problem: BaseProblem, params: Array, part: str, rows: list) -> dict[str, Any]:
    table = pd.DataFrame(params, ["location", *rows], problem.labels.columns)
    return {"params": table, "location": table.iloc[0], part: table.iloc[1:]}
