"""Find the coefficients on which the classical fit disagrees, for less than it costs to make."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, counted
from robustmodels.inference.estimates import critical_value
from robustmodels.reading.columns import abridged

ALPHA = 0.05
# From a fit to this many rows of each kind, two steps on all the rows leave no error to speak of.
SAMPLED_ROWS = 2500


def disagreement_notes(results: Any) -> list[str]:
    """Name the terms whose classical estimate lies outside the robust interval."""
    estimates, problem = results._estimates, results._regression
    if not (estimates.bse > 0).any():
        return []
    gaps = np.abs(classical_params(results) - estimates.values)
    outside = gaps > critical_value(ALPHA, estimates.df) * estimates.bse
    terms = [term for term, columns in results._terms().items() if outside[columns].any()]
    terms += [estimates.names[j] for j in np.flatnonzero(outside) if j >= problem.design.ncols]
    if not terms:
        return []
    return [
        f"The classical fit disagrees on {abridged(list(dict.fromkeys(terms)))}: its estimate lies "
        f"outside the {1 - ALPHA:.0%} interval here. Compare `classical`."
    ]


def classical_params(results: Any) -> Array:
    """Solve the unweighted problem from the robust fit; on large data, to within its noise."""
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
    if len(params) > ncols:
        whole.family = whole.family.with_dispersion(params[ncols:])
    return np.append(whole.solve(ones, whole.solve(ones, params[:ncols])), params[ncols:])


def sample_of(marked: Array, most: int, rng: np.random.Generator) -> Array:
    """Return the positions of the marked rows, or of `most` of them drawn at random."""
    rows = np.flatnonzero(marked)
    return rows if len(rows) <= most else rng.choice(rows, most, replace=False)
