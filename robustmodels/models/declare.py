"""The one place that decides which problem a user's model is."""

from typing import Any

from statsmodels.duration.hazard_regression import PHReg
from statsmodels.regression.mixed_linear_model import MixedLM

from robustmodels.core.problem import BaseProblem, Problem
from robustmodels.data import read_formula, read_model
from robustmodels.data.lazy import Deferred, refuse_dask
from robustmodels.data.mixed_formula import has_random_terms, read_mixed
from robustmodels.data.mixed_model import read_mixed_model
from robustmodels.data.panel import read_panel
from robustmodels.data.survival import is_survival_formula, read_phreg, read_survival_formula
from robustmodels.data.syntax import read_parts
from robustmodels.models.absorbed import Absorbed
from robustmodels.models.cox import Cox
from robustmodels.models.custom import Custom
from robustmodels.models.instrumented import AbsorbedInstrumented, Instrumented
from robustmodels.models.likelihood import Likelihood, LikelihoodProblem
from robustmodels.models.likelihoods import is_likelihood, read_likelihood
from robustmodels.models.mixed.problem import Mixed
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.refitted import RefittedRegression
from robustmodels.models.regression import Regression

BACKENDS = {"auto": Regression, "statsmodels": RefittedRegression}


def model_from_formula(formula: str, data: Any, scope: Any, options: dict[str, Any]) -> Any:
    """Read a formula into something that `problem_for` takes."""
    if is_survival_formula(formula):
        return Cox(read_survival_formula(formula, data, scope, **options))
    if has_random_terms(formula):
        return Mixed(read_mixed(formula, data, scope, **options))
    if parts := read_parts(formula):
        panel = read_panel(parts, data, scope, options)
        if panel.instruments:
            return AbsorbedInstrumented(panel) if panel.groupings else Instrumented(panel)
        return Absorbed(panel) if panel.groupings else panel.regression
    return read_formula(formula, data, scope, **options)


def problem_for(model: Any, backend: str = "auto", scope: Any = None) -> BaseProblem:
    """Read a statsmodels model or a user's problem; this package's own problems pass through."""
    if isinstance(model, Deferred):
        refuse_dask(model.data, "the model's data")
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {list(BACKENDS)}; got {backend!r}")
    if (problem := _without_backend(model, scope)) is None:
        data = read_model(model, scope)
        if data.family is not None:
            regression = BACKENDS[backend](data)
            return NegativeBinomialRegression(regression) if data.estimates_alpha else regression
        problem = Multinomial(data)
    if backend != "auto":
        name = "a mixed model" if problem.has_random_effects else type(model).__name__
        raise ValueError(
            f"backend={backend!r} cannot fit {name}; it needs a statsmodels model "
            "that takes weights"
        )
    return problem


def _without_backend(model: Any, scope: Any) -> BaseProblem | None:
    """Read a model that brings its own solver; None for any other."""
    if type(model) is PHReg:
        return Cox(read_phreg(model, scope))
    if type(model) is MixedLM:
        return Mixed(read_mixed_model(model, scope))
    if isinstance(model, Likelihood):
        return LikelihoodProblem(model)
    if isinstance(model, Problem):
        return model if isinstance(model, BaseProblem) else Custom(model)
    return read_likelihood(model, scope) if is_likelihood(model) else None
