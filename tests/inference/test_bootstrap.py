"""The bootstrap."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from panel_sample import fit, frame

import robustmodels as rm
from robustmodels.inference.bootstrap import spread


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
    assert_allclose(np.sum(spread(draws) ** 2, axis=1), [1, 1, np.nan], rtol=0.1)
