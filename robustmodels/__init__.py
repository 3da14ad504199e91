"""Regression, covariance and PCA that withstand outliers, with intervals that cover."""

from robustmodels.complaints import BudgetWarning, ConvergenceWarning, EstimabilityWarning
from robustmodels.model import RobustModel
from robustmodels.problems.problem import Problem
from robustmodels.weighting import Entropy, Quadratic, Trimmed

__all__ = [
    "BudgetWarning",
    "ConvergenceWarning",
    "Entropy",
    "EstimabilityWarning",
    "Problem",
    "Quadratic",
    "RobustModel",
    "Trimmed",
]
