"""Calibrate a regression that has columns enough to fit its own outliers.

Its residuals then say nothing, and a row of small weight is fitted as closely as any other. So
each row is judged by a fit that has not seen it, and is either kept whole or left out.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array, quantile
from robustmodels.calibration import residuals
from robustmodels.calibration.alternation import Assumptions
from robustmodels.core.driver import Control
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Bulk, Fit
from robustmodels.core.problem import Estimating

# Each fit then sees nine tenths of the rows, and predicts nearly as well as the final one.
FOLDS = 10
# Rows on the border can swap for ever. After this many refits only the weights go on settling.
MOST_REFITS = 6


class CrossFitted(Estimating):
    """A regression whose residuals are held out. At first it trusts the rows marked `trusted`."""

    def __init__(self, problem: Any, trusted: Array, params: Array) -> None:
        self.problem, self.nobs, self.dimension = problem, problem.nobs, problem.dimension
        self.endog, self.size = problem.endog, problem.size
        # Dealing by response balances the folds, whatever the order of the rows.
        self.folds = np.argsort(np.argsort(problem.endog, kind="stable")) % FOLDS
        self.first = self._held_out(trusted, params, 0)

    def loss(self, params: Array) -> Array:
        return self.problem.loss(params)

    def solve(self, weights: Array, start: Any = None) -> Array:
        return self.problem.solve(weights, start)

    def residuals(self, params: Array) -> tuple[Array, Array]:
        return self.first.residuals, self.first.predictor

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        last = last or self.first
        kept, refits = last.work
        if refits < MOST_REFITS and not np.array_equal(weights >= 0.5, kept):
            last = self._held_out(weights >= 0.5, params, refits + 1)
        return last._replace(weights=weights)

    def equations(self, state: Linearisation) -> Equations:
        return self.problem.equations(state)

    def _held_out(self, kept: Array, params: Array, refits: int) -> Linearisation:
        problem, eta = self.problem, np.empty(self.nobs)
        for fold in np.unique(self.folds):
            held = self.folds == fold
            params = problem.solve(1.0 * (kept & ~held), params)
            eta[held] = problem.predictor(params)[held]
        values = problem.family.residuals(problem.endog, eta, problem.size)
        least, zeros = problem.rounding_scale(params), np.zeros(self.nobs)
        return Linearisation(params, 1.0 * kept, values, eta, zeros, 0, least, 0, 1, (kept, refits))


def calibrate(problem: Any, bulk: Bulk, assume: Assumptions, control: Control) -> Fit:
    """Calibrate on held-out residuals, and report the ordinary fit to the rows that are kept."""
    losses = problem.loss(bulk.run.params)
    trusted = ~bulk.high_leverage(problem) & (losses <= quantile(losses, 1 - bulk.eps))
    model = CrossFitted(problem, trusted, bulk.run.params)
    held_out = replace(bulk, robust_distance=lambda _: bulk.robust_distance(problem))
    return _refitted(problem, residuals.calibrate(model, held_out, assume, control))


def extend(problem: Any, pilot: Fit, control: Control) -> Fit:
    """Carry the fit over from rows that were spelt out as copies."""
    assert pilot.bulk is not None
    high_leverage = pilot.bulk.high_leverage(problem)
    weights = pilot.calibration.judge(problem, pilot.params, high_leverage, 0.0, pilot.bulk.eps)[1]
    return _refitted(problem, replace(pilot, weights=weights, high_leverage=high_leverage))


def _refitted(problem: Any, fit: Fit) -> Fit:
    return replace(fit, params=problem.solve(1.0 * fit.kept, fit.params), state=None)
