"""Calibrate a regression that has columns enough to fit its own outliers.

Its residuals then say nothing, and a row of small weight is fitted as closely as any other. So
each row is judged by a fit that has not seen it, and is either kept whole or left out.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robustmodels.arrays import Array, counted, quantile
from robustmodels.calibration.mixture import Mixture, shares
from robustmodels.core.driver import Control, alternate
from robustmodels.core.fit import Bulk, Fit
from robustmodels.families.family import MEDIAN_DEVIANCE
from robustmodels.inference.sandwich import classical_fit

if TYPE_CHECKING:
    from robustmodels.models.regression import Regression

# Each fit then sees nine tenths of the rows, and predicts nearly as well as the final one.
FOLDS = 10
# Rows on the border can swap for ever. After this many refits only the weights go on settling.
MOST_REFITS = 6


class Judged(NamedTuple):
    """The rows that were fitted, and every row's held-out deviance residual and normal score."""

    kept: Array
    residuals: Array
    scores: Array


class CrossFitted:
    """A regression whose per-row value is a held-out residual over the clean rows' spread."""

    def __init__(self, problem: Regression, params: Array) -> None:
        self.problem, self.params, self.counts, self.refits = problem, params, problem.counts, 0
        # Dealing by response balances the folds, whatever the order of the rows.
        self.folds = np.argsort(np.argsort(problem.endog, kind="stable")) % FOLDS
        self.least = problem.rounding_scale(params) if problem.family.has_scale else 1.0

    def loss(self, state: Judged) -> Array:
        return state.scores

    def change(self, old: Judged, new: Judged) -> float:
        return float(np.mean(old.kept != new.kept))

    def begin(self, kept: Array) -> Judged:
        """Judge the rows by a median, since none is yet known to be clean."""
        residuals = self._residuals(kept)
        scale = quantile(residuals**2, 0.5, self.counts) / MEDIAN_DEVIANCE
        return Judged(kept, residuals, residuals / np.sqrt(max(scale, self.least)))

    def solve(self, weights: Array, start: Judged) -> Judged:
        kept, residuals = start.kept, start.residuals
        if self.refits < MOST_REFITS and not np.array_equal(weights >= 0.5, kept):
            kept = weights >= 0.5
            residuals = self._residuals(kept)
        mass = counted(weights, self.counts)
        scale = np.average(residuals[mass > 0] ** 2, weights=mass[mass > 0])
        return Judged(kept, residuals, residuals / np.sqrt(max(scale, self.least)))

    def _residuals(self, kept: Array) -> Array:
        problem, eta = self.problem, np.empty(len(kept))
        self.refits += 1
        for fold in np.unique(self.folds):
            held = self.folds == fold
            self.params = problem.solve(1.0 * (kept & ~held), self.params)
            eta[held] = problem.predictor(self.params)[held]
        deviance = problem.family.loss(problem.endog, eta, problem.size)
        return np.copysign(np.sqrt(deviance.clip(0)), problem.endog - problem.family.mean(eta))


def calibrate(problem: Regression, bulk: Bulk, control: Control) -> Fit:
    """Run the driver on held-out residuals, and report the ordinary fit to the rows it keeps."""
    far, losses = bulk.far(problem), problem.loss(bulk.run.params)
    wrapper = CrossFitted(problem, bulk.run.params)
    start = wrapper.begin(~far & (losses <= quantile(losses, 1 - bulk.eps, problem.counts)))
    mixture = Mixture(bulk.eps, far, problem.counts)
    state, weighting, status, history = alternate(wrapper, mixture, start, control, "calibration")

    weights, kept = weighting.weights, copy(problem)
    kept.counts = counted(1.0 * (weights >= 0.5), problem.counts)
    fit = classical_fit(kept, problem.solve(1.0 * (weights >= 0.5), wrapper.params), problem.family)
    return replace(
        fit,
        weights=weights,
        status=status,
        history=history,
        far=far,
        curve=mixture.curve,
        **shares(weights, problem.counts),
    )
