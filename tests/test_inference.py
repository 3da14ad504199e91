import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import robustmodels as rm
from robustmodels.inference.bootstrap import spread

F = sm.families


def frame(n=240, seed=0, outliers=0):
    r = np.random.default_rng(seed)
    firm, year = np.arange(n) % 24, np.arange(n) // 24
    data = pd.DataFrame({"firm": firm, "year": year, "g": r.choice(list("abc"), n)})
    data["x"], data["z"] = r.normal(size=24)[firm] + r.normal(size=n), r.uniform(1, 2, n)
    noise = r.normal(size=24)[firm] + r.normal(size=n) / 2
    data["y"] = 1 + 2 * data.x + noise + 50 * (np.arange(n) < outliers)
    data["k"], data["d"] = r.poisson(np.exp(1 + data.x / 3)), r.integers(0, 2, n)
    data["event"], data["copies"] = 1 * (r.logistic(size=n) < data.x), r.integers(0, 4, n)
    return data


def fit(data, formula="y ~ x + z + g", eps=0.2, cov_type=None, declared=None, **cov_kwds):
    model = rm.RobustModel.from_formula(formula, data, eps, **declared or {})
    return model.fit(cov_type=cov_type, cov_kwds=cov_kwds)


@pytest.mark.parametrize(
    ("cov_type", "keywords"),
    [
        *[(f"HC{k}", {}) for k in range(4)],
        ("HAC", {"maxlags": 3}),
        ("hac", {"maxlags": 1, "kernel": "uniform", "use_correction": True}),
        ("cluster", {"groups": frame().firm}),
        ("cluster", {"groups": frame().firm, "use_correction": False}),
        ("cluster", {"groups": frame()[["firm", "year"]].to_numpy()}),
    ],
)
def test_covariances_of_the_ordinary_fit_are_statsmodels(cov_type, keywords):
    theirs = sm.OLS.from_formula("y ~ x", frame()).fit(
        cov_type=cov_type, cov_kwds=keywords, use_t=True
    )
    ours = fit(frame(), "y ~ x", 0, cov_type, **keywords)
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-8)
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-8)


def test_clustered_errors_are_the_jackknifes_on_the_clean_rows():
    data = frame(outliers=12)
    clean = data[12:]

    def without(firm):
        return sm.OLS.from_formula("y ~ x", clean[clean.firm != firm]).fit().params

    moves = np.array([without(firm) - without(None) for firm in range(24)])
    jackknife = np.sqrt(np.sum(moves**2, axis=0) * 23 / 24)
    assert_allclose(fit(data, "y ~ x", cov_type="cluster", groups="firm").bse, jackknife, rtol=0.02)


def test_groups_follow_the_rows_that_were_kept():
    data = frame(outliers=5)
    data.loc[[7, 90], "x"] = np.nan
    expected = fit(data.dropna(), cov_type="cluster", groups="firm").bse
    names = data.firm.map("firm {}".format)
    for groups in ["firm", ["firm"], data.firm[::-1], names.tolist(), data.dropna().firm.values]:
        assert_allclose(fit(data, cov_type="cluster", groups=groups).bse, expected)
    model = rm.RobustModel(sm.OLS.from_formula("y ~ x + z + g", data))
    assert_allclose(model.fit(cov_type="cluster", cov_kwds={"groups": "firm"}).bse, expected)
    both = [["firm", "year"], (data.firm, data.year), data[["firm", "year"]]]
    first, *others = (fit(data, cov_type="cluster", groups=groups).bse for groups in both)
    assert_allclose(others, [first, first])


@pytest.mark.parametrize(
    ("cov_type", "keywords"),
    [("cluster", {"groups": "firm"}), ("HAC", {"maxlags": 2}), ("HC1", {})],
)
def test_frequency_weights_are_copies(cov_type, keywords):
    data = frame(outliers=5)
    counted = fit(data, cov_type=cov_type, declared={"freq_weights": "copies"}, **keywords)
    copied = fit(data.loc[data.index.repeat(data.copies)], cov_type=cov_type, **keywords)
    assert_allclose(counted.bse, copied.bse, rtol=1e-3)


