"""A mean, with the squared Euclidean distance as its loss."""

from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array, total
from robustmodels.backends.matrix import DataMatrix
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem
from robustmodels.models.multivariate.base import Multivariate
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.pca import Projection

# With fewer rows per column, an estimated covariance judges rows worse than none at all.
ROWS_PER_COLUMN = 5
# With more columns, a covariance would cost far more than a mean should.
MOST_CORRELATED_COLUMNS = 50


class Location(Multivariate):
    """The mean m of a table, with the loss ‖z - m‖².

    The parameters are m, an array of shape (p,). The calibrated fit does not depend on the
    columns' units: it judges rows by their Mahalanobis distance, or, where the columns are too
    many for that, by their distance in standardised columns.

    Parameters
    ----------
    data : array_like, Series or DataFrame of shape (n,) or (n, p)
        There may be more columns than rows. Rows with a missing value are dropped.
    counts : array_like of shape (n,), optional
        How many times each row occurs.

    Examples
    --------
    >>> from robustmodels import RobustModel
    >>> RobustModel(Location([9.0, 10.0, 11.0, 9.5, 10.5, 1000.0])).fit().location
    array([10.])
    """

    def loss(self, params: Array) -> Array:
        return self.matrix.project(params, np.empty((0, len(params))))[1]

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        return self.matrix.mean(self._mass(weights))

    def change(self, old: Array, new: Array) -> float:
        return float(np.abs((new - old) / self.columns.unit).max())

    def read_start(self, params: Any) -> Array:
        return self._read_params(params, 1, "the location")[0]

    def describe(self, weights: Array, last: Any = None, unbiased: bool = True) -> Any:
        return self._judge().describe(weights, last, unbiased)

    def calibratable(self) -> BaseProblem:
        return self._judge().calibratable()

    def review(self, fit: Fit) -> Fit:
        return replace(super().review(fit), params=self.solve(fit.weights))

    def as_judged(self, matrix: DataMatrix) -> DataMatrix:
        if self._has_covariance:
            return matrix
        return DataMatrix(self.columns.standardise(matrix.rows), np.zeros(len(matrix.anchor)))

    @property
    def _has_covariance(self) -> bool:
        rows = total(self.nobs, self.counts)
        return self.data.shape[1] <= min(rows / ROWS_PER_COLUMN, MOST_CORRELATED_COLUMNS)

    def _judge(self) -> Multivariate:
        """Return the problem that models the spread of the rows, which a location does not."""
        if self._has_covariance:
            return Covariance(self.data, counts=self.counts)
        return _Standardised(self)

    def _axes_to_pursue(self, offsets: Array) -> Array:
        # This loss has no direction that a cluster could stretch, so the search needs no help.
        return np.empty((0, offsets.shape[1]))


class _Standardised(Projection):
    """A location in standardised columns."""

    def __init__(self, source: Location) -> None:
        super().__init__(source.as_judged(source.matrix).rows, counts=source.counts)
        self.source = source

    def read_start(self, params: Any) -> Array:
        return self.source.columns.standardise(self.source.read_start(params))[None]
