"""What location, covariance and principal components have in common: a table of rows."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import chdtri

from robustmodels.arrays import Array, counted
from robustmodels.backends.matrix import DataMatrix
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.outlyingness import CUTOFF_TAIL, outlyingness
from robustmodels.core.problem import BaseProblem
from robustmodels.data import Labels, align, as_floats, read_matrix
from robustmodels.data.columns import abridged
from robustmodels.data.lazy import Deferred, is_dask
from robustmodels.data.rows import narrow
from robustmodels.exceptions import EstimabilityWarning
from robustmodels.models.multivariate.clusters import Cluster, find_clusters
from robustmodels.models.multivariate.columns import Columns, describe_columns
from robustmodels.threads import row_threads
from robustmodels.weighting import Entropy

# Sums of the squares of larger values overflow.
LARGEST_VALUE = 1e140
# Rows at twice the cut-off of outlyingness would squeeze the others, and so hide a cluster.
GROSS_OUTLYINGNESS = 4.0


@dataclass(frozen=True)
class Outlyingness:
    """The Stahel–Donoho outlyingness of the searched rows, and the clusters among them."""

    scores: Array
    clusters: list[Cluster]

    def __call__(self, problem: Any) -> Array:
        return self.scores


@dataclass(frozen=True, kw_only=True)
class ShapedFit(Fit):
    """A fit with the `shape` that measures rows."""

    shape: Any


class Multivariate(BaseProblem):
    """Rows with no response.

    Attributes
    ----------
    data : ndarray of shape (n, p)
        The rows in use. It may be a view of the user's data, and is never written to.
    judged : Columns
        The columns as rows are judged by them: with no allowance for ties until calibration.
    """

    divisible = True

    def __new__(cls, data: Any = None, *arguments: Any, **options: Any) -> Any:
        """Leave a Dask collection unread, for `RobustModel` to fit partition by partition."""
        return Deferred(cls, data, arguments, options) if is_dask(data) else super().__new__(cls)

    def __init__(self, data: Any, *, counts: Any = None) -> None:
        with np.errstate(all="ignore"), row_threads():
            matrix, labels = read_matrix(data)
            if counts is not None:
                matrix, labels, self.counts = _counted_rows(matrix, labels, counts)
            self._read(matrix, labels, describe_columns(matrix, self.counts))
            size = np.sqrt(self.matrix.squares.max()) + np.abs(self.columns.centre).max()
        if not size < LARGEST_VALUE:
            raise ValueError(
                f"column {labels.columns[np.abs(matrix).max(axis=0).argmax()]!r} holds values near "
                f"or above {LARGEST_VALUE:g}, too large to square. Rescale it; if they are codes "
                "for missing values, replace them with NaN."
            )
        if (tiny := self.columns.unit < 1 / LARGEST_VALUE).any():
            raise ValueError(
                f"column {labels.columns[tiny.argmax()]!r} varies by less than "
                f"{1 / LARGEST_VALUE:g}, too little to square. Rescale it."
            )

    @property
    def labels(self) -> Labels:
        return self._labels

    @abstractmethod
    def describe(self, weights: Array, last: Any = None, unbiased: bool = True) -> Any:
        """Fit a `Shape` to the weighted rows, updating the `last` one if there is one."""

    def as_judged(self, matrix: DataMatrix) -> DataMatrix:
        """Express rows in the units of the fit's shape."""
        return matrix

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.counts = None
        part._hold(self.data[rows])
        return part

    def with_rows(self, data: Array, labels: Labels, columns: Columns) -> Self:
        """Return the problem on other rows, each occurring once, with their columns described."""
        other = copy(self)
        other.counts = None
        other._read(data, labels, columns)
        return other

    def calibratable(self) -> BaseProblem:
        tolerant = copy(self)
        tolerant.judged = self.columns
        return tolerant

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        # A small sample can have two plausible bulks, and no seed or shuffle may choose one.
        order, rng = np.argsort(self._sizes()), np.random.default_rng(0)
        data, tied = self.data[order], self.columns.scale_floor > 0
        # Mixed into a direction, ties would shrink its MAD; so a tied column is looked at alone.
        steps = self.columns.standardise(data)[:, tied] ** 2 / chdtri(1, CUTOFF_TAIL)
        scores, clusters = steps.max(axis=1, initial=0), []
        offsets = data[:, ~tied] - self.columns.centre[~tied]
        axes = self._axes_to_pursue(offsets)
        if 0 < 2 * len(axes) < self.nobs:
            # In a flat direction there is only rounding, whose patterns this noise drowns.
            grain = np.abs(axes) @ self.columns.grain[~tied]
            points = offsets @ axes.T + rng.normal(0, grain, (self.nobs, len(axes)))
            scores = np.maximum(scores, outlyingness(points, rng))
            found, clustered = find_clusters(points, scores <= GROSS_OUTLYINGNESS, rng)
            # A cluster has passed a test, so it comes before rows that chance may have set apart.
            scores = np.maximum(scores, GROSS_OUTLYINGNESS * clustered * (clustered > 1))
            for line, border in found:
                direction = np.zeros(len(tied))
                direction[~tied] = line @ axes
                clusters.append(Cluster(direction, float(border + direction @ self.columns.centre)))
        return Outlyingness(scores[np.argsort(order)], clusters)

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the classical fit, and one to the rows nearest the medians."""
        yield self.solve(np.ones(self.nobs), None)
        yield self.solve(Entropy(0.5).weights(self._sizes()), None)

    def review(self, fit: Fit) -> Fit:
        """Attach the shape, and say what became of the tied columns."""
        if not fit.calibrated:
            # The papers divide by n; the classical fit, which has no history, by n - 1.
            shape = self.describe(fit.weights, unbiased=not fit.history)
            fit = ShapedFit(**vars(fit) | {"params": shape.params}, shape=shape)
        names, tied = np.array(self.labels.columns), np.flatnonzero(self.columns.scale_floor)
        notes, warnings = fit.notes, fit.warnings
        if len(tied) and fit.calibrated:
            notes += (
                f"Many rows tie in {abridged(names[tied].tolist())}. A row is not rejected merely "
                "for differing from the common value there.",
            )
        lost = [j for j in tied if np.ptp(self.data[fit.kept, j]) == 0]
        if lost:
            warnings += (
                EstimabilityWarning(
                    f"Every row that differs from the common value of "
                    f"{abridged(names[lost].tolist())} is down-weighted, so the fit says nothing "
                    "of those rows. If they are a group of their own, fit each group apart."
                ),
            )
        return replace(fit, notes=notes, warnings=warnings)

    def _axes_to_pursue(self, offsets: Array) -> Array:
        """Return, one per row, the axes along which to look for outlying clusters."""
        return np.eye(offsets.shape[1])

    def _sizes(self) -> Array:
        """Return each row's city-block distance from the medians, in standardised columns."""
        return np.abs(self.columns.standardise(self.data)).sum(axis=1)

    def _read(self, data: Array, labels: Labels, columns: Columns) -> None:
        self._labels, self.columns = labels, columns
        self.judged = columns._replace(scale_floor=np.zeros(data.shape[1]))
        self._hold(data)

    def _hold(self, data: Array) -> None:
        self.data, self.nobs = data, len(data)
        self.matrix = DataMatrix(data, self.columns.anchor)

    def _mass(self, weights: Array) -> Array:
        return counted(weights, self.counts)

    def _read_params(self, params: Any, rows: int, layout: str) -> Array:
        params, shape = np.atleast_2d(as_floats(params, "start")), (rows, self.data.shape[1])
        if params.shape != shape or not np.isfinite(params).all():
            raise ValueError(f"start must be finite and of shape {shape}: {layout}")
        return params


def _counted_rows(matrix: Array, labels: Labels, counts: Any) -> tuple[Array, Labels, Array]:
    """Read how often each row occurs, and drop those that never do."""
    counts = as_floats(align(counts, labels, "counts"), "counts")
    if counts.shape != (len(matrix),) or not np.all((counts >= 0) & (counts % 1 == 0)):
        raise ValueError("counts must hold one whole number, zero or more, for each row")
    if not counts.any():
        raise ValueError("counts are all zero, so no rows are left")
    used = counts > 0
    return matrix[used], narrow(labels, used), counts[used]
