"""Fit one problem under many budgets, sharing all that does not depend on the budget."""

from collections.abc import Callable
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
    estimate,
)
from robustmodels.fit import Fit
from robustmodels.problems.problem import BaseProblem, Calibratable
from robustmodels.search import Search
from robustmodels.weighting import Rule

# Two pilots are one fit if no weight differs by more than this; each is only roughly settled.
SAME_WEIGHT = 0.1


def estimate_each(
    problem: BaseProblem, rule: Rule, budgets: list[float], control: Control, **options: Any
) -> list[Fit]:
    """Fit under each of the rising `budgets`, as `estimate` does when it does not probe.

    Budgets that lead to the same fit get the same object.
    """
    fits: dict[float, Fit] = {}
    calibratable = options["calibrate"] and rule.constraints is None and problem.calibratable()
    if calibratable and (positive := [eps for eps in budgets if eps > 0]):
        problem.check(positive[-1])
        with np.errstate(all="ignore"):
            start = _read_start(calibratable, options["start"])
            found = _calibrated(calibratable, rule, positive, control, start, options["seed"])
            distinct = {id(fit): fit for fit in found.values()}
            reviewed = {key: problem.review(fit) for key, fit in distinct.items()}
        fits = {eps: reviewed[id(fit)] for eps, fit in found.items()}
    return [
        fits.get(eps) or estimate(problem, rule.adjusted(eps=eps), control, probe=False, **options)
        for eps in budgets
    ]


def _calibrated(
    problem: Calibratable, rule: Rule, budgets: list[float], control: Control, start: Any, seed: int
) -> dict[float, Fit]:
    """Work down from the widest budget, whose search sets the most far rows aside."""
    rng = np.random.default_rng(seed)
    sample, *stages = _stages(problem, rng)
    control = control._replace(tol=max(control.tol, PILOT_TOLERANCE))
    rule = _bind(rule, sample).adjusted(floor=sample.noise_floor())
    search = Search(sample, start, rng)

    @cache
    def pilot(eps: float) -> Fit:
        bulk = search.find_bulk(rule.adjusted(eps=eps), control)
        return replace(sample.calibrate(bulk, control, None), bulk=bulk)

    fits: dict[float, Fit] = {}
    while budgets:
        first = fit = pilot(budgets[-1])
        for stage in stages:
            fit = replace(stage.calibrate(first.bulk, control, fit), bulk=first.bulk)
        # A fit still solves its equations under any narrower budget that has room for it.
        needed = max(fit.contamination, np.average(fit.far, weights=problem.counts))
        roomy = [eps for eps in budgets[:-1] if eps > needed] + budgets[-1:]
        shared = _reaching(first, roomy, pilot)
        fits |= dict.fromkeys(shared, fit)
        budgets = budgets[: -len(shared)]
    return fits


def _reaching(widest: Fit, budgets: list[float], pilot: Callable[[float], Fit]) -> list[float]:
    """Bisect for the budgets whose search leads where the widest one's does, narrowest first."""
    low, trial, high = 0, 0, len(budgets) - 1
    while low < high:
        if np.abs(pilot(budgets[trial]).weights - widest.weights).max() < SAME_WEIGHT:
            high = trial
        else:
            low = trial + 1
        trial = (low + high) // 2
    return budgets[high:]
