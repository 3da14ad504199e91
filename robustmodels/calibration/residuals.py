"""Calibrate a model by its residuals: a row's weight is the probability that it is no error."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise, quantile
from robustmodels.calibration import covariates
from robustmodels.calibration.alternation import (
    DOUBTFUL_SIZE,
    START_SIZE,
    Assumptions,
    finished,
    first_control,
    has_normal_core,
    resumed,
)
from robustmodels.calibration.standardised import Learned, Posterior, Standardised, State
from robustmodels.calibration.studentise import Noise
from robustmodels.calibration.ties import Ties, find_ties
from robustmodels.calibration.variance import LEAST_SUPPORT, VarianceFunction, covariate_terms
from robustmodels.core.driver import Control, Run, alternate, one_step
from robustmodels.core.fit import Bulk, Fit
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.core.problem import Estimating

# So many outliers as a wide budget allows inflate even a median, which is then taken again. With
# few rows a coefficient it is not: their residuals are too small already.
WIDE_BUDGET, RETRIMS, ROWS_TO_RETRIM = 0.3, 3, 15


class ResidualModel(NamedTuple):
    """All that the calibration learned. It weighs any row, fitted or new.

    Attributes
    ----------
    ties : Ties
        Its fences are those beyond which the responses were found to be wrong.
    suspects, wrong : list of Suspects
        The values that stand apart in their columns, and the groups of those that are wrong.
    normal : bool
        Whether the tails were taken to be normal.
    """

    ties: Ties
    suspects: list[covariates.Suspects]
    wrong: list[covariates.Suspects]
    variance: VarianceFunction
    noise: Noise
    normal: bool
    learned: Learned

    def scales(self, problem: Estimating, predictor: Array) -> PerRow:
        """Return each row's scale, relative to the median."""
        predictor = problem.variance_predictor(predictor)
        return blockwise(self.variance.scales, problem.covariates, predictor, problem.size)

    def judge(
        self, problem: Estimating, params: Array, high_leverage: Array, leverage: PerRow, eps: float
    ) -> tuple[Posterior, Array]:
        """Return the rule for rows that had no part in the fit, and their weights."""
        residuals, predictor = problem.residuals(params)
        scales = self.scales(problem, predictor)
        rule = self.rule(problem.given(params, predictor), params, scales, high_leverage, eps)
        return rule, rule.weights(self.scores(residuals, scales, leverage), self.learned)

    def scores(self, residuals: Array, scales: PerRow, leverage: PerRow) -> Array:
        """Return the normal scores of rows that had no part in the fit."""
        return blockwise(self.noise.normal_scores, residuals, scales, leverage, 0.0)

    def rule(
        self, problem: Estimating, params: Array, scales: PerRow, high_leverage: Array, eps: float
    ) -> Posterior:
        """Return the rule for these rows, with their covariates judged under `params`."""
        response, variances = _response(problem), self.noise.variance * scales**2
        prior = covariates.cell_weights(problem, self.wrong, params, variances)
        prior = prior * _inside(self.ties, response)
        return Posterior(eps, self.normal, self.ties, response, prior, high_leverage)


def calibrate(problem: Estimating, bulk: Bulk, assume: Assumptions, control: Control) -> Fit:
    """Learn from a problem that has no frequency weights, starting from the search's bulk."""
    response = _response(problem)
    ties = Ties() if problem.endog is None else find_ties(response)
    # A group that the search fits, such as the lower plateau of a curve, is no missing code.
    sizes = np.abs(problem.residuals(bulk.run.params)[0])
    remote = problem.remote_effects(bulk.run.params)
    ties = _with_codes(ties, response, sizes / _unit(sizes, 0), remote)
    suspects = covariates.find_suspects(problem, bulk.eps) if problem.checks_covariates else []
    prior = covariates.cell_weights(problem, suspects)
    high_leverage, tied = bulk.high_leverage(problem) | (prior < 0.5), response == ties.common
    ordinary = np.flatnonzero(~(high_leverage | tied | remote))
    terms = None
    if len(ordinary) >= 2 * LEAST_SUPPORT:
        terms = covariate_terms(problem.covariates[ordinary])
    model = Standardised(problem, tied, ordinary, terms, strict=True)

    def run_under(rule: Posterior, run: Run) -> Run:
        start = resumed(run)._replace(params=run.params._replace(passes=0))
        return alternate(model, rule, start, control, "calibration")

    rule = Posterior(bulk.eps, True, ties, response, prior * _inside(ties, response), high_leverage)
    start = _start(model, rule, bulk.run.params)
    run = alternate(model, rule, start, first_control(control), "calibration")
    ties = _with_codes(ties, response, scores := run.params.scores(), remote)
    inside, tests_core = _inside(ties, response), assume.tests_core and problem.tests_core
    normal = assume.tails == "family" or tests_core and _has_normal_core(rule, run, scores)
    model = replace(model, strict=normal)
    rule = replace(rule, normal=normal, ties=ties, prior=prior * inside)
    run = run_under(rule, run)

    wrong = suspects
    if suspects:
        fit, scale = run.params.fit, max(_mean_square(run.params.fit), 1.0 * problem.has_weak_rows)
        held = problem.given(fit.params, fit.predictor)
        wrong = covariates.confirm(held, suspects, fit.weights, fit.params, scale)
        wrong = [group for group in wrong if not (problem.has_weak_rows and group.is_tail)]
        params, scale = run.params.fit.params, run.params.noise.variance * run.params.scales**2
        held = problem.given(params, run.params.fit.predictor)
        prior = inside * covariates.cell_weights(held, wrong, params, scale)
        cleared, rule = prior - rule.prior, replace(rule, prior=prior)
        # No step from this fit would bring back a row that it cannot predict.
        if np.any((cleared > 0.5) & ~(fit.leverage < 1)):
            run = run._replace(params=_start(model, rule, params))
        if np.any(cleared):
            run = run_under(rule, run)

    state, learned = run.params, run.weighting.state.learned
    found = ResidualModel(ties, suspects, wrong, state.variance, state.noise, normal, learned)
    return _fit(problem, run, found, high_leverage | (prior < 0.5) & inside)


