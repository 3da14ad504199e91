"""What clipping does to the Pearson residual of a clean row."""

from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, blocks
from robustmodels.families import Family
from robustmodels.inference.prediction import OUTCOMES_PER_ROW

# The moments are interpolated between fixed means this far apart, on a log or logit scale. That
# bounds the work, and smooths the small jumps of a summing grid, which would stop convergence.
SPACING = 1e-3


class Moments(NamedTuple):
    """For each row, E[ψ(r)], E[ψ(r)²] and E[ψ(r)·r] / E[w], where ψ(r) = w·r is clipped."""

    shift: PerRow
    square: PerRow
    slope: PerRow


def huber_weights(squares: Array, limit: float) -> Array:
    """Return the factors that shorten residuals until their squares are at most `limit`."""
    return np.sqrt(limit / np.maximum(squares, limit))


def clipped_moments(
    family: Family, mean: Array, size: PerRow, scale: float, limit: float
) -> Moments:
    """Average over the responses that the family gives at each row's mean and size."""
    node, past = np.divmod(family.grid_position(mean) / SPACING, 1)
    # Complex numbers sort as pairs, and far faster than the rows of a matrix do.
    pairs, rows = np.unique(np.array([node, node + 1]) + 1j * size, return_inverse=True)
    means, sizes = family.grid_mean(SPACING * pairs.real)[:, None], pairs.imag[:, None]
    parts = (
        _tabulate(family, means[at], sizes[at], scale, limit)
        for at in blocks(len(pairs), OUTCOMES_PER_ROW)
    )
    table, (below, above) = np.hstack(list(parts)), rows.reshape(2, -1)
    return Moments(*((1 - past) * table[:, below] + past * table[:, above]))


def _tabulate(family: Family, mean: Array, size: Array, scale: float, limit: float) -> Array:
    values, probabilities = family.outcomes(mean, size, scale)
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    residuals = (values - mean) / np.sqrt(scale * family.variance(mean, size))
    weights = huber_weights(residuals**2, limit)
    psi = weights * residuals
    # The residual's own mean would be zero but for the grid's error, which this cancels.
    terms = np.array([psi - residuals, psi**2, psi * residuals, weights])
    shift, square, slope, weight = np.vecdot(terms, probabilities)
    table = np.array([shift, square, slope / weight])
    # A mean too absurd to tabulate is given the moments of a residual that is not clipped.
    return np.where(np.isfinite(table), table, [[0.0], [1.0], [1.0]])
