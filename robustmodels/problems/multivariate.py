"""What location, covariance and principal components have in common: a table of rows."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import chdtri

from robustmodels.arrays import Array, counted
from robustmodels.backends.cloud import Cloud
from robustmodels.calibration import distances
from robustmodels.calibration.columns import survey
from robustmodels.complaints import EstimabilityWarning
from robustmodels.driver import Control
from robustmodels.fit import Bulk, Fit, Remoteness
from robustmodels.problems.problem import Calibratable
from robustmodels.reading import Labels, align, as_floats, read_matrix
from robustmodels.reading.columns import abridged
from robustmodels.reading.rows import narrow
from robustmodels.remoteness import FAR_TAIL, exposure
from robustmodels.weighting import Entropy

# Sums of the squares of larger values overflow.
LARGEST_VALUE = 1e140


@dataclass(frozen=True)
class Surveyed:
    """The remoteness of the rows that were searched, which are the only ones asked about."""

    scores: Array

    def __call__(self, problem: Any) -> Array:
        return self.scores


class Multivariate(Calibratable):
    """Rows with no response.

    Attributes
    ----------
    data : ndarray of shape (n, p)
        The rows in use. It may be a view of the user's data, and is never written to.
    judged : Columns
        The columns as rows are judged by them: with no allowance for ties until calibration.
    """

    divisible = True

    def __init__(self, data: Any, *, counts: Any = None) -> None:
        matrix, labels = read_matrix(data)
        if counts is not None:
            matrix, labels, self.counts = _counted_rows(matrix, labels, counts)
        _require_squares(matrix, labels)
        self._labels, self.columns = labels, survey(matrix, self.counts)
        self.judged = self.columns._replace(ruler=np.zeros(matrix.shape[1]))
        self._hold(matrix)

    @property
    def labels(self) -> Labels:
        return self._labels

    @abstractmethod
    def describe(self, weights: Array, shrinkage: Sequence[float] = (), last: Any = None) -> Any:
        """Fit a `Shape` to the weighted rows, dividing each test's variance by its `shrinkage`."""

    def carried_over(self, shape: Any) -> Any:
        """Prepare the shape of a subsample for use on these rows."""
        return replace(shape, sums=None)

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.counts = None
        part._hold(self.data[rows])
        return part

    def calibratable(self) -> Calibratable:
        tolerant = copy(self)
        tolerant.judged = self.columns
        return tolerant

    def remoteness(self, rng: np.random.Generator) -> Remoteness:
        tied = self.columns.ruler > 0
        points = self._exposable(self.data[:, ~tied] - self.columns.centre[~tied])
        scores = exposure(points, rng) if 0 < 2 * points.shape[1] < self.nobs else 0.0
        # Mixed into a direction, ties would shrink its MAD; so a tied column is looked at alone.
        steps = self._standardised()[:, tied] ** 2 / chdtri(1, FAR_TAIL)
        return Surveyed(np.maximum(scores, steps.max(axis=1, initial=0)))

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        yield from super().starts(rng)
        yield self.solve(Entropy(0.5).weights(np.sum(self._standardised() ** 2, axis=1)), None)

    def calibrate(self, bulk: Bulk, control: Control, pilot: Fit | None) -> Fit:
        return distances.calibrate(self, bulk, control, pilot)

    def doubtful_share(self, bulk: Bulk) -> float:
        return distances.doubtful_share(self, bulk)

    def review(self, fit: Fit) -> Fit:
        """Attach the shape, and say what became of the tied columns."""
        if not fit.calibrated:
            # The papers divide by n; the classical fit, which has no history, by n - 1.
            shape = self.describe(fit.weights, self._biased() if fit.history else ())
            params = fit.params if fit.history else shape.params
            fit = distances.CloudFit(**vars(fit) | {"params": params}, shape=shape)
        names, tied = np.array(self.labels.columns), np.flatnonzero(self.columns.ruler)
        notes, complaints = fit.notes, fit.complaints
        if len(tied) and fit.calibrated:
            notes += (
                f"Many rows tie in {abridged(names[tied].tolist())}. A row is not rejected merely "
                "for differing from the common value there.",
            )
        lost = [j for j in tied if np.ptp(self.data[fit.kept, j]) == 0]
        if lost:
            complaints += (
                EstimabilityWarning(
                    f"Every row that differs from the common value of "
                    f"{abridged(names[lost].tolist())} is down-weighted, so the fit says nothing "
                    "of those rows. If they are a group of their own, fit each group apart."
                ),
            )
        return replace(fit, notes=notes, complaints=complaints)

    def _biased(self) -> Sequence[float]:
        """Return the shrinkage that turns the divisor n - 1 into n."""
        rows = self._mass(np.ones(self.nobs)).sum()
        return [rows / max(rows - 1, 1)] * 2

    def _exposable(self, offsets: Array) -> Array:
        """Return the coordinates in which to look for remote clusters."""
        return offsets

    def _hold(self, data: Array) -> None:
        self.data, self.nobs = data, len(data)
        self.cloud = Cloud(data, self.columns.centre)

    def _mass(self, weights: Array) -> Array:
        return counted(weights, self.counts)

    def _standardised(self) -> Array:
        return (self.data - self.columns.centre) / self.columns.unit

    def _read_params(self, params: Any, rows: int, layout: str) -> Array:
        params, shape = np.atleast_2d(as_floats(params, "start")), (rows, self.data.shape[1])
        if params.shape != shape or not np.isfinite(params).all():
            raise ValueError(f"start must be finite and of shape {shape}: {layout}")
        return params


def _counted_rows(matrix: Array, labels: Labels, counts: Any) -> tuple[Array, Labels, Array]:
    """Read how often each row occurs, and drop those that never do."""
    counts = align(counts, labels, "counts")
    counts = as_floats(counts, "counts")
    if counts.shape != (len(matrix),) or not np.all((counts >= 0) & (counts % 1 == 0)):
        raise ValueError("counts must hold one whole number, zero or more, for each row")
    if not counts.any():
        raise ValueError("counts are all zero, so no rows are left")
    used = counts > 0
    return matrix[used], narrow(labels, used), counts[used]


def _require_squares(matrix: Array, labels: Labels) -> None:
    with np.errstate(over="ignore"):
        if np.linalg.norm(matrix) < LARGEST_VALUE:
            return
    column = labels.columns[np.abs(matrix).max(axis=0).argmax()]
    raise ValueError(
        f"column {column!r} holds values near or above {LARGEST_VALUE:g}, too large to square. "
        "Rescale it; if they are codes for missing values, replace them with NaN."
    )
