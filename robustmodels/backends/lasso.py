"""Minimise a weighted quadratic model plus an elastic-net penalty, by an active-set method.

With its signs fixed the problem is a quadratic, which one solve settles. So the answer is exact,
correlated columns cost nothing extra, and a warm start with the right signs needs one step.
"""

import numpy as np
from scipy.linalg import lapack

from robustmodels.arrays import Array
from robustmodels.backends.design import Design

# Every round lowers the objective; this only bounds the work where rounding hides the end.
MAX_ROUNDS = 200
# A gradient that exceeds the threshold by less than this share is at it, but for rounding.
THRESHOLD_TOLERANCE = 1e-9
# Keeps the Hessian definite when the support holds more columns than the rows determine.
DAMPING = 1e-12
# Longer steps that zero several coefficients at once are tried before the safe one.
STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1)


def solve_lasso(
    design: Design,
    curvature: Array,
    scores: Array,
    start: Array,
    ridge: float,
    lasso: float,
    penalized: Array,
) -> Array:
    """Minimise Σ (curvature·d²/2 - scores·d) + ridge·‖b‖²/2 + lasso·‖b‖₁, for d = X(b - start)."""
    params, free, mass = start.copy(), ~penalized, max(curvature.sum(), 1e-300)
    means = design.sums(curvature) / mass
    # Centring profiles the intercept out.
    centre, level = means * free.any(), scores.sum() / mass * free.any()
    scores = scores - curvature * level
    for round_number in range(MAX_ROUNDS):
        pull = design.sums(scores) - scores.sum() * centre - ridge * params
        excess = np.abs(pull) * (penalized & (params == 0)) - lasso * (1 + THRESHOLD_TOLERANCE)
        if round_number and not (excess > 0).any():
            break
        support = np.flatnonzero(penalized & (params != 0))
        # Each round may double the support, so a cold start needs few passes over a wide design.
        entrants = np.argsort(-excess)[: len(support) + 1]
        chosen = np.append(support, entrants[excess[entrants] > 0])

        signs = np.sign(np.where(params == 0, pull, params))[chosen]
        scatter = Design(design.exog[:, chosen]).scatter(curvature, centre[chosen])
        hessian = scatter * np.outer(signs, signs) + ridge * np.eye(len(chosen))
        sizes = _descend(hessian, pull[chosen] * signs - lasso, np.abs(params[chosen]))
        step = np.zeros_like(params)
        step[chosen] = sizes * signs - params[chosen]
        if not step.any():
            break
        params += step
        scores = scores - curvature * (design.times(step) - centre @ step)
    if curvature.any():
        params[free] += (level - centre @ (params - start)) / means[free]
    return params


def _descend(hessian: Array, pull: Array, sizes: Array) -> Array:
    """Take Newton steps on sizes ≥ 0, dropping those that reach zero, until a whole step fits."""
    sizes, live = sizes.copy(), np.arange(len(sizes))
    hessian = hessian + np.diag(DAMPING * hessian.diagonal() + 1e-300)
    while len(live):
        now = sizes[live]
        step = lapack.dposv(hessian, pull)[1]
        if not (now + step < 0).any():
            sizes[live] += step
            break
        kept = (now > 0) | (step > 0)
        if kept.all():
            move = _bounded_move(hessian, pull, now, step)
            sizes[live], pull, kept = now + move, pull - hessian @ move, now + move > 0
        live, pull, hessian = live[kept], pull[kept], hessian[np.ix_(kept, kept)]
    return sizes


def _bounded_move(hessian: Array, pull: Array, sizes: Array, step: Array) -> Array:
    """Follow a step that leaves the orthant, so that at least one size ends at zero."""
    reach = np.where(step < 0, sizes / np.maximum(-step, 1e-300), np.inf)
    lengths = [reach.min(), *(length for length in STEP_LENGTHS if length > reach.min())]
    moves = np.array([np.where(reach <= length, -sizes, length * step) for length in lengths])
    return moves[np.argmin(np.vecdot(moves @ hessian / 2 - pull, moves))]
