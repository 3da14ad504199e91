"""Regression, covariance and PCA that withstand outliers, with intervals that cover."""

from robustmodels import baselines
from robustmodels.baselines import compare
from robustmodels.complaints import BudgetWarning, ConvergenceWarning, EstimabilityWarning
from robustmodels.model import RobustModel
from robustmodels.problems.constrained import Constrained
from robustmodels.problems.convex import Convex
from robustmodels.problems.covariance import Covariance
from robustmodels.problems.location import Location
from robustmodels.problems.nonlinear import Nonlinear
from robustmodels.problems.pca import PCA
from robustmodels.problems.penalized import Penalized
from robustmodels.problems.problem import Problem
from robustmodels.results.base import RobustResults
from robustmodels.results.regression import RegressionResults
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
    "trust",
]
