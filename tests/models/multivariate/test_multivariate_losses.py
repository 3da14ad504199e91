"""The papers' losses and the classical answers, against closed forms."""

import numpy as np
import pytest
from multivariate_samples import angle, each_problem, fit, normal, spoiled
from numpy.testing import assert_allclose
from scipy import stats

import robustmodels as rm


def test_losses_and_solves_are_the_papers():
    data, weights = spoiled(), np.random.default_rng(1).exponential(size=100)
    mean = np.average(data, axis=0, weights=weights)
    covariance = np.cov(data.T, aweights=weights, ddof=0)
    assert_allclose(rm.Location(data).solve(weights), mean)
    assert_allclose(rm.Location(data).loss(mean), np.sum((data - mean) ** 2, axis=1))

    params = rm.Covariance(data).solve(weights)
    assert_allclose(params, np.vstack([mean, covariance]))
    density = stats.multivariate_normal(mean, covariance).logpdf(data)
    assert_allclose(rm.Covariance(data).loss(params), -2 * density - 3 * np.log(2 * np.pi))


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("shape", [(50, 6), (12, 40)])
def test_pca_loss_and_solve(center, shape):
    data, weights = normal(*shape) + 1, np.random.default_rng(2).exponential(size=shape[0])
    offsets = data - center * np.average(data, axis=0, weights=weights)
    axes = np.linalg.svd(offsets * np.sqrt(weights)[:, None])[2][:2]
    problem = rm.PCA(data, 2, center)
    params = problem.solve(weights)
    assert angle(params[1:], axes) < 1e-9
    assert_allclose(problem.loss(params), np.sum((offsets - offsets @ axes.T @ axes) ** 2, axis=1))


@each_problem
def test_uncalibrated_fit_is_a_fixed_point_of_the_papers_algorithm(problem):
    problem = problem(spoiled())
    results = fit(problem, calibrate=False, start="classical", tol=1e-9)
    losses = problem.loss(results.params)
    assert_allclose(problem.loss(problem.solve(rm.Entropy(0.2).weights(losses))), losses, atol=1e-4)
    assert np.all(np.diff(results.history["objective"]) < 0)
    assert "not calibrated" in str(results.summary())
    with pytest.raises(ValueError, match="calibrated"):
        results.weights_of(spoiled())


@pytest.mark.parametrize("eps", [0, 0.2])
def test_data_that_keeps_every_row_gives_the_classical_answers(eps):
    data = stats.uniform_direction(3).rvs(80, 3) * [5, 2, 1]
    assert_allclose(fit(rm.Covariance(data), eps).covariance, np.cov(data.T))
    location = fit(rm.Location(data), eps)
    assert_allclose(location.conf_int().T, stats.ttest_1samp(data, 0).confidence_interval())
    assert_allclose(location.cov_params(), np.cov(data.T) / 80)
    variances, vectors = np.linalg.eigh(np.cov(data.T))
    pca = fit(rm.PCA(data, 2), eps)
    assert_allclose(pca.explained_variance, variances[:0:-1])
    assert_allclose(pca.explained_variance_ratio, variances[:0:-1] / variances.sum())
    assert_allclose(np.abs(pca.components), np.abs(vectors.T[:0:-1]))
    assert np.all(pca.components.max(axis=1) > -pca.components.min(axis=1))
