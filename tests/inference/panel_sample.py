"""A panel of 24 firms, and a short way to fit it."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import robustmodels as rm

F = sm.families


def frame(n=240, seed=0, outliers=0):
    r = np.random.default_rng(seed)
    firm, year = np.arange(n) % 24, np.arange(n) // 24
    data = pd.DataFrame({"firm": firm, "year": year, "g": r.choice(list("abc"), n)})
    data["x"], data["z"] = r.normal(size=24)[firm] + r.normal(size=n), r.uniform(1, 2, n)
    noise = r.normal(size=24)[firm] + r.normal(size=n) / 2
    data["y"] = 1 + 2 * data.x + noise + 50 * (np.arange(n) < outliers)
    data["k"], data["d"] = r.poisson(np.exp(1 + data.x / 3)), r.integers(0, 2, n)
    data["event"], data["copies"] = 1 * (r.logistic(size=n) < data.x), r.integers(0, 4, n)
    return data


def fit(data, formula="y ~ x + z + g", eps=0.2, cov_type=None, declared=None, **cov_kwds):
    model = rm.RobustModel.from_formula(formula, data, eps, **declared or {})
    return model.fit(cov_type=cov_type, cov_kwds=cov_kwds)
