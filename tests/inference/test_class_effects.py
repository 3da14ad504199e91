"""The effects and predictions of `MNLogit`."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import softmax
from statsmodels.tools.numdiff import approx_fprime

import robustmodels as rm

TRUTH = np.array([[0, 0.3, -0.4], [0, 0.5, -0.3], [0, 0.5, 1]])


def sample(n=400, seed=0):
    r = np.random.default_rng(seed)
    X = np.c_[np.ones(n), r.uniform(0.5, 3, n), r.integers(0, 2, n)]
    return (X @ TRUTH + r.gumbel(size=(n, 3))).argmax(axis=1), X


def probabilities(params, X):
    return softmax(np.pad(X @ params.reshape(2, -1).T, [(0, 0), (1, 0)]), axis=1)


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
@pytest.mark.parametrize("method", ["dydx", "eydx"])
def test_effects_are_those_of_statsmodels(at, method):
    model = sm.MNLogit(*sample())
    ours = rm.RobustModel(model, 0).fit().get_margeff(at, method)
    theirs = model.fit(disp=0).get_margeff(at, method)
    assert_allclose(ours.margeff, theirs.margeff, atol=1e-6)
    assert_allclose(ours.margeff_se, theirs.margeff_se, atol=1e-6)


@pytest.mark.parametrize(("method", "scale"), [("dyex", np.positive), ("eyex", np.log)])
def test_elasticities_are_slopes_in_the_logarithm_of_a_column(method, scale):
    y, X = sample()
    results = rm.RobustModel(sm.MNLogit(y, X)).fit()
    low, high = (scale(results.predict(X * [1, np.exp(step), 1])) for step in (-1e-5, 1e-5))
    assert_allclose(results.get_margeff(method=method).margeff[0], np.mean(high - low, 0) / 2e-5)


def test_a_dummys_effect_is_a_difference_of_predictions():
    y, X = sample()
    results = rm.RobustModel(sm.MNLogit(y, X)).fit()
    params, effects = results.params.ravel("F"), results.get_margeff(dummy=True)

    def difference(params):
        low, high = (probabilities(params, np.c_[X[:, :2], np.full(400, d)]) for d in (0, 1))
        return (high - low).mean(axis=0)

    slopes = approx_fprime(params, difference, centered=True)
    assert_allclose(effects.margeff[1], difference(params))
    assert_allclose(effects.margeff_se[1] ** 2, np.diag(slopes @ results.cov_params() @ slopes.T))
    assert_allclose(results.get_margeff("all", dummy=True).margeff.mean(axis=0), effects.margeff)
    assert "y=2, x2" in str(effects.summary())


def test_predictions_have_the_delta_methods_errors():
    y, X = sample()
    results = rm.RobustModel(sm.MNLogit(y, X)).fit(cov_type="HC0")
    new = np.r_[X[:4], [[1, np.nan, 0]]]
    prediction = results.get_prediction(new)
    slopes = approx_fprime(results.params.ravel("F"), lambda b: probabilities(b, X[:4]).ravel())
    errors = np.sqrt(np.diag(slopes @ results.cov_params() @ slopes.T))
    assert_allclose(prediction.predicted, results.predict(new))
    assert_allclose(prediction.se[:4].ravel(), errors, rtol=1e-5)
    table = prediction.summary_frame()
    assert table.loc[(2, 1), "ci_upper"] == prediction.conf_int()[2, 1, 1]
    assert table.loc[4].isna().all(axis=None)
    assert_allclose(results.get_prediction().se[:4], prediction.se[:4])


def test_intervals_for_probabilities_cover():
    new, hits = np.array([[1, 1.0, 0], [1, 2.8, 1]]), []
    truth = softmax(new @ TRUTH, axis=1)
    for seed in range(100):
        ends = (
            rm.RobustModel(sm.MNLogit(*sample(300, seed)), 0).fit().get_prediction(new).conf_int()
        )
        hits.append((ends[..., 0] < truth) & (truth < ends[..., 1]))
    assert 0.91 < np.mean(hits) < 0.985


def test_overwritten_covariates_are_refused():
    y, X = sample()
    results = rm.RobustModel(sm.MNLogit(y, X)).fit()
    X[:, 1] = 0
    for ask in (results.get_margeff, results.get_prediction):
        with pytest.raises(ValueError, match="overwritten"):
            ask()
    assert "MNLogit" in str(results.summary())
