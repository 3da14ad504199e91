"""What the weights do to clean data, so that the estimating equations can undo it."""

from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.calibration.mixture import WeightCurve
from robustmodels.families import Family

# Interpolation error must shrink with the standard errors, so the grid grows as √n.
LEAST_MEANS, MOST_MEANS = 16, 120
MOST_SIZES = 10


class Table(NamedTuple):
    """Weighted means of a clean row under the fitted model, on a grid of means and sizes.

    Attributes
    ----------
    values : ndarray of shape (2, means, sizes)
        E[w·e] / E[w] for the Pearson residual e, which is zero if no row is down-weighted; and
        E[w·d] / E[w] for the family's dispersion statistic d.
    low, width : float
        The grid position of the first mean, and the distance to the next.
    """

    values: Array
    low: float
    width: float

    def read(self, family: Family, mean: Array, size_index: PerRow) -> tuple[PerRow, PerRow]:
        """Interpolate both tables. On an even grid, indexing is far faster than `np.interp`."""
        _, means, sizes = self.values.shape
        if means == sizes == 1:
            return self.values[0, 0, 0], self.values[1, 0, 0]
        row = np.zeros(1)
        if means > 1:
            row = np.fmin(
                np.fmax((family.grid_position(mean) - self.low) / self.width, 0), means - 1
            )
        top = row.astype(np.intp)
        flat = self.values.reshape(2, -1)
        rises = np.diff(self.values, axis=1, append=self.values[:, -1:]).reshape(2, -1)

        def column(left: Array | int) -> Array:
            cell = top * sizes + left
            return flat.take(cell, axis=1) + (row - top) * rises.take(cell, axis=1)

        if sizes == 1:
            shift, statistic = column(0)
        else:
            left = np.minimum(size_index, sizes - 2).astype(np.intp)
            shift, statistic = column(left) + (size_index - left) * (
                column(left + 1) - column(left)
            )
        return shift, statistic


class Expectations:
    """Builds the `Table` of one data set. `size_index` places each row on its axis of sizes."""

    def __init__(self, family: Family, size: PerRow, nobs: float) -> None:
        by_mean, by_size = family.shape_varies
        self._means = int(np.clip(np.sqrt(nobs) / 2, LEAST_MEANS, MOST_MEANS)) if by_mean else 1
        self._sizes = np.unique(size) if by_size else np.ones(1)
        if len(self._sizes) > MOST_SIZES:
            whole = np.all(self._sizes == self._sizes.round())
            grid = np.geomspace(self._sizes[0], self._sizes[-1], MOST_SIZES)
            self._sizes = np.unique(grid.round()) if whole else grid
        self.size_index: PerRow = 0.0
        if len(self._sizes) > 1:
            self.size_index = np.interp(np.log(size), np.log(self._sizes), range(len(self._sizes)))

    def __call__(self, family: Family, curve: WeightCurve, eta: Array, weights: Array) -> Table:
        low, width = 0.0, 1.0
        if self._means > 1:
            # Rejected rows may have absurd means, which would stretch the grid.
            relevant = eta[weights > 0] if weights.any() else eta
            ends = family.grid_position(family.mean(np.array([relevant.min(), relevant.max()])))
            low, width = ends.min(), max(np.ptp(ends), 1e-6) / (self._means - 1)
        means = family.grid_mean(low + width * np.arange(self._means)).repeat(len(self._sizes))
        values = _tabulate(
            family, curve, means[:, None], np.tile(self._sizes, self._means)[:, None]
        )
        return Table(values.reshape(2, self._means, -1), low, width)


def _tabulate(family: Family, curve: WeightCurve, mean: Array, size: Array) -> Array:
    values, chances = family.outcomes(mean, size)
    deviance = family.deviance(values, mean, size) / family.scale
    pearson = (values - mean) / np.sqrt(family.scale * family.variance(mean, size))
    statistic = family.dispersion_statistic(values, mean, size, deviance)
    chances = chances + 1e-300
    kept = (
        chances * curve(family.judged(np.copysign(np.sqrt(deviance), pearson), mean, size)) + 1e-300
    )
    chances, kept = (c / c.sum(axis=1, keepdims=True) for c in (chances, kept))
    # The unweighted mean would be zero but for the grid's own error, which this cancels.
    tables = np.array([np.vecdot(kept - chances, pearson), np.vecdot(kept, statistic)])
    return np.where(np.isfinite(tables), tables, [[0.0], [1.0]])
