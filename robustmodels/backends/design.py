"""Linear algebra on a design matrix, as sums over row blocks with no n × p temporary."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, qr

from robustmodels.arrays import (
    BLOCK_NUMBERS,
    MIN_BLOCK_ROWS,
    Array,
    Matrix,
    blocks,
    map_blocks,
    sum_blocks,
)
from robustmodels.backends import sparse
from robustmodels.backends.storage import column_blocks, column_ranges, dense, joined

# With unit columns, Cholesky loses the square of this factor, which leaves eight digits.
CHOLESKY_CONDITION = 1e4
# A column that the earlier ones reproduce this closely differs from them only by rounding.
ALIASED_CONDITION = 1e12
# Enough rows to show that a design is well conditioned without reading all of it.
SUBSAMPLE_ROWS = 2000
# Fewer Gram matrices than this are quicker one by one.
FEW_GRAMS = 15


class Design:
    """A matrix X of shape (n, p), dense or sparse, which is never copied or changed.

    The central object is a *root* of the weighted Gram matrix: a (p, r) matrix R with
    RᵀXᵀWXR = I. Then RRᵀ is the inverse, and ‖Rᵀx‖² a leverage. A column that the weighted
    rows do not determine is left out: its row of R is zero, and r < p.
    """

    def __init__(self, exog: Matrix) -> None:
        self.exog, self.is_sparse = exog, not isinstance(exog, np.ndarray)
        self.nobs, self.ncols = exog.shape

    def like(self, exog: Matrix) -> "Design":
        """Return a design of the same columns, with other rows."""
        return Design(exog)

    def take(self, rows: Array) -> "Design":
        """Select rows."""
        # `take` is several times faster than indexing, but would copy a matrix in column order.
        in_rows = not self.is_sparse and self.exog.flags.c_contiguous
        return self.like(self.exog.take(rows, 0) if in_rows else self.exog[rows])

    def times(self, params: Array) -> Array:
        """Return X · params."""
        if self.is_sparse or self.exog.size <= 2 * BLOCK_NUMBERS:
            return self.exog @ params
        product = np.empty((self.nobs, *params.shape[1:]))
        map_blocks(lambda rows: np.matmul(self.exog[rows], params, product[rows]), self._blocks)
        return product

    def sums(self, weights: Array) -> Array:
        """Return Σ w·x over the rows x; for several rows of weights, one for each."""
        if self.is_sparse or self.exog.size <= 2 * BLOCK_NUMBERS:
            return weights @ self.exog
        return sum_blocks(lambda rows: np.dot(weights[..., rows], self.exog[rows]), self._blocks)

    def gram(self, weights: Array, basis: Array | None = None) -> Array:
        """XᵀWX, or BᵀXᵀWXB in the given basis. The weights may be negative."""
        if self.is_sparse:
            return sparse.gram(self.exog, weights, basis)
        if self.nobs <= SUBSAMPLE_ROWS:
            return _gram(self.exog, weights, basis)
        if 4 * np.count_nonzero(weights != 0) < self.nobs:
            rows = np.flatnonzero(weights != 0)
            return _gram(self.take(rows).exog, weights[rows], basis)
        # A basis that is itself well conditioned can wait until the rows are summed.
        if basis is not None and inverse_root(basis @ basis.T) is not None:
            return basis.T @ _gram(self.exog, weights, None) @ basis
        return _gram(self.exog, weights, basis)

    def grams(self, weights: Array, basis: Array | None) -> Array:
        """Return `gram` for each row of `weights`."""
        if self.is_sparse or len(weights) < FEW_GRAMS:
            return np.array([self.gram(row, basis) for row in weights])
        size = self.ncols if basis is None else basis.shape[1]
        first, second = np.triu_indices(size)

        def of(rows: slice) -> Array:
            block = self.exog[rows].T.copy() if basis is None else basis.T @ self.exog[rows].T
            # The product of two columns is formed once, and serves every row of weights.
            products = (block[first[at]] * block[second[at]] for at in blocks(len(first), size))
            return np.hstack([np.dot(weights[:, rows], each.T) for each in products])

        grams = np.empty((len(weights), size, size))
        grams[:, first, second] = grams[:, second, first] = sum_blocks(
            of, blocks(self.nobs, len(first))
        )
        return grams

    def scatter(self, weights: Array, centre: Array) -> Array:
        """Σ w·(x - centre)(x - centre)ᵀ over the rows x."""
        if self.is_sparse:
            centring = np.vstack([-centre, np.eye(self.ncols)])
            return sparse.gram(joined(np.ones((self.nobs, 1)), self.exog), weights, centring)
        offsets = (self.exog - centre) * np.sqrt(weights)[:, None]
        return offsets.T @ offsets

    def root(self, weights: Array) -> Array:
        """Factor XᵀWX by Cholesky, or by QR where that would lose too many digits."""
        if self.is_sparse:
            # A change of basis would cost more than the factor, so aliased columns are emptied.
            basis, gram = None, self.gram(weights)
            gram[self.aliased] = gram[:, self.aliased] = 0
        else:
            gram = self.gram(weights, basis := self._basis)
        root = inverse_root(gram)
        if root is None:
            return _qr_root(self.exog, weights, self.aliased)
        return root if basis is None else basis @ root

    def squared_norms(self, root: Array, centre: Array | None = None) -> Array:
        """‖Rᵀ(x - centre)‖² for every row x."""
        if self.is_sparse:
            return sparse.squared_norms(self.exog, root, centre)
        norms = np.empty(self.nobs)

        def fill(rows: slice) -> None:
            whitened = root.T @ self.exog[rows].T
            if centre is not None:
                whitened -= (centre @ root)[:, None]
            np.einsum("ij,ij->j", whitened, whitened, out=norms[rows])

        map_blocks(fill, self._blocks)
        return norms

    def quadratic_forms(self, matrix: Array) -> Array:
        """Return xᵀMx for every row x."""
        if self.is_sparse:
            return sparse.quadratic_forms(self.exog, matrix)
        return np.vecdot(self.exog @ matrix, self.exog)

    def outside(self, low: Array, high: Array) -> Array:
        """List the rows that have a value below its column's `low`, or above its `high`."""
        if self.is_sparse:
            return np.flatnonzero(sparse.outside(self.exog, low, high))

        def find(rows: slice) -> Array:
            least, most = column_ranges(block := self.exog[rows])
            if np.all((low <= least) & (most <= high)):
                return np.empty(0, int)
            return rows.start + np.flatnonzero(((block < low) | (block > high)).any(axis=1))

        return np.concatenate(map_blocks(find, self._blocks))

    def equilibrium(self) -> Array:
        """Return weights that shrink gross rows, next to which sound columns look collinear."""
        return _equilibrium(self.exog, self.subsample)

    def null_space(self, rows: Array) -> Array:
        """Find the changes of coefficients that the chosen rows cannot see, one per column."""
        stride, rank = self.nobs // self.subsample.shape[0], np.sum(~self.aliased)
        if stride > 2 and Design(self.exog[::stride]).root(1.0 * rows[::stride]).shape[1] == rank:
            return np.empty((self.ncols, 0))
        weights = 1.0 * rows
        root = self.root(weights)
        lost = np.flatnonzero(~involved(root) & ~self.aliased)
        if not len(lost):
            return np.empty((self.ncols, 0))
        directions = -root @ (root.T @ dense((self.exog[:, lost].T * weights) @ self.exog).T)
        directions[lost, np.arange(len(lost))] = 1
        # What is left of the other coefficients in the lost ones' units is rounding.
        sizes = np.abs(directions) * abs(self.subsample).mean(axis=0).clip(1e-300)[:, None]
        sizes[lost, np.arange(len(lost))] = abs(self.exog[:, lost]).mean(axis=0)
        return np.where(sizes > 1e-7 * sizes.max(axis=0), directions, 0)

    @cached_property
    def aliased(self) -> Array:
        """Which columns are linear combinations of earlier ones."""
        basis = self._basis
        return np.zeros(self.ncols, bool) if basis is None else ~involved(basis)

    @cached_property
    def subsample(self) -> Matrix:
        """Evenly spaced rows, enough to show what the columns are like."""
        return self.exog[:: max(self.nobs // max(SUBSAMPLE_ROWS, 4 * self.ncols), 1)]

    @property
    def _blocks(self) -> Iterator[slice]:
        return blocks(self.nobs, self.ncols)

    @cached_property
    def _basis(self) -> Array | None:
        """Columns in which Cholesky is safe, or None if X's own are."""
        none_aliased = np.zeros(self.ncols, bool)
        # Sparse rows are quick to read, and a subsample would only add a factorisation.
        for exog in [self.exog] if self.is_sparse else [self.subsample, self.exog]:
            with np.errstate(all="ignore"):
                root = inverse_root(dense(exog.T @ exog))
                if root is not None and root.shape[1] == self.ncols:
                    return None
                if root is not None and exog.shape[0] < self.nobs:
                    continue  # A column that is empty here may be a rare level.
                basis = _qr_root(exog, _equilibrium(exog, self.subsample), none_aliased)
            if basis.shape[1] == self.ncols or exog.shape[0] == self.nobs:
                break
        return basis


def involved(directions: Array) -> Array:
    """Mark the coefficients that any of these directions, one per column, would change."""
    return np.count_nonzero(directions, axis=1) > 0


def embedded(values: Array, columns: Array, ncols: int) -> Array:
    """Extend a vector or directions in some of the columns, with zeros in the others."""
    whole = np.zeros((ncols, *values.shape[1:]))
    whole[columns] = values
    return whole


def inverse_root(gram: Array) -> Array | None:
    """Return R with RᵀGR = I, skipping empty columns, or None if G is too ill-conditioned."""
    norms = np.sqrt(gram.diagonal())
    if not norms.all():
        present = np.flatnonzero(norms)
        inner = inverse_root(gram[np.ix_(present, present)])
        return None if inner is None else embedded(inner, present, len(gram))
    if not len(gram):
        return gram
    factor, failed = lapack.dpotrf(gram / norms / norms[:, None], clean=True)
    root = lapack.dtrtri(factor)[0]
    return None if failed or not np.abs(root).max() < CHOLESKY_CONDITION else root / norms[:, None]


def _gram(exog: Array, weights: Array, basis: Array | None) -> Array:
    def of(rows: slice) -> Array:
        block = exog[rows] if basis is None else exog[rows] @ basis
        # Unlike the operator, `dot` lets other threads run however small its result is.
        if weights[rows].min(initial=0) < 0:
            return np.dot(block.T * weights[rows], block)
        block = block * np.sqrt(weights[rows])[:, None]
        return np.dot(block.T, block)

    return of(slice(None)) if len(exog) <= MIN_BLOCK_ROWS else sum_blocks(of, blocks(*exog.shape))


def _compressed(exog: Matrix, weights: Array) -> Array:
    """Return p rows that have the Gram matrix of the weighted ones."""
    if not isinstance(exog, np.ndarray):
        return sparse.compressed(exog, weights)
    triangle = np.zeros((exog.shape[1],) * 2)
    for rows in blocks(*exog.shape):
        block = exog[rows] * np.sqrt(weights[rows])[:, None]
        triangle = _triangle(np.vstack([triangle, block]))
    return triangle


def _qr_root(exog: Matrix, weights: Array, left_out: Array) -> Array:
    ncols, triangle = exog.shape[1], _compressed(exog, weights)
    norms = np.hypot.reduce(triangle, axis=0)
    kept = np.flatnonzero((norms > 0) & ~left_out)
    triangle = triangle[:, kept] / norms[kept]
    # Many aliased columns at once, as nested factors give, need not be dropped one by one.
    sound = np.abs(_triangle(triangle).diagonal()) > 1 / ALIASED_CONDITION
    if np.sum(~sound) > 2 and sound.sum() == np.linalg.matrix_rank(triangle, 1 / ALIASED_CONDITION):
        kept, triangle = kept[sound], triangle[:, sound]
    # Drop the first column that earlier ones explain, as a reader of the formula expects.
    while len(kept):
        triangle = _triangle(triangle)
        triangle[np.diag_indices(len(kept))] += 1e-30 * (triangle.diagonal() == 0)
        inverse = lapack.dtrtri(triangle)[0]
        explained = ~(np.abs(inverse).sum(axis=0) < ALIASED_CONDITION)
        if not explained.any():
            return embedded(inverse / norms[kept, None], kept, ncols)
        first = explained.argmax()
        kept, triangle = np.delete(kept, first), np.delete(triangle, first, axis=1)
    return np.zeros((ncols, 0))


def _triangle(matrix: Array) -> Array:
    return qr(matrix, mode="r", check_finite=False)[0][: matrix.shape[1]]


def _equilibrium(exog: Matrix, subsample: Matrix) -> Array:
    parts = column_blocks(abs(subsample))
    typical = np.concatenate([np.quantile(block, 0.75, axis=0) for _, block in parts])
    inverse = np.divide(1, typical, out=np.zeros_like(typical), where=typical > 0)
    sizes = [abs(exog[rows]) @ inverse for rows in blocks(*exog.shape)]
    return 1 / np.maximum(np.concatenate(sizes) / exog.shape[1], 1) ** 2
