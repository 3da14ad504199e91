"""Sever, the gradient filter of Diakonikolas, Kamath, Kane, Li, Steinhardt and Stewart (2019)."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from robustmodels.arrays import Array, counted, total
from robustmodels.baselines.gradients import gradient_factors
from robustmodels.baselines.results import BaselineResults, independent_rows, report
from robustmodels.core.driver import Status
from robustmodels.core.fit import Fit
from robustmodels.weighting import Trimmed
from robustmodels.weighting.rule import DEFAULT_EPS, check_eps, normalised


def sever(
    model: Any, eps: float = DEFAULT_EPS, *, rounds: int = 3, by_class: bool = True
) -> BaselineResults:
    """Fit, drop the rows whose gradients stand out, and fit again.

    Each round centres the gradients of the remaining rows, scores each row by its squared
    projection on their top singular vector, and drops the share eps / 2 that scores highest.
    The scores depend on the columns' units, so give the columns comparable ones.

    Parameters
    ----------
    model : statsmodels model or problem
        As for `RobustModel`. A `Problem` of your own must have one array as its parameters.
    eps : float
        An upper bound on the share of contaminated rows, from 0 to 0.5.
    rounds : int
        The number of removals. There is one fit more.
    by_class : bool
        Whether a classifier's rows are filtered within each class, as in the original.

    Returns
    -------
    BaselineResults
        A weight is 1 for a kept row and 0 for a dropped one. Rows that tie share the difference.
    """
    check_eps(eps, most=0.5)
    if not isinstance(rounds, int | np.integer) or rounds < 0:
        raise ValueError(f"rounds must be a whole number of at least 0; got {rounds!r}")
    problem = independent_rows(model)
    problem.check(eps)
    if (1 - eps / 2) ** rounds * total(problem.nobs, problem.counts) <= problem.dimension:
        raise ValueError(
            f"too few rows: {rounds} rounds at eps = {eps:g} would leave no more than "
            f"p = {problem.dimension}. Lower eps or rounds."
        )
    classifier = problem.classifier() if by_class else None
    groups = classifier.classes if classifier else np.zeros(problem.nobs)

    with np.errstate(all="ignore"):
        kept = np.ones(problem.nobs)
        params = problem.solve(kept, None)
        for _ in range(rounds):
            left, right = gradient_factors(problem, params)
            mass = counted(kept, problem.counts).copy()
            for group in np.unique(groups):
                rows = np.flatnonzero((groups == group) & (mass > 0))
                scores = _scores(left[rows], right[rows], mass[rows])
                kept[rows] *= _survivors(scores, mass[rows], eps / 2)
            # A fit that outliers have ruined is a worse start than none.
            params = problem.solve(normalised(kept, problem.counts), None)
        fit = problem.review(Fit(params=params, weights=kept, status=Status.CONVERGED, history=[]))
    return report("sever", problem, fit)


def _scores(left: Array, right: Array, mass: Array) -> Array:
    """Square each centred gradient's projection on the top singular vector of them all."""
    left, right = (part / (np.abs(part).max() or 1) for part in (left, right))
    shape, size = (left.shape[1], right.shape[1]), left.shape[1] * right.shape[1]

    def project(direction: Array) -> Array:
        projections = np.vecdot(left, right @ direction.reshape(shape).T)
        return projections - np.average(projections, weights=mass)

    def spread(direction: Array) -> Array:
        return ((left.T * (mass * project(direction))) @ right).ravel()

    direction = spread(np.random.default_rng(0).normal(size=size))
    if size > 1 and direction.any():
        direction = eigsh(LinearOperator((size, size), spread, dtype=float), 1, v0=direction)[1]
    return project(direction) ** 2


def _survivors(scores: Array, mass: Array, share: float) -> Array:
    """Return how much of each row is left once the top share, in whole rows, is dropped."""
    rows = round(mass.sum(), 6)
    dropped = round(share * rows) / rows
    return (Trimmed(dropped).weights(scores, mass) * (1 - dropped)).round(12)
