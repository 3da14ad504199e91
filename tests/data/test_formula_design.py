import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from robustmodels.data import read_formula


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ z + x + k",
        "y ~ 0 + x",
        "y ~ 1",
        "y ~ x * g + b - 1",
        "np.log(t) ~ center(x) + bs(z, df=4) + C(k)",
        "y ~ I(k**2) + C(g, Treatment('b')) + Q('x') + I(g == 'a'):z",
        "y ~ g * C(k, Sum) * x + b:a",
        "y ~ 0 + C(k, levels=[3, 1, 2]):bs(z, df=4) + g:a",
    ],
)
def test_formulas_match_statsmodels(df, read, formula):
    model, data = sm.OLS.from_formula(formula, df), read(formula, df)
    assert data.labels.columns == model.exog_names
    assert_allclose(data.exog, model.exog)
    assert_allclose(data.endog, model.endog)
    assert sorted(j for span in data.terms.values() for j in span) == [*range(data.exog.shape[1])]
    for encoder in data.encoder, pickle.loads(pickle.dumps(data)).encoder:
        assert_allclose(encoder.exog(df[5:7])[0], model.exog[5:7])
        assert_allclose(encoder.endog(df[5:7])[0], model.endog[5:7])


def test_a_term_that_reorders_the_rows_is_refused(df):
    with pytest.raises(ValueError, match="cannot evaluate"):
        read_formula("y ~ x.sort_values() + z", df)


@pytest.mark.parametrize("engine", ["formulaic"], indirect=True)
def test_our_columns_do_not_depend_on_the_engine_of_statsmodels(engine, df):
    expected = patsy.dmatrix("x * g + bs(z, df=4)", df).design_info.column_names
    assert read_formula("y ~ x * g + bs(z, df=4)", df).labels.columns == expected


@pytest.mark.parametrize("start", ["", "0 + "])
def test_a_sum_of_a_thousand_columns(rng, start):
    table = pd.DataFrame(rng.normal(size=(5, 1000))).add_prefix("x")
    data = read_formula(f"x0 ~ {start}{' + '.join(table)}", table)
    assert data.labels.columns == ["Intercept"] * (not start) + list(table)
    assert_array_equal(data.exog[:, -1000:], table)


def test_rows_beyond_the_first_block(rng):
    table = pd.DataFrame({"x": rng.normal(size=20_000), "k": rng.integers(0, 3, 20_000)})
    assert_array_equal(read_formula("x ~ C(k) * x", table).exog, patsy.dmatrix("C(k) * x", table))


def test_too_many_interactions_are_refused_before_they_are_built():
    rows = np.arange(1000)
    table = pd.DataFrame({"y": 1.0, "a": rows % 20, "b": rows % 19, "c": rows % 17})
    with pytest.raises(ValueError, match="make 6460 columns"):
        read_formula("y ~ C(a) * C(b) * C(c)", table)


def test_a_column_named_like_the_intercept(df):
    df["Intercept"] = 1.0
    assert read_formula("y ~ 0 + Intercept + x", df).labels.columns == ["Intercept", "x"]
    with pytest.raises(ValueError, match=r"write 0 \+"):
        read_formula("y ~ Intercept + x", df)
