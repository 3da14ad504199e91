"""A user's likelihood: against statsmodels, against the GLM's own path, and by simulation."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import xlogy
from statsmodels.othermod.betareg import BetaModel

import robustmodels as rm

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "likelihood.py"))
Beta, shapes, TRUTH = (BENCHMARK[name] for name in ("Beta", "shapes", "TRUTH"))
GROUPS = {"groups": np.arange(300) % 30}


class Normal(rm.Likelihood):
    def residuals(self, params, y, X):
        return (y - X @ params[:-1]) / np.exp(params[-1])

    def loglike(self, params, y, X):
        return -(self.residuals(params, y, X) ** 2) / 2 - params[-1]

    def scores(self, params, y, X):
        r = self.residuals(params, y, X)
        return np.c_[X * r[:, None] / np.exp(params[-1]), r**2 - 1]


class Poisson(rm.Likelihood):
    """The response's second column is the exposure."""

    def loglike(self, params, y, X):
        mean = y[:, 1] * np.exp(X @ params)
        return xlogy(y[:, 0], mean / y[:, 0].clip(1)) - mean + y[:, 0]

    def scores(self, params, y, X):
        return X * (y[:, 0] - y[:, 1] * np.exp(X @ params))[:, None]

    def jacobian(self, params, y, X, weights):
        return -(X.T * weights * y[:, 1] * np.exp(X @ params)) @ X

    def residuals(self, params, y, X):
        sign = np.sign(y[:, 0] - y[:, 1] * np.exp(X @ params))
        return sign * np.sqrt(np.abs(2 * self.loglike(params, y, X)))


def proportions(n=300, seed=0, bad=0):
    r = np.random.default_rng(seed)
    X = sm.add_constant(r.normal(size=(n, 2)))
    y = r.beta(*shapes(TRUTH, X))
    y[:bad] = r.uniform(0.995, 0.9999, bad)
    return y, X


def fit(y, X, eps=0.2, **options):
    return rm.RobustModel(Beta(y, X, np.zeros(X.shape[1] + 1)), eps).fit(**options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov_type": "HC0"},
        {"cov_type": "cluster", "cov_kwds": GROUPS},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}},
    ],
)
def test_the_ordinary_fit_is_that_of_statsmodels(options):
    y, X = proportions()
    ours = fit(y, X, 0, **options)
    theirs = BetaModel(y, X).fit(disp=0, method="newton", **options)
    assert_allclose(ours.params, theirs.params, atol=1e-6)
    assert_allclose(ours.bse, theirs.bse, rtol=1e-4)
    assert ours.use_t == bool(options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HAC"}, {"cov_type": "cluster", "cov_kwds": GROUPS}]
)
@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_the_glm_agrees_with_the_general_path(family, options, seed):
    r, bad = np.random.default_rng(seed), np.arange(300) < 20
    X, years = sm.add_constant(r.normal(size=(300, 2))), r.uniform(1, 3, 300)
    eta = X @ [2, 0.4, -0.2]
    if family == "normal":
        y = eta + r.normal(size=300) + 12 * bad
        models = sm.OLS(y, X), Normal(y, X, np.zeros(4))
    else:
        y = r.poisson(years * np.exp(eta)) + 150 * bad
        glm = sm.GLM(y, X, sm.families.Poisson(), exposure=years)
        models = glm, Poisson(np.c_[y, years], X, np.zeros(3))
    fast, general = (rm.RobustModel(model).fit(**options) for model in models)
    assert (np.abs(general.params[:3] - fast.params) < 0.05 * fast.bse).all()
    assert_allclose(general.bse[:3], fast.bse, rtol=0.05)
    assert_allclose(general.weights, fast.weights, atol=0.1)
    if family == "normal":  # A count's residual has the GLM's slope only on average.
        assert_allclose(general.fit_.leverage[~bad], fast.fit_.leverage[~bad], rtol=0.1)


def test_clean_data_loses_no_efficiency_and_intervals_cover():
    fits = [fit(*proportions(200, seed)) for seed in range(60)]
    robust, classical = (
        np.array([each.params - TRUTH for each in some])
        for some in (fits, [each.classical for each in fits])
    )
    assert np.mean(np.sum(classical**2, axis=0) / np.sum(robust**2, axis=0)) > 0.97
    ends = np.array([each.conf_int() for each in fits])
    assert 0.91 < np.mean((ends[..., 0] < TRUTH) & (ends[..., 1] > TRUTH)) < 0.98


