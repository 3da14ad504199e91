"""A sparse design gives what its dense form does, even where products of its entries cancel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from robustmodels.backends import storage
from robustmodels.backends.design import Design, involved

NROWS = 3000


def columns(kind, rng):
    """An intercept, two numbers, 80 levels, the 8 groups that nest them, and an empty column."""
    numbers, levels = rng.normal(size=(NROWS, 2)), rng.integers(80, size=NROWS)
    if kind == "distant origin":
        numbers[:, 0] += 1e7
    if kind == "nearly aliased":
        numbers[:, 1] = numbers[:, 0] + 1e-7 * numbers[:, 1]
    if kind == "vast units":
        numbers *= [1e170, 1e-100]
    dummies = [np.eye(80)[levels], np.eye(8)[levels // 10]]
    return np.column_stack([np.ones(NROWS), numbers, *dummies, np.zeros(NROWS)])


@pytest.mark.parametrize("kind", ["plain", "distant origin", "nearly aliased", "vast units"])
def test_roots_and_leverages(kind, rng):
    X, weights = columns(kind, rng), rng.random(NROWS)
    design = Design(csr_array(X))
    with np.errstate(all="ignore"):
        root = design.root(weights)
        norms, gram = design.squared_norms(root), design.gram(weights, root)
    assert_array_equal(np.flatnonzero(design.aliased), np.arange(82, 92))
    assert_allclose(gram, np.eye(82), atol=1e-6)
    orthonormal = np.linalg.qr(X[:, :82] * np.sqrt(weights)[:, None])[0]
    assert_allclose(weights * norms, np.sum(orthonormal**2, axis=1), rtol=1e-6)


def test_aliasing_is_found_among_correlated_columns(rng):
    X = rng.normal(size=(NROWS, 1)) + 2e-3 * rng.normal(size=(NROWS, 30))
    X = np.column_stack([X, X[:, :10] - X[:, 10:20]])
    assert_array_equal(Design(csr_array(X)).aliased, np.arange(40) >= 30)


@pytest.mark.parametrize("level", [10, 82], ids=["a level", "the reference level"])
def test_rows_that_lack_a_level(level, rng):
    X = columns("plain", rng)
    rows = X[:, level] == 0
    found = Design(csr_array(X)).null_space(rows)
    assert found.shape[1] == 1
    assert_allclose(X[rows] @ found, 0, atol=1e-9)
    assert_array_equal(involved(found), involved(Design(X).null_space(rows)))


@pytest.mark.parametrize("kind", ["plain", "distant origin"])
def test_sums_about_a_centre(kind, rng):
    X, weights = columns(kind, rng), rng.random(NROWS)
    design, offsets, root = Design(csr_array(X)), X - X.mean(axis=0), rng.normal(size=(92, 3))
    expected = (offsets.T * weights) @ offsets
    assert_allclose(design.scatter(weights, X.mean(axis=0)), expected, atol=1e-3)
    expected = np.sum((offsets @ root) ** 2, axis=1)
    assert_allclose(design.squared_norms(root, X.mean(axis=0)), expected, rtol=1e-6)


def test_rows_of_every_length(rng):
    X = rng.normal(size=(500, 12)) * (rng.random((500, 12)) < rng.random((500, 1)))
    design, matrix, weights = Design(csr_array(X)), rng.normal(size=(12, 12)), rng.normal(size=500)
    assert_allclose(design.quadratic_forms(matrix), np.einsum("ij,jk,ik->i", X, matrix, X))
    assert_allclose(design.gram(weights), (X.T * weights) @ X, atol=1e-10)
    # A zero that is not stored lies outside the first column's range.
    low, high = np.r_[0.1, np.full(11, -2)], np.full(12, 2)
    assert_array_equal(design.outside(low, high), np.flatnonzero(((low > X) | (high < X)).any(1)))


def test_column_blocks_cover_the_matrix(rng, monkeypatch):
    monkeypatch.setattr(storage, "FILLED_NUMBERS", 40 * NROWS)
    X = columns("plain", rng)
    firsts, blocks = zip(*storage.column_blocks(csr_array(X)), strict=True)
    assert firsts == (0, 40, 80)
    assert_array_equal(np.hstack(blocks), X)
