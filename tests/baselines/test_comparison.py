"""The classical fit, and the table of all the methods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from baseline_samples import Mean, data_matrix, decay, decaying, line, three_classes
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import robustmodels as rm
from robustmodels.baselines import classical, huber, outlier_correction, sever


def test_classical_is_the_usual_fit():
    (y, exog), points, (x, heights) = line(), data_matrix(), decaying()
    counts = np.random.default_rng(0).negative_binomial(2, 0.3, len(y))
    assert_allclose(classical(sm.OLS(y, exog)).params, sm.OLS(y, exog).fit().params)
    for model in (sm.MNLogit(*three_classes()), sm.NegativeBinomial(counts, exog)):
        assert_allclose(classical(model).params, model.fit(disp=0).params, atol=1e-4)
    assert_allclose(classical(rm.Location(points)).location, points.mean(axis=0))
    assert_allclose(classical(rm.Covariance(points)).covariance, np.cov(points.T))
    axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    assert abs(classical(rm.PCA(points, 1)).components @ axis) == pytest.approx(1)
    curve = classical(rm.Nonlinear(decay, x, heights, [1, 1]))
    assert_allclose(curve.params, curve_fit(decay, x, heights)[0], rtol=1e-4)


def test_compare_tabulates_each_methods_own_estimates():
    model = sm.OLS(*line())
    robust = rm.RobustModel(model, eps=0.3)
    fits = {
        "classical": classical(model),
        "huber": huber(model),
        "sever": sever(model, 0.3),
        "outlier_correction": outlier_correction(model, eps=0.3),
        "literal": robust.fit(calibrate=False, start="classical"),
        "robust": robust.fit(),
    }
    expected = pd.DataFrame({name: fit.params for name, fit in fits.items()}, model.exog_names)
    pd.testing.assert_frame_equal(rm.compare(model, 0.3), expected)


def test_compare_leaves_out_what_is_not_defined_and_unrolls_matrices():
    points = pd.DataFrame(data_matrix(), columns=list("abc"))
    table = rm.compare(rm.Covariance(points))
    assert list(table) == ["classical", "huber", "sever", "literal", "robust"]
    assert table.loc[("a", "b"), "classical"] == pytest.approx(points.a.cov(points.b))
    assert list(rm.compare(Mean(data_matrix()))) == ["classical", "sever", "literal", "robust"]


def test_no_method_ignores_the_groups_of_a_mixed_model():
    y, exog = line()
    groups = np.arange(len(y)) % 10
    model = sm.MixedLM(y + np.sin(groups), exog, groups)
    assert list(rm.compare(model)) == ["classical", "robust"]
    for method in huber, sever, outlier_correction:
        with pytest.raises(TypeError, match="groups of a mixed model"):
            method(model)
