"""Least squares on the dummies of several factors, without making the dummies."""

from itertools import permutations

import numpy as np
from scipy.sparse import coo_array

from robustmodels.arrays import Array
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

    def rank(self, weights: Array) -> int:
        """Count the levels that have weight, less one for each factor after the first."""
        levels = sum(np.count_nonzero(np.bincount(each, weights)) for each in self.codes)
        return int(levels) - len(self.codes) + 1

    def regress(
        self, weights: Array, columns: Array, tolerance: float = TOLERANCE
    ) -> tuple[list[Array], Array]:
        """Return each factor's coefficients, as (levels, m), and the residuals of m columns.

        The first factor is removed by its means, and the others by conjugate gradients on what it
        leaves. A level of no weight has a coefficient of zero.
        """
        first, *others = self.codes
        residuals = np.array(columns, order="F")
        inverse = _reciprocal(np.bincount(first, weights))[:, None]
        means = inverse * _sums(first, weights, residuals)
        _subtract(residuals, first, means)
        if not others:
            return [means], residuals
        solved, shift = self._solve_others(weights, inverse, residuals, tolerance)
        for codes, values in zip(self.codes, [shift, *solved], strict=True):
            _subtract(residuals, codes, values)
        return [means + shift, *solved], residuals

    def _solve_others(
        self, weights: Array, inverse: Array, columns: Array, tolerance: float
    ) -> tuple[list[Array], Array]:
        """Return the later factors' coefficients, and what they change in the first's."""
        first, *others = self.codes
        sizes = [len(each) for each in self.sizes[1:]]
        ends = np.cumsum(sizes)
        places = [
            codes + (end - size) for codes, end, size in zip(others, ends, sizes, strict=True)
        ]
        diagonal = np.concatenate([np.bincount(codes, weights) for codes in others])[:, None]
        crossed = [coo_array((weights, (first, at)), (len(inverse), ends[-1])) for at in places]
        shared = [coo_array((weights, at), (ends[-1], ends[-1])) for at in permutations(places, 2)]
        transposed = [table.T for table in crossed]

        def first_means(values: Array) -> Array:
            return inverse * sum(_product(table, values) for table in crossed)

        def normal_matrix(values: Array) -> Array:
            own, means = sum(_product(table, values) for table in shared), first_means(values)
            return diagonal * values + own - sum(_product(table, means) for table in transposed)

        gradient = np.vstack([_sums(codes, weights, columns) for codes in others])
        target, scaling = tolerance**2 * _squares(weights, columns), _reciprocal(diagonal)
        solution, direction = np.zeros_like(gradient), scaling * gradient
        size = np.sum(gradient * direction, axis=0)
        for _ in range(MOST_STEPS):
            if not (size > target).any():
                return np.split(solution, ends[:-1]), -first_means(solution)
            image = normal_matrix(direction)
            length = (size > target) * size * _reciprocal(np.sum(direction * image, axis=0))
            solution += length * direction
            gradient -= length * image
            size, before = (length > 0) * np.sum(scaling * gradient**2, axis=0), size
            direction = scaling * gradient + size * _reciprocal(before) * direction
        raise ValueError("the effects did not converge: too few rows link the factors' levels")


def renumbered(codes: Array) -> Array:
    """Close the gaps that unused levels leave."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def middle_rows(codes: Array, values: Array) -> tuple[Array, Array]:
    """Find the rows of the lower and the upper median of each level that `codes` numbers."""
    # One sort of a number that holds both is several times faster than a sort by two keys.
    sample = values[:: len(values) // 1000 + 1]
    centred = values - np.median(sample)
    unit = np.median(np.abs(sample - np.median(sample))) or 1.0
    order = np.argsort(2048.0 * codes + np.arcsinh(centred / unit))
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


def _product(table: coo_array, values: Array) -> Array:
    return (table @ values).reshape(-1, values.shape[1])  # One row would come back as a vector.


def _sums(codes: Array, weights: Array, columns: Array) -> Array:
    return np.column_stack([np.bincount(codes, weights * column) for column in columns.T])


def _squares(weights: Array, columns: Array) -> Array:
    return np.einsum("i,ij,ij->j", weights, columns, columns)


def _subtract(columns: Array, codes: Array, coefficients: Array) -> None:
    for column, values in zip(columns.T, coefficients.T, strict=True):
        column -= np.ascontiguousarray(values).take(codes)


def _reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 1e-300)
