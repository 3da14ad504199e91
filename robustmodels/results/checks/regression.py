"""The checks of a regression that its summary reports."""

from typing import Any

import numpy as np

from robustmodels.results.checks import notes
from robustmodels.results.checks.bunching import regression_bunches

# Overdispersion under this, or within two standard errors of none, is not worth a note.
NOTABLE_DISPERSION = 1.05


def regression_notes(results: Any) -> list[str]:
    """Say what the down-weighted rows change and where they lie, and what the fit has learned."""
    try:
        results._require_unchanged()
    except ValueError:
        return ["The covariates have changed since the fit, so it was not checked further."]
    problem, fit = results._regression, results.fit_
    found = notes.disagreement(results.problem, fit, results._estimates, results._terms())
    if not fit.calibrated:  # It spends its budget wherever the loss is largest, even if clean.
        return found
    if problem.has_covariance:
        found += regression_bunches(problem, fit.kept, ~results._high_leverage, results._mean)
    if fit.is_exact:
        found.append(
            "Exact fit: the kept rows have no residual, so the scale is 0 and no test applies."
        )
    elif results.dispersion > max(NOTABLE_DISPERSION, 1 + 2 * np.sqrt(2 / fit.df_resid)):
        found.append(
            f"The response is overdispersed: its variance is about {results.dispersion:.3g} times "
            f"what the {results._family.name} family implies. The weights and the intervals allow "
            "for this."
        )
    found += notes.variance(problem, fit, problem.labels.columns if problem.has_cells else [])
    if not results._family.is_binary:
        found += notes.rejected_mass(problem, fit, problem.endog - results._mean)
    return found + results._influential_rows()
