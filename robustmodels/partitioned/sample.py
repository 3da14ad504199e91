"""A stratified sample of bounded size, weighted so that its sums are those of all the rows.

The weights are calibrated as in a survey (Deville and Särndal, 1992). A stratum of few rows, such
as a rare level or the far end of a tail, is taken whole and keeps its weights of one.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import pinvh
from scipy.sparse import csr_array

from robustmodels.arrays import Array, Matrix, PerRow, counted, weighted_sum
from robustmodels.backends.storage import dense
from robustmodels.calibration.tails import SIZES
from robustmodels.partitioned.pilot import Rows

# The client holds about this many rows. Each pass then cuts the error some fiftyfold.
SAMPLE_ROWS = 100_000
# A sum is matched only if it rests on this many sampled rows, which would else take wild weights.
LEAST_SUPPORT = 5
# No weight moves by more than this factor. Those that would are held there, and the rest refitted.
MOST_ADJUSTMENT, ROUNDS = 10, 5
# Sums that are collinear to this share of their Gram matrix are one sum.
COLLINEAR = 1e-12
NODES = 2 * len(SIZES)


class Terms(Protocol):
    """What each row adds to some sums."""

    def sums(self, counts: Array | None) -> Array:
        """Sum over rows that occur so many times."""

    def matrix(self, counts: Array) -> Matrix:
        """Tabulate what so many copies of each row add, with a column for each sum."""


class Products(NamedTuple):
    """Terms that are a factor times a row of a matrix."""

    factors: Array
    columns: Array

    def sums(self, counts: Array | None) -> Array:
        return np.dot(counted(self.factors, counts), self.columns)

    def matrix(self, counts: Array) -> Array:
        return np.multiply(self.columns, (counts * self.factors)[:, None], order="C")


class Weighted(NamedTuple):
    """Terms that are a weight times each of some values, which may be infinite if it is zero."""

    weights: Array
    values: list[Array]

    def sums(self, counts: Array | None) -> Array:
        mass = counted(self.weights, counts)
        return np.array([weighted_sum(mass, each) for each in self.values])

    def matrix(self, counts: Array) -> Array:
        return np.column_stack([weighted(counts * self.weights, each) for each in self.values])


class Histogram(NamedTuple):
    """Terms by which each row shares its `mass` between the two nodes that `locate` gave it."""

    mass: Array
    node: Array
    past: Array

    def sums(self, counts: Array | None) -> Array:
        upper = self.past * (mass := counted(self.mass, counts))
        lower, upper = (np.bincount(self.node, each, NODES) for each in (mass - upper, upper))
        return lower + np.roll(upper, 1)

    def matrix(self, counts: Array) -> csr_array:
        shares = np.column_stack([1 - self.past, self.past]) * (counts * self.mass)[:, None]
        columns, starts = self.node[:, None] + [0, 1], np.arange(0, shares.size + 1, 2)
        return csr_array((shares.ravel(), columns.ravel(), starts), (len(shares), NODES))


class Draw(NamedTuple):
    """The rows drawn so far, the stratum of each, and the size of every stratum."""

    rows: Rows
    strata: Array
    sizes: Array

    @classmethod
    def of(cls, rows: Rows, strata: Array, certain: Array) -> "Draw":
        """Draw from one partition. The `certain` rows make a stratum that is kept whole."""
        strata, uniforms = strata + 1, rows.uniforms.copy()
        strata[certain] = uniforms[certain] = 0
        rows = rows._replace(uniforms=uniforms)
        return cls(rows, strata, np.bincount(strata))._thinned()

    @classmethod
    def merge(cls, parts: Sequence["Draw"]) -> "Draw":
        """Draw from several draws; the result is the same however the rows were divided."""
        rows, strata, sizes = zip(*parts, strict=True)
        most = max(map(len, sizes))
        total = np.sum([np.pad(each, (0, most - len(each))) for each in sizes], axis=0)
        return cls(Rows.joined(rows), np.concatenate(strata), total)._thinned()

    @property
    def expansion(self) -> Array:
        """How many rows of its stratum each row stands for."""
        return self.sizes[self.strata] / np.bincount(self.strata)[self.strata]

    def _thinned(self) -> "Draw":
        """Keep the same number from each stratum, or all of a smaller one."""
        sizes = np.sort(self.sizes)
        quota = np.max((SAMPLE_ROWS - sizes.cumsum() + sizes) / np.arange(len(sizes), 0, -1))
        kept = np.flatnonzero(self.rows.uniforms * self.sizes[self.strata] < quota)
        return Draw(self.rows.take(kept), self.strata[kept], self.sizes)


def weighted(weights: Array, values: PerRow) -> Array:
    """Multiply, so that a row of weight zero gives nothing even if it is infinite."""
    products = weights * values
    return products if np.isfinite(products.sum()) else np.where(weights == 0, 0, products)


def sums_of(terms: list[Terms], counts: Array | None) -> Array:
    """Sum all the terms over rows that occur so many times."""
    return np.concatenate([each.sums(counts) for each in terms])


def calibrated(expansion: Array, terms: list[Terms], counts: Array, totals: Array) -> Array:
    """Adjust a sample's `expansion`, as little as may be, so that its terms sum to `totals`."""
    # A weight is free to move as far as the sampling leaves it uncertain.
    weights, freedom = expansion.copy(), np.sqrt(expansion * (expansion - 1))
    blocks = [each.matrix(freedom * counts) for each in terms]
    gram, ends = _gram(blocks), np.cumsum([block.shape[1] for block in blocks])[:-1]
    fourths = np.concatenate([((block * block) ** 2).sum(axis=0) for block in blocks])
    used = np.flatnonzero(gram.diagonal() ** 2 > LEAST_SUPPORT * fourths)
    norms, slopes = np.sqrt(gram.diagonal()[used]), np.zeros(len(gram))
    for _ in range(ROUNDS):
        inverse = pinvh(gram[np.ix_(used, used)] / norms / norms[:, None], rtol=COLLINEAR)
        gaps = totals - sums_of(terms, counts * weights)
        slopes[used] = inverse @ (gaps[used] / norms) / norms
        wanted = weights + freedom * sum(map(operator.matmul, blocks, np.split(slopes, ends)))
        weights = wanted.clip(expansion / MOST_ADJUSTMENT, expansion * MOST_ADJUSTMENT)
        if not len(held := np.flatnonzero(weights != wanted)):
            break
        gram -= _gram([block[held] for block in blocks])
        freedom[held] = 0
    return weights


def _gram(blocks: list[Any]) -> Array:
    """Return the Gram matrix of blocks of columns, each dense or sparse."""
    products = {
        (i, j): dense(a.T @ b) for j, b in enumerate(blocks) for i, a in enumerate(blocks[: j + 1])
    }
    places = range(len(blocks))
    return np.block(
        [[products[i, j] if i <= j else products[j, i].T for j in places] for i in places]
    )
