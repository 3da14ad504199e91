"""A frame with a response of each kind."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

F = sm.families


def frame(n=100):
    r = np.random.default_rng(0)
    x = r.normal(size=n).round(2)
    data = pd.DataFrame({"x": x, "t": r.uniform(1, 5, n), "g": r.choice(list("abc"), n)})
    data["y"] = 1 + 2 * x + r.normal(size=n) + 30 * (np.arange(n) < 5)
    data["k"] = r.negative_binomial(2, 2 / (2 + 3 * np.exp(0.5 * x)))
    data["s"] = r.binomial(10, 1 / (1 + np.exp(-x)))
    return data.assign(u=10 - data.s, b=(data.s > 5) * 1, unit=np.arange(n) % 25)
