"""The panels of a mixed model."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array
from robustmodels.results.plots import drawing
from robustmodels.results.plots.diagnostics import LINEAR_REACH, RESIDUAL


def residuals(results: Any, ax: Any, values: Array) -> None:
    """Draw the standardised residuals against the fitted values, which include the effects."""
    fit, labels = results.fit_, results.problem.labels.rows
    drawing.describe(ax, "Residuals against fitted", f"fitted {results._response_name}", RESIDUAL)
    drawing.stretch(ax, "y", values, LINEAR_REACH)
    drawing.guides(ax, y=[-3, 0, 3])
    drawing.scatter_rows(ax, fit.eta, values, fit.kept, labels, np.abs(values))


def means(results: Any, ax: Any, k: int) -> None:
    """Draw each group's mean residual from the fixed part, in rank order, without wrong rows."""
    grouping, kept = results.problem.declared[k], results.fit_.groups[k] >= 0.5
    codes, weights = grouping.codes, results.fit_.weights
    weights = np.where(np.bincount(codes, weights)[codes] > 0, weights, 1)
    sums = np.bincount(codes, weights * (results.problem.endog - results._fixed))
    values = sums / np.bincount(codes, weights)
    expected = ndtri((values.argsort().argsort() + 0.5) / len(values))
    drawing.describe(ax, f"Groups of {grouping.name}", "normal quantile", "mean residual")
    drawing.stretch(ax, "y", values, np.abs(values[kept]).max(initial=0) or 1)
    drawing.guides(ax, y=[0])
    drawing.scatter_rows(ax, expected, values, kept, grouping.levels, np.abs(values))
