"""A frame with three kinds of response, and short ways to fit it and read its notes."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import robustmodels as rm

FAMILIES = {"y": None, "count": sm.families.Poisson(), "label": sm.families.Binomial()}


def frame(n=300, share=0.08, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(size=n)})
    data["site"], data["bad"] = rng.choice(list("abcd"), n), rng.random(n) < share
    data["y"] = 1 + data.x + rng.normal(size=n) + 9 * data.bad
    data["count"] = rng.poisson(np.exp(1 + data.x / 2)) + 40 * data.bad
    data["label"] = 1 * ((rng.logistic(size=n) < 4 * data.x) ^ data.bad)
    return data.set_axis([f"row {i}" for i in range(n)])


def fit(
    data, response="y", eps=0.2, terms="x + z + site", weighting="entropy", labels="auto", **options
):
    family = {"family": FAMILIES[response]} if FAMILIES[response] else {}
    formula = f"{response} ~ {terms}"
    return rm.RobustModel.from_formula(
        formula, data, eps, weighting=weighting, labels=labels, **family
    ).fit(**options)


def note(results, word):
    return " ".join(text for text in results.summary().notes if word in text)
