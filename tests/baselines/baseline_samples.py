"""Small data sets with outliers, one for each kind of problem."""

import numpy as np
import statsmodels.api as sm

from robustmodels.baselines import huber, outlier_correction, sever

ROBUST = [huber, sever, outlier_correction]


FAMILIES = sm.families


def line(n=80, seed=0):
    r = np.random.default_rng(seed)
    exog = sm.add_constant(r.normal(size=(n, 3)))
    return exog @ [1, 2, -1, 0] + r.normal(size=n) + 15 * (np.arange(n) < 8), exog


def data_matrix(n=80):
    points = np.random.default_rng(0).normal(size=(n, 3)) @ [[3, 1, 0], [0, 1, 0.5], [0, 0, 0.3]]
    points[:8] += [2, -5, 6]
    return points


def decay(x, height, rate):
    return height * np.exp(-rate * x)


def decaying():
    x = np.linspace(0, 4, 60)
    noise = np.random.default_rng(0).normal(0, 0.1, 60)
    return x, decay(x, 5, 0.8) + noise + 3 * (np.arange(60) % 10 == 5)


def three_classes():
    r = np.random.default_rng(0)
    exog = sm.add_constant(r.normal(size=(150, 2)))
    return (0.4 * exog + r.gumbel(size=(150, 3))).argmax(axis=1), exog


class Mean:
    """A user's own problem."""

    def __init__(self, points):
        self.points, self.nobs = points, len(points)

    def loss(self, params):
        return np.sum((self.points - params) ** 2, axis=1)

    def solve(self, weights, start):
        return np.average(self.points, axis=0, weights=weights)
