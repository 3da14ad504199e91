"""The chance that a new row is clean, by the standard that a finished fit applied to its own."""

import numpy as np

from robustmodels.arrays import Array
from robustmodels.calibration.mixture import student_to_normal
from robustmodels.inference.prediction import Prediction
from robustmodels.inference.regression_fit import RegressionFit

# Keeps the odds of a label's being flipped finite.
LEAST_WEIGHT = 1e-300


def residual_weights(fit: RegressionFit, new: Prediction, endog: Array, far: Array) -> Array:
    """Put each row's deviance residual, allowing for the fit's own error, on the fit's curve."""
    family, mean = fit.family, new.predicted_mean
    spread = family.scale + np.nan_to_num(new.se_mean**2) / family.variance(mean, new.size)
    scores = student_to_normal(family.deviance(endog, mean, new.size) / spread, fit.df_resid)
    return fit.curve(np.copysign(scores, endog - mean), far)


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
