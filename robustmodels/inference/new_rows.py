"""What a finished regression says of a new row's noise, and of whether the row is an error.

Each class gathers what it needs from the fit, and keeps none of the rows.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from robustmodels.arrays import Array, blockwise, counted
from robustmodels.calibration.covariates import Suspects, cell_weights
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.calibration.variance import VarianceFunction
from robustmodels.core.fit import Fit, InferredFit, RobustDistance
from robustmodels.inference.influence import equations_at
from robustmodels.models.scoring import leverage

# Keeps the odds of a label's being flipped finite.
LEAST_WEIGHT = 1e-300
# The ratio of flip rates is read off this many rows evenly spaced in rank, and as many in log-odds.
KNOTS = 128


class Dispersion(NamedTuple):
    """A clean row's variance over that which its family and size imply: `level` times scale²."""

    level: float
    variance: VarianceFunction = VarianceFunction()

    @classmethod
    def of(cls, fit: Fit, fitted: Any) -> "Dispersion":
        """Describe the fit of the regression `fitted`."""
        if not isinstance(fit, InferredFit):
            return cls(1.0)
        if not isinstance(fit.calibration, ResidualModel):
            return cls(fit.dispersion if fitted.family.has_scale else 1.0)
        variances = fit.calibration.scales(fitted, fit.eta) ** 2 * np.ones(fitted.nobs)
        mean = np.average(variances, weights=counted(fit.weights, fitted.counts))
        return cls(fit.dispersion / mean, fit.calibration.variance)

    def at(self, new: Any, eta: Array, size: Array) -> Array:
        """Return it for each row of the regression `new`."""
        scales = blockwise(self.variance.scales, new.covariates, eta, size)
        dispersion = np.full(new.nobs, self.level) * scales**2
        return dispersion if new.family.has_scale else dispersion.clip(1)


class ResidualWeights(NamedTuple):
    """Weighs new rows as the fit weighed those that it had left out.

    `root` is a root of the inverse information, which gives a row's leverage.
    """

    calibration: ResidualModel
    robust_distance: RobustDistance
    root: Array

    @classmethod
    def of(cls, fit: InferredFit, fitted: Any) -> "ResidualWeights":
        """Describe the fit of the regression `fitted`."""
        assert fit.bulk is not None
        root = equations_at(fitted, fit).root[: fitted.design.ncols]
        return cls(fit.calibration, fit.bulk.robust_distance, root)

    def weigh(self, new: Any, params: Array) -> Array:
        """Return the probability that each row of the regression `new` is clean."""
        residuals, eta = new.residuals(params)
        norms = new.design_at(params).squared_norms(self.root)
        leverages = leverage(new, new.family_at(params), eta, residuals, np.zeros(new.nobs), norms)
        return self.weigh_at(new, params, leverages)

    def weigh_at(self, new: Any, params: Array, leverages: Array) -> Array:
        """Do so for the rows of any problem, given their leverage."""
        high_leverage = self.robust_distance(new) > 1
        # The budget bounds what is learned, and plays no part in weighing.
        return self.calibration.judge(new, params, high_leverage, leverages, eps=0.0)[1]


class LabelWeights(NamedTuple):
    """Applies Bayes' rule, with the flip rates that the fit found for rows like each new one.

    A label's odds of having been flipped are the model's odds against it times a ratio of flip
    rates. Reading that ratio off the fitted rows serves every model of the flips, and their
    average.

    Attributes
    ----------
    curves : list of ndarray
        For the labels 0 and 1: a row of rising means, and a row of the ratio's logarithm at each.
    unit : float
        The mean of the variance weights.
    """

    curves: list[Array]
    wrong: list[Suspects]
    unit: float

    @classmethod
    def of(cls, fit: InferredFit, fitted: Any) -> "LabelWeights":
        """Describe the fit of the regression `fitted`."""
        unit, wrong = fitted.classifier().unit, fit.calibration.wrong
        sound = np.ones(fitted.nobs) * cell_weights(fitted, wrong, fit.params, unit) == 1
        means, weights = fitted.family.mean(fit.eta), fit.weights.clip(LEAST_WEIGHT)
        log_ratios = np.log(((1 - weights) / weights).clip(LEAST_WEIGHT))
        points = np.array([means, log_ratios - _log_odds_against(fitted.endog, means)])
        curves = [_thinned(points[:, sound & (fitted.endog == label)]) for label in (0, 1)]
        return cls(curves, wrong, unit)

    def weigh(self, new: Any, params: Array) -> Array:
        """Return the probability that each row of the regression `new` is clean."""
        means = new.family.mean(new.predictor(params))
        log_odds = _log_odds_against(new.endog, means)
        for label, curve in enumerate(self.curves):
            if curve.size:
                log_odds[new.endog == label] += np.interp(means[new.endog == label], *curve)
        return cell_weights(new, self.wrong, params, self.unit) / (1 + np.exp(log_odds))


def _thinned(points: Array) -> Array:
    """Sort a curve's points by their means, and keep a bounded number. Flips lie in the tails."""
    points = points[:, np.argsort(points[0])]
    if points.shape[1] <= KNOTS:
        return points
    log_odds = logit(points[0])
    in_rank = np.linspace(0, len(log_odds) - 1, KNOTS).astype(int)
    in_log_odds = np.searchsorted(log_odds, np.linspace(log_odds[0], log_odds[-1], KNOTS))
    return points[:, np.union1d(in_rank, in_log_odds)]


def _log_odds_against(labels: Array, means: Array) -> Array:
    return (1 - 2 * labels) * (np.log(means) - np.log1p(-means))
