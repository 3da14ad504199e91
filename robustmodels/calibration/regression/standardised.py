"""A regression as the calibration sees it: normal scores out, and an unbiased step back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robustmodels.arrays import (
    Array,
    PerRow,
    blockwise,
    by_block,
    counted,
    total,
    weighted_sum,
)
from robustmodels.backends.newton import NewtonStep, backtrack
from robustmodels.calibration.mixture import (
    UNDAMPED_PASSES,
    Mixture,
)
from robustmodels.calibration.regression.dispersion import dispersion_step
from robustmodels.calibration.regression.expectations import Expectations, Table
from robustmodels.calibration.regression.studentise import Studentiser
from robustmodels.families import Family
from robustmodels.weighting.rule import HUGE_LOSS

if TYPE_CHECKING:
    from robustmodels.models.regression import Regression

# Fewer degrees of freedom would leave none once a row is left out.
LEAST_DF = 1.5
# The Hessian is refactored when one row would move it by the first share in some direction, or
# all the rows by the second. At large n one factor serves every pass.
STALE_SHARE, STALE_CURVATURE = 0.003, 0.4
# A dispersion that has no interval need not settle more finely than this many rows would place it.
DISPERSION_ROWS = 10_000
# A step that moves no mean by more than this many of its variances cannot overshoot.
SAFE_MOVE = 0.1


@dataclass(frozen=True)
class State:
    """The parameters, with everything that the next residuals need.

    Attributes
    ----------
    mass : ndarray
        The weights that `params` were fitted under, times the rows' multiplicities.
    deviance : ndarray
        Each row's deviance, not divided by the scale.
    model, spans : NewtonStep, ndarray
        The factored Hessian H, and xᵀH⁻¹x for each row.
    bias : ndarray or float
        What is taken from each score to make the equations unbiased.
    move : float
        The length of the step that led here, in standard errors.
    """

    params: Array
    family: Family
    eta: Array
    weights: Array
    mass: Array
    df: float
    deviance: Array
    model: NewtonStep
    spans: Array
    bias: PerRow
    move: float


class Standardised:
    """A regression whose per-row value is a normal score, and whose solve is free of bias.

    It solves Σ w·(s - E[w·s] / E[w])·x = 0, where s is the score residual and E is taken under
    the fitted model, along with the like equation for the dispersion.
    """

    def __init__(self, problem: Regression, mixture: Mixture, least: float, ruler: float) -> None:
        self.problem, self.mixture, self.counts = problem, mixture, problem.counts
        # The scale never falls under `least`, and rows are never judged by less than `ruler`.
        self.least, self.ruler = least, max(least, ruler)
        self.expect = Expectations(problem.family, problem.size, total(problem.nobs, self.counts))

    def change(self, old: State, new: State) -> float:
        return new.move

    def loss(self, state: State) -> Array:
        spent = float(state.mass @ state.deviance) + 1e-300
        judge = Studentiser(state.family, state.df, state.model.slack, self.ruler, spent)
        rows = state.eta, state.weights, state.deviance, state.spans
        return blockwise(judge.normal_scores, self.problem.endog, self.problem.size, *rows)

    def solve(self, weights: Array, start: State) -> State:
        return self.advance(weights, start.params, start.family, start.eta, start)

    def advance(
        self, weights: Array, params: Array, family: Family, eta: Array, last: State | None
    ) -> State:
        """Take one Newton step in the coefficients, then one in the dispersion."""
        problem, mass = self.problem, counted(weights, self.counts)
        table = self.expect(family, self.mixture.curve, eta, weights)
        rows = problem.endog, problem.size, eta, mass, self.expect.size_index
        scores, curvature, expected, bias = blockwise(partial(_equations, family, table), *rows)

        # A penalty or a curve can move the model in ways that the curvature does not show.
        if last is None or not problem.is_free or _is_stale(last, curvature, mass):
            model = problem.linearise(curvature, params, mass.sum())
            spans = model.design.rough_norms(model.root)
        else:
            model, spans = last.model, last.spans
        params, moved = self._descend(family, params, eta, model.step(scores, params), mass, bias)

        df = max(mass.sum() - problem.used_df(model, spans), LEAST_DF * model.slack)
        deviance = self._deviance(family, moved)
        refit, stretch = dispersion_step(
            family, problem, moved, deviance, mass, expected, df, self.least
        )
        # A fan at the edge of significance can come and go for ever, so its steps die away.
        pace = 0.5 ** max(self.mixture.passes / UNDAMPED_PASSES - 2, 0)
        refit = refit.reshaped(moved, deviance, weights, self.counts, pace)
        if refit.declared() is not refit or family.declared() is not family:
            deviance = self._deviance(refit, moved)
        # Each coefficient moves, on average, by this many of its standard errors.
        travel = abs(by_block(lambda s, a, b: weighted_sum(s, b - a), scores, eta, moved).sum())
        travel /= max(model.root.shape[1], 1) * refit.scale
        if not refit.reports_dispersion:
            stretch *= min(DISPERSION_ROWS / df, 1)
        exact = refit.has_scale and refit.scale <= self.least
        move = 0.0 if exact else float(np.sqrt(travel + stretch))
        return State(params, refit, moved, weights, mass, df, deviance, model, spans, bias, move)

    def _deviance(self, family: Family, eta: Array) -> Array:
        def deviance(endog: Array, eta: Array, size: PerRow) -> Array:
            return np.fmin(family.deviance(endog, family.mean(eta), size), HUGE_LOSS * family.scale)

        return blockwise(deviance, self.problem.endog, eta, self.problem.size)

    def _descend(
        self, family: Family, params: Array, eta: Array, step: Array, mass: Array, bias: PerRow
    ) -> tuple[Array, Array]:
        """Shorten a step until it lowers a function whose gradient here is the equations."""
        problem, family = self.problem, family.declared()

        def reach(eta: Array, moved: Array, size: PerRow, mass: Array) -> float:
            mean = family.mean(eta)
            moves = (family.mean(moved) - mean) ** 2 / family.variance(mean, size)
            return np.max(moves * (mass > 0))

        def merit(trial: Array, moved: Array) -> float:
            tilted = self._deviance(family, moved) + 2 * bias * (moved - eta)
            return weighted_sum(mass, tilted) + mass.sum() * problem.penalty(trial)

        def attempt(length: float) -> tuple[float, tuple[Array, Array]]:
            trial = params + length * step
            moved = full if length == 1 else problem.predictor(trial)
            return merit(trial, moved), (trial, moved)

        full = problem.predictor(params + step)
        if problem.is_linear or (
            problem.is_free
            and by_block(reach, eta, full, problem.size, mass).max() < SAFE_MOVE * family.scale
        ):
            return params + step, full
        return backtrack(attempt, merit(params, eta)) or (params, eta)


def _equations(
    family: Family,
    table: Table,
    endog: Array,
    size: PerRow,
    eta: Array,
    mass: Array,
    size_index: PerRow,
) -> tuple[Array, Array, PerRow, PerRow]:
    """Return the weighted unbiased scores, their curvature, E[w·d] / E[w], and their bias."""
    mean = family.mean(eta)
    scores, curvature = family.declared().score_and_curvature(endog, eta, size)
    shift, expected = table.read(family, mean, size_index)
    # A Pearson residual is the score over its standard deviation, up to the slope's sign.
    spread = np.sqrt(family.scale * family.inflation(mean, size) * curvature)
    bias = family.link.direction * shift * spread
    return mass * (scores - bias), mass * curvature, expected, bias


def _is_stale(last: State, curvature: Array, mass: Array) -> bool:
    def drifts(new: Array, old: Array, spans: Array, mass: Array, before: Array) -> list[float]:
        drift = np.abs(new - old) * spans
        # Only the drift that reweighting does not explain shows that the predictors have moved.
        return [drift.max(), drift @ (mass == before)]

    largest, summed = by_block(
        drifts, curvature, last.model.curvature, last.spans, mass, last.mass
    ).T
    return not (largest.max() < STALE_SHARE and summed.sum() < STALE_CURVATURE)
