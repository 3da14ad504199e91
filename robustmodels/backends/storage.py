"""Read and build matrices in one way, whether they are stored dense or sparse.

Products, `abs` and the choice of rows or columns are spelt alike for both, and need nothing here.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from robustmodels.arrays import (
    ROW_MULTIPLE,
    Array,
    Matrix,
    blocks,
    map_blocks,
    map_columns,
)

# A sparse matrix is filled in this many numbers at a time, or 16 MB.
FILLED_NUMBERS = 2**21


def as_matrix(values: Any) -> Matrix:
    """Put a sparse matrix of any format in rows with no repeated entry; an array passes through."""
    if not sparse.issparse(values):
        return values
    matrix = sparse.csr_array(values)
    if not matrix.has_canonical_format:
        # SciPy would otherwise do this in place, to the user's arrays.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def dense(matrix: Matrix) -> Array:
    """Fill in a matrix that is known to be small."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def column_of(matrix: Matrix, column: int) -> Array:
    """Return one column, as a vector."""
    return dense(matrix[:, column : column + 1])[:, 0]


def column_blocks(matrix: Matrix) -> Iterator[tuple[int, Array]]:
    """Yield dense runs of columns, each with the position of its first. An array is one run."""
    if isinstance(matrix, np.ndarray):
        yield 0, matrix
        return
    columns, width = matrix.tocsc(), max(FILLED_NUMBERS // max(matrix.shape[0], 1), 1)
    for first in range(0, matrix.shape[1], width):
        yield first, columns[:, first : first + width].toarray()


def sorted_columns(matrix: Array) -> Array:
    """Return each column in order, one per row."""
    ordered = np.empty(matrix.shape[::-1])

    def fill(columns: slice) -> None:
        ordered[columns] = matrix.T[columns]
        ordered[columns].sort()

    map_columns(fill, *matrix.shape)
    return ordered


def column_ranges(matrix: Matrix) -> tuple[Array, Array]:
    """Return the least and the greatest value of each column."""
    nrows, ncols = matrix.shape
    if isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous:
        # NumPy is slow to reduce along short rows, so several are laid side by side.
        matrix = matrix.reshape(-1, ncols * math.gcd(nrows, ROW_MULTIPLE))
    low, high = (dense(ends).reshape(-1, ncols) for ends in (matrix.min(0), matrix.max(0)))
    return low.min(axis=0), high.max(axis=0)


def joined(left: Array, right: Matrix) -> Matrix:
    """Put some dense columns before those of a matrix."""
    if isinstance(right, np.ndarray):
        both = np.empty_like(right, float, shape=(len(left), left.shape[1] + right.shape[1]))
        map_blocks(lambda at: np.concat([left[at], right[at]], 1, both[at]), blocks(*both.shape))
        return both
    return sparse.hstack([sparse.csr_array(left), right], format="csr")


def shifted(matrix: Matrix, centre: Array) -> Matrix:
    """Subtract `centre` from each row. Only the columns in which it is not zero are filled in."""
    if isinstance(matrix, np.ndarray):
        return matrix - centre
    return matrix - _outer(np.ones(matrix.shape[0]), centre)


def with_column(matrix: Matrix, column: int, values: Array) -> Matrix:
    """Return a copy with other values in one column."""
    copy = matrix.copy()
    if isinstance(copy, np.ndarray):
        copy[:, column] = values
        return copy
    copy.data[copy.indices == column] = 0
    return copy + _outer(values, np.arange(matrix.shape[1]) == column)


def _outer(column: Array, row: Array) -> Matrix:
    return sparse.csr_array(column[:, None]) @ sparse.csr_array(row[None])
