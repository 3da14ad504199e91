"""Formulas of statsmodels' own models."""

import pickle
import threading

import numpy as np  # noqa: F401 (a formula uses it)
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from mixed_sample import frame
from numpy.testing import assert_allclose

import robustmodels as rm


def test_a_variable_named_like_a_column_stays_out_of_the_pickle():
    data, g, shift = frame(), threading.Lock(), 3  # noqa: F841
    results = rm.RobustModel(smf.ols("y ~ g + center(x) + np.log(t + shift)", data)).fit()
    assert_allclose(pickle.loads(pickle.dumps(results)).predict(data), results.fittedvalues)


@pytest.mark.parametrize("stray", ["1,5", "n/a", 1.5])
def test_statsmodels_formulas_do_not_make_numbers_a_factor(stray):
    data = frame(300).round(1).astype({"x": object})
    data.loc[3, "x"] = stray
    data["x"] = data.x.astype(str) if isinstance(stray, str) else data.x
    with pytest.raises(ValueError, match="'x' holds numbers as text"):
        rm.RobustModel(smf.ols("y ~ x", data))


def test_numbers_declared_a_factor_stay_one():
    data = frame().assign(a=["1", "2"] * 50, c=pd.Categorical([1, 1, 2, 2] * 25))
    assert len(rm.RobustModel(smf.ols("y ~ C(a) + c + I(x > 0)", data)).fit().params) == 4
