"""Principal components, with the squared distance from their subspace as the loss."""

from numbers import Integral
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.matrix import DataMatrix
from robustmodels.backends.newton import ROUGH_COLD_STEPS
from robustmodels.models.multivariate.base import Multivariate
from robustmodels.models.multivariate.shapes import Subspace

# A cluster that could capture a component shows in the leading ones, or in the next few.
EXTRA_AXES = 3


class Projection(Multivariate):
    """The subspace of `n_components` dimensions nearest the rows. With none, it is a point."""

    n_components = 0
    center = True

    def loss(self, params: Array) -> Array:
        return self.matrix.project(params[0], params[1:])[1]

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        mass, count = self._mass(weights), self.n_components
        if not self.is_rough:
            return np.vstack(self.matrix.axes(mass, count, self.center)[:2])
        centre = self.center * (mass @ self.data) / mass.sum()
        axes = self.data[np.argsort(-mass)[:count]] - centre if start is None else start[1:]
        for _ in range(ROUGH_COLD_STEPS if start is None else 1):
            axes = self.matrix.improved_axes(mass, centre, axes)
        return np.vstack([centre, axes])

    def change(self, old: Array, new: Array) -> float:
        turn = new[1:] - (new[1:] @ old[1:].T) @ old[1:]
        shift = np.linalg.norm(new[0] - old[0]) / np.linalg.norm(self.columns.unit)
        return float(np.hypot(np.linalg.norm(turn), shift))

    def read_start(self, params: Any) -> Array:
        params = self._read_params(params, self.n_components + 1, "the centre above the components")
        return np.vstack([params[0] * self.center, np.linalg.qr(params[1:].T)[0].T])

    def describe(self, weights: Array, last: Any = None, unbiased: bool = True) -> Any:
        mass, count = self._mass(weights), self.n_components
        location, axes, variances, sums = self.matrix.axes(
            mass, count, self.center, last and last.sums
        )
        rows = mass.sum()
        variances = variances * rows / max(rows - self.center * unbiased, 1)
        # An axis has no sign of its own, so its largest entry is made positive.
        axes = axes * np.sign(axes[np.arange(count), np.abs(axes).round(9).argmax(axis=1)])[:, None]
        return Subspace(
            location, axes, variances, rows, rows**2 / (mass @ weights), self.center,
            self.judged, sums,
        )  # fmt: skip

    def _axes_to_pursue(self, offsets: Array) -> Array:
        count = min(self.n_components + EXTRA_AXES, (self.nobs - 1) // 4)
        if offsets.shape[1] <= count or not count:
            return np.eye(min(count, offsets.shape[1]), offsets.shape[1])
        # A gross row would take an axis to itself, so no row counts for more than a typical one.
        squares = np.vecdot(offsets, offsets) + 1e-300
        mass = np.minimum(np.quantile(squares, 0.75) / squares, 1)
        return DataMatrix(offsets, np.zeros(offsets.shape[1])).axes(mass, count, True)[1]


class PCA(Projection):
    """The leading principal components of a table, with the loss ‖(z - m) - P(z - m)‖².

    The parameters are an array of shape (k + 1, p): the centre m in the first row, and under it
    k orthonormal components, which span the range of the projection P.

    Parameters
    ----------
    data : array_like or DataFrame of shape (n, p)
        There may be more columns than rows. Rows with a missing value are dropped.
    n_components : int
        The number k of components, from 1 to p.
    center : bool
        Whether to estimate m. Otherwise it is zero, and the subspace passes through the origin.
    counts : array_like of shape (n,), optional
        How many times each row occurs.

    Examples
    --------
    >>> from robustmodels import RobustModel
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(100, 1)) * [3, 4] + rng.normal(0, 0.01, (100, 2))
    >>> data[:10] = [20, -20]
    >>> RobustModel(PCA(data, 1)).fit().components.round(2)
    array([[0.6, 0.8]])
    """

    def __init__(
        self, data: Any, n_components: int, center: bool = True, *, counts: Any = None
    ) -> None:
        super().__init__(data, counts=counts)
        if isinstance(n_components, bool) or not isinstance(n_components, Integral):
            raise TypeError(f"n_components must be a whole number; got {n_components!r}")
        if not isinstance(center, bool | np.bool_):
            raise TypeError(f"center must be True or False; got {center!r}")
        if not 1 <= n_components <= min(self.data.shape):
            raise ValueError(
                f"n_components must be from 1 to {min(self.data.shape)} for data of n = "
                f"{self.nobs} rows and p = {self.data.shape[1]} columns; got {n_components}"
            )
        self.n_components, self.center = int(n_components), bool(center)
        self.dimension = self.n_components
