import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import robustmodels as rm
from robustmodels.data import read_formula, read_model


def test_missing_rows_are_dropped_but_encoded(df, read):
    df.loc["r3", "x"] = df.loc["r5", "g"] = np.nan
    data = read("y ~ x + g", df)
    assert_array_equal(data.labels.positions, np.delete(np.arange(60), [3, 5]))
    assert data.labels.rows.equals(df.index.drop(["r3", "r5"]))
    assert data.covariates.index.equals(data.labels.rows)
    exog, rows = data.encoder.exog(df)
    assert rows.equals(df.index)
    assert np.isnan(exog[[3, 5]]).all()
    assert_array_equal(exog[data.labels.positions], data.exog)


@pytest.mark.parametrize(
    ("term", "column", "level"), [("g", "g", "new"), ("C(k)", "k", 9), ("C(k + 0)", "k", 9)]
)
def test_unseen_level(df, read, term, column, level):
    with pytest.raises(ValueError, match=rf"(?s)(?=.*\b{column}\b)(?=.*{level})"):
        read(f"y ~ {term}", df).encoder.exog(df.assign(**{column: level}))


def zscore(values):
    return (values - values.mean()) / values.std()


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "zscore(x)",
        "I(x / len(x))",
        "I(x - x.groupby(g).transform('mean'))",
        "I(pd.factorize(g)[0])",
        "pd.qcut(x, 3, labels=False)",
    ],
)
def test_a_term_that_needs_the_other_rows_refuses_new_ones(df, read, term):
    data = read(f"y ~ z + {term}", df)
    assert_array_equal(data.encoder.exog(df.iloc[[7, 2, 7]])[0], data.exog[[7, 2, 7]])
    for new in df[:3].assign(z=0.0), df[:3].reset_index():
        with pytest.raises(ValueError, match="compute it as a column") as error:
            data.encoder.exog(new)
        assert term in str(error.value)


def test_one_clipped_row_in_many_is_noticed(rng):
    def winsorised(values):
        return values.clip(upper=values.quantile(0.9999))

    table = pd.DataFrame({"x": rng.exponential(size=5000)})
    with pytest.raises(ValueError, match="depends on the other rows"):
        read_formula("x ~ winsorised(x)", table, locals()).encoder.exog({"x": [1.0]})


def test_a_lag_in_new_rows_is_taken_among_them(df):
    encoder = read_formula("y ~ x.shift()", df).encoder
    future = pd.concat([df[["x"]][-1:], pd.DataFrame({"x": [1.0, 2.0]}, ["s0", "s1"])])
    assert_allclose(encoder.exog(future)[0][:, 1], [*df.x[-2:], 1])


TERMS = [
    *("x", "k", "g", "b", "C(k)", "x:g", "k:s", "C(g, Sum)", "I(k**2)", "np.log(s + 1)"),
    *("center(z)", "bs(t, df=4)", "cr(z, df=3, constraints='center')", "I(x / x.max())"),
    *("I(s - s.mean())", "I(t > np.median(t))", "z.rank()", "zscore(t)", "x.cumsum()"),
]
DTYPES = {
    "xzt": ["float64", "float32", "Float32", "float32[pyarrow]", "object"],
    "ks": ["int64", "int8", "uint8", "Int16", "float32", "object"],
    "g": ["object", "string", "category"],
    "b": ["bool", "boolean", "object"],
}
PLAIN = ["float64", "float32", "int64", "int8", "uint8", "bool", "category"]


@pytest.mark.filterwarnings("ignore:Not estimable")  # Random terms may be collinear.
@pytest.mark.parametrize("seed", range(20))
def test_training_rows_in_any_subset_and_order_give_the_fitted_values(df, read, seed):
    r, terms = np.random.default_rng(seed), TERMS
    if read.route == "direct":
        df["s"] *= 10  # Its products overflow eight bits.
        terms = [*TERMS, "factor(k):log(t)", "t.shift()", "t.diff().fillna(0)", "I(b + (x > 0))"]
    elif read.route == "formulaic":
        terms = [term for term in TERMS if "cr(" not in term] + ["poly(z, 2)", "{x * t}"]
    for names, dtypes in DTYPES.items():
        if read.route != "direct":  # statsmodels' engines misread or refuse the others.
            dtypes = [dtype for dtype in dtypes if dtype in PLAIN]
        df = df.astype({name: r.choice(dtypes) for name in names})
    df.loc[r.choice(df.index, seed % 3), "y"] = np.nan
    data = read("y ~ " + " + ".join(r.choice(terms, 3, replace=False)), df)
    results = rm.RobustModel(data, eps=0).fit()
    for size in 1, 4, 80:
        rows = r.choice(results.fittedvalues.index, size)
        predicted = results.predict(df.loc[rows])
        assert list(predicted.index) == list(rows)
        assert_allclose(predicted, results.fittedvalues[rows], atol=1e-9)


def test_threads(df):
    def encode(shift):
        return read_formula("y ~ center(x) + g", df.assign(x=df.x + shift)).encoder.exog(df)[0]

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(encode, range(8))), list(map(encode, range(8))))


def test_loads_in_a_new_process(engine, df, tmp_path):
    cube = lambda values: values**3  # noqa: E731, F841
    z = threading.Lock()  # noqa: F841  It shares a column's name, and cannot be pickled.
    formula = "y ~ center(x) + np.exp(x) + bs(z, df=4) + C(g) + cube(t)"
    model = sm.OLS.from_formula(formula, df)
    reads = [read_formula(formula, df, locals()), read_model(model, locals())]
    new = df.copy()
    df["x"] += 100
    (tmp_path / "stored").write_bytes(pickle.dumps((reads, new)))
    script = (
        "import pickle, numpy; reads, new = pickle.load(open('stored', 'rb'))\n"
        "for r in reads: numpy.testing.assert_array_equal(r.encoder.exog(new)[0], r.exog)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
