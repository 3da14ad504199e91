import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robustmodels.data import read_formula


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "int64", "float16", "float32"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(age**2) + np.log(age)",
        "y ~ age:wage + I(age - wage)",
        "y ~ I(age**12) + I(age.pow(11))",
        "y ~ C(k) + I((k == 2) * k**45)",
        "y ~ I(age * wage > 3000)",
        "I(age * wage) ~ center(age) + I(age / age.sum())",
    ],
)
def test_narrow_columns_are_computed_in_double_precision(df, rng, formula, dtype):
    wide = df.assign(age=rng.integers(18, 100, 60) * 1.0, wage=rng.integers(1, 120, 60) * 1.0)
    narrow = wide.astype(dict.fromkeys(["age", "wage", "k"], dtype))
    endog, exog = patsy.dmatrices(formula, wide.astype({"k": float}))
    data = read_formula(formula, narrow)
    assert_allclose(data.endog, endog[:, 0])
    assert_allclose(data.exog, exog)
    assert_allclose(read_formula(formula, wide).encoder.exog(narrow)[0], exog)


@pytest.mark.parametrize("term", ["C(k // 2)", "I(k & 1)", "I(d | e)", "k.astype(str)", "I(v[k])"])
def test_integers_stay_integers_as_labels_bits_and_indices(df, term):
    df, v = df.assign(d=1 * df.b, e=1 * (df.x > 0)), np.array([0, 5, 3, 4.0])
    data, expected = read_formula(f"y ~ {term}", df, {"v": v}), patsy.dmatrix(term, df)
    assert data.labels.columns == expected.design_info.column_names
    assert_array_equal(data.exog, expected)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x / x.max())", lambda new, old: new / old.max()),
        ("I((x - np.mean(x)) / x.std())", lambda new, old: (new - old.mean()) / old.std()),
        ("I(x - min(x))", lambda new, old: new - old.min()),
        ("I(x > x.median())", lambda new, old: new > old.median()),
        ("x.clip(*np.quantile(x, [0, 0.6]))", lambda new, old: new.clip(None, old.quantile(0.6))),
        ("center(x - x.max())", lambda new, old: new - old.mean()),
    ],
)
@pytest.mark.parametrize("read", ["direct", "patsy"], indirect=True)
def test_a_statistic_keeps_its_training_value(df, read, term, expected):
    new = pd.DataFrame({"x": [-0.3, 0.1, 7.0]})
    assert_allclose(read(f"y ~ {term}", df).encoder.exog(new)[0][:, 1], expected(new.x, df.x))


def test_a_stateful_transform_of_the_users(df):
    class FromLeast:
        def memorize_chunk(self, x):
            self.least = x.min()

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x - self.least

    data = read_formula("y ~ f(x)", df, {"f": patsy.stateful_transform(FromLeast)})
    encoder = pickle.loads(pickle.dumps(data.encoder))
    assert_allclose(encoder.exog({"x": [5.0]})[0], [[1, 5 - df.x.min()]])


@pytest.mark.parametrize("term", ["x", "np.log(x)", "center(x)", "I(2 * x)", "I(x + x)"])
def test_numbers_as_text_are_named_in_any_term(df, term):
    with pytest.raises(ValueError, match=r"\bx\b.* holds numbers as text"):
        read_formula(f"y ~ {term}", df.assign(x=["1,5", "2,5"] * 30))


@pytest.mark.parametrize("term", ["pd.to_numeric(zone)", "I(g + zone)", "zone.str[0]", "C(zone)"])
@pytest.mark.parametrize("read", ["direct", "patsy"], indirect=True)
def test_digits_used_as_text_are_accepted(df, read, term):
    df["zone"] = ["10", "20"] * 30
    assert_array_equal(read(f"y ~ {term}", df).exog, patsy.dmatrix(term, df))
