"""Fit a panel's slopes and effects: by scoring steps under weights, or from medians without."""

from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise, by_block, pick, quantile, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.effects import explained, level_sums, middle_rows, renumbered
from robustmodels.backends.newton import NEWTON_TOLERANCE, NewtonStep, backtrack
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.models.centred import FEW_ROWS, REMOTE, few_rows
from robustmodels.models.left_out import LEAST_RATIO
from robustmodels.models.regression import Regression

# A level of this many rows may be sampled in part, and no one row sets its mean.
LONG_LEVEL = 50
# Medians and means alternate while the scale falls by this factor, up to so many times.
FALLING_SCALE, MOST_ROUNDS = 0.7, 6
# In large data the columns' centres serve until this share of the weights has changed.
STALE_SHARE = 0.02
# The resistant fit is only a start, and is solved to this tolerance.
ROUGH_TOLERANCE = 1e-3


class Step(NamedTuple):
    """Where a scoring step in the slopes and the effects ends, and the fall that it predicted."""

    params: Array
    eta: Array
    model: NewtonStep
    fall_in_slopes: float
    fall_in_effects: float


def fit(problem: Any, mass: Array, params: Array, steps: int) -> Step:
    """Take up to so many scoring steps, from slopes alone."""
    eta, is_linear = _levelled(problem, params), problem.family.is_linear
    eta = eta if is_linear else _sweep(problem, mass, eta)
    for _ in range(steps):
        params, eta, _, *falls = last = step(problem, mass, params, eta, None)
        if (
            is_linear
            or steps == 1
            or sum(falls) <= NEWTON_TOLERANCE * _deviance(problem, mass, eta)
        ):
            break
    return last


def step(problem: Any, mass: Array, params: Array, eta: Array, model: NewtonStep | None) -> Step:
    """Regress the working residuals on the columns, with the effects removed from both."""
    family, exog = problem.family, problem.design.exog

    def working_terms(endog: Array, eta: Array, size: PerRow, mass: Array) -> tuple[Array, Array]:
        scores, curvature = family.score_and_curvature(endog, eta, size)
        return mass * curvature, np.where(mass * curvature > 0, scores / curvature, 0)

    if not family.is_linear:  # A scoring step would overshoot a level whose mean is too low.
        eta = _sweep(problem, mass, eta)
    weights, move = blockwise(working_terms, problem.endog, eta, problem.size, mass)
    if model is None or _is_stale(model, weights):
        within = problem.effects.regress(weights, move, exog)[1]
        working, within = within[:, 0], within[:, 1:]
        within[:, explained(weights, exog, within)] = 0
        model = NewtonStep(Design(within), weights)
    else:
        working = problem.effects.regress(weights, move)[1][:, 0]
    move -= working
    whitened = model.root.T @ model.design.sums(weights * working)
    slopes, in_effects = model.root @ whitened, weighted_sum(weights, move**2)
    move += model.design.times(slopes)

    def attempt(length: float) -> tuple[float, float]:
        return _deviance(problem, mass, eta + length * move), length

    length = 1.0 if family.is_linear else backtrack(attempt, _deviance(problem, mass, eta)) or 0.0
    falls = length * whitened @ whitened, length * in_effects
    return Step(params + length * slopes, eta + length * move, model, *falls)


def resistant_fit(problem: Any, params: Array) -> tuple[Array, Array]:
    """Fit the effects to the rows near their levels' medians; return eta and the votes."""
    family, effects, few = problem.family, problem.effects, few_rows(problem.nobs)
    eta, observed = (
        _levelled(problem, params),
        family.observed_predictor(problem.endog, problem.size),
    )

    def vote(endog: Array, eta: Array, size: PerRow) -> Array:
        residuals = family.residuals(endog, eta, size)
        return 1 / (1 + np.square(np.square(residuals / (REMOTE * scale + 1e-300))))

    for _ in range(MOST_ROUNDS):
        is_median = np.zeros(problem.nobs, bool)
        for codes, sizes in reversed(list(zip(effects.codes, effects.sizes, strict=True))):
            if codes is effects.codes[0] or sizes.min() < LONG_LEVEL:
                gaps = observed - eta
                medians = _nearer(*middle_rows(codes, gaps), observed)
                eta, is_median[medians] = eta + gaps[medians].take(codes), True
        rows = few[~is_median[few]]
        scale = _deviation(problem, rows, eta[rows])
        votes = blockwise(vote, problem.endog, eta, problem.size)
        if family.is_linear:
            gaps = np.where(votes > 0, observed - eta, 0)
            left = effects.regress(votes * problem.size, gaps, tolerance=ROUGH_TOLERANCE)[1]
            eta += gaps - left[:, 0]
        else:
            eta = _sweep(problem, problem.with_events(votes), eta)
        # The same medians show nearly the scale that another round would find.
        middle = medians[effects.codes[0][rows]]
        after = _deviation(problem, rows, eta[rows] + (observed[middle] - eta[middle]))
        if not after < FALLING_SCALE * scale:
            break
    return eta, votes


