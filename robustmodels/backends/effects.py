"""Least squares on the dummies of several factors, without making the dummies."""

from collections.abc import Callable
from itertools import permutations
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from robustmodels.arrays import (
    BLOCK_NUMBERS,
    Array,
    blocks,
    blockwise,
    map_blocks,
    map_columns,
    pick,
    slices,
    sum_blocks,
)
from robustmodels.backends.design import Design

# Conjugate gradients stop when the gradient is this small, against the column's own length.
TOLERANCE = 1e-9
# Chains of thinly linked levels take about one step for each link.
MOST_STEPS = 10_000
# A column with less than this share of its sum of squares left holds only the solver's error.
UNSOLVED = 1e-13


class Effects:
    """The level of each row in each of several factors.

    Attributes
    ----------
    codes : list of ndarray
        Numbered from zero, with none unused. The factor with the most levels comes first.
    sizes : list of ndarray
        The number of rows in each level.
    """

    def __init__(self, codes: list[Array]) -> None:
        self.codes = codes
        self.sizes = [np.bincount(each) for each in codes]

    def take(self, rows: Array) -> "Effects":
        """Select rows, and number their levels anew."""
        return Effects([renumbered(each[rows]) for each in self.codes])

    def rank(self, weights: Array | None = None) -> int:
        """Count the levels that have weight, less one for each factor after the first."""
        totals = self.sizes if weights is None else self.sums(weights)
        return int(sum(map(np.count_nonzero, totals))) - len(totals) + 1

    def sums(self, values: Array) -> list[Array]:
        """Sum the rows' values over the levels of each factor."""
        pairs = zip(self.codes, self.sizes, strict=True)
        return [level_sums(lambda v: [v], *factor, values)[0] for factor in pairs]

    def regress(
        self, weights: Array, *columns: Array, tolerance: float = TOLERANCE
    ) -> tuple[list[Array], Array]:
        """Return each factor's coefficients, as (levels, m), and the residuals of m columns.

        The `columns` are vectors or matrices. A level of no weight has a coefficient of zero.
        """
        vectors = [vector for each in columns for vector in np.atleast_2d(each.T)]
        residuals = np.empty((len(weights), len(vectors)), order="F")
        equations = NormalEquations(self, weights)

        def solve(some: slice) -> list[Array]:
            np.stack(vectors[some], out=residuals.T[some])
            return equations.remove(residuals[:, some], tolerance)

        parts = map_columns(solve, *residuals.shape)
        return [np.hstack(each) for each in zip(*parts, strict=True)], residuals


