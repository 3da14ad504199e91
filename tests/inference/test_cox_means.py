"""A Cox model's means are log hazard ratios against the average row."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import robustmodels as rm


def test_means_do_not_depend_on_the_origin_of_a_variable():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"year": rng.normal(2000, 5, 200), "treated": np.arange(200) % 2})
    data = data.assign(time=rng.exponential(np.exp(data.treated)), event=1)
    results = rm.RobustModel.from_formula("Surv(time, event) ~ year + treated", data, 0).fit()
    means = results.means("treated")
    assert_allclose(means.estimate, results.params["treated"] * np.array([-0.5, 0.5]))
    assert_allclose(means.std_error, results.bse["treated"] / 2)
