"""Keep rare levels and rare gross values through a subsample, and through the search."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import chdtri

from robustmodels.arrays import Array, counted, quantile
from robustmodels.backends.design import Design
from robustmodels.backends.storage import column_blocks, column_ranges
from robustmodels.core.outlyingness import CUTOFF_TAIL, continuous_columns

# A subsample holds about this many rows for every parameter, even one of a rare level.
ROWS_PER_LEVEL = 10
# Steps of reweighted least squares that bring an estimate near the median's.
MEDIAN_STEPS = 40
# A little over half, so that a level split evenly is left as it is.
MAJORITY = 0.53


def rare_rows(problem: Any, sample: Any, rng: np.random.Generator) -> Array:
    """Choose rows of the levels that a random sample of a regression holds too few of."""
    if not lacks_levels(sample.design, problem.dimension):
        return np.empty(0, int)
    ones = counted(np.ones(problem.nobs), problem.counts)
    leverage = problem.design.squared_norms(problem.design.root(ones))
    return by_leverage(leverage, ones, sample.nobs / ones.sum(), rng.random(problem.nobs))


def lacks_levels(sample: Design, rank: int) -> bool:
    """Tell whether a sample of a design of this rank holds too few rows of some level."""
    root = sample.root(np.ones(sample.nobs))
    return root.shape[1] != rank or _has_rare_level(sample, root)


def by_leverage(leverage: Array, counts: Array, sampled: float, uniforms: Array) -> Array:
    """Choose the rows to add to a random sample that holds the share `sampled` of the data."""
    # A level's leverages sum to one, so sampling by leverage draws a fixed number of each.
    shortfall = counts * (ROWS_PER_LEVEL * leverage - sampled)
    return np.flatnonzero((uniforms < 2 * shortfall) | (counts * leverage > 0.05))


def extreme_rows(design: Design, sample: Design) -> Array:
    """Find, for each column, any value further outside a sample than the sample is wide."""
    low, high = column_ranges(sample.exog)
    low, high = 2 * low - high, 2 * high - low
    if not len(beyond := design.outside(low, high)):
        return beyond
    least, most = column_ranges(exog := design.exog[beyond])
    ends = [[block.argmin(axis=0), block.argmax(axis=0)] for _, block in column_blocks(exog)]
    # Only a column's own extremes can be found a partition at a time, before the sample is known.
    return np.unique(beyond[np.hstack(ends)[np.array([least < low, most > high])]])


def mend_start(
    problem: Any, params: Array, fits: Callable[[Array], Array], high_leverage: Array
) -> tuple[Array, Array]:
    """Refit to its median any level that the search dropped, or fitted to its outliers.

    Losing a rare level costs a search almost nothing. Returns the parameters and the rows that fit.
    """
    kept, design = fits(params) & ~high_leverage, problem.design
    if kept.all():
        return params, kept
    if (dropped := design.null_space(kept)).size:
        step = _median_step(problem, params, dropped, ~kept)
        params, moved = params + step, np.abs(design.exog @ step)
        kept = np.where(moved > 1e-9 * moved.max(), fits(params), kept)
    if (rejected := _mostly_rejected(design, kept, kept | ~high_leverage)).size:
        refit = params + _median_step(problem, params, rejected, kept | ~high_leverage)
        if np.sum(rekept := fits(refit) & (kept | ~high_leverage)) > kept.sum():
            return refit, rekept
    return params, kept


def with_unpredictable(
    problem: Any, params: Array, fits: Callable[[Array], Array], kept: Array
) -> tuple[Array, Array]:
    """Start with the rows that the kept ones cannot predict, if that costs the kept ones little.

    Such rows alone determine the end of a spline, or a level whose other rows are zeros. Through a
    link, their predictions can be so wild that no linear approximation would let them back in.
    """
    design = problem.design
    at = problem.endog, problem.predictor(params), problem.size
    information = np.where(kept, problem.family_at(params).score_and_curvature(*at)[1], 0)
    typical = quantile(information[kept], 0.5)
    wider = kept | (design.squared_norms(design.root(np.minimum(information / typical, 1))) > 1)
    if np.array_equal(wider, kept):
        return params, kept
    own, trial = problem.solve(1.0 * kept, params), problem.solve(1.0 * wider, None)
    least, loss = (problem.loss(each)[kept].sum() for each in (own, trial))
    if loss - least < least / kept.sum() * chdtri(problem.dimension, CUTOFF_TAIL):
        return trial, wider & fits(trial)
    return params, kept


def _has_rare_level(design: Design, root: Array) -> bool:
    """Whether few rows carry some coefficient, other than by being a long tail of its column."""
    if design.squared_norms(root).max() < 1 / ROWS_PER_LEVEL:
        return False
    discrete = np.delete(np.arange(design.ncols), continuous_columns(design.subsample))
    levels = Design(design.exog[:, discrete])
    return levels.squared_norms(levels.root(np.ones(design.nobs))).max() >= 1 / ROWS_PER_LEVEL


def _mostly_rejected(design: Design, kept: Array, eligible: Array) -> Array:
    """Find the directions in which most of these rows' information has been rejected."""
    root = design.root(1.0 * eligible)
    lost, directions = np.linalg.eigh(design.gram(1.0 * (eligible & ~kept), root))
    return root @ directions[:, lost > MAJORITY]


def _median_step(problem: Any, params: Array, directions: Array, rows: Array) -> Array:
    """Minimise these rows' absolute residuals, on the predictor's scale, along the directions."""
    effects = Design(problem.design.exog[rows] @ directions)
    observed = problem.family.observed_predictor(problem.endog, problem.size)
    gaps = (observed - problem.predictor(params))[rows]
    weights = np.ones(len(gaps))
    for _ in range(MEDIAN_STEPS):
        root = effects.root(weights)
        shift = root @ (root.T @ ((weights * gaps) @ effects.exog))
        misses = np.abs(gaps - effects.exog @ shift)
        weights = 1 / np.maximum(misses, 1e-6 * np.median(misses) + 1e-150)
    return directions @ shift
