"""What `RobustModel.fit` returns: a class for each kind of problem, in a file of the same name.

Every class has the weights, outliers and summary of `RobustResults`. Those with standard errors
are `CoefficientResults`, and those of a data matrix `MultivariateResults`. A longer job is a
function of `results` in a file of its own, and each class names those that work for it as methods.
"""

from dataclasses import replace
from typing import Any

from robustmodels.core.problem import BaseProblem
from robustmodels.fitting.settings import Settings
from robustmodels.inference.cov_type import read_request
from robustmodels.models.absorbed import Absorbed
from robustmodels.models.constrained import Constrained
from robustmodels.models.cox import Cox
from robustmodels.models.custom import Custom
from robustmodels.models.instrumented import AbsorbedInstrumented, Instrumented
from robustmodels.models.likelihood import LikelihoodProblem
from robustmodels.models.likelihoods.problem import OutcomeProblem
from robustmodels.models.mixed.problem import Mixed
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.location import Location
from robustmodels.models.multivariate.pca import PCA
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.nonlinear import Nonlinear
from robustmodels.models.penalized import Penalized
from robustmodels.models.regression import Regression
from robustmodels.results.absorbed import AbsorbedResults
from robustmodels.results.base import RobustResults
from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.constrained import ConstrainedResults
from robustmodels.results.covariance import CovarianceResults
from robustmodels.results.cox import CoxResults
from robustmodels.results.instrumented import AbsorbedInstrumentedResults, InstrumentedResults
from robustmodels.results.likelihood import LikelihoodResults
from robustmodels.results.location import LocationResults
from robustmodels.results.mixed import MixedResults
from robustmodels.results.multinomial import MultinomialResults
from robustmodels.results.nonlinear import NonlinearResults
from robustmodels.results.outcome import OutcomeResults
from robustmodels.results.pca import PCAResults
from robustmodels.results.penalized import NO_ERRORS, PenalizedResults
from robustmodels.results.regression import RegressionResults

RESULTS: dict[type, type[RobustResults]] = {
    BaseProblem: RobustResults,
    LikelihoodProblem: LikelihoodResults,
    OutcomeProblem: OutcomeResults,
    Regression: RegressionResults,
    NegativeBinomialRegression: RegressionResults,
    Absorbed: AbsorbedResults,
    Instrumented: InstrumentedResults,
    AbsorbedInstrumented: AbsorbedInstrumentedResults,
    Nonlinear: NonlinearResults,
    Penalized: PenalizedResults,
    Constrained: ConstrainedResults,
    Mixed: MixedResults,
    Multinomial: MultinomialResults,
    Cox: CoxResults,
    Location: LocationResults,
    Covariance: CovarianceResults,
    PCA: PCAResults,
}


def name_of(problem: BaseProblem) -> str:
    """Name a problem as its user does."""
    if isinstance(problem, Custom | LikelihoodProblem):
        return problem.name
    return type(problem).__name__


def results_class(problem: BaseProblem, cov_type: str | None) -> type[RobustResults]:
    """Return the class that reports on a problem; refuse a `cov_type` that it cannot serve."""
    results = next(RESULTS[kind] for kind in type(problem).__mro__ if kind in RESULTS)
    if cov_type and not issubclass(results, CoefficientResults):
        raise ValueError(f"{name_of(problem)} has no standard errors, so cov_type does not apply")
    if cov_type and results is PenalizedResults:
        raise ValueError(f"cov_type does not apply: {NO_ERRORS}")
    if cov_type not in (None, "nonrobust") and results is MixedResults:
        raise ValueError("cov_type does not apply to a mixed model, whose groups give its errors")
    if cov_type == "nonrobust" and results is LocationResults:
        raise ValueError('Location has no cov_type="nonrobust"; its default is the sandwich')
    return results


def fit_results(
    problem: BaseProblem, settings: Settings, cov_type: Any, cov_kwds: Any, table: Any
) -> RobustResults:
    """Fit a problem that is in memory. `table` holds the columns that `cov_kwds` may name."""
    covariance = read_request(cov_type, cov_kwds, problem, table)
    results_type = results_class(problem, covariance.kind)
    settings = replace(settings, covariance=covariance)
    fit = settings.estimate(problem)
    if not problem.has_spare_rows(settings.rule.eps):  # Then the fit is the ordinary one.
        settings = replace(settings, rule=settings.rule.adjusted(eps=0.0, constraints=None))
    return results_type(problem, fit, settings)
