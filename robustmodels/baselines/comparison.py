"""The classical fit, and every method's estimates side by side."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.baselines.clipping import huber, outlier_correction
from robustmodels.baselines.filtering import sever
from robustmodels.baselines.results import BaselineResults, NotDefinedError, labelled, report, warn
from robustmodels.fitting.settings import Settings
from robustmodels.models.declare import problem_for
from robustmodels.weighting import Entropy
from robustmodels.weighting.rule import DEFAULT_EPS, check_eps


def classical(model: Any) -> BaselineResults:
    """Fit with every row at full weight: least squares, or maximum likelihood.

    Parameters
    ----------
    model : statsmodels model or problem
        As for `RobustModel`.

    Returns
    -------
    BaselineResults
    """
    problem = problem_for(model)
    problem.check(0)
    with np.errstate(all="ignore"):
        fit = problem.review(problem.classical())
    return report("classical", problem, fit)


def compare(model: Any, eps: float = DEFAULT_EPS) -> pd.DataFrame:
    """Fit by every method that is defined for the model, each with its default settings.

    Parameters
    ----------
    model : statsmodels model or problem
        As for `RobustModel`.
    eps : float
        The bound on contamination, for the methods that take one.

    Returns
    -------
    DataFrame
        One row per parameter. The columns are classical, huber, sever, outlier_correction,
        literal (the entropy paper's algorithm) and robust (the default of `RobustModel.fit`).

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> data = sm.datasets.stackloss.load_pandas()
    >>> compare(sm.OLS(data.endog, sm.add_constant(data.exog))).shape
    (4, 6)
    """
    check_eps(eps, most=0.5)
    problem, columns = problem_for(model), {}
    baselines: dict[str, Callable[[Any], BaselineResults]] = {
        "classical": classical,
        "huber": huber,
        "sever": partial(sever, eps=eps),
        "outlier_correction": partial(outlier_correction, eps=eps),
    }
    for name, method in baselines.items():
        with suppress(NotDefinedError):
            columns[name] = method(problem).params
    own = {"robust": Settings(Entropy(eps))}
    if not problem.has_random_effects:
        own = {"literal": Settings(Entropy(eps), calibrate=False, start="classical")} | own
    for name, settings in own.items():
        fit = settings.estimate(problem)
        warn(name, fit.warnings, depth=1)
        columns[name] = labelled(problem, fit.params)["params"]
    # Only labelled data gives the baselines labels, so the last column lends its own.
    table = {name: np.ravel(params) for name, params in columns.items()}
    return pd.DataFrame(table, _row_names(columns["robust"]))


def _row_names(params: Any) -> pd.Index | None:
    if isinstance(params, pd.DataFrame):
        return pd.MultiIndex.from_product([params.index, params.columns])
    return params.index if isinstance(params, pd.Series) else None
