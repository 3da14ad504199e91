"""The warnings that a fit can raise. Each is also printed under the summary."""

from statsmodels.tools import sm_exceptions


class BudgetWarning(UserWarning):
    """The data holds more contamination than `eps`."""


class EstimabilityWarning(UserWarning):
    """The rows that the fit keeps do not determine some of its parameters."""


class ConvergenceWarning(sm_exceptions.ConvergenceWarning):
    """The iteration stopped before its weights and parameters had settled."""
