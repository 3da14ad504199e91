"""Weighted moments, axes and distances of a data matrix, with no n × p temporary."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, blocks, map_blocks, sum_blocks
from robustmodels.backends.design import Design
from robustmodels.backends.storage import column_ranges

# A difference of squares that cancels to this share has only half its digits left.
CANCELLED = 1e-8
# Correlations are good to about 1e-15, so an eigenvalue this small cannot be told from zero.
FLAT = 1e-12
# Values that agree to this share of their size differ only by rounding.
ROUNDING = 1e-14


class Sums(NamedTuple):
    """The first and second moments about the anchor, summed under `mass`."""

    mass: Array
    first: Array
    second: Array


class Whitening(NamedTuple):
    """A (p, p) root R of a covariance's inverse, so that ‖Rᵀ(z - μ)‖ is a distance."""

    root: Array
    log_determinant: float
    rank: int


class DataMatrix:
    """A matrix of shape (n, p), which is never changed.

    Sums are taken about `anchor`, a point amid the rows, so that a distant origin costs no digits.
    """

    def __init__(self, rows: Array, anchor: Array) -> None:
        self.rows, self.anchor = rows, anchor

    def take(self, rows: Array | slice) -> "DataMatrix":
        """Select rows."""
        return DataMatrix(self.rows[rows], self.anchor)

    def mean(self, mass: Array) -> Array:
        """Return the weighted mean."""
        first = sum_blocks(lambda at: np.dot(mass[at], self._offsets(at)), self._blocks)
        return self.anchor + first / mass.sum()

    def sums(self, mass: Array, last: Sums | None = None) -> Sums:
        """Sum the moments, reading only the rows whose mass has changed since `last`."""
        if last is not None and 2 * len(moved := np.flatnonzero(mass != last.mass)) < len(mass):
            step = self.take(moved).sums((mass - last.mass)[moved])
            second = last.second + step.second
            # Taking a gross row back out would leave its rounding behind.
            if np.all(2 * second.diagonal() >= last.second.diagonal()):
                return Sums(mass, last.first + step.first, second)

        def of(at: slice) -> Array:
            block = self._offsets(at)
            return np.vstack([np.dot(mass[at], block), Design(block).gram(mass[at])])

        both = sum_blocks(of, self._blocks)
        return Sums(mass, both[0], both[1:])

    def moments(self, sums: Sums) -> tuple[Array, Array]:
        """Return the weighted mean, and the mean square about it."""
        shift = sums.first / sums.mass.sum()
        return self.anchor + shift, sums.second / sums.mass.sum() - np.outer(shift, shift)

    def ends(self) -> Array:
        """Return the least value of each column, and under them the greatest."""
        parts = map_blocks(lambda at: column_ranges(self.rows[at]), self._blocks)
        return np.array([np.min(parts, axis=(0, 1)), np.max(parts, axis=(0, 1))])

    def power_sums(self, rows: Array, unit: Array) -> Array:
        """Sum the first four powers of some rows' offsets in each column, in these units."""

        def of(at: slice) -> Array:
            values = self.rows[rows[at]]
            values -= self.anchor
            values /= unit
            squares, ones = values * values, np.ones(len(values))
            higher = [np.einsum("ij,ij->j", squares, each) for each in (values, squares)]
            return np.array([np.dot(ones, values), np.dot(ones, squares), *higher])

        return sum_blocks(of, blocks(len(rows), len(unit)))

    def axes(
        self, mass: Array, count: int, center: bool, last: Sums | None = None
    ) -> tuple[Array, Array, Array, Sums | None]:
        """Return the centre, `count` principal axes as rows, every variance, and the sums."""
        (nobs, ncols), sums = self.rows.shape, None
        if nobs > ncols:
            sums = self.sums(mass, last)
            centre, square = self.moments(sums)
            if not center:
                centre, square = np.zeros(ncols), square + np.outer(centre, centre)
        else:
            centre = self.mean(mass) if center else np.zeros(ncols)
            scaled = self._scaled(mass, centre, slice(None))
            square = scaled @ scaled.T
        variances, vectors = np.linalg.eigh(square)
        variances, vectors = variances[::-1].clip(0), vectors[:, ::-1][:, :count]
        if variances[min(count, len(variances) - 1)] <= CANCELLED * variances[0]:
            return centre, *self._exact_axes(mass, centre, count), sums
        if sums is None:
            vectors = scaled.T @ vectors / np.sqrt(variances[:count])
        return centre, vectors.T, variances, sums

    def improved_axes(self, mass: Array, centre: Array, axes: Array) -> Array:
        """Take one step of subspace iteration, which never raises the residual sum of squares."""
        pulls = mass * (axes @ self.rows.T - (axes @ centre)[:, None])
        moments = pulls @ self.rows - np.outer(pulls.sum(axis=1), centre)
        return np.linalg.qr(moments.T)[0].T

    def project(self, centre: Array, axes: Array) -> tuple[Array, Array]:
        """Return the (k, n) scores on orthonormal axes, and the squared distances from them."""
        shift = centre - self.anchor
        lines = np.vstack([axes, shift])
        products = self._joined(lambda at: np.dot(lines, self.rows[at].T))
        products -= (lines @ centre)[:, None]
        scores = products[:-1]
        squares = self.squares - 2 * products[-1] - shift @ shift
        squares -= np.einsum("ij,ij->j", scores, scores)

        reach = np.sqrt(self.squares + shift @ shift)
        unsure = np.flatnonzero(squares < CANCELLED * reach * (reach + np.linalg.norm(centre)))
        for at in blocks(len(unsure), len(centre)):
            offsets = self.rows[unsure[at]] - centre
            scores[:, unsure[at]] = along = axes @ offsets.T
            offsets -= along.T @ axes
            squares[unsure[at]] = np.einsum("ij,ij->i", offsets, offsets)
        return scores, squares

    def squared_distances(self, centre: Array, root: Array) -> Array:
        """Return ‖Rᵀ(z - centre)‖² for every row z."""
        return self._joined(lambda at: Design(self.rows[at] - centre).squared_norms(root))

    @cached_property
    def squares(self) -> Array:
        """Each row's squared distance from the anchor."""
        return self._joined(lambda at: np.vecdot(block := self._offsets(at), block))

    @property
    def _blocks(self) -> Iterator[slice]:
        # Even no rows make one block, so that every result has its shape.
        return blocks(max(len(self.rows), 1), len(self.anchor))

    def _joined(self, function: Callable[[slice], Array]) -> Array:
        return np.concatenate(map_blocks(function, self._blocks), axis=-1)

    def _offsets(self, at: slice) -> Array:
        return self.rows[at] - self.anchor if self.anchor.any() else self.rows[at]

    def _scaled(self, mass: Array, centre: Array, at: slice) -> Array:
        return (self.rows[at] - centre) * np.sqrt(mass[at] / mass.sum())[:, None]

    def _compressed(self, mass: Array, centre: Array) -> Array:
        """Return at most p rows whose sum of squares is the mean square about the centre."""
        triangle: Any = np.empty((0, len(centre)))
        for at in self._blocks:
            triangle = np.vstack([triangle, self._scaled(mass, centre, at)])
            if len(triangle) > len(centre):
                triangle = np.linalg.qr(triangle, mode="r")
        return triangle

    def _exact_axes(self, mass: Array, centre: Array, count: int) -> tuple[Array, Array]:
        """Decompose the rows themselves, where their squares would lose the small variances."""
        triangle = self._compressed(mass, centre)
        # With the large columns first, the small ones keep their own digits.
        order = np.argsort(-np.abs(triangle).max(axis=0))
        _, spreads, axes = np.linalg.svd(triangle[:, order], full_matrices=False)
        return axes[:count, np.argsort(order)], spreads**2


def whiten(covariance: Array, grain: Array) -> Whitening:
    """Factor a covariance, giving a flat direction the least variance that rounding could hide.

    Rows on an exact plane then have ordinary distances, and rows off it have vast ones. `grain`
    is the rounding error of each column.
    """
    units = np.sqrt(covariance.diagonal().clip(0) + grain**2 / FLAT)
    variances, vectors = np.linalg.eigh(covariance / units / units[:, None])
    rank, variances = int(np.sum(variances > FLAT)), variances.clip(FLAT)
    log_determinant = np.log(variances).sum() + 2 * np.log(units).sum()
    return Whitening(vectors / np.sqrt(variances) / units[:, None], log_determinant, rank)
