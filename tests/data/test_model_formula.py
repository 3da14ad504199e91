import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import robustmodels as rm
from robustmodels.data import read_model


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("y ~ x + I(age**2)", r"I\(age \*\* 2\)"),
        ("y ~ I(age * age > 100)", r"I\(age \* age > 100\)"),
        ("I(age * 9) ~ x", r"I\(age \* 9\)"),
    ],
)
def test_an_overflow_is_named(engine, df, formula, term, dtype):
    model = smf.ols(formula, df.assign(age=np.arange(20, 80, dtype=dtype)))
    with pytest.raises(ValueError, match=f"{term}.*overflowed"):
        rm.RobustModel(model)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_rounding_in_a_narrow_column_is_undone(engine, df, dtype):
    formula, wide = "np.sqrt(age) ~ np.log(age) + x", df.assign(age=np.arange(20.0, 80))
    model, expected = smf.ols(formula, wide.astype({"age": dtype})), smf.ols(formula, wide)
    before, data = model.exog.copy(), read_model(model)
    assert_allclose(data.exog, expected.exog, 1e-12)
    assert_allclose(data.endog, expected.endog, 1e-12)
    assert_array_equal(model.exog, before)


@pytest.mark.parametrize("engine", ["patsy"], indirect=True)
def test_data_that_changed_under_a_transform_is_refused(engine, df):
    model = smf.ols("y ~ center(x)", df)
    df["x"] *= 2
    with pytest.raises(ValueError, match="data has changed"):
        rm.RobustModel(model)


def test_plain_columns_do_not_mind_data_that_changed(engine, df):
    model, new = smf.ols("y ~ x + k + g", df), df.copy()
    df["k"] += 1
    df.loc["more"] = df.loc["r0"]
    assert_allclose(rm.RobustModel(model, eps=0).fit().predict(new), model.fit().fittedvalues)


def test_a_function_that_only_statsmodels_saw(engine, df):
    def declare():
        def cube(values):
            return values**3

        return smf.ols("cube(t) ~ cube(k)", df)

    results, expected = rm.RobustModel(declare(), eps=0).fit(), declare().fit()
    assert_allclose(results.params, expected.params)
    if engine == "patsy":
        assert_allclose(results.predict(df[:3]), expected.fittedvalues[:3])
    else:
        with pytest.raises(ValueError, match="'cube' is not defined"):
            results.predict({"k": [7]})


@pytest.mark.parametrize("engine", ["patsy"], indirect=True)
@pytest.mark.parametrize("column", ["Intercept", "z"])
def test_dropped_columns_stay_dropped(engine, df, column):
    model = smf.ols("y ~ x + z + g", df, drop_cols=[column])
    assert_array_equal(read_model(model).encoder.exog(df)[0], model.exog)
