"""Name what the kept rows of a regression cannot determine, and why."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from robustmodels.arrays import Array, blockwise, counted
from robustmodels.backends.design import involved
from robustmodels.complaints import EstimabilityWarning
from robustmodels.driver import Status
from robustmodels.fit import Fit
from robustmodels.inference.regression_fit import RegressionFit

if TYPE_CHECKING:
    from robustmodels.problems.regression import Regression

# A row at the edge of its range with less deviance than this says only "further this way".
SATURATED_DEVIANCE = 1e-4
# One with less than this may be on its way there, which a full solve then shows.
SUSPECT_DEVIANCE = 0.1
SOLE_LEVERAGE = 0.99
# Kept labels that overlap by more rows than this, per coefficient, are not worth testing.
OVERLAP_PER_COEFFICIENT = 3
# Overdispersion under this, or within two standard errors of none, is not worth a note.
NOTABLE_INFLATION = 1.05
NOTABLE_FAN = 2.0
MOST_NAMED = 6

Predictor = Callable[[], Array]


def review(problem: Regression, fit: Fit) -> Fit:
    """Add the notes and complaints that a finished regression calls for."""
    notes, messages = [], []
    # A pass over large data is not free, and most linear fits have no use for it here.
    eta = cache(lambda: problem.predictor(fit.params))
    lost = np.zeros(problem.design.ncols, bool)

    def name(columns: Array, cause: str) -> None:
        if (columns & ~lost).any():
            messages.append(f"Not estimable: {_names(problem, columns & ~lost)}. {cause}")
            lost[columns] = True

    if problem.is_free:
        design = problem.design_at(fit.params)
        name(design.aliased, "Each is a combination of earlier columns, and is left out.")
        sound = fit.kept & ~_disputed(problem, fit)
        if not sound.all():
            cause = "The rows that would determine it disagree, or were all rejected."
            name(involved(design.null_space(sound)), cause)
        diverging, slopes = _diverging(problem, fit.params[: design.ncols], eta, sound)
        if diverging.any():
            name(diverging, _separation(problem, fit))
            params = np.append(slopes, fit.params[design.ncols :])
            fit = replace(fit, params=params, status=Status.DIVERGING)
        elif _kept_rows_separate(problem, fit, eta):
            messages.append(
                "Down-weighting has left the classes separated: the kept rows do not overlap. "
                "The direction of the coefficients is sound, but their size is set by a weak prior."
            )

    if isinstance(fit, RegressionFit):
        notes += _dispersion_notes(problem, fit, eta)
        if fit.tied is not None and not fit.tied.all():
            (messages if fit.tied.mean() >= 0.5 else notes).append(_ties(problem, fit.tied))
        fit = replace(fit, inestimable=lost)
    complaints = (*fit.complaints, *map(EstimabilityWarning, messages))
    return replace(fit, notes=(*fit.notes, *notes), complaints=complaints)


def _disputed(problem: Regression, fit: Fit) -> Array:
    """Mark the kept rows that alone set a parameter which a rejected row contradicts."""
    disputed = np.zeros(problem.nobs, bool)
    if not isinstance(fit, RegressionFit) or fit.kept.all():
        return disputed
    sole = np.flatnonzero(fit.kept & (fit.weights * fit.leverage > SOLE_LEVERAGE))
    if len(sole):
        design = problem.design_at(fit.params)
        root = design.root(counted(1.0 * fit.kept, problem.counts))
        shared = design.exog[~fit.kept] @ (root @ (design.exog[sole] @ root).T)
        disputed[sole] = np.abs(shared).max(axis=0) > 0.5
    return disputed


def _diverging(
    problem: Regression, params: Array, eta: Predictor, rows: Array
) -> tuple[Array, Array]:
    """Mark the columns that only perfectly predicted rows have a say in, and run them out.

    Returns the marks, and parameters under which those rows are plainly saturated.
    """
    family, design = problem.family, problem.design_at(params)
    extreme, none = rows & family.at_boundary(problem.endog), np.zeros((design.ncols, 0))

    def unseen(eta: Array, deviance: float) -> Array:
        saturated = extreme & (blockwise(family.loss, problem.endog, eta, problem.size) < deviance)
        return design.null_space(rows & ~saturated) if saturated.any() else none

    # A fit stops once its steps are small in standard errors, which a diverging one soon is.
    if family.has_walls or not extreme.any() or not unseen(eta(), SUSPECT_DEVIANCE).size:
        return involved(none), params
    limit = problem.predictor(problem.solve(1.0 * rows, params))
    directions = unseen(limit, SATURATED_DEVIANCE)
    effects = design.exog[extreme] @ directions
    lengths = np.linalg.lstsq(effects, (limit - eta())[extreme], rcond=1e-15)[0]
    return involved(directions), params + directions @ lengths


def _separation(problem: Regression, fit: Fit) -> str:
    ending = "so the coefficients grow without bound. Predictions still hold."
    if not problem.family.is_binary:
        return f"Its rows have no events, or nothing else (separation), {ending}"
    if fit.kept.all() or _separate(problem, np.ones(problem.nobs, bool)):
        return f"The data itself shows separation of the classes, with no down-weighting, {ending}"
    return f"Down-weighting has caused separation of the classes, {ending}"


def _kept_rows_separate(problem: Regression, fit: Fit, eta: Predictor) -> bool:
    if not problem.family.is_binary or fit.kept.all():
        return False
    wrong = fit.kept & (np.abs(problem.endog - problem.family.mean(eta())) > 0.5)
    if np.count_nonzero(wrong) > OVERLAP_PER_COEFFICIENT * problem.dimension:
        return False
    return _separate(problem, fit.kept)


def _separate(problem: Regression, rows: Array) -> bool:
    params = problem.solve(1.0 * rows)
    return bool(_diverging(problem, params, lambda: problem.predictor(params), rows)[0].any())


def _dispersion_notes(problem: Regression, fit: RegressionFit, eta: Predictor) -> list[str]:
    if fit.is_exact:
        return ["Exact fit: the kept rows have no residual, so the scale is 0 and no test applies."]
    if fit.family.has_scale and fit.family.declared() != fit.family:
        spreads = np.sqrt(fit.family.inflation(fit.family.mean(eta()), problem.size))
        ratio = spreads.max() / spreads.min()
        if ratio > NOTABLE_FAN:
            return [
                f"The noise fans out: its standard deviation varies about {ratio:.0f}-fold with "
                "the fitted value. Noisy rows are judged by their own spread, and the intervals "
                "allow for this."
            ]
    if fit.family.has_scale or fit.family.declared() is fit.family:
        return []
    inflation = fit.inflation(problem, eta())
    if inflation < max(NOTABLE_INFLATION, 1 + 2 * np.sqrt(2 / fit.df_resid)):
        return []
    return [
        f"The response is overdispersed: its variance is about {inflation:.3g} times what the "
        f"{fit.family.name} family implies. The weights and the intervals allow for this."
    ]


def _ties(problem: Regression, tied: Array) -> str:
    return (
        f"{np.average(tied, weights=problem.counts):.0%} of the responses are tied at "
        f"{problem.endog[tied][0]:g}, which the {problem.family.name} family does not expect. "
        "A Binomial, count or Tweedie family may suit the ties better."
    )


def _names(problem: Regression, columns: Array) -> str:
    names = [problem.labels.columns[column] for column in np.flatnonzero(columns)]
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
