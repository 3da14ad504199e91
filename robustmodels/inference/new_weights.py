"""The chance that a new row is clean, by the standard that a finished fit applied to its own."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.calibration.regression.studentise import Studentiser
from robustmodels.inference.information import weighted_model
from robustmodels.inference.regression_fit import RegressionFit
from robustmodels.weighting.rule import HUGE_LOSS

# Keeps the odds of a label's being flipped finite.
LEAST_WEIGHT = 1e-300


def residual_weights(fit: RegressionFit, fitted: Any, new: Any, far: Array) -> Array:
    """Judge the rows of the regression `new` as the fit judged those it had left out."""
    family, model = fit.family, weighted_model(fit, fitted)
    params = fit.params[: len(fit.params) - family.reports_dispersion]
    eta = new.predictor(params)
    deviance = family.deviance(new.endog, family.mean(eta), new.size)
    spans = new.design_at(params).squared_norms(model.root)
    judge = Studentiser(family, fit.df_resid, model.slack, fit.ruler)
    capped = np.minimum(deviance, HUGE_LOSS * family.scale)
    scores = judge.normal_scores(new.endog, new.size, eta, 0.0, capped, spans)
    return np.where(np.isnan(deviance), np.nan, fit.curve(scores, far))


def label_weights(
    fit: RegressionFit, labels: Array, means: Array, new_labels: Array, new_means: Array, far: Array
) -> Array:
    """Apply Bayes' rule, with the flip rates that the fit found for rows like each new one.

    A label's odds of having been flipped are the model's odds against it times a ratio of flip
    rates. Reading that ratio off the fitted rows serves every account of the flips, and their
    average.
    """
    weights = fit.weights.clip(LEAST_WEIGHT)
    log_ratios = np.log(((1 - weights) / weights).clip(LEAST_WEIGHT))
    log_ratios -= _log_odds_against(labels, means)
    log_odds = _log_odds_against(new_labels, new_means)
    for label in (0, 1):
        for remote in (False, True):
            alike = (labels == label) & (fit.far == remote)
            alike = alike if alike.any() else labels == label
            order = np.flatnonzero(alike)[np.argsort(means[alike])]
            rows = (new_labels == label) & (far == remote)
            if len(order):
                log_odds[rows] += np.interp(new_means[rows], means[order], log_ratios[order])
    return 1 / (1 + np.exp(log_odds))


def _log_odds_against(labels: Array, means: Array) -> Array:
    return (1 - 2 * labels) * (np.log(means) - np.log1p(-means))
