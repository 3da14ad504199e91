"""Array types, and the few operations on rows that every layer needs."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array: TypeAlias = NDArray[Any]
# A design may be stored either way; `backends/storage.py` reads both.
Matrix: TypeAlias = Array | csr_array
# One value per row, or one number that stands for all rows.
PerRow: TypeAlias = Array | float

# A block of this many numbers stays in the processor's cache through several operations.
BLOCK_NUMBERS = 2**17
# Thinner blocks of a wide matrix would starve BLAS.
MIN_BLOCK_ROWS = 1024
# Elementwise work keeps a dozen or so vectors alive at once.
VECTOR_BLOCK = 12_000
# The relative step at which a central difference loses as much to rounding as to curvature.
DIFFERENCE = 1e-5


def blocks(nrows: int, ncols: int = 1) -> Iterator[slice]:
    """Cut the rows into cache-sized slices."""
    step = max(BLOCK_NUMBERS // max(ncols, 1), MIN_BLOCK_ROWS)
    return (slice(start, start + step) for start in range(0, nrows, step))


def blockwise(function: Callable[..., Any], *columns: Any) -> Any:
    """Apply an elementwise `function` of per-row arguments, one cache-sized block at a time.

    It returns a `PerRow` or a tuple of them. Temporaries as long as the data would cost more in
    page faults than in arithmetic.
    """
    nrows = np.shape(columns[0])[0]
    if nrows <= 2 * VECTOR_BLOCK:
        return function(*columns)
    outputs: list[Any] = []
    for rows, result in _each_block(function, columns):
        parts = result if isinstance(result, tuple) else (result,)
        outputs = outputs or [np.empty(nrows) if np.ndim(part) else part for part in parts]
        for output, part in zip(outputs, parts, strict=True):
            if np.ndim(output):
                output[rows] = part
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def by_block(function: Callable[..., Any], *columns: Any) -> Array:
    """Like `blockwise`, for a `function` that reduces its rows; returns one result per block."""
    if len(columns[0]) <= 2 * VECTOR_BLOCK:
        return np.array([function(*columns)])
    return np.array([result for _, result in _each_block(function, columns)])


def _each_block(function: Callable[..., Any], columns: tuple[Any, ...]) -> Iterator[Any]:
    for start in range(0, np.shape(columns[0])[0], VECTOR_BLOCK):
        rows = slice(start, start + VECTOR_BLOCK)
        yield rows, function(*[pick(column, rows) for column in columns])


def spaced(nrows: int, count: int) -> Array:
    """List evenly spaced rows: `count` or somewhat more, or all."""
    return np.arange(0, nrows, max(nrows // count, 1))


def pick(values: Any, rows: Array | slice) -> Any:
    """Select rows of a per-row array; a scalar or None stands for all rows and passes through."""
    return values[rows] if isinstance(values, (np.ndarray, csr_array)) and values.ndim else values


def counted(values: Array, counts: Array | None) -> Array:
    """Multiply per-row values by the rows' multiplicities."""
    return values if counts is None else values * counts


def total(nrows: int, counts: Array | None) -> float:
    """Count the rows with their multiplicities."""
    return nrows if counts is None else float(counts.sum())


def mean_of(values: Array, counts: Array | None) -> float:
    """Average over the rows, counting multiplicities, with less overhead than `numpy.average`."""
    return float(counted(values, counts).sum()) / total(len(values), counts)


def weighted_sum(weights: Array, values: Array) -> float:
    """Sum `weights * values`, where a row of weight zero adds nothing even if it is infinite."""
    result = weights @ values
    return float(result if np.isfinite(result) else weights[weights != 0] @ values[weights != 0])


def quantile(values: Array, share: float, counts: Array | None = None) -> float:
    """Find the least value that at least `share` of the rows do not exceed."""
    # Without the slack, rounding in `share * n` could move the answer by a row.
    mass = share * total(len(values), counts) * (1 - 1e-12)
    if counts is None:
        rank = max(int(np.ceil(mass)) - 1, 0)
        return float(np.partition(values, rank)[rank])
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(counts[order]), mass)]])


def common_value(ordered: Array) -> float:
    """Return the commonest of some sorted values, if over a quarter share it; otherwise NaN."""
    # A run so long holds one of these quantiles.
    candidates = ordered[(np.arange(1, 8) * len(ordered)) // 8]
    runs = np.searchsorted(ordered, candidates, "right") - np.searchsorted(ordered, candidates)
    return candidates[runs.argmax()] if runs.max() > max(len(ordered) / 4, 2) else np.nan
