"""Results outlive their data and their process."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from labelled_sample import fit, frame
from numpy.testing import assert_allclose

import robustmodels as rm


def test_results_outlive_changes_to_the_data():
    data = frame()
    y, X = data.y.to_numpy(copy=True), sm.add_constant(data.x.to_numpy())
    results, expected = rm.RobustModel(sm.OLS(y, X)).fit(), fit()
    y[:] = 0
    assert_allclose(results.classical.params, expected.classical.params)
    X[:, 1] = 0
    assert_allclose(results.resid, expected.resid, atol=1e-9)
    assert_allclose(results.outliers.observed, expected.outliers.observed)
    assert results.summary().facts["Scale"] == expected.summary().facts["Scale"]
    with pytest.raises(ValueError, match="overwritten"):
        results.get_margeff()


def test_a_variance_function_is_not_read_off_overwritten_data():
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=500))
    results = rm.RobustModel(sm.OLS(np.exp(X[:, 1]) * rng.normal(size=500), X)).fit()
    X[:, 1] = 0
    with pytest.raises(ValueError, match="overwritten"):
        results.get_prediction([[1.0, 0.5]])


def test_results_load_in_a_new_process(tmp_path):
    results = fit("y ~ center(x) + np.exp(x) + g")
    (tmp_path / "fit").write_bytes(pickle.dumps((results, frame(seed=1))))
    code = "import pickle; r, d = pickle.load(open('fit', 'rb')); print(r.predict(d).sum())"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(output) == pytest.approx(results.predict(frame(seed=1)).sum())
