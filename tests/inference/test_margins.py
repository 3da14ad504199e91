"""Marginal effects and ratios."""

import mixed_sample
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panel_sample import F, fit, frame

import robustmodels as rm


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
        return np.average(results.predict(data.assign(**columns)), weights=results.weights)

    expected = [mean(g=g) - mean(g="a") for g in "bc"] + [mean(copies=data.copies + 1) - mean()]
    assert_allclose(results.get_margeff(dummy=True, count=True).margeff, expected)


def test_a_formula_with_tied_columns_is_taken_by_variable():
    data = frame()
    results = fit(data, "k ~ x * g + I(x**2) + copies", 0, declared={"family": F.Poisson()})

    def predict(**columns):
        return results.predict(data.assign(**columns))

    def slopes(x, scale=np.positive, **held):
        return (scale(predict(x=x + 1e-5, **held)) - scale(predict(x=x - 1e-5, **held))) / 2e-5

    index = results.get_margeff().summary_frame().index
    assert index.tolist() == ["x", "g: b - a", "g: c - a", "copies"]
    assert_allclose(results.get_margeff("all").margeff[:, 0], slopes(data.x), atol=1e-4)
    for at in ("mean", "median"):
        point = data[["x", "copies"]].agg(at)
        assert_allclose(results.get_margeff(at).margeff[0], slopes(**point).mean())
    assert_allclose(results.get_margeff("zero").margeff[0], slopes(0, copies=0).mean())
    held = results.get_margeff(atexog={"x": 9, "g": "b"})
    assert_allclose(held.margeff[0], slopes(9, g="b").mean())
    elasticities = results.get_margeff(method="eyex").margeff
    expected = [
        np.mean(data.x * slopes(data.x, np.log)),
        data.copies.mean() * results.params.copies,
    ]
    assert_allclose(elasticities, expected, rtol=1e-6)
    step = predict(copies=data.copies + 1) - predict()
    assert_allclose(results.get_margeff(count=True).margeff[-1], step.mean())
    with pytest.raises(ValueError, match="the variables are 'x', 'g', 'copies'"):
        results.get_margeff(atexog={"x:g[T.b]": 0})


def test_a_spline_alone_is_taken_by_variable():
    results = fit(frame(), "y ~ bs(x, df=4)", 0)
    assert_allclose(results.get_margeff().margeff, results.effects().estimate)


def test_ratios_need_their_link():
    results = fit(frame(), "event ~ x", declared={"family": F.Binomial()})
    assert_allclose(
        results.odds_ratios().iloc[:, :3], np.exp(np.c_[results.params, results.conf_int()])
    )
    with pytest.raises(ValueError, match="Log link"):
        results.rate_ratios()


@pytest.mark.parametrize("options", [{}, {"method": "eyex"}, {"method": "eydx"}, {"dummy": True}])
def test_effects_at_every_row_average_to_the_overall_ones(options):
    model = smf.logit("b ~ x + I(t > 3)", mixed_sample.frame())
    results = rm.RobustModel(model, eps=0).fit()
    each = results.get_margeff(at="all", **options).margeff
    assert_allclose(each.mean(axis=0), results.get_margeff(**options).margeff)
    if "dummy" not in options:
        assert_allclose(each, model.fit(disp=0).get_margeff(at="all", **options).margeff, 1e-5)
