"""A regression's side of the calibration: one scoring step, and its estimating equations."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise, by_block, counted, weighted_sum
from robustmodels.backends.newton import NewtonStep, backtrack
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.families import Family

# The Hessian is factored anew once changes in the rows' curvatures, beyond this share of each, may
# have moved it by this share in some direction. At large n one factor serves every pass.
STALE_DRIFT = 0.05
# Most deviances are differences of terms of the mean's size, so a residual has half the digits.
DEVIANCE_ROUNDING = 3e-8
# Under this leverage, the uncertainty of a prediction is small enough to treat as linear.
SMALL_LEVERAGE = 0.01


class Factor(NamedTuple):
    """The factored Hessian H, and xᵀH⁻¹x for each row."""

    model: NewtonStep
    norms: Array


class Point(NamedTuple):
    """Parameters, with the rows' predictors and, where they are known, their residuals."""

    params: Array
    eta: Array
    residuals: Any


def refit(problem: Any, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
    """Take one scoring step on the weighted deviance."""
    family, mass = problem.family_at(params), counted(weights, problem.counts)
    eta = last.predictor if last else problem.predictor(params)
    scores, curvature = blockwise(
        partial(_weighted, family), problem.endog, eta, problem.size, mass
    )
    # A penalty or a curve can move the model in ways that the curvature does not show.
    if last and problem.is_free and not _is_stale(last.work, curvature):
        factor = last.work
    else:
        model = problem.newton(curvature, params, mass.sum())
        factor = Factor(model, model.design.squared_norms(model.root))
    step = factor.model.step(scores, params)
    del scores, curvature
    start = Point(params, eta, last and last.residuals)
    refitted, moved, residuals = _descend(problem, start, step, mass)
    travel = by_block(_squared_move, factor.model.curvature, eta, moved).sum()
    cancellation = 0.0 if family.is_normal else DEVIANCE_ROUNDING
    return Linearisation(
        refitted,
        weights,
        residuals,
        moved,
        leverage(problem, family, moved, residuals, weights, factor.norms),
        used=problem.used_df(factor.model, factor.norms),
        least=last.least if last else problem.rounding_scale(refitted, cancellation),
        travel=travel / max(factor.model.root.shape[1], 1),
        slack=factor.model.slack,
        work=factor,
    )


def equations(problem: Any, state: Linearisation) -> Equations:
    """Return the scores and curvatures at a refit."""
    family, (model, norms) = problem.family_at(state.params), state.work

    def terms(endog: Array, eta: Array, size: PerRow) -> tuple[Array, PerRow, Array]:
        mean = family.mean(eta)
        squares = (endog - mean) ** 2 / family.variance(mean, size)
        return *family.score_and_curvature(endog, eta, size), squares

    scores, curvature, squares = blockwise(terms, problem.endog, state.predictor, problem.size)
    return Equations(
        model.design, scores, model.root, curvature, model.curvature, curvature * norms, squares
    )


def _weighted(
    family: Family, endog: Array, eta: Array, size: PerRow, mass: Array
) -> tuple[Array, Array]:
    scores, curvature = family.score_and_curvature(endog, eta, size)
    return mass * scores, mass * curvature


def _is_stale(factor: Factor, curvature: Array) -> bool:
    def drift(new: Array, old: Array, norms: Array) -> float:
        return (np.abs(new - old) - STALE_DRIFT * old).clip(0).dot(norms)

    return not by_block(drift, curvature, factor.model.curvature, factor.norms).sum() < STALE_DRIFT


def _descend(problem: Any, start: Point, step: Array, mass: Array) -> Point:
    """Shorten a step until it lowers the weighted deviance."""
    family = problem.family_at(start.params)
    # Parameters of the family's own follow the coefficients, and stay as they are.
    step = np.append(step, np.zeros(len(start.params) - len(step)))

    def at(params: Array, eta: Array) -> Point:
        return Point(params, eta, blockwise(family.residuals, problem.endog, eta, problem.size))

    def merit(point: Point) -> float:
        deviance = by_block(partial(_deviance, family), point.eta, point.residuals, mass).sum()
        return deviance + mass.sum() * problem.penalty(point.params)

    def attempt(length: float) -> tuple[float, Point]:
        point = at(params := start.params + length * step, problem.predictor(params))
        return 0.0 if problem.is_linear else merit(point), point

    if problem.is_linear:
        return attempt(1.0)[1]
    current = merit(at(*start[:2]) if start.residuals is None else start)
    return backtrack(attempt, current) or at(*start[:2])


def _squared_move(curvature: Array, old: Array, new: Array) -> float:
    return weighted_sum(curvature, (new - old) ** 2)


def _deviance(family: Family, eta: Array, residuals: Array, mass: Array) -> float:
    invalid = family.invalid(eta)
    return np.inf if invalid is not None and mass[invalid].any() else mass.dot(residuals**2)


def leverage(
    problem: Any, family: Family, eta: Array, residuals: Array, weights: Array, norms: Array
) -> Array:
    """Return each row's leverage, given its xᵀH⁻¹x and its weight in the fit."""
    if family.is_linear:
        return norms * problem.size if np.ndim(problem.size) else norms

    def curved(endog: Array, eta: Array, size: PerRow, norms: Array) -> Array:
        mean, slope = family.fitted(eta)
        return norms * (slope**2 / family.variance(mean, size))

    values = blockwise(curved, problem.endog, eta, problem.size, norms)
    # At high leverage a prediction may be vast, and the curvature there would allow any response.
    # So a row counts only the average curvature between fit and response.
    rows = np.flatnonzero(~(values < SMALL_LEVERAGE) & (weights < 1))
    if len(rows):
        gaps = family.observed_predictor(problem.endog, problem.size)[rows] - eta[rows]
        average = np.fmin(values[rows], (residuals[rows] / gaps) ** 2 * norms[rows])
        values[rows] = average + np.nan_to_num(weights[rows] * (values[rows] - average))
    return values
