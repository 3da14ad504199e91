import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import robustmodels as rm

F = sm.families


def frame(n=100, seed=0):
    r = np.random.default_rng(seed)
    x, t = r.normal(size=n), 10 ** r.uniform(0, 2, n)
    data = pd.DataFrame({"x": x, "t": t, "g": r.choice(list("abc"), n)})
    data["y"] = 1 + 2 * x + r.uniform(-1.7, 1.7, n) + 30 * (np.arange(n) < 5)
    data["k"] = r.poisson(t * np.exp(-1 + 0.5 * x))
    return data.set_axis([f"row{i}" for i in range(n)])


def fit(formula="y ~ x", data=None, eps=0.2, options=None, **declared):
    data = frame() if data is None else data
    return rm.RobustModel.from_formula(formula, data, eps, **declared).fit(**options or {})


def own_problem(values):
    class Mean:
        nobs = len(values)

        def loss(self, params):
            return (values - params) ** 2

        def solve(self, weights, start):
            return np.average(values, weights=weights)

    return Mean()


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


def test_a_complaint_points_at_the_callers_line():
    with pytest.warns(rm.ConvergenceWarning) as raised:
        results = fit(options={"maxiter": 1, "calibrate": False})
    assert raised[0].filename == __file__
    assert not results.converged
    assert "did not converge" in str(results.summary())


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


@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_fit_has_no_tests(slope):
    results = fit(data=frame().assign(y=lambda d: 7.25 + slope * d.x))
    assert results.scale == 0 and (results.bse == 0).all() and results.pvalues.isna().all()
    assert "P>|t|" not in str(results.summary())
    with pytest.raises(ValueError, match="no test applies"):
        results.f_test("x = 0")


def test_an_aliased_column_spoils_nothing_else():
    data = frame().assign(z=lambda d: 3 * d.x)
    with pytest.warns(rm.EstimabilityWarning, match="z"):
        results = fit("y ~ x + z", data)
    plain = fit()
    assert np.isnan(results.bse["z"]) and "z (not estimable)" in str(results.summary())
    assert_allclose(results.t_test("x = 2").pvalue, plain.t_test("x = 2").pvalue, rtol=0.02)
    assert_allclose(results.get_prediction(data).se_mean, plain.get_prediction().se_mean, rtol=0.02)
    assert results.wald_test_terms().table.pvalue.isna().tolist() == [False, False, True]
    with pytest.raises(ValueError, match="'z'"):
        results.t_test("x = z")


def test_a_level_with_no_events_leaves_the_others_their_intervals():
    data = frame(300).assign(k=lambda d: d.k * (d.g != "a"))
    with pytest.warns(rm.EstimabilityWarning):
        results = fit("k ~ x + g", data, family=F.Poisson(), exposure="t")
    others = data[data.g != "a"]
    rest = fit("k ~ x + g", others, family=F.Poisson(), exposure="t")
    errors = results.get_prediction().summary_frame().mean_se
    assert errors.isna().equals(data.g == "a")
    assert_allclose(errors.dropna(), rest.get_prediction().se_mean, rtol=0.05)
    assert_allclose(results.t_test("g[T.c] = g[T.b]").sd, rest.bse["g[T.c]"], rtol=0.05)


def test_a_remote_origin_gives_no_intervals_of_rounding():
    data = frame()
    near = fit(data=data.assign(x=data.x + 1e5)).get_prediction().se_mean
    assert_allclose(near, fit().get_prediction().se_mean, rtol=0.01)
    model = sm.OLS(data.y, sm.add_constant(data.x + 1e9))
    with pytest.raises(ValueError, match="centre it"):
        rm.RobustModel(rm.Constrained(model, lambda b: [b[1] >= 0])).fit().get_prediction()


def test_predict_keeps_labels_of_rows_with_gaps():
    data = frame()
    data.loc["row9", "x"] = np.nan
    results = fit("y ~ center(x) + g", data)
    predicted = results.predict(data)
    assert predicted.index.equals(data.index) and np.isnan(predicted["row9"])
    assert_allclose(predicted.dropna(), results.predict())
    assert results.get_prediction(data).summary_frame().loc["row9"].isna().all()
    assert results.weights_for(data).isna().sum() == 1
    assert results.predict(data[:0]).empty
    assert_allclose(results.predict(np.eye(4), transform=False), results.params)


def test_exposure_is_never_dropped():
    data = frame()
    named = fit("k ~ x", family=F.Poisson(), exposure="t")
    assert_allclose(named.predict(data), named.fittedvalues)
    assert_allclose(named.predict(data, exposure=1) * data.t, named.fittedvalues)
    assert_allclose(named.predict(data, exposure=data.t[::-1]), named.fittedvalues)
    assert_allclose(named.predict(data, which="linear"), np.log(named.fittedvalues))
    with pytest.raises(ValueError, match="exposure=.*'t'"):
        named.predict(data[["x"]])
    with pytest.raises(ValueError, match="positive"):
        named.predict(data, exposure=0)
    unnamed = fit("k ~ x", family=F.Poisson(), offset=np.log(data.t))
    assert_allclose(unnamed.predict(data, offset=np.log(data.t)), named.fittedvalues)
    with pytest.raises(ValueError, match="offset="):
        unnamed.predict(data)