class NormalEquations:
    """Those of the dummies, under some weights.

    The first factor is removed by its means, and the others by conjugate gradients on what it
    leaves. Their levels are numbered one after another.
    """

    def __init__(self, effects: Effects, weights: Array) -> None:
        self.effects, self.weights, (first, *others) = effects, weights, effects.codes
        totals, *diagonals = effects.sums(weights)
        self.inverse = _reciprocal(totals)[:, None]
        self.diagonal = np.concatenate([[], *diagonals])[:, None]
        self.starts, size = np.cumsum([0, *map(len, diagonals)])[:-1], len(self.diagonal)
        places = list(map(np.add, others, self.starts))
        self.crossed = [coo_array((weights, (first, at)), (len(totals), size)) for at in places]
        self.transposed = [table.T for table in self.crossed]
        self.shared = [coo_array((weights, at), (size, size)) for at in permutations(places, 2)]

    def remove(self, columns: Array, tolerance: float) -> list[Array]:
        """Turn some columns into their residuals, in place; return each factor's coefficients."""
        means = self.inverse * self._sums(0, columns)
        _subtract(columns, self.effects.codes[0], means)
        if not self.crossed:
            return [means]
        solution = self._solve(columns, tolerance)
        shift, solved = -self._first_means(solution), np.split(solution, self.starts[1:])
        for codes, values in zip(self.effects.codes, [shift, *solved], strict=True):
            _subtract(columns, codes, values)
        return [means + shift, *solved]

    def _solve(self, columns: Array, tolerance: float) -> Array:
        gradient = np.vstack([self._sums(k, columns) for k in range(1, len(self.effects.codes))])
        target = tolerance**2 * _squares(self.weights, columns)
        solution, scaling = np.zeros_like(gradient), _reciprocal(self.diagonal)
        direction = scaling * gradient
        size = np.vecdot(gradient.T, direction.T)
        for _ in range(MOST_STEPS):
            if not (size > target).any():
                return solution
            image = self.diagonal * direction + _product(self.shared, direction)
            image -= _product(self.transposed, self._first_means(direction))
            length = (size > target) * size * _reciprocal(np.vecdot(direction.T, image.T))
            solution += length * direction
            gradient -= length * image
            size, before = (length > 0) * (scaling.ravel() @ gradient**2), size
            direction = scaling * gradient + size * _reciprocal(before) * direction
        raise ValueError("the effects did not converge: too few rows link the factors' levels")

    def _first_means(self, values: Array) -> Array:
        return self.inverse * _product(self.crossed, values)

    def _sums(self, k: int, columns: Array) -> Array:
        factor = self.effects.codes[k], self.effects.sizes[k]
        return level_sums(lambda w, x: w * x.T, *factor, self.weights, columns).T


def level_sums(terms: Callable[..., Any], codes: Array, sizes: Array, *columns: Any) -> Array:
    """Sum over each level the k vectors that `terms` makes of per-row arguments: (k, levels)."""

    def block(rows: slice) -> Array:
        vectors = terms(*[pick(column, rows) for column in columns])
        return np.array([np.bincount(codes[rows], each, len(sizes)) for each in vectors])

    step = max(BLOCK_NUMBERS, len(sizes))  # Or adding the blocks up would cost more than they do.
    return sum_blocks(block, slices(len(codes), step))


def renumbered(codes: Array) -> Array:
    """Close the gaps that unused levels leave."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def middle_rows(codes: Array, values: Array) -> tuple[Array, Array]:
    """Find the rows of the lower and the upper median of each level that `codes` numbers."""
    # One sort of a number that holds both is several times faster than a sort by two keys.
    sample = values[:: len(values) // 1000 + 1]
    centre = np.median(sample)
    unit = np.median(np.abs(sample - centre)) or 1.0

    def key(codes: Array, values: Array) -> Array:
        return 2048.0 * codes + np.arcsinh(np.nan_to_num((values - centre) / unit))

    order = np.argsort(blockwise(key, codes, values))
    sizes = np.bincount(codes)
    starts = sizes.cumsum() - sizes
    return order[starts + (sizes - 1) // 2], order[starts + sizes // 2]


def explained(weights: Array, columns: Array, residuals: Array) -> Array:
    """Mark the columns that the effects and the earlier columns reproduce."""
    gram = Design(residuals).gram(weights)
    least = UNSOLVED * _squares(weights, columns)
    marks = np.zeros(len(gram), bool)
    for j in range(len(gram)):
        marks[j] = gram[j, j] <= least[j]
        if not marks[j]:
            gram -= np.outer(gram[j], gram[j] / gram[j, j])
    return marks


def _product(tables: list[coo_array], values: Array) -> Any:
    # A table of one row would give a vector.
    return sum((table @ values).reshape(-1, values.shape[1]) for table in tables)


def _squares(weights: Array, columns: Array) -> Array:
    return sum_blocks(
        lambda rows: np.dot(weights[rows], columns[rows] ** 2), blocks(*columns.shape)
    )


def _subtract(columns: Array, codes: Array, coefficients: Array) -> None:
    def block(rows: slice) -> None:
        columns[rows] -= coefficients.take(codes[rows], axis=0)

    map_blocks(block, blocks(*columns.shape))


def _reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 1e-300)
