"""Data for the tests of the estimators. The first `bad` rows are spoilt."""

import numpy as np


def line(n=300, bad=30):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, 1 + X @ [3, -2, 1] + rng.normal(size=n) + 15 * (np.arange(n) < bad)


def curve(n=400, bad=40, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 2))
    mean = 3 * np.sin(2 * X[:, 0]) + X[:, 1] ** 2
    return X, mean + rng.normal(0, 0.5, n) + 12 * (np.arange(n) < bad), mean


def blobs(nclasses, n=300, bad=30):
    rng = np.random.default_rng(1)
    y, flipped = rng.integers(nclasses, size=n), np.arange(n) < bad
    X = rng.normal(size=(n, 4)) + 3.5 * np.eye(4)[y]
    return X, (y + flipped * rng.integers(1, nclasses, n)) % nclasses, flipped


def data_matrix(bad=30):
    X = np.random.default_rng(0).normal(size=(300, 5)) * [5, 3, 1, 0.5, 0.5]
    X[:bad, 4] += 30
    return X
