"""Fit one problem under many budgets, sharing all that does not depend on the budget."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from robustmodels.driver import Control
from robustmodels.estimation import (
    PILOT_TOLERANCE,
    _bind,
    _read_start,
    _stages,
)
from robustmodels.fit import Fit
from robustmodels.problems.problem import BaseProblem
from robustmodels.search import Search
from robustmodels.settings import CALIBRATED_TOLERANCE, Settings

# Two pilots are one fit if no weight differs by more than this; each is only roughly settled.
SAME_WEIGHT = 0.1


def estimate_each(problem: BaseProblem, settings: Settings, budgets: list[float]) -> Iterator[Fit]:
    """Fit under each of the falling `budgets`, as `estimate` does when it does not probe.

    The widest comes first, since its search sets the most far rows aside from the shared starts.
    Budgets that lead to the same fit get the same object.
    """
    problem.check(budgets[0])
    calibrates = settings.calibrate and settings.rule.constraints is None and problem.calibratable()
    shared = [eps for eps in budgets if eps > 0 and calibrates]
    if shared:
        yield from _calibrated(problem, settings, shared)
    for eps in budgets[len(shared) :]:
        yield settings.with_eps(eps).estimate(problem)


def _calibrated(problem: Any, settings: Settings, budgets: list[float]) -> Iterator[Fit]:
    calibratable, rng = problem.calibratable(), np.random.default_rng(settings.seed)
    control = Control(settings.maxiter, settings.tol or CALIBRATED_TOLERANCE)
    with np.errstate(all="ignore"):
        start = _read_start(calibratable, settings.start)
        sample, *stages = _stages(calibratable, rng)
        rough = control._replace(tol=max(control.tol, PILOT_TOLERANCE))
        rule = _bind(settings.rule, sample).adjusted(floor=sample.noise_floor())
        search = Search(sample, start, rng)

    @cache
    def pilot(eps: float) -> Fit:
        bulk = search.find_bulk(rule.adjusted(eps=eps), control)
        return replace(sample.calibrate(bulk, rough if stages else control, None), bulk=bulk)

    while budgets:
        with np.errstate(all="ignore"):
            first = fit = pilot(budgets[0])
            for stage in stages:
                fit = stage.calibrate(first.bulk, control if stage is calibratable else rough, fit)
            fit = problem.review(fit)
            # A fit still solves its equations under any narrower budget that has room for it.
            far = 0.0 if fit.far is None else np.average(fit.far, weights=problem.counts)
            roomy = [eps for eps in budgets[1:] if eps > max(fit.contamination, far)]
            served = 1 + _count_alike(first, roomy, pilot)
        yield from [fit] * served
        budgets = budgets[served:]


def _count_alike(wider: Fit, budgets: list[float], pilot: Callable[[float], Fit]) -> int:
    """Bisect for how many of the falling `budgets` lead to the `wider` pilot. Most often all do."""
    low, trial, high = 0, len(budgets), len(budgets)
    while low < high:
        if np.abs(pilot(budgets[trial - 1]).weights - wider.weights).max() < SAME_WEIGHT:
            low = trial
        else:
            high = trial - 1
        trial = (low + high + 1) // 2
    return low
