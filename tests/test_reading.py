import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
from numpy.testing import assert_allclose, assert_array_equal

from robustmodels.data import MatrixEncoder, align, read_formula, read_matrix, read_model

N = 60
BINOMIAL, POISSON = sm.families.Binomial, sm.families.Poisson
OPTIONS = getattr(statsmodels.formula, "options", None)


@pytest.fixture(params=["patsy", "formulaic"] if OPTIONS else ["patsy"])
def engine(request, monkeypatch):
    if OPTIONS:
        monkeypatch.setattr(OPTIONS, "formula_engine", request.param)


@pytest.fixture
def df():
    r = np.random.default_rng(0)
    columns = {name: r.normal(size=N) for name in "xyz"}
    columns |= {"g": r.choice(list("abc"), N), "k": r.integers(1, 4, N), "s": r.poisson(3, N)}
    columns |= {"b": r.random(N) < 0.5, "t": r.uniform(1, 2, N), "a": r.choice(["yes", "no"], N)}
    return pd.DataFrame(columns, index=[f"r{i}" for i in range(N)])


def by_model(formula, data):
    return read_model(sm.OLS.from_formula(formula, data))


both_ways = pytest.mark.parametrize("read", [read_formula, by_model])


@both_ways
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
def test_formulas_match_statsmodels(engine, df, read, formula):
    if read is read_formula and OPTIONS:
        OPTIONS.formula_engine = "patsy"
    model, data = sm.OLS.from_formula(formula, df), read(formula, df)
    assert data.labels.columns == model.exog_names
    assert_allclose(data.exog, model.exog)
    assert_allclose(data.endog, model.endog)
    assert sorted(j for span in data.terms.values() for j in span) == [*range(data.exog.shape[1])]
    for encoder in data.encoder, pickle.loads(pickle.dumps(data)).encoder:
        assert_allclose(encoder.exog(df[5:7])[0], model.exog[5:7])
        assert_allclose(encoder.endog(df[5:7])[0], model.endog[5:7])


@both_ways
def test_missing_rows_are_dropped_but_encoded(engine, df, read):
    df.loc["r3", "x"] = df.loc["r5", "g"] = np.nan
    data = read("y ~ x + g", df)
    assert_array_equal(data.labels.positions, np.delete(np.arange(N), [3, 5]))
    assert data.labels.rows.equals(df.index.drop(["r3", "r5"]))
    assert data.covariates.index.equals(data.labels.rows)
    exog, rows = data.encoder.exog(df)
    assert rows.equals(df.index)
    assert np.isnan(exog[[3, 5]]).all()
    assert_array_equal(exog[data.labels.positions], data.exog)


@both_ways
@pytest.mark.parametrize(
    ("term", "column", "level"), [("g", "g", "new"), ("C(k)", "k", 9), ("C(k + 0)", "k", 9)]
)
def test_unseen_level(engine, df, read, term, column, level):
    with pytest.raises(ValueError, match=rf"(?s)(?=.*\b{column}\b)(?=.*{level})"):
        read(f"y ~ {term}", df).encoder.exog(df.assign(**{column: level}))


@pytest.mark.parametrize("form", ["nullable", "arrow", "object", "category", "dict", "polars"])
def test_containers_and_dtypes(engine, df, form):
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


@pytest.mark.parametrize("name", ["log.Te", "body mass", "größe", "µg", "yield", "C"])
def test_awkward_names(engine, df, name):
    renamed = df.rename(columns={"x": name, "y": "log.light"})
    data = read_formula(f"log.light ~ {name} + np.exp({name}) + C(g)", renamed)
    assert data.response_name == "log.light"
    assert data.labels.columns[-2:] == [name, f"np.exp({name})"]
    assert_allclose(data.encoder.exog(renamed)[0][:, -1], np.exp(df.x))


def test_events(engine, df):
    df["c"] = pd.Categorical(df.a, ["yes", "no"])
    for left, event, truth in [
        ("a", "yes", df.a == "yes"),
        ("c", "yes", df.a == "yes"),
        ("b", True, df.b),
    ]:
        ours = read_formula(f"{left} ~ x", df, family=BINOMIAL())
        assert ours.classes[-1] == event
        assert_array_equal(ours.endog, truth)
        model = sm.GLM.from_formula(f"{left} ~ x", df, family=BINOMIAL())
        theirs = read_model(model)
        assert theirs.trials is None
        assert_array_equal(df[left] == theirs.classes[-1], model.endog)
        assert_array_equal(theirs.encoder.endog(df)[0], model.endog)


