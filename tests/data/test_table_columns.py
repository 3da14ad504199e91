import numpy as np
import pytest
from numpy.testing import assert_array_equal

from robustmodels.data import read_formula, read_matrix


@pytest.mark.parametrize("form", ["nullable", "arrow", "object", "category", "dict", "polars"])
def test_containers_and_dtypes(df, form):
    df.loc["r2"] = df.loc["r1"]
    formula = "y ~ x + g + b + C(k)"
    clean = read_formula(formula, df.drop("r2"))
    df.loc["r2", ["x", "g"]] = [np.nan, "lost"]
    messy = {
        "nullable": df.convert_dtypes,
        "arrow": lambda: df.convert_dtypes(dtype_backend="pyarrow"),
        "object": lambda: df.astype(object),
        "category": lambda: df.astype({"g": "category"}),
        "dict": lambda: df.to_dict("list"),
        "polars": lambda: pytest.importorskip("polars").from_pandas(df.astype({"g": "category"})),
    }[form]()
    data = read_formula(formula, messy)
    assert data.labels.columns == clean.labels.columns
    assert_array_equal(data.exog, clean.exog)
    assert_array_equal(data.encoder.exog(df[3:])[0], clean.exog[2:])
    numbers = {name: messy[name] for name in "xk"}
    assert_array_equal(read_matrix(numbers)[0], df[["x", "k"]].dropna())
