"""What holds of every baseline."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from baseline_samples import ROBUST, Mean, data_matrix, line, three_classes
from numpy.testing import assert_allclose

import robustmodels as rm
from robustmodels.baselines import classical, huber, outlier_correction, sever


@pytest.mark.parametrize("method", ROBUST)
def test_frequency_weights_equal_copies(method):
    (y, exog), points, counts = line(), data_matrix(), np.random.default_rng(0).integers(0, 4, 80)
    for counted, copied in [
        (sm.GLM(y, exog, freq_weights=counts), sm.OLS(y.repeat(counts), exog.repeat(counts, 0))),
        (rm.PCA(points, 1, counts=counts), rm.PCA(points.repeat(counts, 0), 1)),
    ]:
        assert_allclose(method(counted).params, method(copied).params, atol=1e-5)


@pytest.mark.parametrize("method", ROBUST)
@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-12), (0, 1e12), (1e9, 1)])
def test_the_units_and_origin_of_the_response_change_no_weight(method, shift, unit):
    y, exog = line()
    y = np.round(y * 2**20) / 2**20  # So that the shift loses no digit of the data.
    moved = method(sm.OLS(shift + unit * y, exog))
    assert_allclose(moved.weights, method(sm.OLS(y, exog)).weights, atol=1e-4)


@pytest.mark.parametrize("method", ROBUST)
@pytest.mark.parametrize("outlier", [0, 50, 1e12])
def test_an_exact_fit_is_found(method, outlier):
    exog, shift = line()[1], outlier * (np.arange(80) < 4)
    results = method(sm.OLS(exog @ [1, 2, -1, 0] + shift, exog))
    assert_allclose(results.params, [1, 2, -1, 0], atol=1e-6)


@pytest.mark.parametrize("method", ROBUST)
def test_rows_on_an_exact_line_give_that_line(method):
    points = np.outer(line()[1][:, 1], [0.6, 0.8]) + [5, 7]
    assert_allclose(method(rm.PCA(points, 1)).components, [[0.6, 0.8]])


@pytest.mark.parametrize("method", [classical, *ROBUST])
def test_results_are_labelled_like_those_of_the_default(method):
    y, exog = line()
    table = pd.DataFrame({"y": y, "a": exog[:, 1], "b": exog[:, 2]}, [f"r{i}" for i in range(80)])
    table.loc["r20", "a"] = np.nan
    models = [smf.ols("y ~ a + b", table), rm.Location(table), rm.PCA(table, 2)]
    if method is not outlier_correction:
        models.append(rm.Covariance(table))
    if method in (classical, sever):
        labels, exog = three_classes()
        models.append(sm.MNLogit(pd.Series(labels).map(dict(enumerate("xyz"))), pd.DataFrame(exog)))
    for model in models:
        results, default = method(model), rm.RobustModel(model).fit()
        parts = vars(results).keys() - {"converged", "params"}
        for name in parts if "location" in parts else {"params", *parts}:
            axes = zip(getattr(results, name).axes, getattr(default, name).axes, strict=True)
            assert all(ours.equals(theirs) for ours, theirs in axes), name


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("method", [classical, huber])
def test_a_level_with_no_events_leaves_the_other_coefficients_alone(method, binary):
    rng, level = np.random.default_rng(0), np.arange(150) < 30
    exog, counts = np.c_[np.ones(150), rng.normal(size=150), level], rng.poisson(4, 150) * ~level
    kind, endog = (sm.Logit, 1.0 * (counts > 3)) if binary else (sm.Poisson, counts)
    with pytest.warns(rm.EstimabilityWarning, match=r"Not estimable: x2\. .*separation"):
        params = method(kind(endog, exog)).params
    np.testing.assert_allclose(
        params[:2], method(kind(endog[30:], exog[30:, :2])).params, atol=1e-5
    )
    assert -1000 < params[2] < -10


@pytest.mark.parametrize("method", [classical, huber, sever])
def test_separation_is_not_passed_off_as_convergence(method):
    exog = line()[1]
    with pytest.warns(rm.EstimabilityWarning, match=f"{method.__name__}: .*separation"):
        assert not method(sm.Logit(1.0 * (exog[:, 1] > 0), exog)).converged


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: huber(sm.MNLogit(*three_classes())), TypeError, "Use sever"),
        (lambda: huber(Mean(data_matrix())), TypeError, "Use sever"),
        (lambda: huber(sm.NegativeBinomial(*three_classes())), TypeError, "alpha"),
        (lambda: outlier_correction(sm.Poisson(*three_classes())), TypeError, "Use huber"),
        (lambda: outlier_correction(rm.Covariance(data_matrix())), TypeError, "Use huber"),
        (lambda: huber(sm.OLS(*line()), 0), ValueError, "threshold"),
        (lambda: outlier_correction(sm.OLS(*line()), np.nan), ValueError, "lam"),
        (lambda: sever(sm.OLS(*line()), eps=20), ValueError, "eps=0.2"),
        (lambda: sever(sm.OLS(*line()), rounds=1.5), ValueError, "rounds"),
        (lambda: sever(sm.OLS(*line()), rounds=50), ValueError, "too few rows"),
        (lambda: huber(sm.OLS(*line(n=4))), ValueError, "too few rows"),
    ],
)
def test_refusals_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
