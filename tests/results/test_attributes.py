"""The attributes of a fit."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from labelled_sample import F, fit, frame, own_problem
from numpy.testing import assert_allclose, assert_array_equal

import robustmodels as rm


def test_pandas_gives_labels_and_arrays_give_arrays():
    data = frame()
    labelled = fit()
    bare = rm.RobustModel(sm.OLS(data.y.to_numpy(), sm.add_constant(data.x.to_numpy()))).fit()
    for names, index in [
        ("params bse tvalues pvalues", ["Intercept", "x"]),
        ("weights fittedvalues resid", list(data.index)),
    ]:
        for name in names.split():
            assert list(getattr(labelled, name).index) == index
            assert type(getattr(bare, name)) is np.ndarray
            assert_allclose(getattr(bare, name), getattr(labelled, name), atol=1e-9)
    assert type(bare.conf_int()) is type(bare.cov_params()) is np.ndarray
    assert list(labelled.cov_params().columns) == list(labelled.tidy().term) == ["Intercept", "x"]
    assert_allclose(labelled.fittedvalues + labelled.resid, data.y)


def test_outliers_are_worst_first_under_their_labels():
    data = frame()
    data.loc["row3", "y"] += 100
    data.loc["row7", ["x", "y"]] = 12, -20
    data.loc["row1", "x"] = np.nan
    outliers = fit(data=data).outliers
    assert list(outliers) == [
        "observed",
        "fitted",
        "residual",
        "weight",
        "leverage",
        "kind",
        "column",
    ]
    assert list(outliers.index[:2]) == ["row3", "row7"]
    assert set(outliers.index) == {"row0", "row2", "row3", "row4", "row7"}
    assert list(outliers.kind[:2]) == ["vertical outlier", "bad leverage"]
    assert_array_equal(outliers.observed, data.y[outliers.index])


def test_history_records_each_stage():
    results = fit()
    assert results.converged and results.status == "converged"
    assert list(results.history.stage.unique()) == ["search", "calibration"]
    assert results.history.query("stage == 'search'").objective.is_monotonic_decreasing
    assert results.history.effective_n.iloc[-1] == pytest.approx(95, abs=1)
    assert 1 < results.n_best_starts <= results.n_starts


def test_raw_is_the_search_and_has_no_standard_errors():
    raw = fit().raw
    assert_array_equal(raw.params, fit(options={"calibrate": False}).params)
    assert raw.weights.max() == 1 and raw.raw is raw
    assert np.isnan([raw.contamination, raw.scale, *raw.bse, *raw.pvalues]).all()
    for ask in (raw.get_prediction, raw.wald_test_terms, lambda: raw.t_test("x")):
        with pytest.raises(ValueError, match="bootstrap"):
            ask()


@pytest.mark.parametrize(
    "declare",
    [
        lambda d: sm.WLS.from_formula("y ~ x + g", d, weights=d.t),
        lambda d: sm.GLM.from_formula("k ~ x + g", d, family=F.Poisson(), exposure=d.t),
        lambda d: sm.GLM.from_formula("t ~ x + g", d, family=F.Gamma(F.links.Log())),
    ],
)
def test_classical_is_the_ordinary_fit(declare):
    ours = rm.RobustModel(declare(frame()), eps=0.4).fit().classical
    theirs = declare(frame()).fit(tol=1e-13)
    for name in ["params", "bse", "pvalues", "scale", "df_resid", "df_model", "fittedvalues"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5, atol=1e-9)
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), atol=1e-6)
    if hasattr(theirs, "rsquared"):
        assert_allclose([ours.rsquared, ours.rsquared_adj], [theirs.rsquared, theirs.rsquared_adj])
    else:
        assert ours.rsquared == pytest.approx(1 - theirs.deviance / theirs.null_deviance)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x", "y ~ 0 + g + x"])
def test_rsquared_is_that_of_the_clean_rows(formula):
    data = frame(1000)
    clean = sm.OLS.from_formula(formula, data[5:]).fit()
    results = fit(formula, data)
    assert results.rsquared == pytest.approx(clean.rsquared, abs=0.01)
    assert results.df_model == clean.df_model


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        (F.Gamma(F.links.Log()), lambda r, m: r.gamma(1, m)),
        (F.InverseGaussian(F.links.Log()), lambda r, m: r.wald(m, 10)),
        (F.Tweedie(var_power=1.5), lambda r, m: r.gamma(r.poisson(m**0.5), m**0.5)),
    ],
)
def test_scale_of_clean_data_is_pearsons(family, draw):
    r = np.random.default_rng(1)
    X = sm.add_constant(r.uniform(size=4000))
    model = sm.GLM(draw(r, np.exp(X @ [1, 0.5])), X, family=family)
    assert rm.RobustModel(model).fit().scale == pytest.approx(model.fit().scale, rel=0.1)


def test_dispersion_is_the_excess_variance():
    r = np.random.default_rng(0)
    data = frame(2000).assign(k=lambda d: r.poisson(r.gamma(np.exp(2 + d.x / 2) / 3, 3)))
    results = fit("k ~ x", data, family=F.Poisson())
    assert (results.scale, results.dispersion) == (1, pytest.approx(4, rel=0.1))


def test_a_users_own_problem_has_results():
    values = np.append(np.random.default_rng(0).normal(size=50), [40, 90])
    results = pickle.loads(pickle.dumps(rm.RobustModel(own_problem(values)).fit()))
    assert abs(results.params) < 0.4 and results.nobs == 52
    assert list(results.outliers.index[:2]) == [51, 50]
    assert results.classical.params == pytest.approx(values.mean())
    assert "always spends eps" in " ".join(str(results.summary()).split())
    with pytest.raises(ValueError, match="no standard errors"):
        rm.RobustModel(own_problem(values)).fit(cov_type="bootstrap")


def test_a_column_that_is_constant_only_at_a_stride_is_no_intercept():
    r = np.random.default_rng(0)
    exog = np.c_[np.arange(4000) % 2 == 0, r.normal(size=4000)]
    model = sm.OLS(5 + r.normal(size=4000), exog)
    ours, theirs = rm.RobustModel(model, eps=0).fit(), model.fit()
    assert (ours.df_model, ours.rsquared) == pytest.approx((theirs.df_model, theirs.rsquared))
