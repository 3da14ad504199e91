"""What a baseline returns, under the user's labels."""

import warnings
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.core.driver import Status
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem, Estimating
from robustmodels.exceptions import ConvergenceWarning
from robustmodels.models.declare import problem_for
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.location import Location
from robustmodels.models.multivariate.pca import PCA
from robustmodels.models.negative_binomial import NegativeBinomialRegression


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


def independent_rows(model: Any) -> BaseProblem:
    """Read a model for a baseline that judges each row alone."""
    if (problem := problem_for(model)).has_random_effects:
        raise NotDefinedError(
            "huber, sever and outlier_correction would ignore the groups of a mixed model. "
            "Use RobustModel."
        )
    return problem


def report(method: str, problem: BaseProblem, fit: Fit) -> BaselineResults:
    """Label a reviewed fit, and warn of what is wrong with it."""
    found = list(fit.warnings)
    if fit.status in (Status.MAXITER, Status.NONFINITE):
        found.append(ConvergenceWarning(f"The fit did not converge: {fit.status}."))
    warn(method, found, depth=2)
    parts = labelled(problem, fit.params) | {
        "weights": pd.Series(fit.weights, problem.labels.rows, name="weight")
    }
    if not problem.labels.pandas:
        parts = {name: _plain(part) for name, part in parts.items()}
    return BaselineResults(**parts, converged=fit.status is Status.CONVERGED)


def warn(method: str, found: Iterable[Warning], depth: int) -> None:
    """Raise each warning under the method's name, at the user's call `depth` functions out."""
    for warning in found:
        warnings.warn(f"{method}: {warning}", type(warning), stacklevel=depth + 2)


def _plain(part: Any) -> Any:
    return part.to_numpy(copy=True) if isinstance(part, pd.Series | pd.DataFrame) else part


def labelled(problem: BaseProblem, params: Any) -> dict[str, Any]:
    """Name the parameters, under ``"params"``, and their parts."""
    columns = problem.labels.columns

    def under_location(part: str, rows: list[str]) -> dict[str, Any]:
        table = pd.DataFrame(params, ["location", *rows], columns)
        return {"params": table, "location": table.iloc[0], part: table.iloc[1:]}

    match problem:
        case Location():
            return dict.fromkeys(["params", "location"], pd.Series(params, columns))
        case Covariance():
            return under_location("covariance", columns)
        case PCA():
            return under_location("components", [f"PC{k}" for k in range(1, len(params))])
        case Multinomial():
            return {"params": pd.DataFrame(problem.coefficients(params), columns)}
        case NegativeBinomialRegression():
            return {"params": pd.Series(params, [*columns, "alpha"])}
        case Estimating():
            return {"params": pd.Series(np.asarray(params), columns)}
    return {"params": params}
