"""What a finished regression says of a new row's noise, and of whether the row is an error."""

from copy import copy
from typing import Any

import numpy as np

from robustmodels.arrays import Array, counted
from robustmodels.calibration.covariates import cell_weights
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.inference.influence import equations_at
from robustmodels.models.scoring import leverage

# Keeps the odds of a label's being flipped finite.
LEAST_WEIGHT = 1e-300


def dispersions(fit: Fit, fitted: Any, new: Any, eta: Array, size: Array) -> Array:
    """Return the variance of the rows of `new` over that which their family and `size` imply."""
    family, ones = fitted.family, np.ones(new.nobs)
    if not isinstance(fit, InferredFit) or not isinstance(fit.calibration, ResidualModel):
        return ones * (fit.dispersion if isinstance(fit, InferredFit) and family.has_scale else 1)
    rows = copy(new)
    rows.size = size
    variances = fit.calibration.scales(fitted, fit.eta) ** 2 * np.ones(fitted.nobs)
    mean = np.average(variances, weights=counted(fit.weights, fitted.counts))
    dispersion = ones * fit.dispersion * fit.calibration.scales(rows, eta) ** 2 / mean
    return dispersion if family.has_scale else dispersion.clip(1)


def residual_weights(fit: InferredFit, fitted: Any, new: Any, high_leverage: Array) -> Array:
    """Judge the rows of the regression `new` as the fit judged those it had left out."""
    assert fit.bulk is not None
    residuals, eta = new.residuals(fit.params)
    design = new.design_at(fit.params)
    norms = design.squared_norms(equations_at(fitted, fit).root[: design.ncols])
    leverages = leverage(new, new.family_at(fit.params), eta, residuals, np.zeros(new.nobs), norms)
    return fit.calibration.judge(new, fit.params, high_leverage, leverages, fit.bulk.eps)[1]


def label_weights(fit: InferredFit, fitted: Any, new: Any) -> Array:
    """Apply Bayes' rule, with the flip rates that the fit found for rows like each new one.

    A label's odds of having been flipped are the model's odds against it times a ratio of flip
    rates. Reading that ratio off the fitted rows serves every model of the flips, and their
    average.
    """
    unit, wrong = fitted.classifier().unit, fit.calibration.wrong
    sound = np.ones(fitted.nobs) * cell_weights(fitted, wrong, fit.params, unit) == 1
    means, new_means = map(fitted.family.mean, (fit.eta, new.predictor(fit.params)))
    weights = fit.weights.clip(LEAST_WEIGHT)
    log_ratios = np.log(((1 - weights) / weights).clip(LEAST_WEIGHT))
    log_ratios -= _log_odds_against(fitted.endog, means)
    log_odds = _log_odds_against(new.endog, new_means)
    for label in (0, 1):
        alike, rows = np.flatnonzero(sound & (fitted.endog == label)), new.endog == label
        order = alike[np.argsort(means[alike])]
        if len(order):
            log_odds[rows] += np.interp(new_means[rows], means[order], log_ratios[order])
    return cell_weights(new, wrong, fit.params, unit) / (1 + np.exp(log_odds))


def _log_odds_against(labels: Array, means: Array) -> Array:
    return (1 - 2 * labels) * (np.log(means) - np.log1p(-means))