def test_trials(engine, df):
    df.loc["r4", ["s", "k"]] = 0
    with np.errstate(invalid="ignore"):
        model = sm.GLM.from_formula("s + k ~ x", df, family=BINOMIAL())
    kept = df.drop("r4")
    for data in read_model(model), read_formula("s + k ~ x", df, family=BINOMIAL()):
        assert_array_equal(data.trials, kept.s + kept.k)
        assert_allclose(data.endog, kept.s / data.trials)
        assert_array_equal(data.encoder.endog(kept)[1], data.trials)
        assert data.family.n == 1
    assert len(model.family.n) == N


def test_per_row_arguments_and_variables(engine, df):
    def double(values):
        return 2 * values

    extra = df.z.to_numpy()
    data = read_formula(
        "s ~ double(x) + extra",
        df,
        locals(),
        family=POISSON(),
        exposure="t",
        offset=df.z[::-1],
        freq_weights=df.k.to_numpy() - 1,
        subset=df.b,
    )
    kept = df[df.b & (df.k > 1)]
    assert data.labels.rows.equals(kept.index)
    assert_allclose(data.exog[:, 1:], np.c_[2 * kept.x, extra[data.labels.positions]])
    assert_allclose(
        [data.offset, data.log_exposure, data.counts], [kept.z, np.log(kept.t), kept.k - 1]
    )
    for groups in df.g, df.g[::-1], list(df.g), list(kept.g):
        assert list(align(groups, data.labels, "groups")) == list(kept.g)
    with pytest.raises(ValueError, match="ambiguous"):
        read_formula("y ~ x", df.set_index("g"), weights=df.set_index("g").t[::-1])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": ["1,5", "2,5"] * 30}, {}, "'x'.*'1,5'"),
        ({"x": ["n/a", *map(str, range(N - 1))]}, {}, "'x'.*'n/a'"),
        ({"x": [f"id{i}" for i in range(N)]}, {}, "'x' has 60 levels"),
        ({"x": [0, np.inf] * 30}, {}, "'x' is infinite at row 'r1'"),
        ({"x": [0, np.nan] * 30}, {"missing": "raise"}, "'x' is missing at row 'r1'"),
        ({"x": np.nan}, {}, "no rows.*'x'"),
        ({"y": list("abc") * 20}, {}, "'y'.*MNLogit"),
        ({"t": -1}, {"weights": "t"}, "weights is negative at row 'r0'"),
        ({"t": 0}, {"exposure": "t", "family": POISSON()}, "exposure.*'r0'"),
    ],
)
def test_bad_frames(df, change, options, message):
    with pytest.raises(ValueError, match=message):
        read_formula("y ~ x", df.assign(**change), **options)


def test_array_models(df):
    X, y = sm.add_constant(df[["x", "z"]].to_numpy(), prepend=False), df.y.to_numpy(copy=True)
    data = read_model(sm.OLS(y, X))
    assert np.shares_memory(data.exog, X)
    assert data.labels.columns == sm.OLS(y, X).exog_names
    assert data.var_weights is None
    y[2] = np.nan
    data = read_model(sm.WLS(y, X, weights=np.arange(N), missing="drop"))
    assert list(data.labels.rows) == list(data.var_weights) == [1, *range(3, N)]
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


# formulaic pairs such a term by position, in statsmodels too.
@pytest.mark.parametrize("engine", ["patsy"], indirect=True)
def test_a_term_that_reorders_the_rows_is_refused(engine, df):
    with pytest.raises(ValueError, match="cannot evaluate"):
        read_formula("y ~ x.sort_values() + z", df)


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


def test_matrices(df):
    matrix, labels = read_matrix(df[["x", "z"]])
    encoder = MatrixEncoder.of(labels)
    assert_array_equal(encoder.exog(df[["z", "g", "x"]])[0], matrix)
    assert_array_equal(encoder.exog(matrix[0])[0], matrix[:1])
    assert read_matrix([1, None, 3])[0].tolist() == [[1], [3]]
    for call, message in [
        (lambda: encoder.exog(df[["x"]]), "lacks the column 'z'"),
        (lambda: encoder.exog(np.ones((2, 3))), "3 columns"),
        (lambda: read_matrix(df), "column 'g'"),
        (lambda: read_matrix([[1, np.inf]]), "'x2' is infinite at row 0"),
        (lambda: read_matrix(df[["x"]][:0]), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_threads(engine, df):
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
