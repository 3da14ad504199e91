"""From a problem to its fit: classical, the papers' own, or calibrated."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from robustmodels.arrays import mean_of, total
from robustmodels.calibration.alternation import Assumptions
from robustmodels.core.driver import Control, Status, alternate
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.problem import BaseProblem, Estimating
from robustmodels.core.search import Search, read_start, rule_for, search_size, subsample
from robustmodels.exceptions import BudgetWarning, ConvergenceWarning
from robustmodels.fitting.pipeline import Pipeline
from robustmodels.fitting.stages import combined
from robustmodels.inference import averaged, sandwich, satterthwaite, survey
from robustmodels.threads import row_threads
from robustmodels.weighting import Rule

NO_SPARE_ROWS = (
    "The table has too few rows to judge one by the others, so this is the ordinary fit."
)


def estimate(
    problem: BaseProblem,
    rule: Rule,
    assume: Assumptions,
    control: Control,
    *,
    calibrate: bool = True,
    start: Any = "robust",
    seed: Any = 0,
) -> Fit:
    """Fit `problem` robustly. The arguments are those of `RobustModel.fit`."""
    problem.check(rule.eps)
    # Only a user's own problem cannot be calibrated, and its solve may want BLAS's threads.
    threads = row_threads() if problem.calibratable() else nullcontext()
    # Outliers overflow by nature; the results are checked, and not each operation.
    with np.errstate(all="ignore"), threads:
        if rule.is_classical:
            fit = with_inference(problem, problem.classical())
        elif not problem.has_spare_rows(rule.eps):
            fit = replace(with_inference(problem, problem.classical()), notes=(NO_SPARE_ROWS,))
        elif problem.stages:
            if not calibrated_form(problem, rule, calibrate) or not isinstance(start, str):
                raise ValueError(
                    "two-stage least squares minimises no loss, so calibrate=False, constraints on "
                    "the weights and starting parameters do not apply"
                )
            assume = assume._replace(tests_core=False)
            pipelines = (Pipeline(s, rule, assume, control, start, seed) for s in problem.stages)
            fit = with_inference(problem, combined(problem, [p.fit(rule.eps) for p in pipelines]))
        elif form := calibrated_form(problem, rule, calibrate):
            fit = with_inference(
                problem, Pipeline(form, rule, assume, control, start, seed).fit(rule.eps)
            )
        else:
            fit = _uncalibrated(problem, rule, control, start, seed)
        fit = reviewed(problem, fit)
    warnings = budget_warnings(problem, fit, rule.eps) + convergence_warnings(fit, control)
    return replace(fit, warnings=(*fit.warnings, *warnings))


def calibrated_form(problem: BaseProblem, rule: Rule, calibrate: bool) -> BaseProblem | None:
    """Return the problem to calibrate; None if the search is to be the answer."""
    # A calibration would ignore constraints on the weights.
    return problem.calibratable() if calibrate and rule.constraints is None else None


def with_inference(problem: BaseProblem, fit: Fit) -> Fit:
    """Add the covariance to a calibrated or classical fit, if the problem has one."""
    form = problem.calibratable()
    if form and (labels := form.classifier()):
        return averaged.infer(labels, fit)
    if problem.has_random_effects:
        return satterthwaite.infer(form, fit)
    return sandwich.infer(form, fit) if isinstance(form, Estimating) else fit


def reviewed(problem: BaseProblem, fit: Fit) -> Fit:
    """Name what the sample cannot estimate, and then apply any sampling weights."""
    fit = problem.review(fit)
    if problem.sampling is None:
        return fit
    if not isinstance(fit, InferredFit):
        raise ValueError("sampling_weights need a calibrated fit, with no constraints on weights")
    return survey.reweighted(problem, fit)


def _uncalibrated(problem: BaseProblem, rule: Rule, control: Control, start: Any, seed: Any) -> Fit:
    """Run the papers' algorithm on all the rows, from the given start or the best one found."""
    if problem.has_random_effects:
        raise ValueError(
            "a mixed model's search ignores the groups, so it has no uncalibrated fit: "
            "calibrate=False, `raw` and constraints on the weights do not apply"
        )
    rule, start, bulk = rule_for(rule, problem), read_start(problem, start), None
    if start is None:
        # Constraints on the weights name rows of the whole data, so the race runs without them.
        free, rng = rule.adjusted(constraints=None, solver=None), np.random.default_rng(seed)
        search = Search(subsample(problem, search_size(problem), rng), None, rng)
        bulk = search.find_bulk(free, control)
        start = bulk.run.params
    params, weighting, status, history = alternate(problem, rule, start, control, "search")
    return Fit(params=params, weights=weighting.weights, status=status, history=history, bulk=bulk)


def budget_warnings(problem: BaseProblem, fit: Fit, eps: float) -> list[Warning]:
    """Warn if the fit found more contamination than `eps`."""
    # Rows that are only probably bad count too, once they pass eps by more than chance.
    margin = np.sqrt(eps / total(problem.nobs, problem.counts))
    if not (fit.exceeds(eps) or fit.contamination > eps + margin):
        return []
    share = max(fit.rejected_share, mean_of(~fit.kept, problem.counts), fit.contamination)
    # The share must not be rounded down to eps.
    digits = next(digits for digits in count(1) if round(share, digits + 2) > eps)
    return [
        BudgetWarning(
            f"{share:.{digits}%} of the rows are found to be contaminated, more than "
            f"eps = {eps:g} allows. The fit describes the rest. Raise eps if that many may be bad; "
            "otherwise the model may not suit the data."
        )
    ]


def convergence_warnings(fit: Fit, control: Control) -> list[Warning]:
    """Warn if the iteration stopped short."""
    causes = {
        Status.MAXITER: f"in {control.maxiter} iterations. Raise maxiter, and look at `history`.",
        Status.NONFINITE: "because a weighted solve gave parameters that are not finite.",
        Status.UPHILL: "because a solve raised the weighted loss, which it must minimise.",
    }
    if fit.status not in causes:
        return []
    return [ConvergenceWarning(f"The fit did not converge {causes[fit.status]}")]
