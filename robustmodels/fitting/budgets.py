"""Fit one problem under many budgets, sharing all that does not depend on the budget."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from robustmodels.arrays import mean_of, total
from robustmodels.core.driver import Control
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem
from robustmodels.fitting.estimation import calibrated_form, reviewed, with_inference
from robustmodels.fitting.pipeline import Pipeline
from robustmodels.fitting.settings import CALIBRATED_TOLERANCE, Settings
from robustmodels.threads import row_threads

# Two fits that differ by less than this in every weight have settled at the same solution.
SAME_WEIGHT = 0.1
# A mean change in the weights of this over √n, in rows some three deviations out, moves an
# estimate by a tenth of a standard error at most.
SAME_MEAN_WEIGHT = 0.03


def estimate_each(problem: BaseProblem, settings: Settings, budgets: list[float]) -> Iterator[Fit]:
    """Fit under each of the falling `budgets`, without widening one that proves too small.

    Budgets that lead to the same fit get the same object.
    """
    problem.check(budgets[0])
    form = calibrated_form(problem, settings.rule, settings.calibrate)
    calibrates = form and problem.has_spare_rows(budgets[0]) and not problem.stages
    shared = [eps for eps in budgets if eps > 0 and calibrates]
    if shared:
        yield from _calibrated(problem, settings, shared)
    for eps in budgets[len(shared) :]:
        yield settings.with_eps(eps).estimate(problem)


def _calibrated(problem: Any, settings: Settings, budgets: list[float]) -> Iterator[Fit]:
    """Pass over all the rows only for a budget whose pilot differs from the last one's."""
    control = Control(settings.maxiter, settings.tol or CALIBRATED_TOLERANCE)
    with np.errstate(all="ignore"), row_threads():
        form = problem.calibratable()
        pipeline = Pipeline(
            form, settings.rule, settings.assume, control, settings.start, settings.seed
        )

    @cache
    def pilot(eps: float) -> Fit:
        return pipeline.begin(eps)

    while budgets:
        with np.errstate(all="ignore"), row_threads():
            first = pilot(budgets[0])
            fit = reviewed(problem, with_inference(problem, pipeline.finish(first)))
            served = 1 + _count_while(partial(_serves, problem, fit, first, pilot), budgets[1:])
        yield from [fit] * served
        budgets = budgets[served:]


def _serves(
    problem: BaseProblem, fit: Fit, own: Fit, pilot: Callable[[float], Fit], eps: float
) -> bool:
    """Whether `fit`, which grew from the pilot `own`, is also the fit under the narrower `eps`."""
    gaps, nobs = np.abs(pilot(eps).weights - own.weights), total(problem.nobs, problem.counts)
    if gaps.max() > SAME_WEIGHT:
        return False
    # Under a budget that has room for it, the fit solves the very same equations.
    high_leverage = 0.0 if fit.high_leverage is None else mean_of(fit.high_leverage, problem.counts)
    return eps > max(fit.contamination, high_leverage) or gaps.mean() < SAME_MEAN_WEIGHT / np.sqrt(
        nobs
    )


def _count_while(holds: Callable[[float], bool], budgets: list[float]) -> int:
    """Count the leading budgets of which something `holds`. Most often that is all of them."""
    if not budgets or holds(budgets[-1]):
        return len(budgets)
    return bisect_left(budgets[:-1], True, key=lambda eps: not holds(eps))
