"""Solve a mixed model's equations for its random effects, in memory linear in the rows.

With the effects written b = Λv, where v has unit variance, the matrix is A = ΛᵀZᵀWZΛ + I. Each row
of Z has entries for one level of each grouping. The first grouping's part of A is block diagonal,
and is eliminated. What is left falls into independent blocks if the groupings are nested, and is
dense if they cross.
"""

from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from robustmodels.arrays import Array, blocks

# A dense matrix of this order takes 0.3 GB, and its inverse a few seconds.
MOST_CROSSED = 6000


class Effects(NamedTuple):
    """A grouping's level in each row, numbered without gaps, and its columns, of shape (n, q)."""

    codes: Array
    exog: Array


class EffectDesign:
    """The sparse matrix Z. Values for its columns are listed by grouping, as (levels, q, ...).

    Attributes
    ----------
    places : list of ndarray of shape (n, q)
        Each row's columns. Those of the first grouping are numbered apart from the rest.
    """

    def __init__(self, groupings: list[Effects]) -> None:
        self.groupings = groupings
        self.shapes = [(codes.max() + 1, exog.shape[1]) for codes, exog in groupings]
        self.starts = np.cumsum([0, *(m * q for m, q in self.shapes[1:])])
        own = [
            exog.shape[1] * codes[:, None] + np.arange(exog.shape[1]) for codes, exog in groupings
        ]
        self.places = [start + at for start, at in zip([0, *self.starts], own, strict=False)]
        self._parts = [_rows(at, each.exog) for at, each in zip(own, groupings, strict=True)]

    def times(self, effects: list[Array]) -> Array:
        """Return Zb."""
        first, *rest = (
            part @ each.reshape(-1, *each.shape[2:])
            for part, each in zip(self._parts, effects, strict=True)
        )
        return sum(rest, first)

    def sums(self, columns: Array) -> list[Array]:
        """Return Zᵀ times a matrix."""
        pairs = zip(self._parts, self.shapes, strict=True)
        return [(part.T @ columns).reshape(*shape, -1) for part, shape in pairs]

    def gram(self, weights: Array) -> tuple[Array, Any, Any]:
        """Return ZᵀWZ: the first grouping's blocks, its products with the rest, and theirs."""
        first, *rest = self._parts
        own = (first.T @ (weights[:, None] * self.groupings[0].exog)).reshape(*self.shapes[0], -1)
        if not rest:
            return own, None, None
        others = sparse.hstack(rest, "csr")
        weighted = sparse.diags_array(weights) @ others
        return own, (first.T @ weighted).tocsr(), (others.T @ weighted).tocsr()

    @cached_property
    def meetings(self) -> sparse.csr_array:
        """Marks each pair of an effect of the first grouping and another that share a row."""
        first, rest = self.places[0], np.hstack(self.places[1:])
        marks = _rows(first, np.ones(first.shape)).T @ _rows(rest, np.ones(rest.shape))
        return marks.tocsr().sorted_indices()


class EffectEquations:
    """A, factored, given `gram` as the design returns it and each grouping's blocks of Λ.

    Attributes
    ----------
    logdet : float
        The logarithm of A's determinant.
    covariances : list of ndarray of shape (levels, q, q)
        The diagonal blocks of A⁻¹, which are the covariances of v given the data.
    """

    def __init__(
        self, design: EffectDesign, gram: tuple[Array, Any, Any], roots: list[Array]
    ) -> None:
        self.design, self.roots = design, roots
        own = roots[0].mT @ gram[0] @ roots[0] + np.eye(design.shapes[0][1])
        self._own, self.logdet = _sweep(own)
        self.covariances = [self._own]
        if len(roots) > 1:
            self._eliminate(*gram[1:])

    def solve(self, sums: list[Array]) -> list[Array]:
        """Return A⁻¹ times a matrix."""
        first = self._own @ sums[0]
        if len(sums) == 1:
            return [first]
        top, *bottom = (part.reshape(-1, part.shape[-1]) for part in sums)
        rest = self._inverse @ (np.vstack(bottom) - self._coupling.T @ top)
        first -= (self._coupling @ rest).reshape(first.shape)
        parts = zip(pairwise(self.design.starts), sums[1:], strict=True)
        return [first, *(rest[start:stop].reshape(part.shape) for (start, stop), part in parts)]

    def spread(self, solved: list[Array]) -> Array:
        """Take values of v to the rows: ZΛv."""
        return self.design.times([root @ v for root, v in zip(self.roots, solved, strict=True)])

    def variances(self) -> Array:
        """Return the diagonal of ZΛA⁻¹ΛᵀZᵀ: the variance of each row's effects, given the data."""
        groupings, places = self.design.groupings, self.design.places
        parts = zip(groupings, self.roots, self.covariances, strict=True)
        total: Any = sum(
            np.einsum("na,nab,nb->n", exog, (root @ covariance @ root.mT).take(codes, 0), exog)
            for (codes, exog), root, covariance in parts
        )
        for j, k in combinations(range(len(groupings)), 2):
            left, right = (
                np.einsum("na,nab->nb", groupings[i].exog, self.roots[i][groupings[i].codes])
                for i in (j, k)
            )
            between = _entries(self._inverse if j else self._cross, places[j], places[k])
            total += 2 * np.einsum("na,nab,nb->n", left, between, right)
        return total

    def _eliminate(self, shared: Any, rest: Any) -> None:
        """Invert the Schur complement, and find the entries of A⁻¹ that some row needs."""
        design, roots = self.design, sparse.block_diag([*map(_diagonal, self.roots[1:])], "csr")
        shared = _diagonal(self.roots[0].mT) @ shared @ roots
        self._coupling = _diagonal(self._own) @ shared
        complement = roots.T @ rest @ roots - shared.T @ self._coupling
        self._inverse, logdet = _inverse(complement + sparse.eye_array(design.starts[-1]))
        self.logdet += logdet

        self._cross, values = design.meetings.copy(), []
        for rows in blocks(*self._cross.shape):
            needed = self._cross[rows].tocoo()
            values.append((self._coupling[rows] @ self._inverse)[needed.row, needed.col])
        self._cross.data = -np.concatenate(values)

        width = design.shapes[0][1]
        through = [
            (self._cross[a::width] * self._coupling[b::width]).sum(axis=1)
            for a, b in np.ndindex(width, width)
        ]
        self.covariances = [self._own - np.transpose(through).reshape(self._own.shape)]
        for start, (m, q) in zip(design.starts, design.shapes[1:], strict=False):
            effects = start + np.arange(m * q).reshape(m, q)
            self.covariances.append(_entries(self._inverse, effects, effects))


def _sweep(squares: Array) -> tuple[Array, float]:
    """Invert many small positive definite matrices, and sum their log-determinants.

    The sweep operator runs along all of them at once, where LAPACK would be called for each.
    """
    swept, logdet = squares.transpose(1, 2, 0).copy(), 0.0
    for j in range(len(swept)):
        pivot, row = swept[j, j].copy(), swept[j] / swept[j, j]
        swept -= swept[:, j, None] * row
        swept[j] = swept[:, j] = row
        swept[j, j] = -1 / pivot
        logdet += np.log(pivot).sum()
    return np.ascontiguousarray(-swept.transpose(2, 0, 1)), logdet


def _diagonal(squares: Array) -> sparse.csr_array:
    """Build a block-diagonal matrix from an array of shape (blocks, q, q)."""
    count, width, _ = squares.shape
    return _rows(np.arange(count * width).reshape(count, width).repeat(width, axis=0), squares)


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
