"""What the weights do to clean data, so that the estimating equations can undo it."""

from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.calibration.mixture import Curve
from robustmodels.families import Family

# Interpolation error must shrink with the standard errors, so the grid grows as √n.
LEAST_MEANS, MOST_MEANS = 16, 120
MOST_SIZES = 10


class Expected(NamedTuple):
    """Weighted means for each row, were it clean and the fitted model true.

    Attributes
    ----------
    shift
        E[w·e] / E[w] for the Pearson residual e; it is zero when no row is down-weighted.
    statistic
        E[w·d] / E[w] for the family's dispersion statistic d.
    """

    shift: PerRow
    statistic: PerRow


class Expectations:
    """Tabulates `Expected` on a grid of means and sizes, and interpolates it for each row."""

    def __init__(self, family: Family, size: PerRow, nobs: float) -> None:
        by_mean, by_size = family.shape_varies
        self._means = int(np.clip(np.sqrt(nobs) / 2, LEAST_MEANS, MOST_MEANS)) if by_mean else 1
        self._sizes = np.unique(size) if by_size else np.ones(1)
        if len(self._sizes) > MOST_SIZES:
            whole = np.all(self._sizes == self._sizes.round())
            grid = np.geomspace(self._sizes[0], self._sizes[-1], MOST_SIZES)
            self._sizes = np.unique(grid.round()) if whole else grid
        self._size_index: PerRow = 0.0
        if len(self._sizes) > 1:
            self._size_index = np.interp(np.log(size), np.log(self._sizes), range(len(self._sizes)))

    def __call__(self, family: Family, curve: Curve, mean: Array, weights: Array) -> Expected:
        if self._means == 1:
            nodes, mean_index = np.zeros(1), np.zeros(1)
        else:
            position = family.grid_position(mean)
            # Rejected rows may have absurd means, which would stretch the grid.
            relevant = position[weights > 0] if weights.any() else position
            low, width = relevant.min(), max(np.ptp(relevant), 1e-6) / (self._means - 1)
            nodes = low + width * np.arange(self._means)
            mean_index = ((position - low) / width).clip(0, self._means - 1)
        means, sizes = np.meshgrid(family.grid_mean(nodes), self._sizes, indexing="ij")
        tables = _tabulate(family, curve, means.reshape(-1, 1), sizes.reshape(-1, 1))
        return Expected(
            *_interpolate(tables.reshape(2, *means.shape), mean_index, self._size_index)
        )


def _tabulate(family: Family, curve: Curve, mean: Array, size: Array) -> Array:
    values, chances = family.outcomes(mean, size)
    deviance = family.deviance(values, mean, size) / family.scale
    pearson = (values - mean) / np.sqrt(family.scale * family.variance(mean, size))
    statistic = family.dispersion_statistic(values, mean, size, deviance)
    chances = chances + 1e-300
    kept = chances * curve(np.copysign(np.sqrt(deviance), pearson)) + 1e-300
    chances, kept = (c / c.sum(axis=1, keepdims=True) for c in (chances, kept))
    # The unweighted mean would be zero but for the grid's own error, which this cancels.
    tables = np.array([np.vecdot(kept - chances, pearson), np.vecdot(kept, statistic)])
    return np.where(np.isfinite(tables), tables, [[0.0], [1.0]])


def _interpolate(tables: Array, row: Array, column: PerRow) -> list[Array]:
    """Read each table bilinearly. On an even grid, indexing is far faster than `np.interp`."""
    if tables[0].size == 1:
        return list(tables.ravel())
    columns, top = tables.shape[2], row.astype(np.intp)
    down = row - top
    rises = np.diff(tables, axis=1, append=tables[:, -1:])

    def read(table: int, left: Array | int) -> Array:
        cell = top * columns + left
        return tables[table].ravel()[cell] + down * rises[table].ravel()[cell]

    if columns == 1:
        return [read(table, 0) for table in range(len(tables))]
    left = np.minimum(column, columns - 2).astype(np.intp)
    across = column - left
    return [(1 - across) * read(t, left) + across * read(t, left + 1) for t in range(len(tables))]
