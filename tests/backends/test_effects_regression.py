"""Least squares on dummies, at sizes that are and are not cut into blocks and columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from robustmodels.backends.effects import Effects
from robustmodels.threads import row_threads


@pytest.mark.parametrize("nrows, nfactors", [(2000, 1), (2000, 3), (300_000, 2)])
def test_the_normal_equations_hold_whatever_the_threads(nrows, nfactors):
    rng = np.random.default_rng(0)
    codes = [rng.permutation(nrows) % levels for levels in (nrows // 10, 30, 7)[:nfactors]]
    weights, columns = rng.integers(3, size=nrows) / 2, rng.normal(size=(nrows, 3))
    arguments = weights, columns[:, 0], columns[:, 1:]
    coefficients, residuals = Effects(codes).regress(*arguments)

    fitted = sum(each[at] for each, at in zip(coefficients, codes, strict=True))
    assert_allclose(fitted + residuals, columns, atol=1e-12)
    for at in codes:
        assert_allclose([np.bincount(at, weights * each) for each in residuals.T], 0, atol=1e-4)
    with threadpool_limits(2), row_threads():
        assert_array_equal(Effects(codes).regress(*arguments)[1], residuals)
