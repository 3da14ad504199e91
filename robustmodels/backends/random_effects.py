"""Solve a mixed model's equations for its random effects, in memory linear in the rows.

With effects scaled to unit variance, the matrix is A = UᵀWU + I, where each row of U has entries
for one level of each grouping. The first grouping's part of A is block diagonal, and is eliminated.
What is left falls into independent blocks if the groupings are nested, and is dense if they cross.
"""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from robustmodels.arrays import Array, blocks

# A dense matrix of this order takes 0.3 GB, and its inverse a few seconds.
MOST_CROSSED = 6000


class EffectEquations:
    """The factored equations. Per grouping, `codes` has shape (n,) and `loadings` (n, q).

    Attributes
    ----------
    logdet : float
        The logarithm of A's determinant.
    covariances : list of ndarray of shape (levels, q, q)
        The diagonal blocks of A⁻¹, which are the effects' covariances given the data.
    """

    def __init__(self, codes: list[Array], loadings: list[Array], weights: Array) -> None:
        self.codes, self.loadings = codes, loadings
        self.shapes = [(c.max() + 1, u.shape[1]) for c, u in zip(codes, loadings, strict=True)]
        levels, width = self.shapes[0]
        own = np.empty((levels, width, width))
        for a, b in zip(*np.triu_indices(width), strict=True):
            products = weights * loadings[0][:, a] * loadings[0][:, b]
            own[:, a, b] = own[:, b, a] = np.bincount(codes[0], products) + (a == b)
        self._own, self.logdet = np.linalg.inv(own), np.linalg.slogdet(own)[1].sum()
        self.covariances = [self._own]

        # The effects of the first grouping are numbered apart from those of the rest.
        self._starts = np.cumsum([0, *(m * q for m, q in self.shapes[1:])])
        self._places = [
            start + q * c[:, None] + np.arange(q)
            for start, c, (_, q) in zip([0, *self._starts[:-1]], codes, self.shapes, strict=True)
        ]
        self._first = _rows(self._places[0], loadings[0])
        self._weighted = _rows(self._places[0], weights[:, None] * loadings[0]).T
        if len(codes) > 1:
            self._eliminate(weights)

    def solve(self, columns: Array) -> tuple[list[Array], Array]:
        """Regress each column on the effects.

        Returns each grouping's effects, in shape (levels, q, columns), and the residuals.
        """
        sums = self._weighted @ columns
        first = self._own @ sums.reshape(*self.shapes[0], -1)
        first, parts = first.reshape(sums.shape), []
        if len(self.codes) > 1:
            rest = self._inverse @ (self._weighted_rest @ columns - self._coupling.T @ sums)
            first -= self._coupling @ rest
            columns = columns - self._rest @ rest
            parts = [rest[start:stop] for start, stop in pairwise(self._starts)]
        fitted = self._first @ first
        effects = [e.reshape(*s, -1) for e, s in zip([first, *parts], self.shapes, strict=True)]
        return effects, np.subtract(columns, fitted, out=fitted)

    def variances(self) -> Array:
        """Return uᵀA⁻¹u for each row u of U: the variance of its effects' sum, given the data."""
        total = np.zeros(len(self.codes[0]))
        for codes, u, covariance in zip(self.codes, self.loadings, self.covariances, strict=True):
            total += np.einsum("na,nab,nb->n", u, covariance.take(codes, 0), u)
        for j, k in combinations(range(len(self.codes)), 2):
            between = _entries(
                self._inverse if j else self._cross, *(self._places[i] for i in (j, k))
            )
            total += 2 * np.einsum("na,nab,nb->n", self.loadings[j], between, self.loadings[k])
        return total

    def _eliminate(self, weights: Array) -> None:
        """Invert the Schur complement, and find the entries of A⁻¹ that some row needs."""
        places, loadings = np.hstack(self._places[1:]), np.hstack(self.loadings[1:])
        self._rest = _rows(places, loadings)
        self._weighted_rest = _rows(places, weights[:, None] * loadings).T.tocsr()
        (levels, width), shared = self.shapes[0], (self._weighted_rest @ self._first).T
        own = np.arange(levels * width).reshape(levels, width).repeat(width, axis=0)
        self._coupling = _rows(own, self._own.reshape(own.shape)) @ shared
        complement = self._weighted_rest @ self._rest - shared.T @ self._coupling
        self._inverse, logdet = _inverse(complement + sparse.eye_array(self._starts[-1]))
        self.logdet += logdet

        first = _rows(self._places[0], np.ones(self._places[0].shape))
        self._cross = (first.T @ _rows(places, np.ones(places.shape))).tocsr()
        self._cross.sort_indices()
        values = []
        for rows in blocks(*self._cross.shape):
            needed = self._cross[rows].tocoo()
            values.append((self._coupling[rows] @ self._inverse)[needed.row, needed.col])
        self._cross.data = -np.concatenate(values)

        through = [
            (self._cross[a::width] * self._coupling[b::width]).sum(axis=1)
            for a, b in np.ndindex(width, width)
        ]
        self.covariances = [self._own - np.transpose(through).reshape(self._own.shape)]
        for start, (m, q) in zip(self._starts, self.shapes[1:], strict=False):
            effects = start + np.arange(m * q).reshape(m, q)
            self.covariances.append(_entries(self._inverse, effects, effects))


def _rows(places: Array, values: Array) -> sparse.csr_array:
    """Build a sparse matrix that has the same number of entries in each row."""
    starts = np.arange(0, places.size + 1, places.shape[1])
    shape = len(places), places.max() + 1
    return sparse.csr_array((values.ravel(), places.ravel(), starts), shape)


def _entries(matrix: Any, rows: Array, columns: Array) -> Array:
    """Read a block of a sparse or dense matrix for each pair of lists of indices."""
    rows, columns = np.broadcast_arrays(rows[:, :, None], columns[:, None])
    return matrix[rows.flatten(), columns.flatten()].reshape(rows.shape)


def _inverse(matrix: Any) -> tuple[Any, float]:
    """Invert a positive definite matrix by its independent blocks; give its log-determinant."""
    labels = connected_components(matrix, directed=False)[1]
    sizes = np.bincount(labels)[labels]
    if sizes.max() > MOST_CROSSED:
        raise ValueError(
            f"beyond the largest grouping, {sizes.max():,} random effects are crossed, and at most "
            f"{MOST_CROSSED:,} may be; merge levels, or leave a grouping out"
        )
    if 2 * sizes.max() > len(labels):
        factor = lapack.dpotrf(matrix.toarray(order="F"), overwrite_a=True)[0]
        logdet = 2 * np.log(factor.diagonal()).sum()
        inverse = lapack.dpotri(factor, overwrite_c=True)[0].T
        inverse += np.tril(inverse, -1).T
        return inverse, logdet

    order, logdet, parts = np.argsort(labels, kind="stable"), 0.0, []
    for size in np.unique(sizes):
        members = order[sizes[order] == size].reshape(-1, size)
        dense = _entries(matrix, members, members)
        logdet += np.linalg.slogdet(dense)[1].sum()
        parts.append(
            np.broadcast_arrays(np.linalg.inv(dense), members[..., None], members[:, None])
        )
    values, rows, columns = (np.concatenate(part, axis=None) for part in zip(*parts, strict=True))
    return sparse.csr_array((values, (rows, columns)), matrix.shape), logdet
