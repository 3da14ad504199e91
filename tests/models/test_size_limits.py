"""Problems too large or too small to fit are refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from mixed_sample import frame

import robustmodels as rm


def test_too_many_coefficients_are_refused_before_they_are_built():
    data = pd.DataFrame({"y": 1.0, "g": np.arange(30_000) % 6000})
    with pytest.raises(ValueError, match="'g' has 6000 levels"):
        rm.RobustModel.from_formula("y ~ C(g)", data)
    exog = np.random.default_rng(0).normal(size=(1000, 20))
    with pytest.raises(ValueError, match="20 columns with 300 classes make 5,980"):
        rm.RobustModel(sm.MNLogit(np.arange(1000) % 300, exog))


def test_values_too_small_to_square_are_refused():
    with pytest.raises(ValueError, match="'x' varies by less than"):
        rm.Covariance(frame()[["t", "x"]] * [1, 1e-170])
