"""Wald tests."""

import mixed_sample
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panel_sample import F, fit, frame

import robustmodels as rm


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


@pytest.mark.parametrize("options", [{}, {"cov_type": "HAC"}])
@pytest.mark.parametrize(
    "declare", [lambda d: sm.OLS(d.y, d.x), lambda d: rm.Location(d[["x", "z"]])]
)
def test_use_t_false_gives_normal_intervals(declare, options):
    results = rm.RobustModel(declare(frame(40))).fit(use_t=False, **options)
    assert_allclose(results.conf_int()[1] - results.params, 1.959964 * results.bse, rtol=1e-6)
    assert "degrees of freedom" not in " ".join(results.summary().notes)


@pytest.mark.parametrize("use_t", [False, True])
def test_use_t_chooses_the_reference_distribution(use_t):
    model, options = smf.ols("y ~ x + t", mixed_sample.frame()), {"cov_type": "HC3", "use_t": use_t}
    ours, theirs = rm.RobustModel(model, eps=0).fit(**options), model.fit(**options)
    assert_allclose(ours.conf_int(), theirs.conf_int())


def test_columns_that_share_a_name_can_be_tested():
    data = mixed_sample.frame()
    exog = sm.add_constant(data[["x", "t"]])
    named, shared = (
        rm.RobustModel(sm.OLS(data.y, e)).fit() for e in (exog, exog.rename(columns={"t": "x"}))
    )
    joint = shared.wald_test_terms().table.statistic["x"]
    assert joint == pytest.approx(named.f_test("x = 0, t = 0").fvalue)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + g + x"])
def test_fvalue_tests_every_slope_under_the_cov_type(formula):
    data, options = frame(outliers=5), {"cov_type": "cluster", "groups": "firm"}
    expected = fit(data, "y ~ x + g", **options).f_test("x = 0, g[T.b] = 0, g[T.c] = 0")
    results = fit(data, formula, **options)
    assert results.fvalue == pytest.approx(expected.fvalue, rel=1e-3)
    assert results.f_pvalue == pytest.approx(expected.pvalue, rel=0.05)
    assert np.isnan(fit(data, "y ~ 1").fvalue)


@pytest.mark.parametrize("term", ["C(g)", "C(g, Sum)", "C(g, Treatment('b'))", "0 + g"])
def test_pairwise_differences_do_not_depend_on_the_coding(term):
    data = frame(outliers=5)
    plain = fit(data, "y ~ g + x")
    expected = plain.t_test("g[T.b] = 0, g[T.c] = 0, g[T.c] = g[T.b]")
    table = fit(data, f"y ~ {term} + x").t_test_pairwise(term.removeprefix("0 + "), "bonferroni")
    table = table.result_frame
    assert table.index.tolist() == ["b-a", "c-a", "c-b"]
    assert_allclose(table[["coef", "std err"]].T, [expected.effect, expected.sd], atol=1e-3)
    assert_allclose(table["pvalue-bonferroni"], np.minimum(3 * expected.pvalue, 1), atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["h"], "no term 'h'"),
        (["x"], "not one factor"),
        (["x:g"], "not one factor"),
        (["g", "hs", 0.05, ["one"]], "3 labels"),
    ],
)
def test_pairwise_refuses_what_is_not_a_factor(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(frame(), "y ~ x * g").t_test_pairwise(*arguments)
