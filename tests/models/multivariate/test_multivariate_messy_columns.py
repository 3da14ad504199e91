"""Unlike units, exact planes, tied columns and gross codes."""

import numpy as np
import pandas as pd
import pytest
from multivariate_samples import FIRST_TEN, E, U, X, each_problem, fit, normal, rejected, spoiled
from numpy.testing import assert_allclose, assert_array_equal

import robustmodels as rm


@pytest.mark.parametrize("problem", [rm.Location, rm.Covariance])
@pytest.mark.parametrize(
    ("unit", "origin"), [([1e6, 1e-6], 0), ([1e12, 1e-12], 0), ([1e-12, 1e-12], 0), ([1, 1], 1e9)]
)
def test_units_and_origins(problem, unit, origin):
    data = np.c_[X, E]
    data[:10, 1] += 10
    plain, moved = fit(problem(data)), fit(problem(data * unit + origin))
    assert rejected(moved) == FIRST_TEN
    assert_allclose(moved.weights, plain.weights, atol=1e-4)
    assert_allclose((moved.location - origin) / unit, plain.location, atol=1e-5)
    assert_allclose(moved.distances, plain.distances, atol=1e-4)


@pytest.mark.parametrize(("unit", "origin"), [(1e12, 0), (1e-12, 0), (1, 1e9)])
def test_pca_in_any_common_unit(unit, origin):
    plain, moved = fit(rm.PCA(spoiled(), 2)), fit(rm.PCA(spoiled() * unit + origin, 2))
    assert_allclose(moved.components, plain.components, atol=1e-4)


def test_pca_keeps_the_digits_of_small_columns():
    results = fit(rm.PCA(spoiled() * [1e5, 1e-4, 1e-5], 2))
    assert rejected(results) == FIRST_TEN
    assert_allclose(results.explained_variance[1], 1e-8 * E[10:].var(), rtol=0.1)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), ([1e12, 1, 1e-12], 0), (1, 1e9)])
def test_exact_plane(unit, origin):
    data = np.c_[X, E, X - E]
    data[:10, 2] += 5
    results = fit(rm.Covariance(data * unit + origin))
    assert (results.rank, rejected(results)) == (2, FIRST_TEN)
    assert "rank 2 of 3" in str(results.summary())


@each_problem
@pytest.mark.parametrize(
    "extra",
    [
        np.full(100, 7.25),
        np.zeros(100),
        3 * X,
        np.arange(100) == 50,
        np.arange(100) > 95,
        np.eye(3)[np.repeat([0, 1, 2], [70, 27, 3])],
        np.where(np.arange(100) % 3, 0, np.linspace(1, 2, 100)),
    ],
    ids=["constant", "zero", "duplicate", "lone level", "rare level", "one-hot", "mostly zero"],
)
def test_degenerate_columns_cost_no_row(problem, extra):
    data = np.c_[spoiled(), extra]
    results = fit(problem(data))
    assert rejected(results) == FIRST_TEN
    assert_allclose(results.location[3:], data[10:, 3:].mean(axis=0), atol=0.03)


def test_a_level_too_rare_for_the_subsample_survives():
    data = np.c_[normal(30_000, 2), np.arange(30_000) < 3]
    results = fit(rm.Covariance(data))
    assert results.rank == 3
    assert results.weights[:3].min() == 1


@each_problem
def test_a_level_that_is_rejected_whole_is_named(problem):
    data = pd.DataFrame({"x": X, "e": E, "treated": np.arange(100) < 8})
    data.loc[:7, "x"] += 20
    with pytest.warns(rm.EstimabilityWarning, match="treated"):
        assert rejected(fit(problem(data))) == list(range(8))


@each_problem
@pytest.mark.parametrize("code", [-999, 1e15, 1e100])
def test_gross_codes(problem, code):
    data = np.c_[spoiled(), U > 1]
    data[10:13, 0] = data[13:15] = data[15, 3] = code
    results = fit(problem(data))
    assert rejected(results) == list(range(16))
    assert_allclose(results.location, data[16:].mean(axis=0), atol=0.03)


@pytest.mark.parametrize(
    ("ones", "codes"), [(100, [999] * 70), (10, [99] * 20), (100, [99, 999, 9999, -99])]
)
def test_codes_in_a_binary_column_may_be_many_or_of_many_kinds(ones, codes):
    data = np.c_[normal(200, 4), np.arange(200) >= 200 - ones]
    data[: len(codes), 4] = codes
    assert fit(rm.PCA(data, 2), 0.4).weights[: len(codes)].max() == 0


def test_amounts_that_are_mostly_zero_keep_their_tails():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        amounts = rng.exponential(size=(300, 3)) * (rng.random((300, 3)) < 0.2)
        assert len(fit(rm.PCA(np.c_[normal(300, 2, seed), amounts], 2)).outliers) <= 2


def test_the_rounding_in_a_flat_direction_is_no_cluster():
    for seed in range(3):
        data = normal(600, 2, seed) + 1e9
        for extra in (normal(600, 2, seed).sum(axis=1) + 1e9, 3 * data[:, 0]):
            assert fit(rm.Covariance(np.c_[data, extra])).outliers.empty
        assert fit(rm.PCA(np.c_[data, data.sum(axis=1)], 2)).outliers.empty


@each_problem
def test_identical_rows(problem):
    results = fit(problem(np.full((20, 3), 2.1)))
    assert_array_equal(results.location, 2.1)
    assert results.outliers.empty
    assert "nan" not in str(results.summary())
