"""The panels of a regression, whose residuals are its family's."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, counted, pick
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.core.search import search_size, subsample
from robustmodels.results.checks.bunching import sample_of
from robustmodels.results.plots import diagnostics, drawing
from robustmodels.results.plots.diagnostics import LIMITS, LINEAR_REACH, RESIDUAL

# Under a log link, means that span more than this ratio crowd near zero.
LOG_RANGE = 100
# This many rows' outcomes trace the distribution of a discrete family's residuals.
REFERENCE_ROWS = 500


def plot_residuals(results: Any, ax: Any = None) -> Any:
    """Plot standardised residuals against fitted means, on `ax` if given; return the figure."""
    mean, family = results._mean, results._family
    in_logs = family.link.name == "Log" and mean.max() > LOG_RANGE * mean.min() > 0
    lines = [0] if family.is_binary else LIMITS
    return diagnostics.residuals(results, ax, mean, _standardised(results), lines, in_logs=in_logs)


def plot_qq(results: Any, ax: Any = None) -> Any:
    """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
    model = ndtri if results._family.has_scale else partial(_discrete_quantiles, results)
    return diagnostics.quantiles(results, ax, _standardised(results), model)


@np.errstate(all="ignore")
def plot_leverage(results: Any, ax: Any = None) -> Any:
    """Plot the residuals against robust distance, on `ax` if given; return the figure."""
    distances, values = _robust_distances(results), _standardised(results)
    if distances.any():
        ax = drawing.axes(ax, "Residuals against distance", "robust distance / cut-off", RESIDUAL)
        drawing.guides(ax, x=[1])
    else:  # No column is continuous.
        distances = results._leverage
        ax = drawing.axes(ax, "Residuals against leverage", "leverage", RESIDUAL)
        drawing.guides(ax, x=[0])
    drawing.stretch(ax, "x", distances, LINEAR_REACH)
    drawing.stretch(ax, "y", values, LINEAR_REACH)
    drawing.guides(ax, y=[0] if results._family.is_binary else LIMITS)
    return diagnostics.scatter(results, ax, distances, values)


@np.errstate(all="ignore")
def _standardised(results: Any) -> Array:
    """Return the deviance residuals, in units of the clean rows' spread."""
    fit, problem = results.fit_, results._regression
    values = results._family.residuals(problem.endog, results._eta, problem.size)
    if isinstance(fit.calibration, ResidualModel):
        results._require_unchanged()
        return diagnostics.standardised(values, problem, fit)
    if not results._family.has_scale:
        return values
    if fit.calibrated:
        return values / np.sqrt(fit.dispersion)
    least = np.sqrt(problem.rounding_scale(fit.params))
    return values / max(np.median(np.abs(values)) / MAD_OF_NORMAL, least)


def _robust_distances(results: Any) -> Array:
    """Return each row's distance in the continuous covariates; above 1 is high leverage."""
    results._require_unchanged()
    problem, bulk = results._regression, results.fit_.bulk
    if bulk is not None:
        return np.sqrt(bulk.robust_distance(problem))
    rng = np.random.default_rng(results.settings.seed)
    return np.sqrt(subsample(problem, search_size(problem), rng).robust_distance(rng)(problem))


def _discrete_quantiles(results: Any, shares: Array) -> Array:
    """Return quantiles of the residuals of all the outcomes that the fit gives some kept rows."""
    problem, family = results._regression, results._family
    rows = sample_of(results.fit_.kept, REFERENCE_ROWS, np.random.default_rng(0))
    mean = results._mean[rows, None]
    size = np.broadcast_to(pick(problem.size, rows), len(rows))[:, None]
    if family.is_binary:
        outcomes, masses = np.tile([0.0, 1.0], (len(rows), 1)), np.hstack([1 - mean, mean])
    else:
        outcomes, masses = family.outcomes(mean, size, 1.0)
    copies = counted(np.ones(len(rows)), pick(problem.counts, rows))
    masses = (masses * (copies / masses.sum(axis=1))[:, None]).ravel()
    values = family.residuals(outcomes, results._eta[rows, None], size).ravel()
    order = np.argsort(values)
    return values[order[np.searchsorted(masses[order].cumsum(), shares * copies.sum())]]
