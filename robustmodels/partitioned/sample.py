"""A stratified sample of bounded size, weighted so that its sums are those of all the rows.

The weights are calibrated as in a survey (Deville and Särndal, 1992). A stratum of few rows, such
as a rare level or the far end of a tail, is taken whole and keeps its weights of one.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import pinvh
from scipy.sparse import issparse

from robustmodels.arrays import Array, counted
from robustmodels.backends.storage import dense
from robustmodels.partitioned.pilot import Rows

# The client holds about this many rows. Each pass then cuts the error some fiftyfold.
SAMPLE_ROWS = 100_000
# A sum is matched only if it rests on this many sampled rows, which would else take wild weights.
LEAST_SUPPORT = 5
# No weight moves by more than this factor. Those that would are held there, and the rest refitted.
MOST_ADJUSTMENT, ROUNDS = 10, 5
# Sums that are collinear to this share of their Gram matrix are one sum.
COLLINEAR = 1e-12


class Terms(NamedTuple):
    """Each row adds its factor times its row of `columns`, dense or sparse, to some sums."""

    factors: Array
    columns: Any

    @classmethod
    def of(cls, *columns: Array) -> "Terms":
        """Make a sum of each column."""
        return cls(np.ones(len(columns[0])), np.array(columns, dtype=float).T)


class Draw(NamedTuple):
    """The rows drawn so far, the stratum of each, and the size of every stratum."""

    rows: Rows
    strata: Array
    sizes: Array

    @classmethod
    def of(cls, rows: Rows, strata: Array, certain: Array) -> "Draw":
        """Draw from one partition. The rows marked `certain` make a stratum that is kept whole."""
        strata = np.where(certain, 0, strata + 1)
        rows = rows._replace(uniforms=rows.uniforms * ~certain)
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


def sums_of(terms: list[Terms], counts: Array | None) -> Array:
    """Sum all the terms over rows that occur so many times."""
    return np.concatenate([counted(factors, counts) @ columns for factors, columns in terms])


def calibrated(expansion: Array, terms: list[Terms], counts: Array, totals: Array) -> Array:
    """Adjust a sample's `expansion`, as little as may be, so that its terms sum to `totals`."""
    # A weight is free to move as far as the sampling leaves it uncertain.
    weights, freedom = expansion.copy(), np.sqrt(expansion * (expansion - 1))
    blocks = [_scaled(columns, freedom * counts * factors) for factors, columns in terms]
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


def _scaled(columns: Any, factors: Array) -> Any:
    scaled = columns * factors[:, None]
    return scaled.tocsr() if issparse(scaled) else np.ascontiguousarray(scaled)


def _gram(blocks: list[Any]) -> Array:
    """Return the Gram matrix of blocks of columns, each dense or sparse."""
    products = {
        (i, j): dense(a.T @ b) for j, b in enumerate(blocks) for i, a in enumerate(blocks[: j + 1])
    }
    places = range(len(blocks))
    return np.block(
        [[products[i, j] if i <= j else products[j, i].T for j in places] for i in places]
    )
