"""The one alternation loop. The search and every calibration run through it."""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from robustmodels.arrays import Array, by_block, counted
from robustmodels.weighting import Weighting, WeightingRule

# No solver's tolerance explains a relative rise in the objective of this size.
PLAIN_RISE = 1e-2
# Beyond this many rows one weight matters ever less: its pull, in standard errors, falls as 1/√n.
MANY_ROWS = 1000
# One sharp fall in the steps may hide a slower mode, so no faster rate than this is believed.
FASTEST_RATE = 0.05


class Alternating(Protocol):
    """The half of the alternation that turns weights into parameters, and those into losses."""

    @property
    def counts(self) -> Array | None:
        """How many times each row occurs; None for once."""

    def loss(self, params: Any) -> Any:
        """Return one loss per row, or whatever the rule judges the rows by."""

    def solve(self, weights: Array, start: Any) -> Any:
        """Return the parameters that fit the weighted rows."""

    def change(self, old: Any, new: Any) -> float:
        """Measure a step in the parameters, free of the data's units."""


class Status(StrEnum):
    """Why a fit stopped."""

    CONVERGED = "converged"
    MAXITER = "reached maxiter"
    NONFINITE = "parameters not finite"
    UPHILL = "a solve raised the loss"
    DIVERGING = "coefficients diverge"


class Step(NamedTuple):
    """One iteration, as a row of the history."""

    stage: str
    objective: float
    parameter_change: float
    weight_change: float
    effective_n: float
    temperature: float


class Control(NamedTuple):
    """When to stop, and whom to tell of each step."""

    maxiter: int
    tol: float
    watch: Callable[[Step], Any] = lambda step: None


class Run(NamedTuple):
    """Where an alternation ended. `params` fit the rows under `weighting`."""

    params: Any
    weighting: Weighting
    status: Status
    history: list[Step]


def alternate(
    problem: Alternating, rule: WeightingRule, start: Any, control: Control, stage: str
) -> Run:
    """Reweight the rows and refit until both have settled. `start` is parameters, or a `Run`."""
    params, last, history = start, None, []
    if isinstance(start, Run):
        params, last, history = start.params, start.weighting, list(start.history)

    for _ in range(control.maxiter):
        weighting = rule.reweight(problem.loss(params), problem.counts, last)
        if last is not None and weighting.objective >= last.objective:
            return Run(params, last, _stalled(history, weighting.objective), history)
        refit = problem.solve(weighting.weights, params)

        history.append(_record(stage, problem, weighting, last, problem.change(params, refit)))
        control.watch(history[-1])
        if math.isnan(history[-1].parameter_change):
            return Run(params, weighting, Status.NONFINITE, history)
        params, last = refit, weighting
        if has_settled(history, control.tol):
            return Run(params, last, Status.CONVERGED, history)
    return Run(params, weighting, Status.MAXITER, history)


def one_step(problem: Alternating, weights: Array, params: Any, change: float, stage: str) -> Run:
    """Describe a first iteration that the caller took itself, for `alternate` to continue."""
    weighting = Weighting(weights)
    return Run(
        params, weighting, Status.CONVERGED, [_record(stage, problem, weighting, None, change)]
    )


def _record(
    stage: str, problem: Alternating, new: Weighting, old: Weighting | None, change: float
) -> Step:
    """Describe one iteration."""
    weight_change = by_block(_largest_gap, new.weights, old.weights).max() if old else np.nan
    mass = counted(new.weights, problem.counts)
    effective_n = mass.sum() ** 2 / (mass @ new.weights)
    return Step(stage, new.objective, change, weight_change, effective_n, new.temperature)


def _largest_gap(new: Array, old: Array) -> float:
    return np.abs(new - old).max()


def _stalled(history: list[Step], objective: float) -> Status:
    """Explain an objective that failed to fall. Both halves descend, so it should be rounding."""
    last = history[-1]
    rose = objective - last.objective > PLAIN_RISE * abs(last.objective)
    return Status.UPHILL if rose and last.parameter_change > PLAIN_RISE else Status.CONVERGED


def has_settled(history: list[Step], tol: float) -> bool:
    """Whether the distance still to go is under `tol`, judging by how fast the steps shrink."""
    if len(history) < 2:
        return False
    before, last = history[-2:]
    rate = min(last.parameter_change / max(before.parameter_change, 1e-300), 0.5)
    weight_change = last.weight_change * min(math.sqrt(MANY_ROWS / last.effective_n), 1)
    return max(last.parameter_change, weight_change) * max(rate / (1 - rate), FASTEST_RATE) < tol
