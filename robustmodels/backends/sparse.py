"""The sums over rows that a `Design` needs, at a cost set by the entries that are stored.

Each works from products of the entries, which lose twice the digits that the rows themselves
would. So each finds where the products have cancelled, and reads that part from the rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, lapack
from scipy.sparse import csr_array, diags_array

from robustmodels.arrays import BLOCK_NUMBERS, Array, blocks, slices

# A sum of products that cancels to this share of its terms has ten digits left.
CANCELLED = 1e-6
# Looking up one product costs about as much as this many in a run.
LOOK_UP_COST = 10


def gram(exog: csr_array, weights: Array, basis: Array | None) -> Array:
    """XᵀWX, or BᵀXᵀWXB in the given basis."""
    products = np.zeros((exog.shape[1],) * 2)
    for rows in _stored_blocks(exog):
        block = exog[rows]
        products += (block.T @ (diags_array(weights[rows]) @ block)).toarray()
    if basis is None:
        return products
    # A basis that only centres the columns is itself sparse.
    change = csr_array(basis) if LOOK_UP_COST**2 * np.count_nonzero(basis) < basis.size else basis
    result = change.T @ products @ change
    terms = np.abs(products.diagonal()) @ basis**2
    unsure = ~(CANCELLED * terms <= np.abs(result.diagonal()))
    if unsure.any():
        exact = basis.T @ _cross_products(exog, weights, basis[:, unsure])
        result[:, unsure], result[unsure] = exact, exact.T
    return result


def compressed(exog: csr_array, weights: Array) -> Array:
    """Return p rows whose Gram matrix is XᵀWX, and that show aliasing as sharply as QR would.

    Cholesky serves for the columns that are plainly independent. The others are regressed on
    those, and only their residuals go through QR.
    """
    scaled, ones = diags_array(np.sqrt(weights)) @ exog, np.ones(len(weights))
    # Entries of at most one cannot overflow when they are squared.
    units = np.full(exog.shape[1], 1e-300)
    np.maximum.at(units, scaled.indices, np.abs(scaled.data))
    scaled.data /= units[scaled.indices]
    products = gram(scaled, ones, None)
    norms = np.sqrt(products.diagonal()).clip(1e-300)
    factor, order, rank, _ = lapack.dpstrf(products / norms / norms[:, None], tol=CANCELLED)
    plain, rest = order[:rank] - 1, order[rank:] - 1
    rest = rest[products.diagonal()[rest] > 0]
    factor = np.triu(factor[:rank, :rank]) * norms[plain]

    result = np.zeros_like(products)
    result[:rank, plain] = factor
    if len(rest):
        # Each direction takes one of the rest to its residual. A second solve mends the first.
        directions = 1.0 * (np.arange(len(norms))[:, None] == rest)
        directions[plain] -= cho_solve((factor, False), products[np.ix_(plain, rest)])
        left = _cross_products(scaled, ones, directions)
        directions[plain] -= cho_solve((factor, False), left[plain])
        triangle: Any = np.zeros((len(rest), len(rest)))
        for rows in blocks(len(ones), len(rest)):
            triangle = np.linalg.qr(np.vstack([triangle, scaled[rows] @ directions]), mode="r")
        result[: rank + len(rest), rest] = np.vstack([-factor @ directions[plain], triangle])
    return result * units


def squared_norms(exog: csr_array, root: Array, centre: Array | None) -> Array:
    """‖Rᵀ(x - centre)‖² for every row x."""
    norms, unsure = np.empty(exog.shape[0]), np.arange(exog.shape[0])
    # RRᵀ pays if the rows are short, and is about the size of R unless R is narrow.
    if centre is None and root.shape[1] > max(len(root) / 2, LOOK_UP_COST * exog.nnz / len(norms)):
        inverse = root @ root.T
        norms, terms = quadratic_forms(exog, inverse), exog.power(2) @ inverse.diagonal()
        unsure = np.flatnonzero(~(CANCELLED * terms <= norms))
    root = np.ascontiguousarray(root)
    for part in blocks(len(unsure), root.shape[1]):
        whitened = exog[unsure[part]] @ root
        if centre is not None:
            whitened -= centre @ root
        norms[unsure[part]] = np.vecdot(whitened, whitened)
    return norms


def quadratic_forms(exog: csr_array, matrix: Array) -> Array:
    """Return xᵀMx for every row x, from the pairs of its stored entries."""
    forms, lengths = np.zeros(exog.shape[0]), np.diff(exog.indptr)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for part in blocks(len(alike), length):
            places = exog.indptr[alike[part], None] + np.arange(length)
            columns, values = exog.indices[places], exog.data[places]
            forms[alike[part]] = sum(
                value * np.vecdot(matrix[column[:, None], columns], values)
                for column, value in zip(columns.T, values.T, strict=True)
            )
    return forms


def outside(exog: csr_array, low: Array, high: Array) -> Array:
    """Mark the rows that have a value below `low` or above `high`, stored or not."""
    zeros, columns = (low > 0) | (high < 0), exog.indices
    stored = (exog.data < low[columns]) | (exog.data > high[columns])
    # Each stored value counts in place of a zero.
    changes = csr_array((1.0 * stored - zeros[columns], columns, exog.indptr), exog.shape)
    return zeros.sum() + changes.sum(axis=1) > 0


def _cross_products(exog: csr_array, weights: Array, directions: Array) -> Array:
    """XᵀW(XD), with XD formed first."""
    sums, directions = np.zeros(directions.shape), np.ascontiguousarray(directions)
    for rows in blocks(exog.shape[0], directions.shape[1]):
        block = exog[rows]
        sums += block.T @ (block @ directions * weights[rows, None])
    return sums


def _stored_blocks(exog: csr_array) -> Iterator[slice]:
    """Cut the rows into slices that each store about as many numbers as their Gram matrix."""
    nrows, ncols = exog.shape
    step = max(ncols**2, BLOCK_NUMBERS) * nrows // max(exog.nnz, 1) + 1
    return slices(nrows, step)
