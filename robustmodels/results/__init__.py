"""What `RobustModel.fit` returns: a class for each kind of problem, in a file of the same name.

Each class adds to the one that it stands under::

    RobustResults                 weights, outliers, convergence, summary
        StandardErrorResults      the covariance that cov_type asks for
            CoefficientResults    intervals and tests
                Multinomial
                PredictingResults     new rows
                    RegressionResults     residuals, effects, nested models
                        NegativeBinomial, Nonlinear, Penalized, Constrained
        MultivariateResults       distances
            Covariance, PCA, Location (which is a CoefficientResults too)

The packages `text`, `plots` and `checks` do the longer jobs that these classes offer.
"""

from robustmodels.core.problem import BaseProblem
from robustmodels.models.constrained import Constrained
from robustmodels.models.multinomial import Multinomial
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.location import Location
from robustmodels.models.multivariate.pca import PCA
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.nonlinear import Nonlinear
from robustmodels.models.penalized import Penalized
from robustmodels.models.regression import Regression
from robustmodels.results.base import RobustResults
from robustmodels.results.constrained import ConstrainedResults
from robustmodels.results.covariance import CovarianceResults
from robustmodels.results.location import LocationResults
from robustmodels.results.multinomial import MultinomialResults
from robustmodels.results.negative_binomial import NegativeBinomialResults
from robustmodels.results.nonlinear import NonlinearResults
from robustmodels.results.pca import PCAResults
from robustmodels.results.penalized import PenalizedResults
from robustmodels.results.regression import RegressionResults

RESULTS: dict[type, type[RobustResults]] = {
    BaseProblem: RobustResults,
    Regression: RegressionResults,
    NegativeBinomialRegression: NegativeBinomialResults,
    Nonlinear: NonlinearResults,
    Penalized: PenalizedResults,
    Constrained: ConstrainedResults,
    Multinomial: MultinomialResults,
    Location: LocationResults,
    Covariance: CovarianceResults,
    PCA: PCAResults,
}


def results_class(problem: BaseProblem) -> type[RobustResults]:
    """Return the results of the problem's own class, or else of its nearest base class."""
    return next(RESULTS[kind] for kind in type(problem).__mro__ if kind in RESULTS)