def test_linear_prediction_intervals_are_statsmodels():
    data = frame()
    theirs = sm.OLS.from_formula("y ~ x", data).fit().get_prediction(data[:5]).summary_frame(0.1)
    ours = fit(eps=0).get_prediction(data[:5]).summary_frame(0.1)
    assert list(ours) == list(theirs)
    assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("family", "size", "law"),
    [
        (F.Poisson(), 1, lambda mean, scale: stats.poisson(mean)),
        (F.Gamma(F.links.Log()), 1, lambda mean, scale: stats.gamma(1 / scale, 0, mean * scale)),
        (F.Gamma(), 1, lambda mean, scale: stats.gamma(1 / scale, 0, mean * scale)),
        (F.Binomial(), 20, lambda mean, scale: stats.binom(20, mean / 20)),
    ],
)
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
def test_prediction_intervals_tend_to_the_familys_quantiles(family, size, law):
    X = sm.add_constant(np.arange(40_000) % 2)
    y = law(np.where(X[:, 1], 4.0, 14.0), 0.3).rvs(random_state=0) / size
    model = sm.GLM(y, X, family=family, var_weights=np.full(len(y), size))
    results = rm.RobustModel(model, eps=0).fit()
    prediction = results.get_prediction(X[:2], weights=size)
    expected = law(size * prediction.predicted_mean[:, None], results.scale).ppf([0.025, 0.975])
    assert_allclose(size * prediction.conf_int(obs=True), expected, rtol=0.01)


def test_new_rows_are_weighed_as_the_fitted_ones_were():
    data = frame(1000)
    data.loc["row9", "y"] += 8
    data.loc["row9", "k"] += 300
    for results in (fit(data=data), fit("k ~ x", data, family=F.Poisson(), exposure="t")):
        assert_allclose(results.weights_for(data), results.weights, atol=0.05)
        assert results.weights_for(data)["row9"] < 0.5


def test_new_labels_are_weighed_by_the_flip_rate():
    r = np.random.default_rng(0)
    x = r.normal(size=5000)
    y = (r.logistic(size=5000) < 4 * x) != (r.random(5000) < 0.1)
    results = rm.RobustModel(sm.Logit(y, sm.add_constant(x))).fit()
    new = np.array([-2, -0.5, 0, 1])
    chance = 1 / (1 + np.exp(-results.params @ [np.ones(4), new]))
    expected = 0.9 * chance / (0.9 * chance + 0.1 * (1 - chance))
    assert_allclose(results.weights_for(sm.add_constant(new), [True] * 4), expected, atol=0.03)
    assert set(results.outliers.kind) <= {"flipped label", "bad leverage"}


def test_results_outlive_changes_to_the_data():
    data = frame()
    y, X = data.y.to_numpy(copy=True), sm.add_constant(data.x.to_numpy())
    results, expected = rm.RobustModel(sm.OLS(y, X)).fit(), fit()
    y[:] = 0
    assert_allclose(results.classical.params, expected.classical.params)
    X[:, 1] = 0
    assert_allclose(results.resid, expected.resid, atol=1e-9)
    assert_allclose(results.outliers.observed, expected.outliers.observed)
    assert results.summary().facts["Scale"] == expected.summary().facts["Scale"]
    with pytest.raises(ValueError, match="overwritten"):
        results.get_margeff()


def test_results_load_in_a_new_process(tmp_path):
    results = fit("y ~ center(x) + np.exp(x) + g")
    (tmp_path / "fit").write_bytes(pickle.dumps((results, frame(seed=1))))
    code = "import pickle; r, d = pickle.load(open('fit', 'rb')); print(r.predict(d).sum())"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(output) == pytest.approx(results.predict(frame(seed=1)).sum())


def test_a_users_own_problem_has_results():
    values = np.append(np.random.default_rng(0).normal(size=50), [40, 90])
    results = pickle.loads(pickle.dumps(rm.RobustModel(own_problem(values)).fit()))
    assert abs(results.params) < 0.4 and results.nobs == 52
    assert list(results.outliers.index[:2]) == [51, 50]
    assert results.classical.params == pytest.approx(values.mean())
    assert "always spends eps" in " ".join(str(results.summary()).split())
    with pytest.raises(ValueError, match="no standard errors"):
        rm.RobustModel(own_problem(values)).fit(cov_type="bootstrap")


@pytest.mark.parametrize(
    "options",
    [
        {"maxiter": 0},
        {"maxiter": 2.5},
        {"tol": 0},
        {"tol": np.nan},
        {"seed": -1},
        {"seed": "a"},
        {"start": "ols"},
        {"start": [1, 2, 3]},
        {"calibrate": "no"},
        {"progress": "yes"},
        {"cov_type": "HC9"},
        {"cov_type": "nonrobust"},
        {"cov_type": "cluster"},
        {"cov_type": "HAC", "calibrate": False},
        {"cov_kwds": {"groups": "g"}},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fit(options=options)


def test_use_correction_is_not_read_from_text():
    with pytest.raises(TypeError, match="use_correction"):
        fit(options={"cov_type": "HAC", "cov_kwds": {"use_correction": "no"}})


def test_progress_shows_only_when_asked_or_watched(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    fit(options={"progress": True})
    assert "Fitting" in capsys.readouterr().err
