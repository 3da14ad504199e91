import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm

import robustmodels as rm

FAMILIES = {
    "gaussian": (sm.families.Gaussian, lambda y, eta: cp.square(y - eta) / 2),
    "poisson": (sm.families.Poisson, lambda y, eta: cp.exp(eta) - cp.multiply(y, eta)),
    "binary": (sm.families.Binomial, lambda y, eta: cp.logistic(eta) - cp.multiply(y, eta)),
}


def simulate(n, p, family="gaussian"):
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(n, p)))
    eta = x[:, :4] @ [1, 2, -2, 1.5]
    if family == "binary":
        return x, 1.0 * (rng.logistic(size=n) < eta)
    return x, eta + rng.normal(size=n) if family == "gaussian" else rng.poisson(np.exp(1 + eta / 4))


def fit(model, alpha, l1_ratio=0, eps=0.2, **options):
    return rm.RobustModel(rm.Penalized(model, alpha, l1_ratio), eps).fit(**options)


@pytest.mark.parametrize("shape", [(80, 5), (30, 60)])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("family", FAMILIES)
def test_eps_zero_is_the_optimum_that_cvxpy_finds(family, l1_ratio, shape):
    (x, y), (make, loss) = simulate(*shape, family), FAMILIES[family]
    b = cp.Variable(x.shape[1])
    penalty = l1_ratio * cp.norm1(b[1:]) + (1 - l1_ratio) * cp.sum_squares(b[1:]) / 2
    cp.Problem(cp.Minimize(cp.mean(loss(y, x @ b)) + 0.1 * penalty)).solve("CLARABEL")
    results = fit(sm.GLM(y, x, family=make()), 0.1, l1_ratio, eps=0)
    np.testing.assert_allclose(results.params, b.value, atol=1e-3)


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.01, 0), (1, 0), (0.2, 0.5), (0.2, 1)])
def test_outliers_are_found_with_more_columns_than_rows(alpha, l1_ratio):
    x, y = simulate(100, 500)
    assert len(fit(sm.OLS(y, x), alpha, l1_ratio).outliers) == 0
    y[:10] += 30
    results = fit(sm.OLS(y, x), alpha, l1_ratio)
    assert sorted(results.outliers.index) == list(range(10))
    oracle = fit(sm.OLS(y[10:], x[10:]), alpha, l1_ratio, eps=0)
    np.testing.assert_allclose(results.params, oracle.params, atol=1e-6)
    assert len(str(results.summary()).splitlines()) < 100


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_tall_fit_is_near_the_fit_to_the_clean_rows(family, l1_ratio):
    (x, y), make = simulate(5000, 8, family), FAMILIES[family][0]
    y[:500] += 60
    oracle = fit(sm.GLM(y[500:], x[500:], family=make()), 0.1, l1_ratio, eps=0)
    results = fit(sm.GLM(y, x, family=make()), 0.1, l1_ratio)
    np.testing.assert_allclose(results.params, oracle.params, atol=0.01)
    np.testing.assert_array_equal(results.params == 0, oracle.params == 0)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_origins_move_only_the_intercept(l1_ratio):
    x, y = simulate(60, 4)
    moved = fit(sm.OLS(y + 1e4, x + np.array([0, 1e7, 0, 0, 0])), 0.1, l1_ratio, eps=0)
    plain = fit(sm.OLS(y, x), 0.1, l1_ratio, eps=0)
    np.testing.assert_allclose(moved.params[1:], plain.params[1:], atol=1e-6)


def test_no_penalty_is_the_plain_fit():
    x, y = simulate(60, 4)
    y[:5] += 20
    plain = rm.RobustModel(sm.OLS(y, x)).fit()
    np.testing.assert_allclose(fit(sm.OLS(y, x), 0).params, plain.params)


def test_no_standard_error_is_offered():
    x, y = simulate(60, 4)
    results = fit(sm.OLS(y, x), 0.1, 1)
    assert np.isnan(results.bse).all()
    assert "std err" not in str(results.summary())
    for ask in (results.get_prediction, lambda: fit(sm.OLS(y, x), 0.1, cov_type="bootstrap")):
        with pytest.raises(ValueError, match="penalty biases"):
            ask()


def test_bad_arguments_are_named():
    x, y = simulate(60, 4, "poisson")
    with pytest.raises(ValueError, match="alpha"):
        rm.Penalized(sm.OLS(y, x), -1)
    with pytest.raises(ValueError, match="l1_ratio"):
        rm.Penalized(sm.OLS(y, x), 1, 2)
    with pytest.raises(TypeError, match="Use a GLM"):
        rm.Penalized(sm.NegativeBinomial(y, x), 1)


def test_a_ridge_that_is_lost_in_rounding_still_fits_aliased_columns():
    x, y = simulate(80, 3)
    results = fit(sm.OLS(y, np.c_[x, x[:, 1]]), 1e-12, eps=0)
    np.testing.assert_allclose(results.fittedvalues, sm.OLS(y, x).fit().fittedvalues, atol=1e-5)
