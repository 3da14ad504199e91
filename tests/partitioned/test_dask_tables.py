"""Covariance and PCA on a Dask array or frame."""

import numpy as np
import pandas as pd
import pytest
from partitioned_samples import ROWS, Counted

import robustmodels as rm

da = pytest.importorskip("dask.array")
# The standard error of a mean or a correlation, in standard deviations.
ERROR = 1 / np.sqrt(ROWS)


def table(tails="normal", rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 4)) if tails == "normal" else rng.standard_t(5, (rows, 4))
    values = values @ (np.diag([3.0, 2, 1, 1]) + 0.2) + 100
    values[-rows // 20 :] += [40, -40, 0, 30]
    return values


# A variance's standard error is ERROR times the root of the kurtosis less one: 8 under t(5).
@pytest.mark.parametrize(("tails", "error"), [("normal", ERROR), ("heavy", 8**0.5 * ERROR)])
@pytest.mark.parametrize("seed", range(4))
def test_covariance_of_a_frame(tails, error, seed):
    frame = pd.DataFrame(table(tails, seed=seed), columns=list("abcd"))
    frame.loc[::100, "b"] = np.nan
    source = Counted(frame, [0, 100, 57_000])
    memory, lazy = (rm.RobustModel(rm.Covariance(data)).fit() for data in (frame, source.frame))
    assert max(source.reads.values()) <= 6
    units = np.sqrt(np.diag(memory.covariance))
    assert np.abs((lazy.location - memory.location) / units).max() < 0.2 * ERROR
    gaps = (lazy.covariance - memory.covariance) / np.outer(units, units)
    assert np.abs(gaps.to_numpy()).max() < 0.2 * error
    # A distance errs by the location's gap, and by its own size times the covariance's.
    np.testing.assert_allclose(lazy.distances.compute(), memory.distances, 0.2 * error, 0.2 * ERROR)
    assert len(lazy.outliers) == pytest.approx(len(memory.outliers), abs=3)
    assert str(len(lazy.outliers)) in str(lazy.summary())


@pytest.mark.parametrize("units", [1, [1e7, 1, 1, 1]])
def test_components_of_an_array(units):
    values = table() * units
    array = da.from_array(values, (17_000, 3))
    memory, lazy = (rm.RobustModel(rm.PCA(data, 2)).fit() for data in (values, array))
    np.testing.assert_allclose(lazy.components, memory.components, atol=0.1 * ERROR)
    np.testing.assert_allclose(lazy.explained_variance, memory.explained_variance, rtol=0.2 * ERROR)
    assert isinstance(lazy.components, np.ndarray) and isinstance(lazy.weights, da.Array)
    np.testing.assert_allclose(lazy.transform(array).compute(), lazy.scores.compute())
    np.testing.assert_allclose(lazy.transform(values[:5]), lazy.scores.compute()[:5])


def test_the_ordinary_covariance_is_numpys():
    values = table()
    lazy = rm.RobustModel(rm.Covariance(da.from_array(values, 25_000)), eps=0).fit()
    np.testing.assert_allclose(lazy.covariance, np.cov(values.T), rtol=1e-8)


def test_a_small_table_is_fitted_exactly():
    values = table(rows=60)
    memory, lazy = (rm.RobustModel(rm.Covariance(v)).fit() for v in (values, da.asarray(values)))
    np.testing.assert_allclose(lazy.covariance, memory.covariance)
    np.testing.assert_allclose(lazy.weights.compute(), memory.weights)
