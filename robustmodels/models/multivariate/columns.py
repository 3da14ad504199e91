"""Each column's centre and unit, and what its ties mean for judging a row."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, mean_of, pick, quantile, total
from robustmodels.backends.matrix import ROUNDING
from robustmodels.core.outlyingness import MAD_OF_NORMAL, continuous_columns

# This many rows place a median well enough to centre and scale by.
SAMPLE_ROWS = 1000
# Past this many median gaps, a value may be an outlier, and adds no more to the spread.
LONGEST_TAIL = 4.0


class Columns(NamedTuple):
    """A robust description of each column on its own.

    Attributes
    ----------
    centre, unit : ndarray of shape (p,)
        The median, and a spread that is always positive.
    scale_floor : ndarray of shape (p,)
        Ties say nothing about spread, so a tied column is judged as if it also held noise of this
        standard deviation. It is zero for a continuous or constant column.
    """

    centre: Array
    unit: Array
    scale_floor: Array

    @property
    def grain(self) -> Array:
        """The rounding error of each column."""
        return ROUNDING * (np.abs(self.centre) + self.unit)

    @property
    def anchor(self) -> Array:
        """A point amid the rows to take sums about. The origin, where it serves, costs least."""
        is_central = not self.scale_floor.any() and np.all(np.abs(self.centre) < 0.9 * self.unit)
        return np.zeros_like(self.centre) if is_central else self.centre

    def standardise(self, rows: Array) -> Array:
        """Centre and scale rows."""
        return (rows - self.centre) / self.unit


def some_rows(nrows: int, counts: Array | None) -> Array:
    """Make a fixed draw of rows, since evenly spaced ones could fall in step with a period."""
    copies = round(total(nrows, counts))
    rows = np.random.default_rng(0).choice(copies, min(copies, SAMPLE_ROWS), replace=False)
    return rows if counts is None else np.searchsorted(np.cumsum(counts), rows + 0.5)


def describe_columns(data: Array, counts: Array | None, some: Array | None = None) -> Columns:
    """Describe the columns from `some` of the rows; a tied one is read in full for rare levels."""
    some = data[some_rows(len(data), counts)] if some is None else some
    middle = (len(some) - 1) // 2
    centre = np.sort(some.T)[:, middle]
    ordered = np.sort(np.abs(some - centre).T)
    # The upper quartile is steadier in few rows, and the median withstands more outliers.
    upper = ordered[:, 3 * len(some) // 4] / ndtri(7 / 8)
    unit = np.minimum(upper, LONGEST_TAIL * ordered[:, len(some) // 2] / MAD_OF_NORMAL)
    scale_floor = np.zeros(len(centre))
    for column in np.setdiff1d(np.arange(len(centre)), continuous_columns(some)):
        gaps = np.abs(data[:, column] - centre[column])
        untied = gaps > ROUNDING * abs(centre[column])
        if not untied.any():
            unit[column] = abs(centre[column]) or 1.0
            continue
        # Gross codes would have to be most of the untied rows and most of their values too.
        by_row = quantile(gaps[untied], 0.5, pick(counts, untied))
        step = min(by_row, quantile(np.unique(gaps[untied]), 0.5))
        # The root mean square allows for a long tail, such as that of amounts that are often zero.
        squares = np.minimum(gaps[untied] / step, LONGEST_TAIL) ** 2
        step *= np.sqrt(mean_of(squares, pick(counts, untied)))
        commonest = np.unique(some[:, column], return_counts=True)[1].max() / len(some)
        unit[column], scale_floor[column] = max(unit[column], step), commonest * step
    return Columns(centre, np.where(unit > 0, unit, 1.0), scale_floor)
