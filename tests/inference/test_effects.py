"""Effects, means and pairwise differences, against independent computations."""

import pickle
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panel_sample import F, fit, frame
from scipy import stats
from scipy.special import expit, softmax
from statsmodels.tools.numdiff import approx_fprime

import robustmodels as rm
from robustmodels.inference import effects
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.predictors import FunctionPredictor

RIGHT = "x * g + I(x**2) + np.log(z):d + d"
NUMBERS = ["estimate", "std_error"]


def classes(eta):
    return softmax(np.c_[np.zeros(len(eta)), eta], axis=1)


# Each model, and its means from the linear predictors and the rows.
MODELS = {
    "OLS": (lambda d: smf.ols(f"y ~ {RIGHT}", d), lambda eta, d: eta),
    "WLS": (lambda d: smf.wls(f"y ~ {RIGHT}", d, weights=d.z), lambda eta, d: eta),
    "Logit": (lambda d: smf.logit(f"event ~ {RIGHT}", d), lambda eta, d: expit(eta)),
    "Probit": (lambda d: smf.probit(f"event ~ {RIGHT}", d), lambda eta, d: stats.norm.cdf(eta)),
    "exposure": (
        lambda d: smf.poisson(f"k ~ {RIGHT}", d, exposure=d.year + 1),
        lambda eta, d: np.exp(eta) * (d[["year"]].to_numpy() + 1),
    ),
    "Gamma": (
        lambda d: smf.glm(f"I(k + 9) ~ {RIGHT}", d, family=F.Gamma(F.links.Log())),
        lambda eta, d: np.exp(eta),
    ),
    "NegativeBinomial": (
        lambda d: smf.negativebinomial(f"I(k * copies) ~ {RIGHT}", d),
        lambda eta, d: np.exp(eta),
    ),
    "MNLogit": (lambda d: smf.mnlogit(f"I(k % 3) ~ {RIGHT}", d), lambda eta, d: classes(eta)),
    "Constrained": (
        lambda d: rm.Constrained(smf.logit(f"event ~ {RIGHT}", d), lambda b: [b[1] == b[2]]),
        lambda eta, d: expit(eta),
    ),
}


