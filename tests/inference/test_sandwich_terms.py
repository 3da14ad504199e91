"""Each term of the default sandwich, in the setting that needs it."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import robustmodels as rm
from robustmodels.inference import sandwich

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


def test_a_row_with_a_parameter_of_its_own_adds_no_rounding():
    """Its residual is only rounding, which dividing by 1 - leverage would magnify."""
    for seed in range(20):
        r = np.random.default_rng(seed)
        X, y = np.c_[design(r, 100, 1), np.arange(100) == 0], r.uniform(5, 15, 100)
        assert_allclose(fit(y + 1e10, X + [0, 1e3, 0]).bse[1:], fit(y, X).bse[1:], rtol=0.01)


def test_a_handful_of_rows_gives_errors_near_the_models():
    ratios = []
    for seed in range(40):
        r = np.random.default_rng(seed)
        results = fit(r.uniform(-1, 1, 7), design(r, 7, 1))
        ratios.append(
            results.bse[1] / results.classical.bse[1] if len(results.outliers) == 0 else 1
        )
    assert np.std(np.log(ratios)) < 0.2


def test_weights_that_fall_with_the_residual_widen_the_errors():
    ratios = []
    for seed in range(60):
        r = np.random.default_rng(seed)
        X, y = design(r, 60, 4), r.standard_t(3, 60)
        results = fit(y, X, tails="family")
        fixed = sm.WLS(y, X, weights=results.weights).fit(cov_type="HC3")
        ratios.append(np.max(results.bse / fixed.bse))
    assert np.mean(ratios) > 1.1


def test_a_weight_that_is_low_for_another_cause_falls_no_faster_than_its_size(monkeypatch):
    seen, falling = [], sandwich._falling_weights
    monkeypatch.setattr(sandwich, "_falling_weights", lambda f: seen.append(f) or falling(f))
    r = np.random.default_rng(0)
    fit(r.standard_t(3, 500), design(r, 500, 1), tails="family")
    rows, falls = falling(seen[0])
    weights = seen[0].weights.copy()
    weights[rows] /= 1000
    assert falls.min() < 0
    assert np.abs(falling(replace(seen[0], weights=weights))[1]).sum() < np.abs(falls).sum() / 100


@pytest.mark.parametrize("seed", range(3))
def test_one_borderline_row_cannot_make_the_bread_singular(seed):
    r = np.random.default_rng(seed)
    X, y, ratios = design(r, 20, 2), r.uniform(-1, 1, 20), []
    X[0, 1] = 2.5
    for y[0] in np.linspace(2, 6, 40):
        results = fit(y, X)
        ratios.append(results.bse[1] / sm.OLS(y, X).fit(cov_type="HC3").bse[1])
    assert max(ratios) < 2.2


def test_a_factor_that_is_out_of_date_does_not_show_in_the_errors():
    r = np.random.default_rng(0)
    X = design(r, 45_000, 2)
    y, bad = r.binomial(40, 1 / (1 + np.exp(1 - X[:, 1] / 4))), r.random(45_000) < 0.02
    model = sm.GLM(y + 200 * bad, X, family=sm.families.Poisson())
    results = rm.RobustModel(model).fit()
    weights, mean = results.weights, results.fittedvalues
    moves = (X.T * weights * results.resid).T @ np.linalg.inv((X.T * weights * mean) @ X)
    assert_allclose(results.bse**2, np.sum(moves**2, axis=0), rtol=1e-3)
