"""Predicting and weighing new rows."""

import mixed_sample
import numpy as np
import pytest
import statsmodels.api as sm
from labelled_sample import F, fit, frame
from numpy.testing import assert_allclose
from scipy import stats

import robustmodels as rm


def test_a_remote_origin_gives_no_intervals_of_rounding():
    data = frame()
    near = fit(data=data.assign(x=data.x + 1e5)).get_prediction().se_mean
    assert_allclose(near, fit().get_prediction().se_mean, rtol=0.01)
    model = sm.OLS(data.y, sm.add_constant(data.x + 1e9))
    held = rm.RobustModel(rm.Constrained(model, lambda b: [b[1] >= 0])).fit()
    assert_allclose(held.get_prediction().se_mean, near, rtol=0.01)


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


def test_new_rows_are_weighed_like_the_fitted_ones_when_responses_tie():
    r = np.random.default_rng(0)
    data = mixed_sample.frame().assign(y=np.where(np.arange(100) < 35, 0, r.exponential(5, 100)))
    data.iloc[-3:, data.columns.get_loc("y")] = [35, 50, 200]
    results = rm.RobustModel.from_formula("y ~ x", data).fit()
    assert results.weights.min() < 0.5
    assert_allclose(results.weights_for(data), results.weights, atol=0.1)
