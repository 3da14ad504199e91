"""What location, covariance and PCA accept and return."""

import pickle

import numpy as np
import pandas as pd
import pytest
from multivariate_samples import (
    E,
    X,
    each_problem,
    fit,
    normal,
    spoiled,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import robustmodels as rm


@each_problem
@pytest.mark.parametrize("most", [4, 100])
def test_counts_are_copies(problem, most):
    counts = np.random.default_rng(1).integers(0, most, 100)
    copies = fit(problem(np.repeat(spoiled(), counts, axis=0)))
    counted = fit(problem(spoiled(), counts=counts))
    assert counted.nobs == counts.sum()
    assert_allclose(counted.params, copies.params, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fit(rm.Covariance(normal(6, 6))), ValueError, "n = 6 and eps = 0.2.*p = 6"),
        (lambda: rm.Covariance(normal(5, 301)), ValueError, "at most 300 columns"),
        (lambda: rm.PCA(spoiled(), 4), ValueError, "from 1 to 3"),
        (lambda: rm.PCA(spoiled(), 0.9), TypeError, "whole number"),
        (lambda: rm.Location(spoiled(), counts=X), ValueError, "whole number"),
        (lambda: rm.Location(spoiled(), counts=0 * X), ValueError, "all zero"),
        (lambda: rm.Location(np.c_[X, 1e300 * E]), ValueError, "'x2'.*too large"),
        (lambda: fit(rm.PCA(spoiled(), 1), start=[1, 2]), ValueError, r"shape \(2, 3\)"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()


@each_problem
def test_a_given_start(problem):
    first = fit(problem(spoiled()))
    assert_allclose(fit(problem(spoiled()), start=first.params).params, first.params, atol=1e-3)


@each_problem
def test_labels_and_new_rows(problem):
    data = pd.DataFrame(spoiled(), [f"r{i}" for i in range(100)], list("abc"))
    data.iloc[20, 1] = np.nan
    results = pickle.loads(pickle.dumps(fit(problem(data))))
    assert set(results.outliers.index) == set(data.index[:10])
    assert results.location.index.tolist() == ["a", "b", "c"]
    assert f"\n{results.outliers.index[0]} " in str(results.summary())
    shuffled = data[["c", "a", "b"]]
    pd.testing.assert_series_equal(results.distances_of(shuffled).dropna(), results.distances)
    weights = results.weights_of(shuffled)
    assert np.isnan(weights["r20"])
    assert_array_equal(weights.dropna() > 0.5, results.weights > 0.5)


def test_distances_and_transforms_follow_their_definitions():
    data = spoiled()
    results = fit(rm.Covariance(data))
    offsets = data - results.location
    squares = np.sum(offsets @ np.linalg.inv(results.covariance) * offsets, axis=1)
    assert_allclose(results.distances**2, squares)

    pca = fit(rm.PCA(pd.DataFrame(data, columns=list("abc")), 2))
    scores = pca.transform(data)
    assert_allclose(scores, (data - pca.location.values) @ pca.components.values.T)
    assert_allclose(pca.score_distances**2, scores**2 @ (1 / pca.explained_variance))
    rebuilt = pca.inverse_transform(pca.scores)
    assert rebuilt.columns.tolist() == ["a", "b", "c"]
    assert_allclose(pca.orthogonal_distances, np.linalg.norm(data - rebuilt, axis=1))


def test_location_tests_and_clustered_errors():
    data = pd.DataFrame(spoiled()[10:], columns=list("abc"))
    results = fit(rm.Location(data), 0)
    assert_allclose(results.t_test("a = b").pvalue, stats.ttest_rel(data.a, data.b).pvalue)
    groups = np.arange(90) // 3
    clustered = fit(rm.Location(data), 0, cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(clustered.bse, data.groupby(groups).mean().sem())
    assert fit(rm.Location(data), calibrate=False).bse.isna().all()


@each_problem
def test_results_outlive_a_change_to_the_data(problem):
    data = spoiled()
    expected, results = str(fit(problem(spoiled())).summary()), fit(problem(data))
    assert_array_equal(data, spoiled())
    data[:] = 0
    assert str(results.summary()) == expected
    with pytest.raises(ValueError, match="changed since the fit"):
        _ = results.classical


@each_problem
def test_plot_distances(problem):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    data = spoiled()
    data[0, 2] = 1e15
    results, ax = fit(problem(data)), figure.add_subplot()
    results.plot_distances(ax)
    kept, outliers = (points.get_offsets() for points in ax.collections)
    assert len(kept) == 90
    assert_allclose(outliers[:, 1], results.distances[:10])
    assert ax.lines[1].get_ydata()[0] == results.cutoff
    assert "0" in [label.get_text() for label in ax.texts]
