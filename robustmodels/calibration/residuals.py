"""Calibrate a regression through its leave-one-out deviance residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from robustmodels.arrays import Array, PerRow, blocks, counted, pick, total, weighted_sum
from robustmodels.backends.newton import NewtonStep, backtrack
from robustmodels.calibration import start
from robustmodels.calibration.dispersion import dispersion_step
from robustmodels.calibration.expectations import Expectations
from robustmodels.calibration.mixture import (
    SEED_RESIDUAL,
    Mixture,
    shares,
    student_to_normal,
)
from robustmodels.driver import Control, alternate
from robustmodels.families import Family
from robustmodels.fit import Bulk, Fit
from robustmodels.inference.regression_fit import RegressionFit
from robustmodels.inference.sandwich import sandwich
from robustmodels.weighting.rule import HUGE_LOSS

if TYPE_CHECKING:
    from robustmodels.problems.regression import Regression

# Calibration starts from the near rows within three standard deviations of the search's fit.
START_DEVIANCE = 9.0
# Fewer degrees of freedom would leave none once a row is left out.
LEAST_DF = 1.5
# A row this close to leverage one has a parameter to itself, so nothing can contradict it.
SOLE_SUPPORT = 1e-7
# A rejected row that the rest predict a thousand times worse than the noise cannot be cleared.
UNVERIFIABLE_LEVERAGE = 1e6
# The Hessian is refactored when one row would move it by this share in some direction, or when
# a row's curvature has moved by the second share. At large n one factor serves every pass.
STALE_SHARE, STALE_CURVATURE = 0.003, 0.4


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
        scores, spent = np.empty(self.problem.nobs), max(state.mass @ state.deviance, 1e-300)
        for rows in blocks(len(scores), 4):
            scores[rows] = self._normal_scores(state, rows, spent)
        return scores

    def solve(self, weights: Array, start: State) -> State:
        return self.advance(weights, start.params, start.family, start.eta, start)

    def advance(
        self, weights: Array, params: Array, family: Family, eta: Array, last: State | None
    ) -> State:
        """Take one Newton step in the coefficients, then one in the dispersion."""
        problem, mass = self.problem, counted(weights, self.counts)
        endog, size, mean = problem.endog, problem.size, family.mean(eta)
        scores, curvature = family.declared().score_and_curvature(endog, eta, size)
        expected = self.expect(family, self.mixture.curve, mean, weights)
        # A Pearson residual is the score over its standard deviation, up to the slope's sign.
        inflation = family.inflation(mean, size)
        bias = (
            expected.shift * family.link.direction * np.sqrt(family.scale * inflation * curvature)
        )
        curvature = mass * curvature
        # A penalty or a curve can move the model in ways that the curvature does not show.
        if last is None or not problem.is_free or _is_stale(last, curvature, mass):
            model = problem.linearise(curvature, params, mass.sum())
            spans = model.design.squared_norms(model.root)
        else:
            model, spans = last.model, last.spans
        step = model.step(mass * (scores - bias), params)

        if problem.is_linear:
            params = params + step
            moved = problem.predictor(params)
        else:
            params, moved = self._descend(family.declared(), params, eta, step, mass, bias)

        df = max(mass.sum() - problem.used_df(model, spans), LEAST_DF * model.slack)
        mean = family.mean(moved)
        deviance = np.minimum(family.deviance(endog, mean, size), HUGE_LOSS * family.scale)
        refit, stretch = dispersion_step(
            family, endog, mean, size, deviance, mass, expected.statistic, df, self.least
        )
        scaled, refit = refit, refit.reshaped(mean, deviance, weights, self.counts)
        if refit is not scaled or (not family.has_scale and refit != family):
            deviance = np.minimum(refit.deviance(endog, mean, size), HUGE_LOSS * refit.scale)
        # Each coefficient moves, on average, by this many of its standard errors.
        travel = weighted_sum(curvature / inflation, (moved - eta) ** 2)
        travel /= max(model.root.shape[1], 1) * refit.scale
        move = 0.0 if refit.scale <= self.least else float(np.sqrt(travel + stretch))
        return State(params, refit, moved, weights, mass, df, deviance, model, spans, bias, move)

    def _descend(
        self, family: Family, params: Array, eta: Array, step: Array, mass: Array, bias: PerRow
    ) -> tuple[Array, Array]:
        """Shorten a step until it lowers a function whose gradient here is the equations."""
        problem = self.problem

        def merit(trial: Array, moved: Array) -> float:
            deviance = family.deviance(problem.endog, family.mean(moved), problem.size)
            tilted = deviance + 2 * bias * (moved - eta)
            return weighted_sum(mass, tilted) + mass.sum() * problem.penalty(trial)

        def attempt(length: float) -> tuple[float, tuple[Array, Array]]:
            trial = params + length * step
            moved = problem.predictor(trial)
            return merit(trial, moved), (trial, moved)

        return backtrack(attempt, merit(params, eta)) or (params, eta)

    def _normal_scores(self, state: State, rows: slice, spent: float) -> Array:
        """Studentise each deviance residual as if its row had been left out of the fit."""
        family, weights, eta = state.family, state.weights[rows], state.eta[rows]
        endog, size, deviance = (
            self.problem.endog[rows],
            pick(self.problem.size, rows),
            state.deviance[rows],
        )
        mean, slope = family.fitted(eta)
        leverage = state.spans[rows] * (slope**2 / family.declared().variance(mean, size))
        own = weights * leverage
        free = np.maximum(1 - own, SOLE_SUPPORT)
        if not family.is_linear:
            leverage = own + (leverage - own) * _flattening(
                family, endog, eta, size, deviance, state.spans[rows], leverage
            )
        share = state.model.slack * weights
        df = state.df - share
        # The variance without the row, which is never under the least that the family allows.
        variance = (1 - share * deviance / (free * spent)) * (state.df / df) * family.scale
        variance = np.maximum(variance, self.ruler / family.inflation(mean, size))
        scores = student_to_normal(
            deviance / (free * (free + leverage) * variance), df / state.model.slack
        )
        scores[free == SOLE_SUPPORT] = 0
        scores[~(leverage < UNVERIFIABLE_LEVERAGE) | np.isnan(scores)] = np.inf
        return np.copysign(scores, endog - mean)


def calibrate(problem: Regression, bulk: Bulk, control: Control, pilot: Any) -> Fit:
    """Run the driver on the standardised problem, and attach the sandwich."""
    far = bulk.far(problem)
    mixture = Mixture(bulk.eps, far, problem.counts, pilot and pilot.curve)
    params = (pilot or bulk.run).params[: problem.design.ncols]
    eta = problem.predictor(params)
    family = pilot.family if pilot else start.initial_family(problem, eta, ~far)

    tied = start.tied_rows(problem)
    least = problem.rounding_scale(params) if family.has_scale else 1.0
    ruler = 0.0 if tied is None else start.untied_scale(problem, eta, tied)
    wrapper = Standardised(problem, mixture, least, ruler)
    if family.has_scale:
        family = family.with_dispersion((max(family.scale, wrapper.ruler),))

    def first_weights(eta: Array) -> Array:
        mean = family.mean(eta)
        deviance = family.deviance(problem.endog, mean, problem.size) / family.scale
        if pilot:
            return mixture.evaluate(np.copysign(np.sqrt(deviance), problem.endog - mean))
        return 1.0 * (deviance < START_DEVIANCE)

    weights = first_weights(eta)
    if not pilot:
        weights[far] = 0
        adopted = start.adopt_orphans(problem, params, weights > 0)
        if adopted is not params:
            params, eta, before = adopted, problem.predictor(adopted), eta
            moved = np.abs(eta - before) > 1e-9 * np.abs(eta - before).max()
            weights[moved] = first_weights(eta)[moved]

    state = wrapper.advance(weights, params, family, eta, None)
    state, _, status, history = alternate(wrapper, mixture, state, control, "calibration")
    return RegressionFit(
        params=np.append(state.params, state.family.dispersion * family.reports_dispersion),
        weights=state.weights,
        status=status,
        history=history,
        calibrated=True,
        far=far,
        family=state.family,
        df_resid=state.df,
        curve=mixture.curve,
        normal_scores=mixture.scores,
        tied=tied,
        is_exact=family.has_scale and state.family.scale <= least,
        **shares(state.weights, problem.counts),
        **sandwich(problem, state, mixture),
    )


def doubtful_share(problem: Regression, bulk: Bulk) -> float:
    """Return the share of rows that stand out from the search's fit."""
    eta, far = problem.predictor(bulk.run.params), bulk.far(problem)
    family = start.initial_family(problem, eta, ~far)
    deviance = family.deviance(problem.endog, family.mean(eta), problem.size)
    return float(np.mean(deviance > SEED_RESIDUAL**2 * family.scale))


def _is_stale(last: State, curvature: Array, mass: Array) -> bool:
    factored = last.model.curvature
    drift = np.abs(curvature - factored)
    if not (drift * last.spans).max() < STALE_SHARE:
        return True
    # Only the drift that reweighting does not explain shows that the predictors have moved.
    steady = (mass == last.mass) & (factored * last.spans > 0)
    return drift[steady] @ last.spans[steady] > STALE_CURVATURE


def _flattening(
    family: Family,
    endog: Array,
    eta: Array,
    size: PerRow,
    deviance: Array,
    spans: Array,
    leverage: Array,
) -> PerRow:
    """Compare the deviance's average curvature, from fit to response, with that at the fit.

    A remote row may be predicted to be vast. The curvature there would excuse any response.
    """
    remote = np.flatnonzero(leverage > 0.01)
    if not len(remote):
        return 1.0
    gap = family.observed_predictor(endog, size)[remote] - eta[remote]
    ratio = np.ones(len(eta))
    ratio[remote] = np.fmin(deviance[remote] / gap**2 * spans[remote] / leverage[remote], 1)
    return ratio
