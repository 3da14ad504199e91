"""Array types, and the few operations on rows that every layer needs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from robustmodels.threads import threaded

Array: TypeAlias = NDArray[Any]
# A design may be stored either way; `backends/storage.py` reads both.
Matrix: TypeAlias = Array | csr_array
# One value per row, or one number that stands for all rows.
PerRow: TypeAlias = Array | float

# A block of this many numbers stays in the cache. On smaller ones threads queue for Python's lock.
BLOCK_NUMBERS = 2**17
# Thinner blocks of a wide matrix would starve BLAS.
MIN_BLOCK_ROWS = 1024
# A block's rows are a multiple of this, so that it can be reshaped into longer rows.
ROW_MULTIPLE = 32
# Elementwise work keeps a dozen or so vectors alive at once.
VECTOR_BLOCK = 50_000
# Threads take the blocks in at most this many runs, whatever their number, so sums round alike.
MOST_RUNS = 16
# The relative step at which a central difference loses as much to rounding as to curvature.
DIFFERENCE = 1e-5


def slices(length: int, step: int) -> Iterator[slice]:
    """Cut a length into slices of `step`."""
    return (slice(start, start + step) for start in range(0, length, step))


def blocks(nrows: int, ncols: int = 1) -> Iterator[slice]:
    """Cut the rows into cache-sized slices."""
    step = max(BLOCK_NUMBERS // max(ncols, 1) // ROW_MULTIPLE * ROW_MULTIPLE, MIN_BLOCK_ROWS)
    return slices(nrows, step)


def map_blocks(function: Callable[[slice], Any], parts: Iterable[slice]) -> list[Any]:
    """Apply a function to each slice of rows, on threads, and list the results in order."""
    runs = threaded(lambda run: [function(rows) for rows in run], _runs(parts))
    return [result for run in runs for result in run]


def sum_blocks(function: Callable[[slice], Any], parts: Iterable[slice]) -> Any:
    """Like `map_blocks`, but add the results up as they come."""
    return sum(threaded(lambda run: sum(map(function, run)), _runs(parts)))


def map_columns(function: Callable[[slice], Any], nrows: int, ncols: int) -> list[Any]:
    """Like `map_blocks`, for slices of the columns. Short columns go together."""
    return map_blocks(function, slices(ncols or 1, max(BLOCK_NUMBERS // max(nrows, 1), 1)))


def _runs(parts: Iterable[slice]) -> list[list[slice]]:
    every = list(parts)
    length = max(-(-len(every) // MOST_RUNS), 1)
    return [every[run] for run in slices(len(every), length)]


def blockwise(function: Callable[..., Any], *columns: Any) -> Any:
    """Apply an elementwise `function` of per-row arguments, one cache-sized block at a time.

    It returns a `PerRow` or a tuple of them. Temporaries as long as the data would cost more in
    page faults than in arithmetic.
    """
    nrows = columns[0].shape[0]
    if nrows <= 2 * VECTOR_BLOCK:
        return function(*columns)

    def parts(rows: slice) -> Any:
        return function(*[pick(column, rows) for column in columns])

    def fill(rows: slice, result: Any = None) -> None:
        result = parts(rows) if result is None else result
        for output, part in zip(outputs, result if is_tuple else (result,), strict=True):
            if np.ndim(output):
                output[rows] = part

    head, *rest = slices(nrows, VECTOR_BLOCK)
    is_tuple = isinstance(first := parts(head), tuple)
    outputs = [
        np.empty(nrows) if np.ndim(part) else part for part in (first if is_tuple else (first,))
    ]
    fill(head, first)
    map_blocks(fill, rest)
    return tuple(outputs) if is_tuple else outputs[0]


def by_block(function: Callable[..., Any], *columns: Any) -> Array:
    """Like `blockwise`, for a `function` that reduces its rows; returns one result per block."""
    if (nrows := len(columns[0])) <= 2 * VECTOR_BLOCK:
        return np.array([function(*columns)])

    def reduced(rows: slice) -> Any:
        return function(*[pick(column, rows) for column in columns])

    return np.array(map_blocks(reduced, slices(nrows, VECTOR_BLOCK)))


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
    result = weights.dot(values)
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
