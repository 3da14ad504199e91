"""The covariance of refits to resampled rows or clusters."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, counted, total
from robustmodels.core.problem import BaseProblem
from robustmodels.core.search import P

# A resample can draw more outliers than any fit withstands, and one such refit would set the
# variance. So draws are clipped, at a distance that normal ones hardly ever reach.
CENTRAL_SHARE, CLIP_DEVIATIONS = 0.8, 4.0


def bootstrap(
    problem: BaseProblem,
    refit: Callable[[Array], Array],
    clusters: Array | None,
    rounds: Iterable[int],
    seed: int,
) -> Array:
    """Return one row of parameters per round. `refit` is given how often each row was drawn."""
    rng = np.random.default_rng([seed, 1])  # A stream apart from the search's.
    copies = counted(np.ones(problem.nobs), problem.counts)

    def draw() -> Array:
        if clusters is None:
            return rng.multinomial(
                round(total(problem.nobs, problem.counts)), copies / copies.sum()
            )
        size = clusters.max() + 1
        times = np.bincount(rng.integers(size, size=size), minlength=size)[clusters]
        return counted(times, problem.counts)

    return np.array([refit(draw()) for _ in rounds])


def resample(problem: P, times: Array) -> P:
    """Return the problem in which each row occurs this many times."""
    if problem.counts is None:
        return problem.take(np.repeat(np.arange(problem.nobs), times))
    part = problem.take(np.flatnonzero(times))
    part.counts = times[times > 0].astype(float)
    return part


def spread(draws: Array) -> Array:
    """Return the covariance of draws; NaN for a parameter that most resamples left undetermined."""
    seen = np.isfinite(draws)
    usable = 2 * seen.sum(axis=0) > len(draws)
    draws, seen = draws[:, usable], seen[:, usable]
    covariance = np.full((len(usable), len(usable)), np.nan)
    if usable.any():
        tail = (1 - CENTRAL_SHARE) / 2
        low, centre, high = np.nanquantile(draws, [tail, 0.5, 1 - tail], axis=0)
        reach = CLIP_DEVIATIONS * (high - low) / (2 * ndtri(1 - tail))
        draws = draws.clip(centre - reach, centre + reach)
        gaps = np.where(seen, draws - np.nanmean(draws, axis=0), 0) / np.sqrt(seen.sum(axis=0) - 1)
        covariance[np.ix_(usable, usable)] = gaps.T @ gaps
    return covariance
