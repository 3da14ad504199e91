"""The one place that decides which problem a user's model is."""

from typing import Any

from robustmodels.core.problem import BaseProblem, Problem
from robustmodels.data import read_formula, read_model
from robustmodels.models.custom import Custom
from robustmodels.models.likelihood import Likelihood, LikelihoodProblem
from robustmodels.models.likelihoods import is_likelihood, read_likelihood
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.refitted import RefittedRegression
from robustmodels.models.regression import Regression

BACKENDS = {"auto": Regression, "statsmodels": RefittedRegression}


def model_from_formula(formula: str, data: Any, scope: Any, options: dict[str, Any]) -> Any:
    """Read a formula into something that `problem_for` takes."""
    return read_formula(formula, data, scope, **options)


def problem_for(model: Any, backend: str = "auto", scope: Any = None) -> BaseProblem:
    """Read a statsmodels model or a user's problem; this package's own problems pass through."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {list(BACKENDS)}; got {backend!r}")
    if isinstance(model, Likelihood | Problem):
        if backend != "auto":
            raise ValueError(f"backend={backend!r} needs a statsmodels model, not a problem")
        if isinstance(model, Likelihood):
            return LikelihoodProblem(model)
        return model if isinstance(model, BaseProblem) else Custom(model)

    if is_likelihood(model):
        if backend != "auto":
            name = type(model).__name__
            raise ValueError(f"backend={backend!r} cannot fit {name}, which takes no weights")
        return read_likelihood(model, scope)

    data = read_model(model, scope)
    if data.family is None:
        if backend != "auto":
            raise ValueError(f"backend={backend!r} cannot fit MNLogit, which takes no weights")
        return Multinomial(data)
    regression = BACKENDS[backend](data)
    return NegativeBinomialRegression(regression) if data.estimates_alpha else regression
