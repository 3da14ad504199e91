"""The linear regressor."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn_samples import line

from robustmodels import BudgetWarning, RobustModel
from robustmodels.sklearn import RobustRegressor


def test_the_regressor_is_the_library_s_own_fit():
    X, y = line()
    model, results = RobustRegressor().fit(X, y), RobustModel(sm.OLS(y, sm.add_constant(X))).fit()
    assert_allclose([model.intercept_, *model.coef_], results.params, atol=1e-3)
    assert np.flatnonzero(~model.inlier_mask_).tolist() == list(range(30))


def test_sample_weights_count_copies_or_compare_rows():
    X, y = line()
    copies = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = RobustRegressor().fit(X, y, copies)
    repeated = RobustRegressor().fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert_allclose(weighted.coef_, repeated.coef_, atol=2e-3)
    assert_array_equal(weighted.inlier_mask_, (copies > 0) & (np.arange(len(y)) >= 30))
    assert_allclose(RobustRegressor().fit(X, y, copies / 1e4).coef_, repeated.coef_, atol=0.01)


def test_warnings_are_raised():
    with pytest.warns(BudgetWarning):
        RobustRegressor(eps=0.05).fit(*line())


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), RobustRegressor())
    grid = {"robustregressor__eps": [0, 0.3]}
    search = GridSearchCV(pipeline, grid, scoring="neg_median_absolute_error").fit(*line())
    assert search.best_params_ == {"robustregressor__eps": 0.3}
