import numpy as np
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import robustmodels as rm
from robustmodels.data import read_formula


@pytest.mark.parametrize("name", ["log.Te", "body mass", "größe", "µg", "yield", "C"])
def test_awkward_names(df, name):
    renamed = df.rename(columns={"x": name, "y": "log.light"})
    data = read_formula(f"log.light ~ {name} + np.exp({name}) + C(g)", renamed)
    assert data.response_name == "log.light"
    assert data.labels.columns[-2:] == [name, f"np.exp({name})"]
    assert_allclose(data.encoder.exog(renamed)[0][:, -1], np.exp(df.x))


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("s | k ~ x", r"C\(g\) for fixed effects"),
        ("y ~ k^2", r"I\(x\*\*2\)"),
        ("y ~ I(k^2)", r"I\(x\*\*2\)"),
        ("y ~ C(k ^ 2)", r"I\(x\*\*2\)"),
        ("y ~ I((k - 1)^2)", r"\*\*"),
        ("y ~ I(2^k)", r"\*\* in place of \^"),
        ("y ~ I(s^k)", r"\*\* in place of \^"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ g:(x**2 + z)", r"I\(x\*\*2\)"),
        ("y ~ (x)**2", r"I\(x\*\*2\)"),
        ("y ~ np.log(t)**2", r"I\(x\*\*2\)"),
        ("y ~ x + x*x", r"I\(x\*\*2\)"),
        ("y ~ x + x:x", r"I\(x\*\*2\)"),
        ("y - z ~ x", r"I\(y - z\)"),
        ("y / t ~ x", r"I\(y / t\)"),
        ("y ~ I(b & k == 1)", "more tightly"),
        ("y ~ I(x > 0 | z > 0)", "more tightly"),
        ("s ~ x + offset(log(t))", "offset= or exposure="),
        ("cbind(s, k) ~ x", r"successes \+ failures"),
        ("y ~ poly(x, 2)", r"x \+ I\(x\*\*2\)"),
        ("y ~ ns(x, df=3)", r"cr\(x"),
        ("y ~ as.factor(k)", r"C\(g\)"),
        ("y ~ relevel(g, 'b')", "Treatment"),
        ("y ~ ifelse(b, x, z)", "np.where"),
        ("y ~ x %in% g", "a:b"),
        ("y ~ I(!b)", "~b"),
        ("y ~ .", "list the columns"),
    ],
)
def test_an_idiom_of_r_is_refused_with_its_equivalent(df, formula, advice):
    with pytest.raises(ValueError, match=advice):
        rm.RobustModel.from_formula(formula, df)


@pytest.mark.parametrize("formula", ["y ~ I(k^2)", "y ~ I(s^k)", "y ~ x + x**2", "y - z ~ x"])
def test_a_model_built_from_a_misleading_formula_is_refused(engine, df, formula):
    model = smf.ols(formula, df)
    with pytest.raises(ValueError, match="write"):
        rm.RobustModel(model)


@pytest.mark.parametrize("engine", ["patsy"], indirect=True)
def test_a_model_that_took_a_bar_for_bitwise_or_is_refused(engine, df):
    model = smf.ols("y ~ s | k", df)
    with pytest.raises(ValueError, match="fixed effects"):
        rm.RobustModel(model)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (
            "log(t) ~ sqrt(t) + exp(x) + log10(t)",
            "np.log(t) ~ np.sqrt(t) + np.exp(x) + np.log10(t)",
        ),
        ("y ~ factor(k) * x", "y ~ C(k) * x"),
        ("y ~ (x + z + g)^2", "y ~ (x + z + g)**2"),
        ("y ~ I(b + (x > 0))", "y ~ I(1 * b + (x > 0))"),
        ("y ~ I((z > 0) - (x > 0))", "y ~ I(1 * (z > 0) - (x > 0))"),
        ("y ~ I((x > 0) | b) + I(g == 'a|b^2')", "y ~ I(~((x <= 0) & ~b)) + I(g == '')"),
        ("y ~ C(k):C(g) + x:x.abs()", "y ~ C(k):C(g) + I(x * abs(x))"),
    ],
)
def test_a_formula_means_what_it_does_in_r(df, written, meant):
    data, (endog, exog) = read_formula(written, df), patsy.dmatrices(meant, df)
    assert_allclose(data.exog, exog)
    assert_allclose(data.endog, endog[:, 0])


def test_the_equivalents_of_poly_span_the_same_space(df):
    powers, spline = (
        read_formula(f"y ~ {terms}", df).exog for terms in ("x + I(x**2)", "bs(x, df=2, degree=2)")
    )
    assert_allclose(spline @ np.linalg.lstsq(spline, powers)[0], powers, atol=1e-10)


def test_the_callers_names_are_seen(engine, df):
    def log(values):
        return values + shift

    shift = 10
    for model in (
        rm.RobustModel.from_formula("y ~ log(x) + I(z * shift)", df, eps=0),
        rm.RobustModel(smf.ols("y ~ log(x) + I(z * shift)", df), eps=0),
    ):
        expected = sm.OLS(df.y, np.c_[np.ones(60), df.x + 10, df.z * 10]).fit()
        assert_allclose(model.fit().params, expected.params)
        assert_allclose(model.fit().predict(df[:3]), expected.fittedvalues[:3])


def test_a_column_may_be_named_as_the_quoting_function():
    data = {"Q": np.arange(1.0, 21), "y": np.log(np.arange(1.0, 21)) + np.tile([0.1, -0.1], 10)}
    np.testing.assert_allclose(read_formula("y ~ np.log(Q)", data).exog[:, 1], np.log(data["Q"]))
