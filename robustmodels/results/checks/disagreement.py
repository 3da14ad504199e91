"""Find the coefficients on which the classical fit disagrees, for less than it costs to make."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, counted
from robustmodels.data.columns import abridged
from robustmodels.results.checks.sampling import sample_of

# From a fit to this many rows of each kind, two steps on all the rows leave no error to speak of.
SAMPLED_ROWS = 2500


def disagreement_notes(results: Any) -> list[str]:
    """Name the terms that the classical fit moves by over a standard error, as DFBETAS would."""
    estimates, ncols = results._estimates, results._regression.design.ncols
    if np.isnan(estimates.bse).all():
        return []
    moved = np.abs(classical_params(results) - estimates.values) > estimates.bse
    terms = [term for term, columns in results._terms().items() if moved[columns].any()]
    terms += [estimates.names[j] for j in np.flatnonzero(moved) if j >= ncols]
    if not terms:
        return []
    return [
        "The classical fit disagrees by more than a standard error on "
        f"{abridged(dict.fromkeys(terms))}. Compare `classical`."
    ]


def classical_params(results: Any) -> Array:
    """Solve the unweighted problem from the robust fit; on large data, by a short cut."""
    problem, fit = results._regression, results.fit_
    ones, ncols = np.ones(problem.nobs), problem.design.ncols
    if problem.is_linear:
        return problem.rough().solve(ones, fit.params)
    if problem.nobs <= 4 * SAMPLED_ROWS:
        return results.problem.solve(ones, fit.params)

    # The few rejected rows make most of the difference, so each kind is sampled apart.
    rng, weights = np.random.default_rng(0), np.zeros(problem.nobs)
    for kind in (fit.kept, ~fit.kept):
        rows = sample_of(kind, SAMPLED_ROWS, rng)
        weights[rows] = np.count_nonzero(kind) / max(len(rows), 1)
    sampled = weights > 0
    sample = results._resampled(1 * sampled)
    params = sample.solve(counted(weights, problem.counts)[sampled], fit.params)
    whole = problem.rough()
    whole.family = whole.family_at(params)
    return np.append(whole.solve(ones, whole.solve(ones, params[:ncols])), params[ncols:])
