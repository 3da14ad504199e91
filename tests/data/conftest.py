import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula

from robustmodels.data import caller_scope, read_formula, read_model

# statsmodels 0.14 has only patsy.
OPTIONS = getattr(statsmodels.formula, "options", None)


def use(engine, monkeypatch):
    if OPTIONS:
        monkeypatch.setattr(OPTIONS, "formula_engine", engine)
    elif engine != "patsy":
        pytest.skip("this statsmodels has no formulaic engine")


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    use(request.param, monkeypatch)
    return request.param


@pytest.fixture(params=["direct", "patsy", "formulaic"])
def read(request, monkeypatch):
    """Read a formula ourselves, or through the model that statsmodels builds with an engine."""
    use(request.param.replace("direct", "patsy"), monkeypatch)

    def read(formula, data):
        if request.param == "direct":
            return read_formula(formula, data, caller_scope())
        return read_model(sm.OLS.from_formula(formula, data, eval_env=2), caller_scope())

    read.route = request.param
    return read


@pytest.fixture
def df():
    r, n = np.random.default_rng(0), 60
    columns = {name: r.normal(size=n) for name in "xyz"}
    columns |= {"g": r.choice(list("abc"), n), "k": r.integers(1, 4, n), "s": r.poisson(3, n)}
    columns |= {"b": r.random(n) < 0.5, "t": r.uniform(1, 2, n), "a": r.choice(["yes", "no"], n)}
    return pd.DataFrame(columns, index=[f"r{i}" for i in range(n)])