@pytest.mark.parametrize("n", [60, 300, 45_000])
def test_outliers_leave_the_fit_to_the_clean_rows(n):
    y, X = proportions(n, bad=n // 10)
    results, clean = fit(y, X), fit(y[n // 10 :], X[n // 10 :], 0)
    assert results.converged and set(range(n // 10)) <= set(results.outliers.index)
    assert (np.abs(results.params - clean.params) < clean.bse).all()
    # One borderline row can widen one error, as it should.
    assert np.mean(np.abs(results.bse / clean.bse - 1)) < 0.02 + 2 / np.sqrt(n)


@pytest.mark.parametrize("errors", [lambda x: 0 * x + 999, lambda x: 10 * x])
def test_errors_in_a_covariate_are_found_whatever_the_unit_of_the_likelihood(errors):
    r, bad = np.random.default_rng(0), np.arange(600) < 24
    x = r.normal(4, 1, 600)
    y, X = x + r.normal(size=600), sm.add_constant(np.where(bad, errors(x), x))
    for unit in [1e-4, 1e4]:
        results = rm.RobustModel(Normal(unit * y, X, [0, 0, np.log(unit)])).fit()
        assert (results.outliers.column[np.flatnonzero(bad)] == "x2").all()
        clean = sm.OLS(unit * y[~bad], X[~bad]).fit()
        assert (np.abs(results.params[:2] - clean.params) < 0.3 * clean.bse).all()


def test_clustered_errors_are_the_jackknifes_and_the_bootstraps():
    y, X = proportions(bad=15)
    moves = [
        fit(y[rest], X[rest], 0).params - fit(y[15:], X[15:], 0).params
        for rest in (np.arange(300) >= 15) & (GROUPS["groups"] != np.arange(30)[:, None])
    ]
    jackknife = np.sqrt(np.sum(np.square(moves), axis=0) * 29 / 30)
    assert_allclose(fit(y, X, cov_type="cluster", cov_kwds=GROUPS).bse, jackknife, rtol=0.1)
    resampled = fit(y, X, cov_type="bootstrap", cov_kwds=GROUPS | {"reps": 60})
    assert_allclose(resampled.bse, jackknife, rtol=0.35)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_a_column_does_not_matter(unit):
    y, X = proportions(bad=15)
    plain, scaled, units = fit(y, X), fit(y, X * [1, unit, 1]), [1, unit, 1, 1]
    assert_allclose(scaled.params * units, plain.params, rtol=1e-3)
    assert_allclose(scaled.bse * units, plain.bse, rtol=1e-3)


def test_results_carry_the_users_labels_and_report_as_any_other():
    y, X = proportions(bad=15)
    data = pd.DataFrame(np.c_[y, X], [f"r{i}" for i in range(300)], ["share", "one", "a", "b"])
    data.loc["r20", "share"] = data.loc["r21", "a"] = np.nan
    results = pickle.loads(pickle.dumps(fit(data.share, data[["one", "a", "b"]])))
    assert list(results.params.index) == ["one", "a", "b", "param3"]
    assert results.resid.index.equals(data.dropna().index)
    assert list(results.outliers) == ["observed", "residual", "weight", "column"]
    assert set(results.outliers.index) == set(data.index[:15])
    assert results.t_test("a = b").pvalue < 1e-6 and results.wald_test_terms().table.shape[0] == 4
    text = " ".join(str(results.summary()).split())
    for said in ["Variable: share", "Model: Beta", "dropped: 2", "disagrees", "on one side"]:
        assert said in text
    assert "a Beta model of share" in results.methods_paragraph()
    assert_allclose(results.eps_path([0.2]).params.loc[0.2], results.params, atol=0.01)
    assert results.raw.bse.isna().all() and "not calibrated" in str(results.raw.summary())
    assert fit(data.share, X).weights.index.equals(data.share.dropna().index)
    named = Beta(y, X, dict.fromkeys("pqrs", 0))
    assert rm.compare(named).index.tolist() == list("pqrs")


@pytest.mark.parametrize("options", [{}, {"eps": 0}, {"calibrate": False}])
def test_diagnostics_draw_every_row(options):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("Agg")
    figure = fit(*proportions(bad=15), **options).plot_diagnostics()
    assert [sum(len(c.get_offsets()) for c in ax.collections) for ax in figure.axes] == [
        300,
        300,
        0,
    ]
    plt.close(figure)


def test_parameters_that_repeat_one_another_are_named():
    y, X = proportions()
    with pytest.warns(rm.EstimabilityWarning, match="x2, x4"):
        results = fit(y, np.c_[X, 3 * X[:, 1]])
    assert np.isnan(results.bse).tolist() == [False, True, False, True, False]
    assert_allclose(results.bse[[0, 2, 4]], fit(y, X).bse[[0, 2, 3]], rtol=0.01)


@pytest.mark.parametrize(
    ("method", "spoil", "message"),
    [
        ("loglike", np.sum, r"Faulty.loglike must return an array of shape \(300,\)"),
        ("scores", np.transpose, r"shape \(300, 4\); got"),
        ("scores", lambda s: s * [1, 1, 1, 2], "not the gradient of loglike.*'param3'"),
        ("residuals", lambda r: r * np.nan, "residuals is not finite at row 0"),
    ],
)
def test_a_faulty_method_is_named(method, spoil, message):
    faulty = type("Faulty", (Beta,), {method: lambda *a: spoil(getattr(Beta, method)(*a))})
    with pytest.raises(ValueError, match=message):
        rm.RobustModel(faulty(*proportions(), np.zeros(4)))


def test_bad_data_is_named():
    y, X = proportions()
    for endog, start, message in [
        (np.where(np.arange(300) == 7, 1.0, y), np.zeros(4), "not finite at row 7"),
        (np.where(np.arange(300) == 7, np.inf, y), np.zeros(4), "infinite at row 7"),
        (y[1:], np.zeros(4), "one value per row"),
        (y, [0, 0, 0, np.nan], "start must hold"),
    ]:
        with pytest.raises(ValueError, match=message):
            rm.RobustModel(Beta(endog, X, start))
