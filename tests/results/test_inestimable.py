"""Fits in which some coefficient has no standard error."""

import numpy as np
import pytest
from labelled_sample import F, fit, frame
from numpy.testing import assert_allclose

import robustmodels as rm


@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_fit_has_no_tests(slope):
    results = fit(data=frame().assign(y=lambda d: 7.25 + slope * d.x))
    assert results.scale == 0 and (results.bse == 0).all() and results.pvalues.isna().all()
    assert "P>|t|" not in str(results.summary())
    with pytest.raises(ValueError, match="no test applies"):
        results.f_test("x = 0")


def test_an_aliased_column_spoils_nothing_else():
    data = frame().assign(z=lambda d: 3 * d.x)
    with pytest.warns(rm.EstimabilityWarning, match="z"):
        results = fit("y ~ x + z", data)
    plain = fit()
    assert np.isnan(results.bse["z"]) and "z (not estimable)" in str(results.summary())
    assert_allclose(results.t_test("x = 2").pvalue, plain.t_test("x = 2").pvalue, rtol=0.02)
    assert_allclose(results.get_prediction(data).se_mean, plain.get_prediction().se_mean, rtol=0.02)
    assert results.wald_test_terms().table.pvalue.isna().tolist() == [False, False, True]
    with pytest.raises(ValueError, match="'z'"):
        results.t_test("x = z")


def test_a_level_with_no_events_leaves_the_others_their_intervals():
    data = frame(300).assign(k=lambda d: d.k * (d.g != "a"))
    with pytest.warns(rm.EstimabilityWarning):
        results = fit("k ~ x + g", data, family=F.Poisson(), exposure="t")
    others = data[data.g != "a"]
    rest = fit("k ~ x + g", others, family=F.Poisson(), exposure="t")
    errors = results.get_prediction().summary_frame().mean_se
    assert errors.isna().equals(data.g == "a")
    assert_allclose(errors.dropna(), rest.get_prediction().se_mean, rtol=0.05)
    assert_allclose(results.t_test("g[T.c] = g[T.b]").sd, rest.bse["g[T.c]"], rtol=0.05)
