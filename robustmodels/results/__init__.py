"""Results objects. Importing a module registers its classes with `results_for`."""

from robustmodels.results import multinomial, multivariate, nonlinear, restricted
from robustmodels.results.base import RobustResults, results_for
from robustmodels.results.regression import RegressionResults

__all__ = [
    "RegressionResults",
    "RobustResults",
    "multinomial",
    "multivariate",
    "nonlinear",
    "restricted",
    "results_for",
]
