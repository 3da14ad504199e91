"""Each term of the default sandwich, in the setting that needs it."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import robustmodels as rm

pytestmark = pytest.mark.filterwarnings("ignore::robustmodels.BudgetWarning")


def fit(y, X, **options):
    return rm.RobustModel(sm.OLS(y, X), **options).fit()


def design(r, n, p):
    return sm.add_constant(r.normal(size=(n, p)))


def test_many_columns_leave_the_variance_about_right():
    """Without the leverage in the meat it is too small, and with all of HC3's too large."""
    ratios = []
    for seed in range(10):
        r = np.random.default_rng(seed)
        X = design(r, 200, 69)
        results = fit(r.uniform(-1, 1, 200), X)
        ratios.append(np.mean(results.bse**2 / results.classical.bse**2))
    assert 1 < np.mean(ratios) < 1.35


def test_a_rare_level_whose_rows_agree_by_luck_keeps_its_error():
    y, level = np.random.default_rng(0).uniform(-1, 1, 200), np.arange(200) < 2
    y[:2] = 0.01, -0.01
    results = fit(y, sm.add_constant(1.0 * level))
    assert results.bse[1] > 0.6 * results.classical.bse[1]


def test_a_row_with_a_parameter_of_its_own_leaves_the_other_errors_alone():
    r = np.random.default_rng(0)
    X, y = design(r, 100, 1), r.uniform(-1, 1, 100)
    results = fit(y + 1e9, np.c_[X, np.arange(100) == 0])
    assert_allclose(results.bse[:2], fit(y[1:], X[1:]).bse, rtol=0.02)
    assert results.bse[2] == pytest.approx(results.classical.bse[2], rel=0.1)


def test_a_handful_of_rows_gives_errors_near_the_models():
    ratios = []
    for seed in range(40):
        r = np.random.default_rng(seed)
        results = fit(r.uniform(-1, 1, 7), design(r, 7, 1))
        ratios.append(
            results.bse[1] / results.classical.bse[1] if len(results.outliers) == 0 else 1
        )
    assert np.std(np.log(ratios)) < 0.2


@pytest.fixture(scope="module")
def borderline():
    """Give each fit's error over that of weights taken as fixed, where many lie inside (0, 1)."""
    ratios = []
    for seed in range(60):
        r = np.random.default_rng(seed)
        X, y = design(r, 60, 4), r.standard_t(3, 60)
        results = fit(y, X, tails="family")
        fixed = sm.WLS(y, X, weights=results.weights).fit(cov_type="HC3")
        ratios.append(np.max(results.bse / fixed.bse))
    return np.array(ratios)


def test_weights_that_fall_with_the_residual_widen_the_errors(borderline):
    assert np.mean(borderline) > 1.1


def test_one_borderline_row_cannot_make_the_bread_singular(borderline):
    assert np.max(borderline) < 2.5
