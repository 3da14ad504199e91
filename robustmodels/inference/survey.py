"""Sampling weights. The rows are judged without them, and the equations are then solved with them.

So a row's sampling weight never makes it an outlier. To first order the estimate is the weighted
solve with the probabilities of being clean held still, plus what estimating those probabilities
adds, which is read off the fit without sampling weights.
"""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, weighted_sum
from robustmodels.backends.design import Design, involved
from robustmodels.calibration.margins import column_margin
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.calibration.variance import LEAST_SUPPORT
from robustmodels.core.equations import Influence
from robustmodels.core.fit import InferredFit
from robustmodels.core.problem import BaseProblem, Estimating
from robustmodels.data import align, as_floats
from robustmodels.data.columns import named_or_given
from robustmodels.data.rows import first_label
from robustmodels.exceptions import EstimabilityWarning
from robustmodels.inference.averaged import without_flips
from robustmodels.inference.estimates import covariance_root
from robustmodels.inference.influence import row_moves
from robustmodels.inference.predictors import alias_directions
from robustmodels.models.multinomial import Multinomial


class Solved(NamedTuple):
    """A weighted solve. A row moves it by `moves @ root.T`; `squares` are Pearson residuals'.

    Each row's term in the equations is a multiple of its row of `exog`.
    """

    params: Array
    exog: Array
    root: Array
    moves: Array
    predictor: Array
    leverage: Array
    squares: Array


def with_sampling_weights(problem: BaseProblem, weights: Any, table: Any) -> BaseProblem:
    """Return a copy of the problem that has these weights. `table` holds a column they may name."""
    form = problem.calibratable()
    has_equations = isinstance(form, Estimating | Multinomial) and form.has_covariance
    if not has_equations or problem.has_random_effects:
        raise ValueError(
            f"sampling_weights do not apply to {type(problem).__name__}, which has no "
            "design-based standard errors"
        )
    if problem.counts is not None:
        raise ValueError("pass sampling_weights or freq_weights, not both; they may be multiplied")
    weights = named_or_given(weights, table, "sampling_weights")
    values = as_floats(align(weights, problem.labels, "sampling_weights"), "sampling_weights")
    if values.size != problem.nobs:
        raise ValueError(f"sampling_weights must have one value per row, not shape {values.shape}")
    values = values.ravel()
    if (bad := ~((values >= 0) & (values < np.inf))).any():
        raise ValueError(
            f"sampling_weights must be finite and at least zero, but is {values[bad][0]:g} at row "
            f"{first_label(problem.labels.rows, bad)}; correct it or drop the row"
        )
    if np.count_nonzero(values) <= problem.dimension:
        raise ValueError("too few rows have a positive sampling weight to determine the parameters")
    problem = copy(problem)
    problem.sampling = values / values.mean()
    return problem


def reweighted(problem: Any, fit: InferredFit) -> InferredFit:
    """Carry a fit made without the problem's sampling weights over to the population."""
    form, sampling = problem.calibratable(), problem.sampling
    clean = _with_strata_kept(form, fit, sampling)
    mass = clean * sampling
    solved = _solve(problem, mass, fit.params)
    params, moves = solved.params, solved.moves
    if fit.calibration:
        own, plain = row_moves(form, fit), _solve(problem, fit.weights, fit.params)
        for rows, root in [(own, fit.influence.basis), (-plain.moves, plain.root)]:
            moves = moves + rows @ np.linalg.lstsq(solved.root, root)[0].T
        if form.classifier() and form.is_free:  # A flipped label informs the fit as its opposite.
            params = params + fit.params - plain.params
    rank = moves.shape[1]
    inverse = np.vstack([np.zeros((len(solved.root), rank)), np.eye(rank)])
    return replace(
        _with_unweighted_levels(problem, fit, solved, sampling),
        params=params,
        weights=clean,
        sampling=sampling,
        contamination=fit.contamination - np.mean(clean - fit.weights),
        rejected_share=min(fit.rejected_share, float(np.mean(clean < 1))),
        eta=form.predictor(params) if form.classifier() else solved.predictor,
        root=solved.root @ covariance_root(moves.T @ moves),
        cov_type="sandwich",
        influence=Influence(np.zeros_like(fit.influence.scores), inverse, solved.root, moves),
        leverage=sampling * solved.leverage,
        dispersion=weighted_sum(mass, solved.squares) / mass.sum() * clean.sum() / fit.df_resid,
    )


def _with_strata_kept(form: Any, fit: InferredFit, sampling: Array) -> Array:
    """Judge the rows that share a weight among themselves, if most of them have been rejected.

    Such rows are a stratum that the model does not describe, which is what the weights are for.
    """
    clean = fit.weights.copy()
    if not (isinstance(fit.calibration, ResidualModel) and fit.bulk):
        return clean
    _, strata, sizes = np.unique(sampling, return_inverse=True, return_counts=True)
    lost = (sizes >= LEAST_SUPPORT) & (2 * np.bincount(strata, ~fit.kept) > sizes)
    for stratum in np.flatnonzero(lost):
        residuals = form.residuals(fit.params)[0][strata == stratum]
        clean[strata == stratum] = column_margin(residuals, None, fit.bulk.eps)(residuals)
    return clean


def _with_unweighted_levels(
    problem: BaseProblem, fit: InferredFit, solved: Solved, sampling: Array
) -> InferredFit:
    """Mark as not estimable what only rows of sampling weight zero would determine."""
    if not problem.is_free or np.all(sampling):
        return fit
    exog = solved.exog[sampling > 0]
    dropped = Design(exog).aliased | ~involved(solved.root)
    dropped[np.flatnonzero(fit.inestimable)] = False
    if not dropped.any():
        return fit
    # One column is dropped, but a reference level takes the intercept and the others with it.
    lost = involved(alias_directions(exog, dropped)) | dropped
    message = (
        f"Not estimable: {lost.sum()} of the parameters, which need rows of sampling weight zero."
    )
    lost[np.flatnonzero(fit.inestimable)] = True
    return replace(fit, inestimable=lost, warnings=(*fit.warnings, EstimabilityWarning(message)))


def _solve(problem: Any, weights: Array, start: Array) -> Solved:
    form, params = problem.calibratable(), problem.solve(weights, start)
    if isinstance(form, Multinomial):
        point = without_flips(form, weights, params).candidates[0].point
        root, ones = point.information.root, np.ones(form.nobs)
        terms = form.row_gradients(point.derivatives.scores)
        return Solved(params, terms, root, terms @ root, form.predictor(params), 0 * ones, ones)
    state = form.refit(weights, params, None)
    design, scores, root, _, _, leverage, squares, _ = form.equations(state)
    moves = np.where(weights > 0, weights * scores, 0)[:, None] * (design.exog @ root)
    return Solved(state.params, design.exog, root, moves, state.predictor, leverage, squares)
