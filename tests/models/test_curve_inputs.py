"""Curves with gaps, or in awkward units."""

import numpy as np
import pytest
from mixed_sample import frame
from numpy.testing import assert_allclose, assert_array_equal

import robustmodels as rm


@pytest.mark.parametrize(
    ("curve", "covariates"),
    [
        (lambda x, a, b: a + b * x, lambda d: d.x),
        (lambda x, a, b: a + b * x[0], lambda d: (d.x, d.t)),
        (lambda x, a, b: a + b * x.x, lambda d: d.assign(unused=np.nan)),
    ],
)
def test_a_curve_drops_rows_with_gaps(curve, covariates):
    data = frame().astype({"x": "Float64"})
    data.loc[1, "x"] = data.loc[50, "y"] = data.loc[60, "t"] = np.nan
    gappy, clean = (
        rm.RobustModel(rm.Nonlinear(curve, covariates(d), d.y, [0, 1], sigma=d.t)).fit()
        for d in (data, data.dropna())
    )
    assert_allclose(gappy.params, clean.params)
    assert_array_equal(gappy.outliers.index, clean.outliers.index)
    assert gappy.predict(covariates(data)).shape == (100,)


@pytest.mark.parametrize("unit", [1e-12, 1e9, 1e12])
def test_a_curve_is_found_from_a_start_in_other_units(unit):
    data = frame().assign(y=lambda d: 10 * d.t / (1 + d.t) + 0.1 * (d.y - 2 * d.x))
    plain, scaled = (
        rm.RobustModel(rm.Nonlinear(lambda t, a, b: a * t / (b + t), data.t, y, [1, 2])).fit()
        for y in (data.y, data.y * unit)
    )
    assert_allclose(scaled.params / [unit, 1], plain.params, rtol=1e-4)
    assert sorted(scaled.outliers.index[:5]) == [0, 1, 2, 3, 4]


def test_a_curve_whose_terms_cancel_gets_no_errors_made_of_rounding():
    data = frame()
    with pytest.warns(rm.EstimabilityWarning, match="centred x"):
        line = rm.Nonlinear(lambda x, a, b: a + b * x, data.x + 1e9, data.y, [1, 1])
        results = rm.RobustModel(line).fit()
    assert results.bse.isna().all()