def centre_empty_levels(problem: Any, mass: Array, eta: Array, within: Array) -> None:
    """Move each level that has no weight to its median row, in place."""
    for codes, totals in zip(problem.effects.codes, problem.effects.sums(mass), strict=True):
        if (is_empty := totals == 0).any():
            rows = np.flatnonzero(is_empty.take(codes))
            observed = problem.family.observed_predictor(problem.endog, problem.size)
            levels, gaps = renumbered(codes[rows]), observed[rows] - eta[rows]
            low, high = (rows[middle] for middle in middle_rows(levels, gaps))
            medians = _nearer(low, high, observed)
            eta[rows] += (observed[medians] - eta[medians])[levels]
            within[rows] -= (within[low] + within[high])[levels] / 2


def _is_stale(model: NewtonStep, weights: Array) -> bool:
    """Whether to centre the columns anew. Old centres leave the solution as it is."""
    if len(weights) <= FEW_ROWS:
        return True
    change = by_block(lambda new, old: np.abs(new - old).sum(), weights, model.curvature).sum()
    return change > STALE_SHARE * weights.sum()


def _sweep(problem: Any, mass: Array, eta: Array) -> Array:
    """Fit each factor in turn, as the log link allows in closed form."""

    def weighted(endog: Array, eta: Array, size: PerRow, mass: Array) -> tuple[Array, ...]:
        terms = problem.family.score_and_curvature(endog, eta, size)
        return tuple(np.where(mass > 0, mass * term, 0) for term in terms)

    for codes, sizes in zip(problem.effects.codes, problem.effects.sizes, strict=True):
        scores, information = level_sums(
            weighted, codes, sizes, problem.endog, eta, problem.size, mass
        )
        ratios = 1 + scores / np.where(information > 0, information, np.inf)
        eta = eta + np.log(ratios.clip(LEAST_RATIO)).take(codes)
    return eta


def _deviance(problem: Any, mass: Array, eta: Array) -> float:
    def block(mass: Array, *rows: Any) -> float:
        return weighted_sum(mass, problem.family.loss(*rows))

    return by_block(block, mass, problem.endog, eta, problem.size).sum()


def _levelled(problem: Any, params: Array) -> Array:
    """Return eta with one typical effect for all the rows."""
    eta, rows = Regression.predictor(problem, params), few_rows(problem.nobs)
    observed = problem.family.observed_predictor(problem.endog[rows], pick(problem.size, rows))
    return eta + np.median(observed - eta[rows])


def _deviation(problem: Any, rows: Array, eta: Array) -> float:
    """Estimate the noise from the median residual of some rows, whose `eta` is given."""
    sizes = np.abs(problem.family.residuals(problem.endog[rows], eta, pick(problem.size, rows)))
    return quantile(sizes, 0.5) / MAD_OF_NORMAL if len(rows) else np.inf


def pairs_at_nearer_row(problem: Any, eta: Array) -> Array:
    """Move the predictor of each unit of two rows to the one whose response is the more usual."""
    codes, sizes = problem.effects.codes[0], problem.effects.sizes[0]
    if not (sizes == 2).any():
        return eta
    observed = problem.family.observed_predictor(problem.endog, problem.size)
    rows = np.flatnonzero((sizes == 2)[codes])
    pairs = rows[np.argsort(codes[rows], kind="stable")].reshape(-1, 2)
    nearer, moved = _nearer(pairs[:, 0], pairs[:, 1], observed), eta.copy()
    moved[pairs] += (observed[nearer] - eta[nearer])[:, None]
    return moved


def _nearer(low: Array, high: Array, observed: Array) -> Array:
    """Choose, of each two middle rows, the one whose response is the more usual."""
    usual = np.median(observed[few_rows(len(observed))])
    return np.where(np.abs(observed[low] - usual) <= np.abs(observed[high] - usual), low, high)
