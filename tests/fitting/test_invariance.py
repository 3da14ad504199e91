"""Laws that every fit obeys, on generated data."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import robustmodels as rm

F = sm.families
FAMILIES = {
    "gaussian": F.Gaussian(),
    "poisson": F.Poisson(),
    "gamma": F.Gamma(F.links.Log()),
    "labels": F.Binomial(),
}
OUR_WARNINGS = (rm.BudgetWarning, rm.EstimabilityWarning, rm.ConvergenceWarning)
seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=25, phases=[Phase.generate]
)


@st.composite
def frames(draw, sizes=(150, 600, 4000)):
    """A regression on two covariates and a factor, with one clear bulk."""
    name, n = draw(st.sampled_from(sorted(FAMILIES))), draw(st.sampled_from(sizes))
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    # Eighths are exact in float32, so that every container holds the same numbers.
    x, z = np.round(8 * rng.normal(size=(2, n))) / 8
    level, bad = rng.integers(0, 3, n), rng.random(n) < 0.08
    eta = 1 + x / 2 - z / 4 + level / 4
    y = {
        "gaussian": eta + rng.normal(size=n) + 15 * bad,
        "poisson": rng.poisson(np.exp(eta)) + 80 * bad,
        "gamma": rng.gamma(8, np.exp(eta) / 8) * np.where(bad, 50, 1),
        "labels": rng.random(n) < expit(2 * eta - 2.5),
    }[name]
    y = y.astype(np.float32).astype(float)
    return name, pd.DataFrame({"y": y, "x": x, "z": z, "g": np.array(list("abc"))[level]})


def fit(name, frame, formula="y ~ x + z + g"):
    return rm.RobustModel.from_formula(formula, frame, family=FAMILIES[name]).fit()


def assert_same_fit(one, other, units=(1, 1)):
    units = np.array(units)
    slopes = other.params[["x", "z"]] * units
    assert_allclose((one.params[["x", "z"]] - slopes) / one.bse[["x", "z"]], 0, atol=0.05)
    assert_allclose(other.bse[["x", "z"]] * units, one.bse[["x", "z"]], rtol=0.03)


@seeded
@given(frames(), st.sampled_from(["float32", "Float64", "double[pyarrow]", "object", "lists"]))
def test_containers_give_identical_output(case, container):
    name, frame = case
    if container == "lists":
        held = frame.to_dict("list")
    else:
        held = frame.astype(dict.fromkeys("yxz", container) | {"g": "category"})
    assert_array_equal(fit(name, held).params, fit(name, frame).params)


@seeded
@given(frames(), st.integers(0, 100))
def test_row_order(case, seed):
    name, frame = case
    assert_same_fit(fit(name, frame), fit(name, frame.sample(frac=1, random_state=seed)))


@seeded
@given(frames(), st.sampled_from(["C(g, Sum)", "C(g, Helmert)", "0 + g"]))
def test_contrasts(case, term):
    assert_same_fit(fit(*case), fit(*case, f"y ~ {term} + x + z"))


@seeded
@given(frames(), st.integers(-10, 10), st.sampled_from([0, 2000, 1e8]), st.integers(-10, 10))
def test_units_and_origins(case, x_power, z_origin, y_power):
    name, frame = case
    x_unit, y_unit = 10.0**x_power, 10.0**y_power if name in ("gaussian", "gamma") else 1
    moved = frame.assign(x=frame.x * x_unit, z=frame.z + z_origin, y=frame.y * y_unit)
    slope_unit = y_unit if name == "gaussian" else 1
    assert_same_fit(fit(name, frame), fit(name, moved), (x_unit / slope_unit, 1 / slope_unit))


@st.composite
def skewed(draw):
    """Skewed covariates, and an unevenly noisy response that a few gross errors may spoil."""
    name = draw(st.sampled_from(["gaussian", "poisson", "gamma", "tweedie"]))
    n, rng = (
        draw(st.sampled_from([200, 1500, 6000])),
        np.random.default_rng(draw(st.integers(0, 999))),
    )
    x, z, size = rng.lognormal(0, 0.5, n), rng.normal(size=n), rng.uniform(0.5, 2, n)
    y = np.exp(0.3 * x + 0.3 * z + rng.normal(size=n) * (0.5 + 0.2 * (z > 0)))
    y *= 1 if name == "gamma" else rng.random(n) > draw(st.sampled_from([0, 0.4]))
    y[: draw(st.sampled_from([0, n // 25]))] = 20 * y.max()
    family = FAMILIES.get(name, F.Tweedie(var_power=1.5))
    return family, pd.DataFrame({"y": y, "x": x, "z": z, "size": size})


def fit_skewed(family, frame, seed=0):
    model = rm.RobustModel.from_formula("y ~ x + z", frame, family=family, var_weights="size")
    return model.fit(seed=seed)


@settings(seeded, max_examples=40)
@given(skewed(), st.integers(-6, 6), st.integers(-4, 4))
def test_the_units_of_a_skewed_response_and_of_its_weights(case, y_power, size_power):
    family, frame = case
    moved = frame.assign(y=frame.y * 10.0**y_power, size=frame["size"] * 10.0**size_power)
    slope_unit = 10.0**y_power if isinstance(family, F.Gaussian) else 1
    assert_same_fit(fit_skewed(family, frame), fit_skewed(family, moved), (1 / slope_unit,) * 2)


@settings(seeded, max_examples=40)
@given(skewed(), st.integers(1, 100))
def test_the_order_and_the_seed_of_skewed_data(case, seed):
    family, frame = case
    one = fit_skewed(family, frame)
    other = fit_skewed(family, frame.sample(frac=1, random_state=seed), seed)
    assert_allclose((one.params - other.params) / one.bse, 0, atol=0.2)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_unit_of_the_weights_of_labels(unit, rng):
    x, size = rng.normal(size=1000), rng.uniform(0.5, 2, 1000)
    y = 1.0 * ((rng.logistic(size=1000) < 3 * x) ^ (rng.random(1000) < 0.05))
    one, other = (
        rm.RobustModel(sm.GLM(y, sm.add_constant(x), F.Binomial(), var_weights=k * size)).fit()
        for k in (1, unit)
    )
    assert_allclose(other.params, one.params, atol=0.01)


@seeded
@given(frames(sizes=[150]))
def test_nothing_of_the_users_changes(case):
    name, frame = case
    model = sm.GLM(frame.y, sm.add_constant(frame[["x", "z"]]), family=FAMILIES[name])

    def state():
        fields = {key: value for key, value in vars(model).items() if key != "data"}
        return pickle.dumps((frame.to_dict("list"), fields, np.random.get_state()))  # noqa: NPY002

    before = state()
    for backend in ("auto", "statsmodels"):
        results = rm.RobustModel(model, backend=backend).fit()
        assert str(results.summary())
        assert results.classical.converged
    assert state() == before


AWKWARD = st.sampled_from([0, 0, 0, 1, 1, 2, 3, 0.5, -1, 1e-9, 1e9, -999]) | st.floats(
    -9, 9, width=16
)


@settings(seeded, max_examples=250)
@given(
    arrays(float, st.tuples(st.integers(1, 30), st.integers(2, 4)), elements=AWKWARD),
    st.sampled_from([*FAMILIES.values(), F.Gamma(), F.Tweedie(var_power=1.5), F.InverseGaussian()]),
    st.sampled_from([0, 0.2, 0.5]),
    st.sampled_from(["entropy", "quadratic", "trimmed"]),
    st.booleans(),
)
def test_any_input_gives_a_result_or_a_named_complaint(table, family, eps, weighting, calibrate):
    frame = pd.DataFrame(table).add_prefix("x")
    if isinstance(family, F.Binomial):
        frame["x0"] = frame.x0.clip(0, 1)
    elif not isinstance(family, F.Gaussian):
        frame["x0"] = frame.x0.abs() + 0.5 * isinstance(family, F.Gamma | F.InverseGaussian)
    formula = "x0 ~ " + " + ".join(frame.columns[1:])
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        try:
            model = rm.RobustModel.from_formula(
                formula, frame, eps, weighting=weighting, family=family
            )
            results = model.fit(calibrate=calibrate, maxiter=60)
        except ValueError as error:
            assert "too few rows" in str(error)
            return
        assert str(results.summary())
    assert [w.message for w in raised if not issubclass(w.category, OUR_WARNINGS)] == []
    assert np.isfinite(results.params).all()
    assert results.weights.between(0, 1).all()
    if calibrate and not raised:
        assert np.isfinite(results.bse).all()


def curved_frame(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=100)
    return pd.DataFrame(
        {"x": x, "y": x + np.exp(x) + rng.normal(size=100) + 20 * (np.arange(100) < 5)}
    )


def curved_fit(seed=0):
    return rm.RobustModel.from_formula("y ~ center(x) + np.exp(x)", curved_frame(seed)).fit()


def test_results_load_in_a_new_process(tmp_path):
    results, new = curved_fit(), pd.DataFrame({"x": [-1.0, 2.0]})
    (tmp_path / "results").write_bytes(pickle.dumps((results, new)))
    script = "import pickle; r, new = pickle.load(open('results', 'rb')); print(*r.predict(new))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert_array_equal(np.array(output.split(), float), results.predict(new))


def test_fits_run_side_by_side():
    alone = [curved_fit(seed).params for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert_array_equal([results.params for results in pool.map(curved_fit, range(6))], alone)
    models = [
        rm.RobustModel.from_formula("y ~ center(x) + np.exp(x)", curved_frame(s)) for s in (0, 1)
    ]
    workers = joblib.Parallel(n_jobs=2)(joblib.delayed(model.fit)() for model in models)
    assert_allclose([results.params for results in workers], alone[:2], rtol=1e-9)


def test_an_interrupted_fit_changes_nothing():
    class Impatient(rm.Entropy):
        patience = iter(range(5))

        def reweight(self, *arguments):
            if next(self.patience, None) == 4:
                raise KeyboardInterrupt
            return super().reweight(*arguments)

    errors = np.geterr()
    model = rm.RobustModel.from_formula(
        "y ~ center(x) + np.exp(x)", curved_frame(), weighting=Impatient(0.2)
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit()
    assert np.geterr() == errors
    assert_array_equal(model.fit().params, curved_fit().params)


def test_import_is_light():
    script = "import sys, robustmodels; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cvxpy", "sklearn", "matplotlib.pyplot"} & set(loaded)