@pytest.mark.parametrize(
    ("cov_type", "keywords", "message"),
    [
        ("cluster", {"groups": np.zeros(240)}, "single cluster"),
        ("cluster", {"groups": np.arange(7)}, "one value per row"),
        ("cluster", {"groups": "plant"}, "'plant'"),
        ("cluster", {"groups": ["a", "b", np.nan] * 80}, "missing at row 2"),
        ("cluster", {"groups": ["firm", "year", "g"]}, "at most 2"),
        ("HAC", {"maxlags": -1}, "maxlags"),
        ("HAC", {"kernel": "parzen"}, "kernel"),
        ("HAC", {"lags": 2}, "maxlags"),
        ("bootstrap", {"reps": 3}, "reps"),
    ],
)
def test_bad_keywords_are_named(cov_type, keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(frame(), cov_type=cov_type, **keywords)


@pytest.mark.parametrize("declared", [{}, {"freq_weights": "copies"}])
@pytest.mark.parametrize("groups", [{}, {"groups": "firm"}])
def test_the_bootstrap_agrees_with_the_sandwich(groups, declared):
    data = frame(outliers=12)
    sandwich = fit(data, "y ~ x", 0.2, "cluster" if groups else None, declared, **groups)
    resampled = fit(data, "y ~ x", 0.2, "bootstrap", declared, reps=50, **groups)
    assert_array_equal(resampled.params, sandwich.params)
    assert_allclose(resampled.bse, sandwich.bse, rtol=0.3)


def test_the_bootstrap_is_seeded_and_serves_uncalibrated_fits():
    model = rm.RobustModel.from_formula("y ~ x", frame(48))
    options = {"calibrate": False, "cov_type": "bootstrap", "cov_kwds": {"reps": 20}, "tol": 0.01}
    first, again, other = (model.fit(seed=seed, **options) for seed in (1, 1, 2))
    assert_array_equal(first.bse, again.bse)
    assert (first.bse != other.bse).all() and first.t_test("x = 0").pvalue < 0.01
    table = first.get_prediction().summary_frame()
    assert (table.mean_se > 0).all() and table.obs_ci_lower.isna().all()


def test_the_bootstrap_covers_a_negative_binomials_alpha():
    data = frame().assign(k=np.random.default_rng(1).negative_binomial(2, 0.2, 240))
    model = sm.NegativeBinomial.from_formula("k ~ x", data)
    results = rm.RobustModel(model).fit(cov_type="bootstrap", cov_kwds={"reps": 30})
    assert_allclose(results.bse, model.fit(disp=0).bse, rtol=0.4)


def test_broken_and_undetermined_resamples_do_not_set_the_variance():
    draws = np.random.default_rng(0).normal(size=(2000, 3))
    draws[:4, 0], draws[::3, 1], draws[100:, 2] = 1e6, np.nan, np.nan
    assert_allclose(spread(draws).diagonal(), [1, 1, np.nan], rtol=0.1)


@pytest.mark.parametrize(("response", "family"), [("y", None), ("k", F.Poisson())])
def test_tests_of_the_ordinary_fit_are_statsmodels(response, family):
    formula = f"{response} ~ x * g + z"
    ours = fit(frame(), formula, 0, declared={"family": family})
    if family:
        theirs = sm.GLM.from_formula(formula, frame(), family=family).fit(tol=1e-13)
    else:
        theirs = sm.OLS.from_formula(formula, frame()).fit()
    for hypothesis in ["x = 2 * z, g[T.b] = 0.1", np.eye(7)[1:3], (np.eye(7)[-1], 0.2)]:
        for test, options in [("t_test", {}), ("f_test", {}), ("wald_test", {"scalar": True})]:
            mine, other = (getattr(r, test)(hypothesis, **options) for r in (ours, theirs))
            assert_allclose(mine.pvalue, other.pvalue, rtol=1e-5)
            assert str(mine).split()[:2] == str(other).split()[:2]
    options = {
        "combine_terms": ["g"],
        "extra_constraints": [("same", np.eye(7)[[1]] - np.eye(7)[[2]])],
        "scalar": True,
    }
    mine, other = (r.wald_test_terms(**options).table for r in (ours, theirs))
    # Under formulaic, statsmodels calls the intercept's term "1".
    pd.testing.assert_frame_equal(mine, other.rename({"1": "Intercept"}), check_dtype=False)


def test_a_joint_test_is_free_of_units():
    data = frame()
    expected = fit(data).f_test("x = 0, z = 0")
    scaled = fit(data.assign(x=data.x * 1e9, z=data.z * 1e-9)).f_test("x = 0, z = 0, 2 * z = 0")
    assert (scaled.fvalue, scaled.df_num) == (pytest.approx(expected.fvalue, rel=0.01), 2)
    for hypothesis, message in [("x = 0, x = 1", "contradict"), ("w = 0", "parameters are")]:
        with pytest.raises(ValueError, match=message):
            fit(data).f_test(hypothesis)


@pytest.mark.parametrize("smaller", ["y ~ x", "y ~ I(x + z) + g", "y ~ x + z + I(g == 'a')"])
def test_nested_models_compare_as_in_statsmodels(smaller):
    formulas = "y ~ x + z + g", smaller
    ours = [fit(frame(), formula, 0) for formula in formulas]
    theirs = [sm.OLS.from_formula(formula, frame()).fit() for formula in formulas]
    assert_allclose(ours[0].compare_f_test(ours[1]), theirs[0].compare_f_test(theirs[1]))
    with pytest.raises(ValueError, match="not nested"):
        ours[1].compare_f_test(ours[0])
    with pytest.raises(ValueError, match="rows"):
        ours[0].compare_f_test(fit(frame()[1:], smaller))


@pytest.mark.parametrize(
    "options",
    [
        *[{"at": at} for at in ("overall", "mean", "median")],
        *[{"method": method} for method in ("eyex", "dyex", "eydx")],
        {"dummy": True},
        {"at": "mean", "atexog": {1: 0.5}},
    ],
)
def test_marginal_effects_are_statsmodels(options):
    model = sm.Logit.from_formula("event ~ x + z + d", frame())
    ours = rm.RobustModel(model, eps=0).fit().get_margeff(**options)
    theirs = model.fit(disp=0).get_margeff(**options)
    assert_allclose(ours.summary_frame(), theirs.summary_frame(), rtol=1e-5, atol=1e-9)
    assert list(ours.summary_frame())[:5] == list(theirs.summary_frame())[:5]


def test_whole_steps_are_differences_of_predictions():
    data = frame()
    results = fit(data, "k ~ g + copies", declared={"family": F.Poisson(), "exposure": "z"})

    def mean(**columns):
        return results.predict(data.assign(**columns)).mean()

    expected = [mean(g=g) - mean(g="a") for g in "bc"] + [mean(copies=data.copies + 1) - mean()]
    assert_allclose(results.get_margeff(dummy=True, count=True).margeff, expected)


def test_ratios_need_their_link():
    results = fit(frame(), "event ~ x", declared={"family": F.Binomial()})
    assert_allclose(
        results.odds_ratios().iloc[:, :3], np.exp(np.c_[results.params, results.conf_int()])
    )
    with pytest.raises(ValueError, match="Log link"):
        results.rate_ratios()


@pytest.mark.parametrize("options", [{}, {"cov_type": "HAC"}])
@pytest.mark.parametrize(
    "declare", [lambda d: sm.OLS(d.y, d.x), lambda d: rm.Location(d[["x", "z"]])]
)
def test_use_t_false_gives_normal_intervals(declare, options):
    results = rm.RobustModel(declare(frame(40))).fit(use_t=False, **options)
    assert_allclose(results.conf_int()[1] - results.params, 1.959964 * results.bse, rtol=1e-6)
    assert "degrees of freedom" not in " ".join(results.summary().notes)
