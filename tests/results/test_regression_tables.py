"""Packages that lay out regression tables take the results."""

import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from mixed_sample import frame
from statsmodels.iolib.summary2 import summary_col

import robustmodels as rm

MODELS = {
    "formula": lambda d: smf.ols("y ~ x + g", d),
    "arrays": lambda d: sm.OLS(d.y.to_numpy(), sm.add_constant(d.x.to_numpy())),
    "negative binomial": lambda d: smf.negativebinomial("k ~ x", d),
    "curve": lambda d: rm.Nonlinear(lambda x, a, b: a + b * x, d.x, d.y, [1, 1]),
    "classes": lambda d: smf.mnlogit("I(k % 3) ~ x", d),
}


def assert_printed(results, text):
    for row in results.tidy().itertuples():
        assert f"{row.estimate:.3f}" in text and f"({row.std_error:.3f})" in text


def ordinary():
    return smf.ols("y ~ x", frame()).fit()


# summary_col cannot lay out statsmodels' own MNLogit either.
@pytest.mark.parametrize("name", [name for name in MODELS if name != "classes"])
def test_summary_col(name):
    results = rm.RobustModel(MODELS[name](frame())).fit()
    assert_printed(results, str(summary_col([results, ordinary()], "%.3f", ["ours", "OLS"])))


# maketables reads ours as it does statsmodels', and so needs one named vector of coefficients.
@pytest.mark.parametrize("name", ["formula", "negative binomial", "curve"])
def test_maketables(name):
    maketables = pytest.importorskip("maketables")
    results = rm.RobustModel(MODELS[name](frame())).fit()
    table = maketables.ETable([results, ordinary()], coef_fmt="b:.3f \n (se:.3f)")
    assert_printed(results, table.make(type="tex"))


@pytest.mark.parametrize("name", MODELS)
def test_stargazer(name):
    stargazer = pytest.importorskip("stargazer.stargazer")
    rm.register_stargazer()
    results = rm.RobustModel(MODELS[name](frame())).fit()
    table = stargazer.Stargazer([results, ordinary()])
    assert_printed(results, table.render_latex())
    assert_printed(results, table.render_html())
