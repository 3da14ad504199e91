"""A labelled frame with five outliers, and a short way to fit it."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import robustmodels as rm

F = sm.families


def frame(n=100, seed=0):
    r = np.random.default_rng(seed)
    x, t = r.normal(size=n), 10 ** r.uniform(0, 2, n)
    data = pd.DataFrame({"x": x, "t": t, "g": r.choice(list("abc"), n)})
    data["y"] = 1 + 2 * x + r.uniform(-1.7, 1.7, n) + 30 * (np.arange(n) < 5)
    data["k"] = r.poisson(t * np.exp(-1 + 0.5 * x))
    return data.set_axis([f"row{i}" for i in range(n)])


def fit(formula="y ~ x", data=None, eps=0.2, options=None, **declared):
    data = frame() if data is None else data
    return rm.RobustModel.from_formula(formula, data, eps, **declared).fit(**options or {})


def own_problem(values):
    class Mean:
        nobs = len(values)

        def loss(self, params):
            return (values - params) ** 2

        def solve(self, weights, start):
            return np.average(values, weights=weights)

    return Mean()
