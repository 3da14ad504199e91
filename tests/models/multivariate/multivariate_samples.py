"""Tables and helpers that the tests of location, covariance and PCA share."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles

import robustmodels as rm

PROBLEMS = {
    "location": rm.Location,
    "covariance": rm.Covariance,
    "pca": lambda data, **options: rm.PCA(data, 2, **options),
}
each_problem = pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
rng = np.random.default_rng(0)
X, E, U = (rng.normal(size=100) for _ in range(3))
FIRST_TEN = list(range(10))


def fit(problem, eps=0.2, **options):
    return rm.RobustModel(problem, eps).fit(**options)


def rejected(results):
    return sorted(results.outliers.index)


def spoiled():
    data = np.c_[3 * X, E, 0.3 * U]
    data[:10, 2] += 6
    return data


def normal(nobs, ncols, seed=1):
    return np.random.default_rng(seed).normal(size=(nobs, ncols))


def low_rank(nobs, ncols, noise=1.0, seed=1):
    """Return rows near a plane, the plane's two axes, and a third direction across it."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(ncols, 3)))[0].T
    data = rng.normal(size=(nobs, 2)) * [20, 10] @ axes[:2]
    return data + noise * rng.normal(size=data.shape), axes[:2], axes[2]


def angle(first, second):
    return subspace_angles(np.transpose(first), np.transpose(second)).max()
