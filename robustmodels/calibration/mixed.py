"""Calibrate a mixed model: first its groups, and then the rows of the groups that are kept.

Both start from a fit in which each group follows the majority of its own rows, however far those
lie from the other groups.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array, quantile
from robustmodels.backends.effects import middle_rows
from robustmodels.calibration import residuals
from robustmodels.calibration.alternation import START_SIZE, Assumptions
from robustmodels.calibration.groups import FREE_RATIO, suspect_groups, wrong_groups
from robustmodels.calibration.studentise import left_out
from robustmodels.core.driver import Control
from robustmodels.core.fit import Bulk, Fit
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.models.mixed.likelihood import MOST_RATIO, Solution
from robustmodels.models.mixed.problem import Conditional, GroupedFit, Mixed

# Reweighted fits from the search's β, and from the better one of a pilot.
START_STEPS, EXTEND_STEPS = 3, 1
# A group is outlying too if most of its rows are, and at least this many.
LEAST_WRONG_ROWS = 3


def calibrate(problem: Mixed, bulk: Bulk, assume: Assumptions, control: Control) -> GroupedFit:
    """Learn from whole groups, starting from the search's bulk."""

    def weigh_rows(rows: Conditional, params: Array) -> Fit:
        begun = replace(bulk, run=bulk.run._replace(params=params))
        return residuals.calibrate(rows, begun, assume, control)

    start = _start(problem, bulk, bulk.run.params, None, START_STEPS)
    return _judge(*start, bulk.eps, control, weigh_rows)


def extend(problem: Mixed, pilot: GroupedFit, control: Control) -> GroupedFit:
    """Carry the fit to a sample over to all the rows. The groups are judged anew."""
    assert pilot.bulk is not None

    def weigh_rows(rows: Conditional, params: Array) -> Fit:
        return residuals.extend(rows, replace(pilot, params=params), control)

    start = _start(problem, pilot.bulk, pilot.params, pilot.ratios, EXTEND_STEPS)
    return _judge(*start, pilot.bulk.eps, control, weigh_rows)


def _judge(
    start: Solution,
    effects: Array,
    eps: float,
    control: Control,
    weigh_rows: Callable[[Conditional, Array], Fit],
) -> GroupedFit:
    problem, (wrong, ratios) = start.rows.problem, suspect_groups(start, eps, control)
    while True:
        inside, weights = ~problem.rows_of(wrong), start.rows.weights.copy()
        part = problem if inside.all() else problem.take(np.flatnonzero(inside))
        rows = Conditional(part, effects[inside], weights[inside] > 0, ratios)
        fit = weigh_rows(rows, start.params)
        weights[inside], ratios = fit.weights, fit.state.fit.work
        # Only now are the groups of high leverage back, beside which a suspect may be ordinary.
        suspects, wrong = wrong, wrong_groups(problem, weights, ratios, wrong)
        if all(map(np.array_equal, suspects, wrong)):
            break

    high_leverage = np.zeros(problem.nobs, bool)
    high_leverage[inside] = fit.high_leverage
    for marks, (codes, _) in zip(wrong, problem.effects.groupings, strict=True):
        lost = np.bincount(codes, inside & (weights < 0.5))
        marks |= (lost >= LEAST_WRONG_ROWS) & (2 * lost > np.bincount(codes, inside))
        inside &= ~marks[codes]
    weights *= inside
    shares = {"contamination": 1 - weights.mean(), "rejected_share": np.mean(weights == 0)}
    fields: dict[str, Any] = vars(fit) | shares
    fields |= {"weights": weights, "high_leverage": high_leverage}
    return GroupedFit(**fields, ratios=ratios, groups=[1.0 * ~marks for marks in wrong])


def _start(
    problem: Mixed, bulk: Bulk, params: Array, ratios: Array | None, steps: int
) -> tuple[Solution, Array]:
    """Return the fit to the rows that agree with their groups, and each row's sum of effects."""
    errors, units = problem.endog - problem.predictor(params), np.sqrt(problem.size)
    least = np.sqrt(problem.least_noise(params))
    # No Θ would let a group follow rows that lie further out.
    within_reach = np.abs(errors) * units <= least * MOST_RATIO
    near = within_reach & ~bulk.high_leverage(problem)
    untied = near & problem.untied
    for codes, _ in problem.effects.groupings:
        low, high = (errors[rows] for rows in middle_rows(codes, errors))
        errors = errors - np.where(np.abs(low) < np.abs(high), low, high)[codes]
    errors = np.abs(errors) * units
    # A group's median row has no residual left.
    limit = START_SIZE * _deviation(errors[untied & (errors > least)], least)
    set_aside = within_reach & ~near & (errors <= limit)

    for _ in range(steps):
        # Geman and McClure's weights never reach zero, so a row can win its place back.
        weights = near / (1 + (errors / limit) ** 2) ** 2
        fit = problem.reml(weights, ratios, rough=True)
        errors, ratios = np.abs(fit.residuals) * units, fit.ratios
        limit = START_SIZE * _deviation(left_out(errors, fit.leverage, weights)[untied], least)

    trusted = near & (errors <= limit)
    for k, (_, exog) in enumerate(problem.effects.groupings):
        if exog.shape[1] > 1:
            trusted |= _on_their_own_slope(fit, k, near, trusted, limit / units)
    fit = problem.reml(1.0 * trusted, ratios, rough=True)
    # A whole group may have high leverage. Its rows say nothing of β, but do of its own effects.
    errors = np.where(near, fit.residuals, fit.residuals_under(1.0 * (trusted | set_aside), {}))
    return fit, problem.endog - problem.predictor(fit.params) - errors


def _on_their_own_slope(fit: Solution, k: int, near: Array, trusted: Array, limit: Array) -> Array:
    """Mark the groups' rows that all agree once their slope is free, which no median shows."""
    codes = fit.rows.problem.effects.groupings[k].codes
    doubtful = np.bincount(codes, near & ~trusted) > 1
    tried = near & doubtful[codes]
    errors = fit.residuals_under(1.0 * (trusted | tried), {k: FREE_RATIO * doubtful})
    return tried & (np.bincount(codes, tried & (np.abs(errors) > limit)) == 0)[codes]


def _deviation(values: Array, least: float) -> float:
    return max(quantile(np.abs(values), 0.5) / MAD_OF_NORMAL, least) if len(values) else least
