"""The covariance and PCA estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn_samples import data_matrix

from robustmodels.sklearn import RobustCovariance, RobustPCA


def test_the_covariance_is_that_of_the_clean_rows():
    X = data_matrix()
    ours, clean = RobustCovariance().fit(X), EmpiricalCovariance().fit(X[30:])
    assert np.flatnonzero(~ours.support_).tolist() == list(range(30))
    assert_allclose(ours.dist_, clean.mahalanobis(X), rtol=0.05)
    assert_allclose(ours.precision_ @ ours.covariance_, np.eye(5), atol=1e-9)
    assert ours.score(X[30:]) == pytest.approx(clean.score(X[30:]), abs=0.01)


@pytest.mark.parametrize("n_components", [2, 0.9, None])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_is_that_of_the_clean_rows(n_components, whiten):
    X = data_matrix()
    ours, clean = RobustPCA(n_components, whiten=whiten), PCA(n_components, whiten=whiten)
    scores, expected = ours.fit_transform(X)[30:], clean.fit_transform(X[30:])
    assert_allclose(scores[:, :2], expected[:, :2], atol=0.1)
    assert_allclose(ours.explained_variance_ratio_, clean.explained_variance_ratio_, atol=0.01)
    assert_allclose(ours.inverse_transform(scores), clean.inverse_transform(expected), atol=0.1)
    assert ours.get_feature_names_out()[1] == "robustpca1"


def test_a_share_may_need_more_components_than_judge_the_rows(rng):
    X = rng.normal(size=(40, 30))
    X[:3] += 10
    ours = RobustPCA(0.95).fit(X)
    assert not ours.inlier_mask_[:3].any()
    assert ours.explained_variance_ratio_[:-1].sum() <= 0.95 < ours.explained_variance_ratio_.sum()
    spread = np.cov(ours.transform(X).T, aweights=ours.weights_)
    assert_allclose(spread, np.diag(ours.explained_variance_), atol=0.05)


@pytest.mark.parametrize("eps", [0, 0.2])
def test_sample_weights_need_not_be_whole(eps):
    X, weights = data_matrix(bad=30 if eps else 0), np.linspace(0.005, 0.015, 300)
    covariance = RobustCovariance(eps=eps).fit(X, sample_weight=weights)
    assert np.flatnonzero(~covariance.support_).tolist() == list(range(30 if eps else 0))
    expected = np.cov(X.T, aweights=weights * covariance.weights_, ddof=0)
    assert_allclose(covariance.covariance_, expected, atol=0.05 if eps else 1e-9)
    pca = RobustPCA(2, eps=eps).fit(X, sample_weight=weights)
    assert_allclose(pca.mean_, np.average(X, axis=0, weights=weights * pca.weights_), atol=1e-3)
