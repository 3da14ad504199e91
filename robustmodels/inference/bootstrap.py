"""The covariance of refits to resampled rows or clusters."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, counted, pick
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem

# A resample can draw more outliers than any fit withstands, and one such refit would set the
# variance. So draws are clipped, at a distance that normal ones hardly ever reach.
CLIP_DEVIATIONS = 4.0


def bootstrap(
    problem: BaseProblem,
    estimate: Callable[[BaseProblem], Fit],
    size: int,
    groups: tuple[Array, ...],
    rounds: Iterable[int],
    seed: int,
) -> Array:
    """Return a root of `size` parameters' covariance, resampling `groups` if there are any."""
    rng = np.random.default_rng([seed, 1])  # A stream apart from the search's.
    copies = counted(np.ones(problem.nobs), problem.counts)
    clusters = groups[0].max() + 1 if groups else 0

    def refit() -> Array:
        if groups:
            drawn = np.bincount(rng.integers(clusters, size=clusters), minlength=clusters)
            times = counted(drawn[groups[0]], problem.counts)
        else:
            times = rng.multinomial(round(copies.sum()), copies / copies.sum())
        try:
            fit = estimate(_resample(problem, times))
        except ValueError:  # A resample of small clusters can have too few rows.
            return np.full(size, np.nan)
        params = np.array(fit.params, dtype=float).ravel()
        params[np.flatnonzero(fit.inestimable)] = np.nan
        return params

    # Resampling G clusters gives (G - 1) / G of the variance.
    inflation = clusters / (clusters - 1) if groups else 1
    return np.sqrt(inflation) * spread(np.array([refit() for _ in rounds]))


def spread(draws: Array) -> Array:
    """Return a root of the draws' covariance; NaN for a parameter that most left undetermined."""
    seen = np.isfinite(draws)
    usable = 2 * seen.sum(axis=0) > len(draws)
    draws, seen = draws[:, usable], seen[:, usable]
    root = np.full((len(usable), len(draws)), np.nan)
    if usable.any():
        low, centre, high = np.nanquantile(draws, [0.1, 0.5, 0.9], axis=0)
        reach = CLIP_DEVIATIONS * (high - low) / (2 * ndtri(0.9))
        draws = draws.clip(centre - reach, centre + reach)
        gaps = np.where(seen, draws - np.nanmean(draws, axis=0), 0)
        root[usable] = (gaps / np.sqrt(seen.sum(axis=0) - 1)).T
    return root


def _resample(problem: BaseProblem, times: Array) -> BaseProblem:
    """Return the problem in which each row occurs this many times."""
    if problem.counts is None:
        part = problem.take(rows := np.repeat(np.arange(problem.nobs), times))
        part.sampling = pick(problem.sampling, rows)
        return part
    part = problem.take(np.flatnonzero(times))
    part.counts = times[times > 0].astype(float)
    return part
