"""Find the bulk of the data: race several starts, on a subsample, at low leverage only."""

from copy import deepcopy
from typing import Any, TypeVar

import numpy as np

from robustmodels.arrays import Array, total
from robustmodels.core.driver import Control, Status, alternate
from robustmodels.core.fit import Bulk, beyond_cutoff
from robustmodels.core.problem import BaseProblem
from robustmodels.weighting import Rule

# The search only has to land near the bulk, and this many rows place it well enough.
SEARCH_ROWS = 1000
SEARCH_ROWS_PER_PARAMETER = 15
# After two steps a start's objective shows which basin it is in.
RACE_STEPS = 2
# Later stages refine the winner, so it need not settle closely.
WINNER_STEPS = 7
WINNER_TOLERANCE = 0.05

P = TypeVar("P", bound=BaseProblem)


class Search:
    """The robust distances of one problem, ready to be searched under any budget."""

    def __init__(self, problem: BaseProblem, start: Any, rng: np.random.Generator) -> None:
        self.problem, self.start, self.rng = problem, start, rng
        self.robust_distance = problem.robust_distance(rng)
        self._scores = self.robust_distance(problem)

    def race(self, rule: Rule, control: Control) -> list[Any]:
        """Take each start a few steps. Every call draws the same random numbers."""
        near = self._low_leverage_rows(rule.eps).rough()
        starts = list(near.starts(deepcopy(self.rng))) if self.start is None else [self.start]
        # A value near the limit of floating point can leave a start with no finite loss.
        starts = [start for start in starts if np.isfinite(near.loss(start).min())] or starts
        control = control._replace(maxiter=RACE_STEPS, tol=WINNER_TOLERANCE)
        runs = [alternate(near, rule, start, control, "search") for start in starts]
        return [run.params for run in runs if run.status is not Status.NONFINITE] or starts

    def find_bulk(self, rule: Rule, control: Control, raced: list[Any] | None = None) -> Bulk:
        """Continue the start of least objective. They may have been `raced` under another eps."""
        near, raced = self._low_leverage_rows(rule.eps).rough(), raced or self.race(rule, control)
        objectives = [rule.reweight(near.loss(each), near.counts, None).objective for each in raced]
        control = control._replace(maxiter=WINNER_STEPS, tol=WINNER_TOLERANCE)
        run = alternate(near, rule, raced[int(np.argmin(objectives))], control, "search")
        return Bulk(run, self.problem, rule.eps, self.robust_distance, tuple(objectives))

    def _low_leverage_rows(self, eps: float) -> BaseProblem:
        near = np.flatnonzero(~beyond_cutoff(self._scores, eps, None))
        # The search sets aside a further share eps, and must be left rows to spare.
        if len(near) == self.problem.nobs or (1 - eps) * len(near) < self.problem.dimension + 2:
            return self.problem
        return self.problem.take(near)


def read_start(problem: BaseProblem, start: Any) -> Any:
    """Return the parameters that the user's `start` stands for; None to race many starts."""
    if not isinstance(start, str):
        return problem.read_start(start)
    return problem.solve(np.ones(problem.nobs), None) if start == "classical" else None


def rule_for(rule: Rule, problem: BaseProblem) -> Rule:
    """Fix any setting of the rule that is defined by the problem's classical fit."""
    return rule.for_problem(lambda: problem.loss(read_start(problem, "classical")), problem.counts)


def search_size(problem: BaseProblem) -> int:
    """Return the number of rows that a search needs."""
    return max(SEARCH_ROWS, SEARCH_ROWS_PER_PARAMETER * problem.dimension)


def subsample(problem: P, size: int, rng: np.random.Generator) -> P:
    """Draw about `size` rows, spelling out any frequency weights as copies."""
    available = round(total(problem.nobs, problem.counts))
    # Up to twice the size, sampling would save less than the extra stage costs.
    if available <= 2 * size or not problem.divisible:
        return (
            problem
            if problem.counts is None
            else problem.take(rows_of(problem, np.arange(available)))
        )
    if problem.units is None:
        rows = rows_of(problem, draw_copies(available, size, rng))
    else:
        rows = _whole_units(problem.units, size, rng)
    sample = problem.take(rows)
    rare = problem.rare_rows(sample, rng)
    rare = rare[~np.isin(rare, rows)] if len(rare) else rare
    return problem.take(np.append(rows, rare)) if len(rare) else sample


def _whole_units(units: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw units until they hold `size` rows."""
    sizes = np.bincount(units)
    order = rng.permutation(len(sizes))
    drawn = order[: np.searchsorted(sizes[order].cumsum(), size) + 1]
    return np.flatnonzero(np.isin(units, drawn))


def draw_copies(available: int, size: int, rng: np.random.Generator) -> Array:
    """Draw the numbers of the copies that make a subsample, in order."""
    return np.sort(rng.choice(available, size, replace=False))


def rows_of(problem: BaseProblem, copies: Array) -> Array:
    """Find the row that each numbered copy belongs to."""
    if problem.counts is None:
        return copies
    return np.searchsorted(np.cumsum(problem.counts), copies + 0.5).clip(max=problem.nobs - 1)
