"""The parts from which a row's distance is tested."""

import numpy as np
import pytest
from multivariate_samples import normal
from numpy.testing import assert_allclose
from scipy import stats

import robustmodels as rm
from robustmodels.backends.matrix import DataMatrix
from robustmodels.models.multivariate import shapes
from robustmodels.models.multivariate.clusters import find_clusters


@pytest.mark.parametrize(("df", "spare"), [(1, 4), (1, 500), (5, 15), (30, 1000), (400, 8000)])
def test_normal_scores_match_the_f_distribution(df, spare):
    scores = np.array([1.5, 2.5, 3.5, 5])
    test = shapes.Test(stats.f.isf(stats.norm.sf(scores), df, spare), df, spare)
    assert_allclose(test.normal_scores(), scores, atol=0.06)


def test_a_row_is_tested_as_if_left_out():
    data, ones = normal(15, 3), np.ones(15)
    problem = rm.Covariance(data)
    test = problem.describe(ones).tests(problem.matrix, ones)[0]
    gap = data[0] - data[1:].mean(axis=0)
    squared = gap @ np.linalg.solve(np.cov(data[1:].T), gap)
    assert_allclose(test.ratio[0], squared * 14 / 15 * (14 - 3) / (13 * 3))


def test_updated_sums_forget_a_gross_row():
    data, mass = normal(50, 2), np.ones(50)
    data[0] = 1e15
    matrix = DataMatrix(data, np.zeros(2))
    sums = matrix.sums(np.r_[0, mass[1:]], matrix.sums(mass))
    assert_allclose(matrix.moments(sums)[1], np.cov(data[1:].T, ddof=0))


def test_the_bread_of_a_location_is_the_slope_of_its_equations():
    data = normal(5000, 2)
    data[:600] *= 3
    fit = rm.RobustModel(rm.Location(data), tails="family").fit().fit_

    def pull(move):
        weights = fit.calibration.weigh(DataMatrix(data - move, np.zeros(2)))
        return weights @ (data - fit.params - move)

    slope = np.mean([(pull(-move) - pull(move)) @ move / 0.02 for move in 0.1 * np.eye(2)])
    bread = fit.calibration.bread(DataMatrix(data, np.zeros(2)), fit.weights, None)
    assert fit.weights.sum() - bread == pytest.approx(fit.weights.sum() - slope, rel=0.25)


def test_normal_data_seldom_holds_a_cluster():
    near, rng = np.ones(40, bool), np.random.default_rng(0)
    found = [find_clusters(normal(40, 4, seed), near, rng)[1].max() > 1 for seed in range(100)]
    assert sum(found) <= 2
