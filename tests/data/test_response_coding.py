import numpy as np
import pandas as pd
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from robustmodels.data import read_formula, read_model


def test_events(engine, df):
    df["c"] = pd.Categorical(df.a, ["yes", "no"])
    for left, event, truth in [
        ("a", "yes", df.a == "yes"),
        ("c", "yes", df.a == "yes"),
        ("b", True, df.b),
    ]:
        ours = read_formula(f"{left} ~ x", df, family=sm.families.Binomial())
        assert ours.classes[-1] == event
        assert_array_equal(ours.endog, truth)
        model = sm.GLM.from_formula(f"{left} ~ x", df, family=sm.families.Binomial())
        theirs = read_model(model)
        assert theirs.trials is None
        assert_array_equal(df[left] == theirs.classes[-1], model.endog)
        assert_array_equal(theirs.encoder.endog(df)[0], model.endog)


def test_trials(engine, df):
    df.loc["r4", ["s", "k"]] = 0
    with np.errstate(invalid="ignore"):
        model = sm.GLM.from_formula("s + k ~ x", df, family=sm.families.Binomial())
    kept = df.drop("r4")
    for data in read_model(model), read_formula("s + k ~ x", df, family=sm.families.Binomial()):
        assert_array_equal(data.trials, kept.s + kept.k)
        assert_allclose(data.endog, kept.s / data.trials)
        assert_array_equal(data.encoder.endog(kept)[1], data.trials)
        assert data.family.n == 1
    assert len(model.family.n) == 60
