"""The default classifier on clean labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose


def test_the_default_classifier_does_not_take_overlap_for_flips():
    linear = pytest.importorskip("sklearn.linear_model")
    from robustmodels.sklearn import RobustClassifier

    for seed in range(6):
        r = np.random.default_rng(seed)
        X = r.normal(size=(100, 1))
        y = X[:, 0] + r.logistic(size=100) > 0
        plain = linear.LogisticRegression().fit(X, y)
        assert_allclose(RobustClassifier().fit(X, y).coef_, plain.coef_, rtol=0.02)
