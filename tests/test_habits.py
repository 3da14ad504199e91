"""What a user of statsmodels would try, across the interfaces."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import robustmodels as rm

F = sm.families


def frame(n=100):
    r = np.random.default_rng(0)
    x = r.normal(size=n).round(2)
    data = pd.DataFrame({"x": x, "t": r.uniform(1, 5, n), "g": r.choice(list("abc"), n)})
    data["y"] = 1 + 2 * x + r.normal(size=n) + 30 * (np.arange(n) < 5)
    data["k"] = r.negative_binomial(2, 2 / (2 + 3 * np.exp(0.5 * x)))
    data["s"] = r.binomial(10, 1 / (1 + np.exp(-x)))
    return data.assign(u=10 - data.s, b=(data.s > 5) * 1, unit=np.arange(n) % 25)


@pytest.mark.parametrize(
    ("declare", "options"),
    [
        (lambda x, d: smf.ols(f"y ~ g + {x}", d), {}),
        (lambda x, d: smf.ols(f"y ~ 0 + g + {x}", d), {"cov_type": "HC3"}),
        (lambda x, d: smf.wls(f"y ~ g + {x}", d, weights=d.t), {"start": np.zeros(4)}),
        (lambda x, d: smf.logit(f"b ~ g + {x}", d), {}),
        (lambda x, d: smf.negativebinomial(f"k ~ g + {x}", d), {}),
        (
            lambda x, d: smf.glm(f"s + u ~ g + {x}", d, family=F.Binomial()),
            {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}},
        ),
    ],
)
def test_a_distant_origin_changes_no_prediction_or_test(declare, options):
    data = frame()
    near, far = (rm.RobustModel(declare(x, data)).fit(**options) for x in ("x", "I(x + 1e9)"))
    assert_allclose(far.get_prediction().se_mean, near.get_prediction().se_mean, rtol=2e-3)
    identity = np.eye(len(near.params))
    ours, theirs = far.f_test(identity[:4]), near.f_test(identity[:4])
    assert ours.df_num == 4
    assert ours.fvalue == pytest.approx(theirs.fvalue, rel=2e-3)
    at_zero = far.t_test(identity[0] + 1e9 * identity[3])
    assert_allclose(at_zero.sd, near.bse.iloc[0], rtol=2e-3)


def test_a_variable_named_like_a_column_stays_out_of_the_pickle():
    data, g, shift = frame(), threading.Lock(), 3  # noqa: F841
    results = rm.RobustModel(smf.ols("y ~ g + center(x) + np.log(t + shift)", data)).fit()
    assert_allclose(pickle.loads(pickle.dumps(results)).predict(data), results.fittedvalues)


@pytest.mark.parametrize("stray", ["1,5", "n/a", 1.5])
def test_statsmodels_formulas_do_not_make_numbers_a_factor(stray):
    data = frame(300).round(1).astype({"x": object})
    data.loc[3, "x"] = stray
    data["x"] = data.x.astype(str) if isinstance(stray, str) else data.x
    with pytest.raises(ValueError, match="'x' holds numbers as text"):
        rm.RobustModel(smf.ols("y ~ x", data))


def test_numbers_declared_a_factor_stay_one():
    data = frame().assign(a=["1", "2"] * 50, c=pd.Categorical([1, 1, 2, 2] * 25))
    assert len(rm.RobustModel(smf.ols("y ~ C(a) + c + I(x > 0)", data)).fit().params) == 4


@pytest.mark.parametrize(
    ("curve", "covariates"),
    [
        (lambda x, a, b: a + b * x, lambda d: d.x),
        (lambda x, a, b: a + b * x[0], lambda d: (d.x, d.t)),
        (lambda x, a, b: a + b * x.x, lambda d: d.assign(unused=np.nan)),
    ],
)
def test_a_curve_drops_rows_with_gaps(curve, covariates):
    data = frame().astype({"x": "Float64"})
    data.loc[1, "x"] = data.loc[50, "y"] = data.loc[60, "t"] = np.nan
    gappy, clean = (
        rm.RobustModel(rm.Nonlinear(curve, covariates(d), d.y, [0, 1], sigma=d.t)).fit()
        for d in (data, data.dropna())
    )
    assert_allclose(gappy.params, clean.params)
    assert_array_equal(gappy.outliers.index, clean.outliers.index)
    assert gappy.predict(covariates(data)).shape == (100,)


def test_a_column_that_is_constant_only_at_a_stride_is_no_intercept():
    r = np.random.default_rng(0)
    exog = np.c_[np.arange(4000) % 2 == 0, r.normal(size=4000)]
    model = sm.OLS(5 + r.normal(size=4000), exog)
    ours, theirs = rm.RobustModel(model, eps=0).fit(), model.fit()
    assert (ours.df_model, ours.rsquared) == pytest.approx((theirs.df_model, theirs.rsquared))


@pytest.mark.parametrize(
    ("declare", "names"),
    [
        (lambda d: smf.wls("y ~ x", d, weights=d.t), ["resid_pearson"]),
        (lambda d: smf.negativebinomial("k ~ x", d), ["resid_pearson", "resid_response"]),
        (lambda d: smf.glm("s + u ~ x", d, family=F.Binomial()), None),
        (lambda d: smf.glm("k ~ x", d, family=F.Poisson(), exposure=d.t), None),
        (lambda d: smf.glm("t ~ x", d, family=F.Gamma(F.links.Log()), var_weights=d.t), None),
    ],
)
def test_residuals_and_data_are_those_of_statsmodels(declare, names):
    model = declare(frame())
    ours, theirs = rm.RobustModel(model, eps=0).fit(), model.fit(disp=0)
    for name in names or ["resid_pearson", "resid_deviance"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)
    assert_array_equal(ours.model.exog, model.exog)
    assert_array_equal(ours.model.endog, model.endog)


@pytest.mark.parametrize("options", [{}, {"method": "eyex"}, {"method": "eydx"}, {"dummy": True}])
def test_effects_at_every_row_average_to_the_overall_ones(options):
    model = smf.logit("b ~ x + I(t > 3)", frame())
    results = rm.RobustModel(model, eps=0).fit()
    each = results.get_margeff(at="all", **options).margeff
    assert_allclose(each.mean(axis=0), results.get_margeff(**options).margeff)
    if "dummy" not in options:
        assert_allclose(each, model.fit(disp=0).get_margeff(at="all", **options).margeff, 1e-5)


@pytest.mark.parametrize("use_t", [False, True])
def test_use_t_chooses_the_reference_distribution(use_t):
    model, options = smf.ols("y ~ x + t", frame()), {"cov_type": "HC3", "use_t": use_t}
    ours, theirs = rm.RobustModel(model, eps=0).fit(**options), model.fit(**options)
    assert_allclose(ours.conf_int(), theirs.conf_int())


def test_multinomial_degrees_of_freedom_are_those_of_statsmodels():
    model = smf.mnlogit("I(k % 3) ~ x + t", frame())
    assert rm.RobustModel(model).fit().df_model == model.fit(disp=0).df_model


def test_a_cov_type_that_cannot_apply_is_refused_before_the_fit():
    class Unsolvable:
        nobs, loss, solve = 50, pytest.fail, pytest.fail

    with pytest.raises(ValueError, match="Unsolvable has no standard errors"):
        rm.RobustModel(Unsolvable()).fit(cov_type="bootstrap")


def test_too_many_coefficients_are_refused_before_they_are_built():
    data = pd.DataFrame({"y": 1.0, "g": np.arange(30_000) % 6000})
    with pytest.raises(ValueError, match="'g' has 6000 levels"):
        rm.RobustModel.from_formula("y ~ C(g)", data)
    exog = np.random.default_rng(0).normal(size=(1000, 20))
    with pytest.raises(ValueError, match="20 columns with 300 classes make 5,980"):
        rm.RobustModel(sm.MNLogit(np.arange(1000) % 300, exog))


@pytest.mark.parametrize("unit", [1e-12, 1e9, 1e12])
def test_a_curve_is_found_from_a_start_in_other_units(unit):
    data = frame().assign(y=lambda d: 10 * d.t / (1 + d.t) + 0.1 * (d.y - 2 * d.x))
    plain, scaled = (
        rm.RobustModel(rm.Nonlinear(lambda t, a, b: a * t / (b + t), data.t, y, [1, 2])).fit()
        for y in (data.y, data.y * unit)
    )
    assert_allclose(scaled.params / [unit, 1], plain.params, rtol=1e-4)
    assert sorted(scaled.outliers.index[:5]) == [0, 1, 2, 3, 4]


def test_a_curve_whose_terms_cancel_gets_no_errors_made_of_rounding():
    data = frame()
    with pytest.warns(rm.EstimabilityWarning, match="centred x"):
        line = rm.Nonlinear(lambda x, a, b: a + b * x, data.x + 1e9, data.y, [1, 1])
        results = rm.RobustModel(line).fit()
    assert results.bse.isna().all()


def test_new_rows_are_weighed_like_the_fitted_ones_when_responses_tie():
    r = np.random.default_rng(0)
    data = frame().assign(y=np.where(np.arange(100) < 35, 0, r.exponential(5, 100)))
    data.iloc[-3:, data.columns.get_loc("y")] = [35, 50, 200]
    results = rm.RobustModel.from_formula("y ~ x", data).fit()
    assert results.weights.min() < 0.5
    assert_allclose(results.weights_for(data), results.weights, atol=0.1)


def test_columns_that_share_a_name_can_be_tested():
    data = frame()
    exog = sm.add_constant(data[["x", "t"]])
    named, shared = (
        rm.RobustModel(sm.OLS(data.y, e)).fit() for e in (exog, exog.rename(columns={"t": "x"}))
    )
    joint = shared.wald_test_terms().table.statistic["x"]
    assert joint == pytest.approx(named.f_test("x = 0, t = 0").fvalue)


@pytest.mark.parametrize(
    "declare",
    [
        lambda d: smf.logit("b ~ x", d.assign(b=(d.x > 0) * 1)),
        lambda d: smf.poisson("k ~ x + g", d.assign(k=d.k * (d.g != "b")), exposure=d.t),
    ],
)
def test_a_constrained_fit_that_runs_away_has_not_converged(declare):
    with pytest.warns(rm.EstimabilityWarning, match="separation"):
        free = rm.RobustModel(rm.Constrained(declare(frame()), lambda b: [b["x"] >= 0])).fit()
    held = rm.RobustModel(rm.Constrained(declare(frame()), lambda b: [b <= 3, b >= -9])).fit()
    assert (free.converged, held.converged) == (False, True)


def test_values_too_small_to_square_are_refused():
    with pytest.raises(ValueError, match="'x' varies by less than"):
        rm.Covariance(frame()[["t", "x"]] * [1, 1e-170])


def test_the_default_classifier_does_not_take_overlap_for_flips():
    linear = pytest.importorskip("sklearn.linear_model")
    from robustmodels.sklearn import RobustClassifier

    for seed in range(6):
        r = np.random.default_rng(seed)
        X = r.normal(size=(100, 1))
        y = X[:, 0] + r.logistic(size=100) > 0
        plain = linear.LogisticRegression().fit(X, y)
        assert_allclose(RobustClassifier().fit(X, y).coef_, plain.coef_, rtol=0.02)
