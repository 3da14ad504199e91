"""The one place that decides which problem a user's model is."""

from typing import Any

from robustmodels.problems.custom import Custom
from robustmodels.problems.multinomial import Multinomial
from robustmodels.problems.negative_binomial import NegativeBinomialRegression
from robustmodels.problems.problem import BaseProblem, Problem
from robustmodels.problems.refitted import RefittedRegression
from robustmodels.problems.regression import Regression
from robustmodels.reading import read_model

BACKENDS = {"auto": Regression, "statsmodels": RefittedRegression}


def problem_for(model: Any, backend: str = "auto") -> BaseProblem:
    """Read a statsmodels model or a user's problem; this package's own problems pass through."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {list(BACKENDS)}; got {backend!r}")
    if isinstance(model, Problem):
        if backend != "auto":
            raise ValueError(f"backend={backend!r} needs a statsmodels model, not a problem")
        return model if isinstance(model, BaseProblem) else Custom(model)

    data = read_model(model)
    if data.family is None:
        if backend != "auto":
            raise ValueError(f"backend={backend!r} cannot fit MNLogit, which takes no weights")
        return Multinomial(data)
    regression = BACKENDS[backend](data)
    return NegativeBinomialRegression(regression) if data.estimates_alpha else regression
