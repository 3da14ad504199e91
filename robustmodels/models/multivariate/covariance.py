"""A mean and a covariance, with the normal log-likelihood as their loss."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.matrix import whiten
from robustmodels.models.multivariate.base import Multivariate
from robustmodels.models.multivariate.shapes import Scatter

# The search's time grows as the cube of the columns, and is some seconds here.
MOST_COLUMNS = 300


class Covariance(Multivariate):
    """The mean μ and covariance Σ of a table, with the loss (z - μ)ᵀΣ⁻¹(z - μ) + log|Σ|.

    The parameters are an array of shape (p + 1, p): μ in the first row, and Σ under it.

    Parameters
    ----------
    data : array_like or DataFrame of shape (n, p)
        At most 300 columns. Rows with a missing value are dropped.
    counts : array_like of shape (n,), optional
        How many times each row occurs.

    Examples
    --------
    >>> from robustmodels import RobustModel
    >>> data = np.random.default_rng(0).normal(size=(100, 3))
    >>> data[:2] += 10
    >>> sorted(RobustModel(Covariance(data)).fit().outliers.index)
    [0, 1]
    """

    def __init__(self, data: Any, *, counts: Any = None) -> None:
        super().__init__(data, counts=counts)
        self.dimension = self.data.shape[1]
        if self.dimension > MOST_COLUMNS:
            raise ValueError(
                f"a covariance may have at most {MOST_COLUMNS} columns; got p = {self.dimension} "
                f"(n = {self.nobs}). Use PCA or Location, which take any number, or fewer columns."
            )

    def loss(self, params: Array) -> Array:
        ties = self.judged.scale_floor**2
        root, log_determinant, _ = whiten(params[1:] + np.diag(ties), self.judged.grain)
        # The last term makes this the mean loss of the row with the ties' noise added to it.
        constant = log_determinant + ties @ np.vecdot(root, root)
        return self.matrix.squared_distances(params[0], root) + constant

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        return np.vstack(self.matrix.moments(self.matrix.sums(self._mass(weights))))

    def change(self, old: Array, new: Array) -> float:
        units = np.sqrt(np.maximum(old[1:].diagonal(), new[1:].diagonal()) + self.judged.grain**2)
        return float(np.abs((new - old) / units / np.append(1, units)[:, None]).max())

    def read_start(self, params: Any) -> Array:
        if np.ndim(params) == 1:
            location = self._read_params(params, 1, "the location")
            return np.vstack([location, np.diag(self.columns.unit**2)])
        return self._read_params(params, self.dimension + 1, "the location above the covariance")

    def describe(self, weights: Array, last: Any = None, unbiased: bool = True) -> Any:
        sums = self.matrix.sums(self._mass(weights), last and last.sums)
        (location, square), mass = self.matrix.moments(sums), sums.mass.sum()
        factor = mass / max(mass - unbiased, 1)
        return Scatter(location, square * factor, mass, self.judged, sums)
