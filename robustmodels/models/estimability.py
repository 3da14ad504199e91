"""Name what the kept rows of a regression cannot determine, and why."""

from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array, blocks, counted, mean_of
from robustmodels.backends.design import Design, involved
from robustmodels.core.driver import Status
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.exceptions import EstimabilityWarning
from robustmodels.models.separation import Separable, SeparableRegression

# A row at the edge of its range with less deviance than this says only "further this way".
SATURATED_DEVIANCE = 1e-4
# One with less than this may be on its way there, which a full solve then shows.
SUSPECT_DEVIANCE = 0.1
# A row of this leverage sets a parameter by itself.
SOLE_LEVERAGE = 0.99
# Kept labels that overlap by more rows than this, per coefficient, are not worth testing.
OVERLAP_PER_COEFFICIENT = 3
MOST_NAMED = 6

# Each cause, as the warning words it, with a mark on the parameters that it affects.
Causes = dict[str, Array]


def review(problem: Any, fit: Fit) -> Fit:
    """Add the notes and warnings that a finished regression calls for."""
    if problem.is_free:
        sound = fit.kept & ~_disputed(problem, fit)
        causes, model = undetermined(problem.design, sound), SeparableRegression(problem)
        if model.can_diverge:
            fit, separated = separation(model, fit, sound)
            causes |= separated
        fit = with_inestimable(fit, problem.labels.columns, causes)
    return _with_ties(problem, fit) if fit.calibration and problem.family.has_scale else fit


def with_inestimable(fit: Fit, names: list[str], causes: Causes) -> Fit:
    """Name each marked parameter under its first cause, and withhold its standard error."""
    lost = np.zeros(len(names), bool)
    for cause, marks in causes.items():
        if named := [names[j] for j in np.flatnonzero(marks & ~lost)]:
            more = f" and {len(named) - MOST_NAMED} more" if len(named) > MOST_NAMED else ""
            fit = _with_warning(
                fit, f"Not estimable: {', '.join(named[:MOST_NAMED])}{more}. {cause}"
            )
            lost |= marks
    return replace(fit, inestimable=lost)


def undetermined(design: Design, rows: Array) -> Causes:
    """Mark the columns that are aliased, or that these rows say nothing of."""
    causes = {"Each is a combination of earlier columns, and is left out.": design.aliased}
    if not rows.all():
        cause = "The rows that would determine it disagree, or were all rejected."
        causes[cause] = involved(design.null_space(rows))
    return causes


def separation(model: Separable, fit: Fit, rows: Array) -> tuple[Fit, Causes]:
    """Mark the coefficients that grow without bound on these rows, and run them out.

    Where the loop stopped gives only a suspicion, which a full solve confirms: a fit ends once its
    steps are small in standard errors, and a model of flipped labels has a prior that holds it.
    """
    heading_out = _runaway(model, fit.params, rows, SUSPECT_DEVIANCE).size or _lacks_a_class(model)
    if not heading_out and (rows.all() or _overlap_widely(model, fit.params, rows)):
        return fit, {}
    limit = model.solve(1.0 * rows, fit.params)
    directions = _runaway(model, limit, rows, SATURATED_DEVIANCE)
    if not directions.size:
        return fit, {}

    if model.classes is None:
        cause = "Its rows have no events, or nothing else (separation)"
    elif rows.all() or _is_separated(model, np.ones_like(rows)):
        cause = "The data itself shows separation of the classes, with no down-weighting"
    elif heading_out:
        cause = "Down-weighting has caused separation of the classes"
    else:
        message = (
            "Down-weighting has left the classes separated: the kept rows do not overlap. "
            "The direction of the coefficients is sound, but their size is set by a weak prior."
        )
        return _with_warning(fit, message), {}
    cause += ", so the coefficients grow without bound. Predictions still hold."
    params = model.run_out(fit.params, limit, directions)
    if isinstance(fit, InferredFit):
        fit = replace(fit, eta=model.predictor(params))
    return replace(fit, params=params, status=Status.DIVERGING), {cause: involved(directions)}


def _runaway(model: Separable, params: Array, rows: Array, deviance: float) -> Array:
    """Find the unseen directions; none, if they would be so even with no row saturated."""
    directions = model.unseen(params, rows, deviance)
    if directions.size and directions.size <= model.unseen(params, rows, -np.inf).size:
        return directions[:, :0]
    return directions


def _is_separated(model: Separable, rows: Array) -> bool:
    return bool(_runaway(model, model.solve(1.0 * rows), rows, SATURATED_DEVIANCE).size)


def _lacks_a_class(model: Separable) -> bool:
    """Tell whether some level, or any other part of the design, has no row of one class."""
    classes = model.classes
    return classes is not None and any(
        model.design.null_space(classes == label).size for label in range(classes.max() + 1)
    )


def _overlap_widely(model: Separable, params: Array, rows: Array) -> bool:
    """Tell whether every class takes part in too many mistakes to be separable from the rest."""
    if model.classes is None:
        return True
    likeliest = model.likeliest(params)
    wrong = np.flatnonzero(rows & (likeliest != model.classes))
    parties = np.append(model.classes[wrong], likeliest[wrong])
    mistakes = np.bincount(parties, minlength=model.classes.max() + 1)
    return bool(mistakes.min() > OVERLAP_PER_COEFFICIENT * model.design.ncols)


def _with_warning(fit: Fit, message: str) -> Fit:
    return replace(fit, warnings=(*fit.warnings, EstimabilityWarning(message)))


def _disputed(problem: Any, fit: Fit) -> Array:
    """Mark the kept rows that alone set a parameter which a rejected row contradicts."""
    disputed = np.zeros(problem.nobs, bool)
    if not isinstance(fit, InferredFit) or fit.kept.all() or fit.leverage.max() <= SOLE_LEVERAGE:
        return disputed
    sole = np.flatnonzero(fit.kept & (fit.weights * fit.leverage > SOLE_LEVERAGE))
    if len(sole):
        design = problem.design_at(fit.params)
        root = design.root(counted(1.0 * fit.kept, problem.counts))
        rejected, pulls = design.exog[~fit.kept], root @ (design.exog[sole] @ root).T
        for rows in blocks(rejected.shape[0], len(sole)):
            disputed[sole] |= np.abs(rejected[rows] @ pulls).max(axis=0) > 0.5
    return disputed


def _with_ties(problem: Any, fit: Fit) -> Fit:
    """Name a common value of a continuous response; from half of the rows, in a warning."""
    value = fit.calibration.ties.common
    if np.isnan(value) or problem.family.at_boundary(np.array([value]))[0]:
        return fit
    share = mean_of(problem.endog == value, problem.counts)
    message = (
        f"{share:.0%} of the responses are tied at {value:g}, which the {problem.family.name} "
        "family does not expect. A Binomial, count or Tweedie family may suit the ties better."
    )
    if share == 1:
        return fit
    return (
        _with_warning(fit, message) if share >= 0.5 else replace(fit, notes=(*fit.notes, message))
    )
