"""From a problem to its fit: search, calibrate, check the budget, and refine on all the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import total
from robustmodels.complaints import BudgetWarning, ConvergenceWarning
from robustmodels.driver import Control, Status, alternate
from robustmodels.fit import Bulk, Fit
from robustmodels.problems.problem import BaseProblem, Calibratable
from robustmodels.search import SEARCH_ROWS, Search, search_size, subsample
from robustmodels.weighting import Rule

# The budget of the second look. Nearer to one half, chance patterns would pass for the bulk.
PROBE_EPS = 0.4
# With fewer spare rows than this, some 60% of clean data fits too well by chance.
PROBE_SPARE_ROWS = 8
# Each stage has this many times the rows of its pilot, so all the pilots cost about one pass.
STAGE_GROWTH = 20
# A pilot is refined later, so it need only settle well within its own standard errors.
PILOT_TOLERANCE = 0.1
# Passes over large data are dear and its standard errors tiny, so tol widens up to this factor.
MOST_SLACK = 10


def estimate(
    problem: BaseProblem,
    rule: Rule,
    control: Control,
    *,
    calibrate: bool = True,
    start: Any = "robust",
    seed: Any = 0,
    probe: bool = True,
) -> Fit:
    """Fit `problem` robustly. The arguments are those of `RobustModel.fit`."""
    problem.check(rule.eps)
    rng = np.random.default_rng(seed)
    calibratable = problem.calibratable() if calibrate and rule.constraints is None else None
    # Outliers overflow by nature; the results are checked, and not each operation.
    with np.errstate(all="ignore"):
        if rule.eps == 0 and rule.constraints is None:
            fit = problem.classical()
        elif calibratable is None:
            fit = _uncalibrated(problem, rule, control, _read_start(problem, start), rng)
        else:
            start = _read_start(calibratable, start)
            fit = _calibrated(calibratable, rule, control, start, rng, probe)
        return _with_complaints(problem.review(fit), rule.eps, control)


def _uncalibrated(
    problem: BaseProblem, rule: Rule, control: Control, start: Any, rng: np.random.Generator
) -> Fit:
    """Run the papers' algorithm on all the rows, from the given start or the best one found."""
    rule, bulk = _bind(rule, problem), None
    if start is None:
        # Constraints on the weights name rows of the whole data, so the race runs without them.
        free = rule.adjusted(constraints=None, solver=None)
        sample = subsample(problem, search_size(problem), rng)
        bulk = Search(sample, None, rng).find_bulk(free, control)
        start = bulk.run.params
    params, weighting, status, history = alternate(problem, rule, start, control, "search")
    return Fit(params=params, weights=weighting.weights, status=status, history=history, bulk=bulk)


def _calibrated(
    problem: Calibratable,
    rule: Rule,
    control: Control,
    start: Any,
    rng: np.random.Generator,
    probe: bool,
) -> Fit:
    """Search and calibrate a subsample, then refine the fit on ever more rows."""
    stages = _stages(problem, rng)
    sample, pilot_control = stages[0], control._replace(tol=max(control.tol, PILOT_TOLERANCE))
    slack = np.clip(total(problem.nobs, problem.counts) / SEARCH_ROWS, 1, MOST_SLACK)
    last_control = control._replace(tol=control.tol * slack)
    first_control = last_control if sample is problem else pilot_control
    rule = _bind(rule, sample).adjusted(floor=sample.noise_floor())

    search = Search(sample, start, rng)
    bulk = search.find_bulk(rule, control)
    fit = sample.calibrate(bulk, first_control, None)
    if probe and (wider := _probe(sample, search, rule, first_control)):
        bulk, fit = wider

    history = bulk.run.history
    for stage in stages[1:]:
        history = history + [step._replace(stage="pilot") for step in fit.history]
        fit = stage.calibrate(bulk, last_control if stage is problem else pilot_control, fit)
    return replace(fit, history=history + fit.history, bulk=bulk)


def _stages(problem: Calibratable, rng: np.random.Generator) -> list[Calibratable]:
    """List nested subsamples, from the one to search up to the whole problem."""
    stages, least = [problem], search_size(problem)
    while (size := stages[0].nobs // STAGE_GROWTH) > 4 * least and problem.divisible:
        stages.insert(0, subsample(stages[0], size, rng))
        if stages[0].nobs > 10 * size:  # Nearly every row is of a rare kind.
            break
    sample = subsample(stages[0], least, rng)
    return stages if sample is stages[0] else [sample, *stages]


def _probe(
    sample: Calibratable, search: Search, rule: Rule, control: Control
) -> tuple[Bulk, Fit] | None:
    """Look again with a wider budget, since a fit broken by too many outliers flags few of them."""
    spare = (1 - PROBE_EPS) * total(sample.nobs, sample.counts) - sample.dimension
    if rule.eps >= PROBE_EPS or spare < PROBE_SPARE_ROWS or not sample.probes:
        return None
    bulk = search.find_bulk(rule.adjusted(eps=PROBE_EPS), control)
    if sample.doubtful_share(bulk) <= rule.eps:
        return None
    fit = sample.calibrate(bulk, control, None)
    return (bulk, fit) if fit.rejected_share > rule.eps else None


def _read_start(problem: BaseProblem, start: Any) -> Any:
    """Return parameters, or None to search from many starts."""
    if not isinstance(start, str):
        return problem.read_start(start)
    if start not in ("robust", "classical"):
        raise ValueError(f'start must be "robust", "classical" or parameters; got {start!r}')
    return problem.solve(np.ones(problem.nobs), None) if start == "classical" else None


def _bind(rule: Rule, problem: BaseProblem) -> Rule:
    return rule.for_problem(
        lambda: problem.loss(problem.solve(np.ones(problem.nobs), None)), problem.counts
    )


def _with_complaints(fit: Fit, eps: float, control: Control) -> Fit:
    complaints = list(fit.complaints)
    if fit.rejected_share > eps + 1e-9:
        complaints.append(
            BudgetWarning(
                f"{fit.rejected_share:.1%} of the rows are rejected, more than eps = {eps:g} "
                "allows. The fit describes the rest. Raise eps if that many may be bad; "
                "otherwise the model may not suit the data."
            )
        )
    if fit.status is Status.MAXITER:
        advice = f"Raise maxiter from {control.maxiter}, and look at `history`."
        complaints.append(ConvergenceWarning(f"The fit did not converge. {advice}"))
    if fit.status is Status.NONFINITE:
        message = "The fit did not converge: a weighted solve gave parameters that are not finite."
        complaints.append(ConvergenceWarning(message))
    return replace(fit, complaints=tuple(complaints))
