"""Linear algebra on a design matrix, as sums over row blocks with no n × p temporary."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack, qr

from robustmodels.arrays import Array, blocks

# With unit columns, Cholesky loses the square of this factor, which leaves eight digits.
CHOLESKY_CONDITION = 1e4
# A column that the earlier ones reproduce this closely differs from them only by rounding.
ALIASED_CONDITION = 1e12
# Enough rows to show that a design is well conditioned without reading all of it.
SUBSAMPLE_ROWS = 2000


class Design:
    """A matrix X of shape (n, p), which is never copied or changed.

    The central object is a *root* of the weighted Gram matrix: a (p, r) matrix R with
    RᵀXᵀWXR = I. Then RRᵀ is the inverse, and ‖Rᵀx‖² a leverage. A column that the weighted
    rows do not determine is left out: its row of R is zero, and r < p.
    """

    def __init__(self, exog: Array) -> None:
        self.exog = exog
        self.nobs, self.ncols = exog.shape

    def like(self, exog: Array) -> "Design":
        """Return a design of the same columns, with other rows."""
        return Design(exog)

    def take(self, rows: Array) -> "Design":
        """Select rows."""
        # `take` is several times faster than indexing, but would copy a matrix in column order.
        exog = self.exog
        return self.like(exog.take(rows, 0) if exog.flags.c_contiguous else exog[rows])

    def gram(self, weights: Array, basis: Array | None = None) -> Array:
        """XᵀWX, or BᵀXᵀWXB in the given basis. The weights may be negative."""
        if self.nobs > SUBSAMPLE_ROWS and 4 * np.count_nonzero(weights != 0) < self.nobs:
            rows = np.flatnonzero(weights != 0)
            return _gram(self.take(rows).exog, weights[rows], basis)
        return _gram(self.exog, weights, basis)

    def root(self, weights: Array) -> Array:
        """Factor XᵀWX by Cholesky, or by QR where that would lose too many digits."""
        basis = self._basis
        root = inverse_root(self.gram(weights, basis))
        if root is None:
            return _qr_root(self.exog, weights, self.aliased)
        return root if basis is None else basis @ root

    def squared_norms(self, root: Array, centre: Array | None = None) -> Array:
        """‖Rᵀ(x - centre)‖² for every row x."""
        norms = np.empty(self.nobs)
        for rows in blocks(self.nobs, self.ncols):
            whitened = root.T @ self.exog[rows].T
            if centre is not None:
                whitened -= (centre @ root)[:, None]
            norms[rows] = np.einsum("ij,ij->j", whitened, whitened)
        return norms

    def equilibrium(self) -> Array:
        """Return weights that shrink gross rows, next to which sound columns look collinear."""
        return _equilibrium(self.exog, self.subsample)

    def null_space(self, rows: Array) -> Array:
        """Find the changes of coefficients that the chosen rows cannot see, one per column."""
        stride, rank = len(self.exog) // len(self.subsample), np.sum(~self.aliased)
        if stride > 2 and Design(self.exog[::stride]).root(1.0 * rows[::stride]).shape[1] == rank:
            return np.empty((self.ncols, 0))
        weights = 1.0 * rows
        root = self.root(weights)
        lost = np.flatnonzero(~involved(root) & ~self.aliased)
        if not len(lost):
            return np.empty((self.ncols, 0))
        directions = -root @ (root.T @ ((self.exog[:, lost].T * weights) @ self.exog).T)
        directions[lost, np.arange(len(lost))] = 1
        # What is left of the other coefficients in the lost ones' units is rounding.
        sizes = np.abs(directions) * np.abs(self.subsample).mean(axis=0).clip(1e-300)[:, None]
        sizes[lost, np.arange(len(lost))] = np.abs(self.exog[:, lost]).mean(axis=0)
        return np.where(sizes > 1e-7 * sizes.max(axis=0), directions, 0)

    @cached_property
    def aliased(self) -> Array:
        """Which columns are linear combinations of earlier ones."""
        basis = self._basis
        return np.zeros(self.ncols, bool) if basis is None else ~involved(basis)

    @cached_property
    def subsample(self) -> Array:
        """Evenly spaced rows, enough to show what the columns are like."""
        return self.exog[:: max(self.nobs // max(SUBSAMPLE_ROWS, 4 * self.ncols), 1)]

    @cached_property
    def _basis(self) -> Array | None:
        """Columns in which Cholesky is safe, or None if X's own are."""
        none_aliased = np.zeros(self.ncols, bool)
        for exog in (self.subsample, self.exog):
            with np.errstate(all="ignore"):
                root = inverse_root(exog.T @ exog)
                if root is not None and root.shape[1] == self.ncols:
                    return None
                if root is not None and len(exog) < self.nobs:
                    continue  # A column that is empty here may be a rare level.
                basis = _qr_root(exog, _equilibrium(exog, self.subsample), none_aliased)
            if basis.shape[1] == self.ncols or len(exog) == self.nobs:
                break
        return basis


def involved(directions: Array) -> Array:
    """Mark the coefficients that any of these directions, one per column, would change."""
    return np.count_nonzero(directions, axis=1) > 0


def inverse_root(gram: Array) -> Array | None:
    """Return R with RᵀGR = I, skipping empty columns, or None if G is too ill-conditioned."""
    norms = np.sqrt(gram.diagonal())
    if not norms.all():
        present = np.flatnonzero(norms)
        inner = inverse_root(gram[np.ix_(present, present)])
        return None if inner is None else np.eye(len(gram))[:, present] @ inner
    if not len(gram):
        return gram
    factor, failed = lapack.dpotrf(gram / norms / norms[:, None], clean=True)
    root = lapack.dtrtri(factor)[0]
    return None if failed or not np.abs(root).max() < CHOLESKY_CONDITION else root / norms[:, None]


def _gram(exog: Array, weights: Array, basis: Array | None) -> Array:
    size = exog.shape[1] if basis is None else basis.shape[1]
    gram, signed = np.zeros((size, size)), weights.min(initial=0) < 0
    for rows in blocks(*exog.shape):
        block = exog[rows] if basis is None else exog[rows] @ basis
        if signed:
            gram += (block.T * weights[rows]) @ block
        else:
            block = block * np.sqrt(weights[rows])[:, None]
            gram += block.T @ block
    return gram


def _qr_root(exog: Array, weights: Array, left_out: Array) -> Array:
    ncols = exog.shape[1]
    triangle = np.zeros((ncols, ncols))
    for rows in blocks(*exog.shape):
        block = exog[rows] * np.sqrt(weights[rows])[:, None]
        triangle = _triangle(np.vstack([triangle, block]))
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
            return np.eye(ncols)[:, kept] @ (inverse / norms[kept, None])
        first = explained.argmax()
        kept, triangle = np.delete(kept, first), np.delete(triangle, first, axis=1)
    return np.zeros((ncols, 0))


def _triangle(matrix: Array) -> Array:
    return qr(matrix, mode="r", check_finite=False)[0][: matrix.shape[1]]


def _equilibrium(exog: Array, subsample: Array) -> Array:
    typical = np.quantile(np.abs(subsample), 0.75, axis=0)
    inverse = np.divide(1, typical, out=np.zeros_like(typical), where=typical > 0)
    sizes = [np.abs(exog[rows]) @ inverse for rows in blocks(*exog.shape)]
    return 1 / np.maximum(np.concatenate(sizes) / exog.shape[1], 1) ** 2
