"""A saved formula gives the same columns, and can run nothing outside its fixed list."""

import re

import numpy
import numpy as np
import pandas as pd  # noqa: F401 (formulas use it)
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from saved_sample import FILES, frame

import robustmodels as rm
from robustmodels.results.saved.archive import pack, unpack
from robustmodels.results.saved.expressions import ATTRIBUTES, NAMES

SHIFT, KNOTS, CODES = -2, numpy.array([1.5, 2.5]), {"a": 1, "b": 5, "c": 2}


def sample(seed):
    data = frame(120, seed)
    days = np.datetime64("2020-01-01") + data.k.to_numpy().astype("timedelta64[D]")
    return data.assign(**{"body mass": data.t, "day": days, "gappy": data.w.where(data.t < 2.5)})


def log(values):
    return values**2


@pytest.mark.parametrize(
    "terms",
    [
        "I(x**2) + numpy.log1p(t) + sqrt(t) + abs(w)",
        "I(SHIFT**2 * x) + I((x - SHIFT) ** 2) + g.map(CODES)",
        "center(x):scale(w, ddof=1) + standardize(t, False) + I(center(k) ** 2)",
        "I(x / x.std()) + I(w > np.quantile(w, 0.3)) + np.minimum(t, t.mean())",
        "bs(t, knots=KNOTS, degree=2, lower_bound=0, upper_bound=4)",
        "0 + bs(np.tanh(x), 5, include_intercept=True, lower_bound=-1, upper_bound=1)",
        "cc(t, df=4, constraints='center') + cr(x, df=3, constraints='center')",
        "te(cr(x, df=3), cr(w, df=3), constraints='center')",
        "x * C(g, Treatment('b')) + C(misses % 3, Poly) + factor(event)",
        "C(g, [[1, 0], [0, 2], [1, 1]], levels=['c', 'a', 'b'])",
        "np.log(Q('body mass')) + body mass + `body mass`:x",
        "g.isin(['a']) + I((x > 0) & ~(w > 0)) + np.where(t > 2, x, 0) + x.clip(-1, np.inf)",
        "gappy.fillna(gappy.mean()) + gappy.isna()",
        "day.dt.day_of_week + I((day - day.min()).dt.days) + g.str.upper()",
    ],
)
def test_a_formula_is_saved_with_what_it_learnt(terms, tmp_path):
    results = rm.RobustModel.from_formula(f"I(y / y.std()) ~ {terms}", sample(0)).fit()
    results.save(tmp_path / "fit.zip")
    loaded, new = rm.load(tmp_path / "fit.zip"), sample(1)
    for rows in (new, new[1:2]):
        assert_allclose(loaded.predict(rows), results.predict(rows), rtol=1e-9)
        assert_allclose(loaded.weights_for(rows), results.weights_for(rows), atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "culprit"),
    [
        ("y ~ log(t)", "'log' is not among the functions"),
        ("log(share) ~ x", "'log' is not among the functions"),
        ("y ~ x.rank()", "'x.rank' is not among"),
        ("y ~ x.shift(1)", "'x.shift' is not among"),
        ("y ~ x.map(lambda v: v)", "'lambda v: v' is not among"),
        ("y ~ pd.cut(x, 3, labels=False)", "depends on the other rows"),
    ],
)
def test_other_code_is_refused_at_save(formula, culprit, tmp_path):
    results = rm.RobustModel.from_formula(formula, sample(0), eps=0.4).fit()
    with pytest.raises(ValueError, match=f"cannot save.*{culprit}.*ompute it as a column"):
        results.save(tmp_path / "fit.zip")


def test_a_variable_with_a_value_for_each_row_is_not_written_out(tmp_path):
    data = sample(0)
    sizes = data.t.to_numpy()  # noqa: F841 (the formula uses it)
    results = rm.RobustModel(smf.ols("I(y / sizes) ~ x", data)).fit()
    with pytest.raises(ValueError, match="'sizes' has a value for each row"):
        results.save(tmp_path / "fit.zip")


@pytest.mark.parametrize(
    "code",
    [
        "open('made', 'w')",
        "__import__('os').mkdir('made')",
        "x.to_csv('made')",
        "x.agg('to_csv', 0, 'made')",
        "np.save('made', x)",
        "pd.read_pickle('made')",
        "np.log.__class__",
        "I(np).save('made', x)",
        "x.map(open)",
        "Q('np')",
        "I(abs)(x)",
        "[v for v in x]",
        "(lambda: x)()",
        "f'{x}'",
        "(v := x)",
        "x[0]",
        "abs(*[x])",
        "np.log(x, x)",
        "np.clip(x, 0, 1, x)",
        "np.log(x, out=x)",
        "x.fillna(0, **{'inplace': True})",
    ],
)
@pytest.mark.parametrize("side", ["factors", "response"])
def test_a_file_with_other_code_is_refused_at_load(code, side, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record = unpack((FILES / "version_1" / "linear.zip").read_bytes())
    record["design"]["formula"][side][0] |= {"expression": code, "columns": [["x", "x"]]}
    (tmp_path / "fit.zip").write_bytes(pack(record))
    with pytest.raises(ValueError, match="cannot load.*not among the functions and syntax"):
        rm.load("fit.zip")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("code", "columns"),
    [("open('made')", [["open('made')", None]]), ("_call_('', abs, 1)", [["_call_", "x"]])],
)
def test_code_cannot_pass_for_a_column(code, columns, tmp_path):
    record = unpack((FILES / "version_1" / "linear.zip").read_bytes())
    record["design"]["formula"]["factors"][0] |= {"expression": code, "columns": columns}
    (tmp_path / "fit.zip").write_bytes(pack(record))
    with pytest.raises(ValueError, match="cannot call a column"):
        rm.load(tmp_path / "fit.zip")


def test_code_cannot_pass_for_the_column_of_an_absorbed_factor(tmp_path):
    record, code = unpack((FILES / "version_1" / "absorbed.zip").read_bytes()), "open('made')"
    record["absorbed"][0]["factors"][0] |= {"expression": code, "columns": [[code, "unit"]]}
    (tmp_path / "fit.zip").write_bytes(pack(record))
    with pytest.raises(ValueError, match="cannot call a column"):
        rm.load(tmp_path / "fit.zip")


def test_the_manual_lists_the_whole_language():
    manual = (FILES.parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
    words = set(re.findall(r"\w+", manual.split("### Expressions")[1].split("\n### ")[0]))
    assert {name.split(".")[-1] for name in [*NAMES, *ATTRIBUTES]} <= words