def delta_method(results, function):
    params = np.ravel(results.params, "F")
    slopes = approx_fprime(params, function, 1e-4, centered=True).reshape(-1, len(params))
    return np.c_[function(params), np.sqrt(np.diag(slopes @ results.cov_params() @ slopes.T))]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_differences_of_its_predictions(name):
    data, (declare, inverse_link) = frame(), MODELS[name]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": data.firm}}
    results = rm.RobustModel(declare(data), 0).fit(**options)
    info = patsy.dmatrix(RIGHT, data).design_info

    def mean(**columns):
        exog = np.asarray(patsy.dmatrix(info, data.assign(**columns)))
        p = exog.shape[1]
        return lambda b: inverse_link(exog @ b[: len(b) // p * p].reshape(-1, p).T, data).mean(0)

    def expected(pairs):
        return delta_method(
            results, lambda b: np.ravel([(u(b) - v(b)) / step for u, v, step in pairs], "F")
        )

    a, b, c = (mean(g=level) for level in "abc")
    x, z = ((mean(**{v: data[v] + 1e-4}), mean(**{v: data[v] - 1e-4}), 2e-4) for v in "xz")
    table = results.effects(["x", "g", "z", "d"])
    wanted = expected([x, (b, a, 1), (c, a, 1), z, (mean(d=1), mean(d=0), 1)])
    assert_allclose(table[NUMBERS], wanted, rtol=1e-5, atol=1e-8)
    assert table.contrast[:5].tolist() == ["dy/dx", "b - a", "c - a", "dy/dx", "1 - 0"]
    assert_allclose(results.get_margeff().summary_frame(), table.loc[:, "estimate":], atol=1e-12)
    wanted = expected([(level, lambda b: 0, 1) for level in (a, b, c)])
    assert_allclose(results.means("g")[NUMBERS], wanted, rtol=1e-5)
    wanted = expected([(v, u, 1) for u, v in combinations([a, b, c], 2)])
    assert_allclose(results.pairwise("g")[NUMBERS], wanted, rtol=1e-5)


@pytest.mark.parametrize(
    "right",
    [
        "bs(z, df=4) * g + x",
        "cr(x, df=4, constraints='center') + g:z",
        "0 + C(g, Sum) + C(g, Sum):C(d) + center(x):z + x:g",
        "x + I(x * z) + I(g == 'a'):z + g + C(copies)",
        "g + x + x:d + d - z",
    ],
)
def test_the_fast_predictor_agrees_with_differences(right, monkeypatch):
    monkeypatch.setattr(effects, "LEAST_BLOCK_ROWS", 100)
    monkeypatch.setattr(effects, "BLOCK_NUMBERS", 1)
    results = fit(frame(), f"k ~ {right}", declared={"family": F.Poisson()})
    fast, found = results._predictor(), results.effects()
    monkeypatch.undo()
    built = {}

    def predict(params, rows):
        key = rows.to_csv()
        built[key] = built[key] if key in built else fast.variables.formula.design.build(rows)
        return np.exp(built[key] @ params)

    results._predictor = lambda: FunctionPredictor(variables=fast.variables, predict=predict)
    assert_allclose(results.effects()[NUMBERS], found[NUMBERS], rtol=1e-4)


def test_rows_count_by_their_weights_and_copies():
    data = frame()
    data.loc[:9, ["x", "y"]] = [1e6, -40]
    results = fit(data, "y ~ x * z", declared={"freq_weights": "copies"})
    used, b = data[data.copies > 0], results.params
    centre = np.average(used.x, weights=results.weights * used.copies)
    assert abs(centre) < 1
    test = results.t_test([0, 0, 1, centre])
    assert_allclose(results.effects("z").estimate, b["z"] + b["x:z"] * centre)
    assert_allclose(results.effects("z").loc[:, "conf_low":], test.conf_int(), rtol=1e-6)


def test_a_rejected_code_does_not_make_an_indicator_continuous():
    data = frame()
    data.loc[:2, ["d", "y"]] = [99, 500]
    data["y"] -= 3 * data.d.clip(0, 1)
    table = fit(data, "y ~ x + d").effects("d")
    assert table.contrast.tolist() == ["1 - 0"]


def test_groups_have_the_effects_of_their_own_rows():
    data = frame()
    results = fit(data, "y ~ x * g + x:z", 0)
    b, table = results.params, results.effects("x", by="g")
    expected = (
        b["x"] + np.r_[0, b["x:g[T.b]"], b["x:g[T.c]"]] + b["x:z"] * data.groupby("g").z.mean()
    )
    assert_allclose(table.estimate, expected)
    assert list(table)[:4] == ["term", "contrast", "g", "estimate"]

    era = pd.cut(data.year, [-1, 4, 9], labels=["first", "after"]).rename("term")
    table = results.means("x", by=["g", era.sample(frac=1, random_state=0)], values=[0.5])
    expected = results.predict(data.assign(x=0.5)).groupby([data.g, era], observed=True).mean()
    assert_allclose(table.estimate, expected)
    assert table.by_term[:2].tolist() == ["first", "after"]


def test_adjustments_are_those_of_tukey_holm_and_bonferroni():
    data = frame(60).assign(y=lambda d: d.z + d.copies / 8)
    results = fit(data, "y ~ C(copies)", 0)
    theirs = stats.tukey_hsd(*(rows.y for _, rows in data.groupby("copies")))
    first, second = np.triu_indices(4, 1)
    ends = theirs.confidence_interval(0.9)
    table = results.pairwise("copies", adjust="tukey", alpha=0.1)
    assert_allclose(table.p_value, theirs.pvalue[second, first], rtol=1e-6)
    assert_allclose(table.loc[:, "conf_low":].T, np.array(ends)[:, second, first], rtol=1e-6)

    tests = results.t_test_pairwise("C(copies)", ["holm", "bonferroni"]).result_frame
    for method in ("holm", "bonferroni"):
        table = results.pairwise("copies", by=data.d, adjust=method)
        assert_allclose(table.p_value, np.tile(tests[f"pvalue-{method}"], 2))
        plain = results.pairwise("copies", by=data.d, adjust=None, alpha=0.05 / 6)
        assert_allclose(table.conf_low, plain.conf_low)
    assert_allclose(plain.p_value[:6], tests["P>|t|"])


@pytest.mark.parametrize(
    ("right", "name", "contrasts"),
    [
        ("C(g, Treatment('b')) * x", "g", ["a - b", "c - b"]),
        ("C(copies) + C(copies):x", "copies", ["1 - 0", "2 - 0", "3 - 0"]),
        ("C(g, levels=['c', 'b', 'a'])", "g", ["b - c", "a - c"]),
        ("C(g, Treatment('b'), levels=['c', 'b', 'a'])", "g", ["c - b", "a - b"]),
        ("I(z > 1.5) + x", "z", ["True - False"]),
    ],
)
def test_levels_are_compared_with_the_formulas_reference(right, name, contrasts):
    data = frame()
    results = fit(data.assign(x=data.x - data.x.mean()), f"y ~ {right}", 0)
    table = results.effects(name)
    assert table.contrast.tolist() == contrasts
    assert_allclose(table.estimate, results.params.iloc[1 : len(table) + 1])


@pytest.mark.parametrize(
    "step", ["I(year > 4)", "I(year == 0)", "I(year == 3)", "I(year // 5)", "I(1.0 * (year < 9))"]
)
def test_a_jump_is_no_part_of_a_slope(step):
    results = fit(frame(), f"y ~ year + {step}", 0)
    assert_allclose(results.effects()[NUMBERS], [[results.params["year"], results.bse["year"]]])


def test_a_filled_value_has_no_slope():
    data = frame().assign(x=lambda d: d.x.mask(d.index < 60))
    results = fit(data, "y ~ x.fillna(0) + x.isna()", 0)
    assert_allclose(results.effects().estimate, 0.75 * results.params["x.fillna(0)"])


def test_tukeys_intervals_are_never_the_narrower():
    pairs = Estimates.of(list("abc"), np.ones(3), np.eye(3), np.array([0.1, 1, 20.5]))
    assert (effects.adjusted(pairs, 3, "tukey", 0.05).conf_low <= pairs.conf_int()[:, 0]).all()


def test_a_jump_just_beside_a_row_is_no_part_of_a_slope():
    results = fit(frame(), "y ~ year + I(year > 1.000005)", 0)
    assert_allclose(results.effects().estimate, results.params["year"])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_slopes_hold_in_any_unit_and_over_many_decades(unit):
    data = frame().assign(size=lambda d: unit * np.exp(4 * d.x), zeros=lambda d: unit * d.k)
    results = fit(data, "y ~ np.log(size) + zeros + I(zeros**2)", 0)
    b = results.params.to_numpy()
    expected = [b[1] * np.mean(1 / data["size"]), b[2] + 2 * b[3] * data.zeros.mean()]
    assert_allclose(results.effects().estimate, expected, rtol=1e-4)


def test_data_as_users_have_it_gives_the_same_table():
    data = frame(outliers=8)
    messy = data.astype({"g": "category", "d": "boolean", "k": "Int64", "x": "Float64"})
    messy = pd.concat([messy, messy[:5].assign(x=pd.NA).astype(messy.dtypes)])
    messy = messy.rename(columns={"k": "a count"}).set_axis(["row"] * len(messy))
    before = messy.copy()
    results = pickle.loads(pickle.dumps(fit(messy, "y ~ x * g + d * Q('a count')")))
    clean = fit(data, "y ~ x * g + d * k")
    assert_allclose(results.effects(by="g")[NUMBERS], clean.effects(by="g")[NUMBERS], rtol=1e-6)
    by_year = [
        each.means("g", by=rows.year)[NUMBERS] for each, rows in [(results, messy), (clean, data)]
    ]
    assert_allclose(*by_year, rtol=1e-6)
    pd.testing.assert_frame_equal(messy, before)


def test_a_formula_built_by_formulaic_gives_the_same_table(monkeypatch):
    if not hasattr(statsmodels.formula, "options"):
        pytest.skip("this statsmodels has only patsy")
    expected = rm.RobustModel(smf.ols("y ~ x * g + C(copies)", frame())).fit().effects()
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")
    found = rm.RobustModel(smf.ols("y ~ x * g + C(copies)", frame())).fit().effects()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)
    additive = rm.RobustModel(smf.ols("y ~ x + g", frame()), 0).fit()
    assert_allclose(additive.get_margeff().margeff, additive.params[1:])


def test_the_columns_of_arrays_are_its_variables():
    data = frame()
    model = sm.Logit(data.event.to_numpy(), sm.add_constant(data[["x", "d"]].to_numpy()))
    table, theirs = (
        rm.RobustModel(model, 0).fit().effects(),
        model.fit(disp=0).get_margeff(dummy=True),
    )
    assert table.term.tolist() == ["x1", "x2"]
    assert_allclose(table[NUMBERS].T, [theirs.margeff, theirs.margeff_se], rtol=1e-5)


def test_a_fit_without_errors_has_effects_without_errors():
    results = rm.RobustModel(rm.Penalized(smf.ols("y ~ x + g", frame()), 0.01)).fit()
    table = results.effects()
    assert_allclose(table.estimate, results.params.iloc[[3, 1, 2]], atol=1e-12)
    assert table.loc[:, "std_error":].isna().all(axis=None)
    for adjust in ("holm", "tukey"):
        assert results.pairwise("g", adjust=adjust).p_value.isna().all()


@pytest.mark.parametrize("empty", ["a", "c"])
def test_an_empty_cell_spoils_only_the_means_that_need_it(empty):
    data = frame().query("not (g == @empty and d == 1)")
    with pytest.warns(rm.EstimabilityWarning):
        results = fit(data, "y ~ g * C(d)", 0)
    table = results.means("g").set_index("level")
    assert table.loc[empty, "estimate":].isna().all()
    cells = data.groupby(["g", "d"]).y.mean()["b"]
    assert_allclose(table.estimate["b"], cells[data.d].mean())
    assert table.std_error["b"] > 0


CURVES = {
    "DataFrame": (lambda d: d[["x", "z", "year"]], lambda x: (x.x, x.z), ["x", "z"]),
    "dict": (lambda d: {"x": d.x, "z": d.z, "unit": 1}, lambda x: (x["x"], x["z"]), ["x", "z"]),
    "namespace": (lambda d: SimpleNamespace(x=d.x, z=d.z), lambda x: (x.x, x.z), ["x", "z"]),
    "tuple": (lambda d: (d.x, d.z), lambda x: x, ["x1", "x2"]),
    "matrix": (lambda d: d[["x", "z"]].to_numpy(), lambda x: x.T, ["x1", "x2"]),
}


@pytest.mark.parametrize("form", CURVES)
def test_a_curve_has_the_effects_of_its_derivatives(form):
    (pack, unpack, names), data = CURVES[form], frame()
    y = (3 * np.exp(data.x / 3) / data.z + data.y / 20).mask(data.index == 7)

    def curve(both, top, rate):
        x, z = unpack(both)
        return top * np.exp(rate * x) / z

    results, used = (
        rm.RobustModel(rm.Nonlinear(curve, pack(data), y, [1, 0.1]), 0).fit(),
        data.drop(7),
    )

    def slopes(b):
        fitted = b[0] * np.exp(b[1] * used.x) / used.z
        return np.array([b[1] * fitted.mean(), -(fitted / used.z).mean()])

    assert results.effects().term.tolist() == names
    assert_allclose(results.effects()[NUMBERS], delta_method(results, slopes), rtol=1e-5)


@pytest.mark.parametrize("codes", [lambda x: x.g.cat.codes, lambda x: x.copies])
def test_a_curve_may_have_a_parameter_for_each_level(codes):
    data = frame().query("copies < 3").astype({"g": "category"})

    def curve(x, slope, *levels):
        return slope * x.x + np.array(levels)[codes(x)]

    results = rm.RobustModel(rm.Nonlinear(curve, data, data.y, np.ones(4)), 0).fit()
    slope, *levels = results.params
    table = results.effects().sort_values("contrast")
    assert_allclose(table.estimate, [levels[1] - levels[0], levels[2] - levels[0], slope])


def test_a_curve_of_a_vector_has_the_means_that_it_predicts():
    dose = np.repeat([0.0, 1, 2, 4, 8], 6)
    y = 10 * dose / (2 + dose) + np.random.default_rng(0).normal(size=30) / 5
    results = rm.RobustModel(rm.Nonlinear(lambda x, a, b: a * x / (b + x), dose, y, [5, 1])).fit()
    expected = results.get_prediction(np.unique(dose)).summary_frame()
    assert_allclose(results.means("x")[NUMBERS], expected.iloc[:, :2], rtol=1e-5)
    summed = rm.Nonlinear(lambda x, a, b: a + b * np.cumsum(x), dose, y, [1, 1])
    with pytest.raises(ValueError, match="more than that row"):
        rm.RobustModel(summed, 0).fit().effects()


@pytest.mark.parametrize(
    "term", ["z.rank()", "z.shift(1)", "I(z - z.groupby(firm).transform('mean'))"]
)
def test_a_term_that_looks_at_other_rows_is_refused_alone(term):
    results = fit(frame(), f"y ~ x + I(x**2) + {term}", 0)
    with pytest.raises(ValueError, match="'z' enters a term"):
        results.effects()
    assert np.isfinite(results.effects("x").std_error).all()
    assert_allclose(results.get_margeff().margeff, results.params[1:])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.effects("g[T.b]"), "no variable 'g.T.b.'; the variables are 'x', 'z', 'g'"),
        (lambda r: r.effects(by="firm"), "pass the column itself"),
        (lambda r: r.effects(by="x"), "'x' is continuous"),
        (lambda r: r.effects(by=np.ones(3)), "one value per row"),
        (lambda r: r.effects(alpha=95), "alpha must lie"),
        (lambda r: r.means("x"), "pass values="),
        (lambda r: r.means("x", values=[np.nan]), "finite numbers"),
        (lambda r: r.means("g", values=["e"]), "no level 'e'"),
        (lambda r: r.pairwise("g", values="a"), "no pair"),
        (lambda r: r.pairwise("g", adjust="sidak"), "adjust must be one of"),
        (lambda r: r.pairwise("g", adjust="tukey", alpha=2), "alpha must lie"),
    ],
)
def test_a_bad_request_names_its_cause(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(fit(frame(), eps=0))


def test_intervals_cover_with_errors_in_the_data():
    hits = []
    for seed in range(30):
        r = np.random.default_rng(seed)
        data = pd.DataFrame({"x": r.normal(size=150), "g": r.choice(list("ab"), 150)})
        b, bad = data.g == "b", np.arange(150) < 15
        data["y"] = data.x * (1 + b) + data.x**2 / 2 + r.normal(size=150)
        data.loc[bad, "x"] += 8
        truth = [np.mean((1 + b + data.x)[~bad]), data.x[~bad].mean()]
        table = fit(data, "y ~ x * g + I(x**2)").effects()
        hits.append((table.conf_low < truth) & (truth < table.conf_high))
    assert np.mean(hits) > 0.85
