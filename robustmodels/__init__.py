"""Regression, covariance and PCA that withstand outliers, with intervals that cover."""

from robustmodels import baselines
from robustmodels.baselines import compare
from robustmodels.core.problem import Problem
from robustmodels.exceptions import BudgetWarning, ConvergenceWarning, EstimabilityWarning
from robustmodels.model import RobustModel
from robustmodels.models.constrained import Constrained
from robustmodels.models.convex import Convex
from robustmodels.models.likelihood import Likelihood
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.location import Location
from robustmodels.models.multivariate.pca import PCA
from robustmodels.models.nonlinear import Nonlinear
from robustmodels.models.penalized import Penalized
from robustmodels.results.base import RobustResults
from robustmodels.results.regression import RegressionResults
from robustmodels.results.tables import register_stargazer
from robustmodels.weighting import Entropy, Quadratic, Trimmed
from robustmodels.weighting.side import keep_shares, trust

__all__ = [
    "PCA",
    "BudgetWarning",
    "Constrained",
    "ConvergenceWarning",
    "Convex",
    "Covariance",
    "Entropy",
    "EstimabilityWarning",
    "Likelihood",
    "Location",
    "Nonlinear",
    "Penalized",
    "Problem",
    "Quadratic",
    "RegressionResults",
    "RobustModel",
    "RobustResults",
    "Trimmed",
    "baselines",
    "compare",
    "keep_shares",
    "register_stargazer",
    "trust",
]
