"""Finding wrong labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import (
    ExtraTreesClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.svm import SVC
from sklearn_samples import blobs

from robustmodels.sklearn import RobustClassifier


@pytest.mark.parametrize("nclasses", [2, 4])
@pytest.mark.parametrize(
    "estimator", [None, ExtraTreesClassifier(20, random_state=0), SVC()], ids=repr
)
def test_flipped_labels_are_found_and_clean_ones_kept(estimator, nclasses):
    X, y, flipped = blobs(nclasses)
    model = RobustClassifier(estimator).fit(X, np.array(list("abcd"))[y])
    assert f1_score(flipped, ~model.inlier_mask_) > 0.8
    assert RobustClassifier(estimator).fit(*blobs(nclasses, bad=0)[:2]).inlier_mask_.mean() > 0.98


@pytest.mark.parametrize("n", [200, 3000])
def test_mislabelled_far_rows_do_not_turn_the_classifier(n):
    rng, bad = np.random.default_rng(0), n // 10
    X = rng.normal(size=(n, 2))
    y = X @ [3, 0] + rng.logistic(size=n) > 0
    X[:bad], y[:bad] = rng.normal([8, 4], 0.3, (bad, 2)), False
    model = RobustClassifier().fit(X, y)
    assert not model.inlier_mask_[:bad].any()
    assert abs(model.coef_[0, 1]) < 0.2 * model.coef_[0, 0]


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=repr)
def test_overlapping_and_rare_classes_keep_their_rows(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    for threshold in (0, 3.5):
        y = X[:, 0] + rng.logistic(size=500) > threshold
        assert RobustClassifier(estimator).fit(X, y).inlier_mask_[y].mean() > 0.85


def test_a_class_of_one_row_survives():
    X, y, _ = blobs(2, bad=0)
    X[0], y[0] = 9, 2
    assert RobustClassifier(LogisticRegression()).fit(X, y).predict(X[:1]) == [2]


@pytest.mark.parametrize("code", [1e3, 999_999_999, 1e30])
def test_a_gross_covariate_does_not_flatten_a_small_classifier(code):
    gaps = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 2))
        y = rng.logistic(size=60) < 2 * X[:, 0]
        X[0, 0], y[0] = code, False
        model = RobustClassifier().fit(X, y)
        assert model.weights_[0] == 0
        gaps.append(np.abs(model.coef_ - RobustClassifier().fit(X[1:], y[1:]).coef_).max())
    assert np.median(gaps) < 0.1


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=repr)
def test_class_weights_move_the_fit_and_not_the_judgement_of_labels(estimator):
    (X, y, _), weights = blobs(2), {0: 1, 1: 10}
    plain, ours = (RobustClassifier(estimator, class_weight=w).fit(X, y) for w in (None, weights))
    assert_array_equal(ours.weights_, plain.weights_)
    theirs = LogisticRegression(class_weight=weights).fit(X, y, ours.weights_)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.02)


def test_log_probabilities_do_not_underflow():
    X, y, _ = blobs(2)
    model = RobustClassifier().fit(X, y)
    far = 1e3 * model.coef_
    assert_allclose(model.predict_log_proba(far)[:, 0], -model.decision_function(far))