def extend(problem: Estimating, pilot: Fit, control: Control) -> Fit:
    """Carry the fit to a sample over to all the rows. Only the tails are learned anew."""
    assert pilot.bulk is not None
    found, high_leverage = pilot.calibration, pilot.bulk.high_leverage(problem)
    for group in found.wrong:
        high_leverage |= group.weights(problem.covariates) < 0.5
    rule, weights = found.judge(problem, pilot.params, high_leverage, 0.0, pilot.bulk.eps)
    model = Standardised(problem, rule.response == found.ties.common, np.empty(0, int), None)
    state = model.standardise(problem.refit(weights, pilot.params, None), found.variance, 0)
    begun = [one_step(model, weights, state, model.change(state, state), "calibration")]
    del state, weights  # They hold several numbers per row.
    run = alternate(model, rule, begun.pop(), control, "calibration")
    found = found._replace(noise=run.params.noise, learned=run.weighting.state.learned)
    return _fit(problem, run, found, high_leverage)


def doubtful_share(problem: Estimating, bulk: Bulk) -> float:
    """Bound, cheaply and generously, the share of rows that a calibration might reject."""
    sizes = np.abs(problem.residuals(bulk.run.params)[0])
    unit = quantile(sizes[~bulk.high_leverage(problem)], 0.5) / MAD_OF_NORMAL
    return float(np.mean(sizes > DOUBTFUL_SIZE * unit))


def _start(model: Standardised, rule: Posterior, params: Array) -> State:
    """Refit to the low-leverage rows that the search fits, by a scale that rests on medians."""
    problem, (residuals, predictor) = model.problem, model.problem.residuals(params)
    predictor = problem.variance_predictor(predictor)
    variance = model.variance_of(residuals[model.ordinary], predictor)
    scales = variance.scales(problem.covariates, predictor, problem.size)
    sizes = np.abs(residuals / scales)
    retrims = rule.eps >= WIDE_BUDGET and problem.nobs >= ROWS_TO_RETRIM * problem.dimension
    pool = sizes[model.ordinary] if len(model.ordinary) else sizes
    unit = _unit(pool, RETRIMS * retrims)
    honest = rule.ties.honest(rule.response)

    def fits(trial: Array) -> Array:
        return honest | (np.abs(problem.residuals(trial)[0] / scales) <= START_SIZE * unit)

    params, kept = problem.mend_start(params, fits, rule.high_leverage | (rule.prior == 0))
    return model.standardise(problem.refit(rule.prior * kept * 1.0, params, None), variance, 0)


def _unit(sizes: Array, retrims: int) -> float:
    """Estimate a standard deviation by the median size, and again without the doubtful sizes."""
    unit = quantile(sizes, 0.5) / MAD_OF_NORMAL
    for _ in range(retrims):
        inner = sizes[sizes <= DOUBTFUL_SIZE * unit]
        unit = quantile(inner, 0.5) / MAD_OF_NORMAL if 2 * len(inner) > len(sizes) else unit
    return unit


def _has_normal_core(rule: Posterior, run: Run, scores: Array) -> bool:
    state, tails = run.params, run.weighting.state.learned.tails
    if not np.isnan(rule.ties.common) or len(rule.ties.bounds) == 2:
        return False
    return has_normal_core(rule.histogram(scores, rule.prior), tails, rule.eps, state.fit.used)


def _with_codes(ties: Ties, response: Array, scores: Array, remote: Array | bool) -> Ties:
    """Keep a fence only if the model fails to explain most of the responses beyond it."""

    def are_codes(rows: Array) -> bool:
        # A unit's own effect explains any code that fills the unit.
        is_absorbed = np.any(remote & rows) and np.ptp(response[rows]) == 0
        return bool(is_absorbed or np.mean(np.abs(scores[rows]) > START_SIZE) > 0.6)

    low, high = (
        fence if rows.any() and are_codes(rows) else end
        for fence, rows, end in zip(ties.fences, ties.beyond(response), Ties().fences, strict=True)
    )
    return ties._replace(fences=(low, high))


def _inside(ties: Ties, response: Array) -> Any:
    return True if ties.fences == Ties().fences else ~np.logical_or(*ties.beyond(response))


def _response(problem: Estimating) -> Array:
    if problem.tied_response is not None:
        return problem.tied_response
    return np.zeros(problem.nobs) if problem.endog is None else problem.endog


def _mean_square(fit: Any) -> float:
    return max(np.average(fit.residuals**2, weights=fit.weights), fit.least)


def _fit(problem: Estimating, run: Run, found: ResidualModel, high_leverage: Array) -> Fit:
    fields = {"high_leverage": high_leverage, "calibration": found, "state": run.params}
    return Fit(**finished(run, run.params.fit.params, problem.counts, **fields))
