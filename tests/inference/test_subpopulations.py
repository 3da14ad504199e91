"""Rows that are left out of an analysis still belong to the survey's design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import robustmodels as rm

DESIGNS = {
    "rows": {},
    "strata": {"cov_kwds": {"strata": "stratum"}},
    "clusters": {"cov_type": "cluster", "cov_kwds": {"groups": "psu", "strata": "stratum"}},
}


def sample():
    rng, row = np.random.default_rng(0), np.arange(400)
    data = pd.DataFrame({"stratum": row % 4, "psu": row // 80, "w": rng.uniform(1, 5, 400)})
    data = data.assign(x=rng.normal(size=400), y=data.stratum + rng.normal(size=400))
    # The first stratum is left with one of its five clusters.
    return data.assign(wanted=data.psu <= data.stratum).set_axis(row[::-1])


def fit(data, options, formula="y ~ x", **declared):
    model = rm.RobustModel.from_formula(formula, data, 0, sampling_weights="w", **declared)
    return model.fit(**options)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_subset_and_missing_values_are_weights_of_zero(design):
    data, options = sample(), DESIGNS[design]
    expected = fit(data.assign(w=data.w * data.wanted), options).bse
    assert_allclose(fit(data, options, subset=data.wanted).bse, expected)
    assert_allclose(fit(data.assign(y=data.y.where(data.wanted)), options).bse, expected)


def test_the_design_may_be_given_in_any_order_or_for_the_rows_in_use():
    data = sample()
    data["y"] = data.y.where(data.wanted)

    def errors(data, strata):
        return fit(data, {"cov_kwds": {"strata": strata}}).bse

    assert_allclose(errors(data, data.stratum.sort_values()), errors(data, "stratum"))
    assert_allclose(errors(data, data.stratum[data.wanted]), errors(data.dropna(), "stratum"))
    unknown = data.stratum.where(data.wanted)
    assert_allclose(errors(data, unknown), errors(data.dropna(), "stratum"))


def test_a_reference_level_of_no_weight_leaves_the_other_levels_means():
    data = sample()
    with pytest.warns(rm.EstimabilityWarning):
        results = fit(data.assign(w=data.w * (data.stratum > 0)), {}, "y ~ x + C(stratum)")
    found = results.means("stratum")[["estimate", "std_error"]]
    expected = fit(data, {}, "y ~ x + C(stratum)", subset=data.stratum > 0).means("stratum")
    assert np.isnan(found.std_error[0])
    assert_allclose(found[1:], expected[list(found)])
