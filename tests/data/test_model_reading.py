import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from robustmodels.data import read_model


def test_array_models(df):
    X, y = sm.add_constant(df[["x", "z"]].to_numpy(), prepend=False), df.y.to_numpy(copy=True)
    data = read_model(sm.OLS(y, X))
    assert np.shares_memory(data.exog, X)
    assert data.labels.columns == sm.OLS(y, X).exog_names
    assert data.var_weights is None
    y[2] = np.nan
    data = read_model(sm.WLS(y, X, weights=np.arange(60), missing="drop"))
    assert list(data.labels.rows) == list(data.var_weights) == [1, *range(3, 60)]
    with pytest.raises(ValueError, match="'y' is missing at row 2"):
        read_model(sm.OLS(y, X))


@pytest.mark.parametrize("constant", [0, 1])
def test_large_arrays_are_named_as_statsmodels_names_them(constant):
    rows = np.arange(5000)
    X = np.c_[rows == 7, rows ** (1 - constant), np.sin(rows)]
    model = sm.OLS(np.cos(rows), X)
    assert read_model(model).labels.columns == sm.OLS(np.cos(rows), X).exog_names
    assert model.data.exog is model.exog
    model.exog_names[:] = ["a", "b", "c"]
    assert read_model(model).labels.columns == ["a", "b", "c"]


def test_discrete_models(engine, df):
    X = sm.add_constant(df[["x"]])
    data = read_model(sm.NegativeBinomial(df.s, X, exposure=df.t))
    assert data.estimates_alpha
    assert data.labels.columns == ["const", "x"]
    assert_allclose(data.log_exposure, np.log(df.t))
    assert not read_model(sm.NegativeBinomial(df.s, X, "geometric")).estimates_alpha
    assert type(read_model(sm.Probit(df.b, X)).family.link) is sm.families.links.Probit
    df.loc["r1", "g"] = np.nan
    for model, truth in [
        (sm.MNLogit(df.g, X, missing="drop"), df.g.dropna()),
        (sm.MNLogit.from_formula("k ~ x", df), df.k),
    ]:
        data = read_model(model)
        assert [data.classes[int(code)] for code in data.endog] == list(truth)
    with pytest.raises(ValueError, match="Poisson"):
        read_model(sm.NegativeBinomial(df.s, X, "nb1"))
    for wrong in sm.OLS, sm.OLS(df.y, X).fit(), sm.GLS(df.y, X), sm.GEE(df.y, X, df.k), df:
        with pytest.raises(TypeError, match="pass"):
            read_model(wrong)
