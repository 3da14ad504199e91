"""Grouped data in which every fixed effect is one."""

import numpy as np
import pandas as pd

import robustmodels as rm

INTERCEPT, SLOPE = "y ~ x + arm + (1 | g)", "y ~ x + arm + (x | g)"
NESTED, CROSSED = "y ~ x + arm + (1 | school/g)", "y ~ x + arm + (1 | g) + (1 | rater)"


def grouped(formula=INTERCEPT, groups=45, rows=6, seed=0, spread=1.0, draw="normal"):
    """`rows` is one size, or one for each group. `draw` names a method of the generator."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), rows)
    sample = getattr(rng, draw)
    frame = pd.DataFrame({"g": g, "school": g // 3, "rater": rng.integers(0, 20, len(g))})
    frame = frame.assign(x=rng.normal(size=len(g)), arm=g % 2)
    y = 1 + frame["x"] + frame["arm"] + spread * sample(size=groups)[g] + sample(size=len(g))
    further = {SLOPE: ("g", frame["x"] / 2), NESTED: ("school", 1), CROSSED: ("rater", 1)}
    column, factor = further.get(formula, ("g", 0))
    return frame.assign(y=y + factor * rng.normal(size=groups + 20)[frame[column]])


def fit(formula, frame, eps=0.2, **options):
    return rm.RobustModel.from_formula(formula, frame, eps, **options).fit()


def shift(results, reference):
    """The largest gap between two fits, in the second's standard errors."""
    return np.abs((results.params - reference.params) / reference.bse).max()
