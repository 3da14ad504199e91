import math
import pickle
from dataclasses import make_dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import robustmodels as rm

T = np.linspace(0.2, 6, 36)


def decay(t, top, rate):
    return top * np.exp(-rate * t)


def hill(dose, top, ec50, slope):
    return top / (1 + (ec50 / dose) ** slope)


# The curve, x, the truth, the start and the noise.
CASES = {
    "decay": (decay, T, [10, 0.7], [1, 3], 0.1),
    "unlike units": (decay, T * 1e9, [1e12, 7e-10], [1e11, 2e-9], 1e10),
    "NaN nearby": (hill, np.geomspace(1e-9, 1e-4, 36), [100, 3e-7, 1], [50, 1e-5, 1], 2),
    "overflow": (lambda t, a, k: [a * math.exp(k * s) for s in t], T, [2, 0.5], [1, 0.1], 0.3),
    "two inputs": (lambda x, a, k: decay(x[0], a, k) * x[1], (T, np.cos(T)), [9, 0.2], [1, 1], 0.1),
    "zero start": (lambda t, *c: c[0] + c[1] * np.sin(t), T, [0, 3], [0, 0], 0.1),
}


def simulate(case, seed=0):
    f, x, truth, start, noise = CASES[case]
    return f, x, f(x, *truth) + noise * np.random.default_rng(seed).normal(size=36), start


@pytest.mark.parametrize("sigma", [None, 1 + T])
@pytest.mark.parametrize("case", CASES)
def test_eps_zero_is_curve_fit(case, sigma):
    f, x, y, start = simulate(case)
    with np.errstate(all="ignore"):
        params, covariance = curve_fit(f, x, y, start, sigma)
    results = rm.RobustModel(rm.Nonlinear(f, x, y, start, sigma), eps=0).fit()
    assert np.all(np.abs(results.params - params) < 1e-2 * results.bse)
    np.testing.assert_allclose(results.bse, np.sqrt(covariance.diagonal()), rtol=2e-3)


@pytest.mark.parametrize("case", CASES)
def test_outliers_are_rejected(case):
    (f, x, y, start), bad = simulate(case), np.arange(36) % 9 == 3
    y[bad] += 25 * CASES[case][-1]
    results = rm.RobustModel(rm.Nonlinear(f, x, y, start)).fit()
    oracle = curve_fit(f, x, y, CASES[case][2], np.where(bad, 1e9, 1))[0]
    assert sorted(results.outliers.index) == [3, 12, 21, 30]
    assert np.all(np.abs(results.params - oracle) < 0.5 * results.bse)


def test_intervals_cover():
    hits = []
    for seed in range(40):
        f, x, y, start = simulate("decay", seed)
        y[3::9] += 2
        low, high = rm.RobustModel(rm.Nonlinear(f, x, y, start)).fit().conf_int().T
        hits.append((low < [10, 0.7]) & (high > [10, 0.7]))
    assert np.mean(hits) > 0.88


def test_labels_bands_and_pickles():
    y = pd.Series(simulate("decay")[2], [f"well {i}" for i in range(36)], name="signal")
    y["well 5"] += 5
    curve = rm.Nonlinear(lambda t, top, rate: decay(t, top, rate), T, y, [1, 1])
    results = pickle.loads(pickle.dumps(rm.RobustModel(curve).fit()))
    assert results.params.index.tolist() == ["top", "rate"]
    assert results.outliers.index.tolist() == ["well 5"]
    assert "signal" in str(results.summary())
    # At t = 0 the curve is its first parameter.
    band = results.get_prediction([0.0]).summary_frame().iloc[0]
    np.testing.assert_allclose(band[["mean", "mean_se"]], [results.params.top, results.bse.top])
    assert np.isnan(results.predict([np.nan, 1.0])).tolist() == [True, False]


def test_many_rows_are_searched_on_a_sample():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 5, 5000)
    y = decay(t, 10, 0.7) + 0.1 * rng.normal(size=5000) + 3 * (np.arange(5000) < 500)
    results = rm.RobustModel(rm.Nonlinear(decay, t, y, [1, 1])).fit()
    assert np.all(np.abs(results.params - [10, 0.7]) < 3 * results.bse)


def test_redundant_parameters_are_named():
    y = simulate("decay")[2]
    curve = rm.Nonlinear(lambda t, a, b, rate: decay(t, a * b, rate), T, y, [2, 3, 1])
    with pytest.warns(rm.EstimabilityWarning, match=r"Not estimable: a, b\."):
        results = rm.RobustModel(curve).fit()
    assert np.isnan(results.bse).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [1, 1, 1]}, "3 values"),
        ({"start": [1, -1e4]}, "not finite at row 0"),
        ({"y": T[1:]}, "y has 35"),
        ({"y": np.where(T > 5.9, np.inf, T)}, "infinite at row 35"),
        ({"sigma": 0 * T}, "sigma"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        rm.Nonlinear(**{"f": decay, "x": T, "y": T, "start": [1, 1]} | change)


def test_x_and_y_in_different_orders_are_refused():
    x = pd.Series(np.linspace(1, 2, 20))
    with pytest.raises(ValueError, match="different orders"):
        rm.Nonlinear(lambda x, slope: slope * x, x[::-1], 2 * x, start=[1])


def bell(x, height, centre, width, base):
    return base + height * np.exp(-(((x - centre) / width) ** 2) / 2)


@pytest.mark.parametrize(
    ("centre", "width", "base"),
    [(1.6e9, 500, 0), (1.6e9, 5, 0), (-1.6e12, 500, 0), (0, 1, 1e7), (1.6e9, 500, 1e7)],
)
def test_a_parameter_far_from_zero_is_fitted_as_one_near_it(centre, width, base):
    x, origin = np.linspace(-4, 4, 81) * width, np.array([0, centre, 0, base])
    y = bell(x, 10, 0, width, 1) + 0.3 * np.random.default_rng(0).normal(size=81)
    start = [8, 0.2 * width, 1.3 * width, 0.5]

    def fit(y, eps):
        return rm.RobustModel(rm.Nonlinear(bell, x + centre, y + base, start + origin), eps).fit()

    (params, covariance), results = curve_fit(bell, x, y, start), fit(y, 0)
    assert np.all(np.abs(results.params - origin - params) < 1e-2 * results.bse)
    np.testing.assert_allclose(results.bse, np.sqrt(covariance.diagonal()), rtol=2e-3)
    y[[10, 38, 60]] += 8
    results, near = fit(y, 0.2), rm.RobustModel(rm.Nonlinear(bell, x, y, start)).fit()
    assert sorted(results.outliers.index) == [10, 38, 60]
    assert np.all(np.abs(results.params - origin - near.params) < 0.1 * near.bse)
    np.testing.assert_allclose(results.bse, near.bse, rtol=0.05)


CONTAINERS = {
    "frame": pd.DataFrame,
    "nullable frame": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "dict": dict,
    "dict of series": lambda columns: dict(pd.DataFrame(columns)),
    "polars": lambda columns: pytest.importorskip("polars").DataFrame(columns),
    "namespace": lambda columns: SimpleNamespace(**columns),
    "dataclass": lambda columns: make_dataclass("Data", columns, frozen=True)(**columns),
}


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize("container", CONTAINERS)
def test_narrow_columns_give_the_fit_of_float64(container, dtype):
    def curve(x, top, rate):
        age = x.age if hasattr(x, "age") else x["age"]
        return top * np.exp(-rate * age**2)

    age = np.arange(20, 80)
    y = decay(age**2, 10, 5e-4) + 0.1 * np.random.default_rng(0).normal(size=60)
    x = CONTAINERS[container]({"age": age.astype(dtype)})
    results = rm.RobustModel(rm.Nonlinear(curve, x, y, [5, 1e-3]), eps=0).fit()
    params = curve_fit(decay, age**2, y, [5, 1e-3])[0]
    np.testing.assert_allclose(results.params, params, rtol=1e-6)
    np.testing.assert_allclose(results.predict(x), decay(age**2, *params), rtol=1e-5)


def test_whole_numbers_can_still_index():
    x = pd.DataFrame({"t": T.astype(np.float32), "group": np.arange(36, dtype=np.int8) % 2})
    y = decay(T, np.array([5, 9])[x.group], 0.7) + 0.01 * np.sin(50 * T)
    curve = rm.Nonlinear(lambda x, a, b, k: decay(x.t, np.array([a, b])[x.group], k), x, y, [1] * 3)
    np.testing.assert_allclose(rm.RobustModel(curve).fit().params, [5, 9, 0.7], rtol=0.01)


def test_a_nullable_column_s_gaps_are_dropped():
    x, y = pd.DataFrame({"t": pd.array([None, *range(1, 36)], "Int8")}), 2 * np.arange(36.0) ** 2
    curve = rm.Nonlinear(lambda x, a: a * x.t**2, x, y + np.sin(y), [1])
    results = rm.RobustModel(curve, eps=0).fit()
    assert (results.nobs, results.params["a"]) == (35, pytest.approx(2, rel=1e-3))


def test_a_curve_in_single_precision_is_refused():
    with pytest.raises(ValueError, match="returns float32"):
        rm.Nonlinear(lambda t, *params: decay(t, *params).astype(np.float32), T, T, [1, 1])


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_a_curve_may_integrate_a_differential_equation(method):
    def solved(t, top, rate):
        return solve_ivp(lambda _, u: -rate * u, (0, 6), [top], method, t, rtol=1e-6).y[0]

    y = simulate("decay")[2]
    ours, exact = (rm.RobustModel(rm.Nonlinear(f, T, y, [5, 1]), 0).fit() for f in (solved, decay))
    assert np.all(np.abs(ours.params - exact.params) < 0.05 * exact.bse)
    np.testing.assert_allclose(ours.bse, exact.bse, rtol=0.01)


def test_a_large_fit_gives_the_curve_the_whole_of_x_and_asks_little_of_it():
    lengths, rng = [], np.random.default_rng(0)

    def accumulated(dose, top, rate):
        lengths.append(len(dose))
        return decay(np.cumsum(dose), top, rate)

    dose = rng.uniform(0, 2e-3, 5000)
    y = decay(np.cumsum(dose), 10, 0.7) + rng.normal(0, 0.3, 5000) + 5 * (np.arange(5000) % 10 == 0)
    results = rm.RobustModel(rm.Nonlinear(accumulated, dose, y, [5, 1])).fit()
    assert np.all(np.abs(results.params - [10, 0.7]) < 3 * results.bse)
    assert set(lengths) == {5000}
    assert len(lengths) < 800  # Solving each step of the search in full takes over 2,000.


def test_the_search_follows_a_narrow_valley():
    def meyer(x, size, rise, shift):
        return size * np.exp(rise / (x + shift))

    x, bad = np.linspace(50, 125, 40), np.arange(40) % 10 < 3
    for seed in range(6):
        rng = np.random.default_rng(seed)
        errors = bad * rng.uniform(300, 1200, 40) * rng.choice([-1, 1], 40)
        y = meyer(x, 0.0056, 6181, 345) + rng.normal(0, 30, 40) + errors
        results = rm.RobustModel(rm.Nonlinear(meyer, x, y, [0.02, 4000, 250]), 0.4).fit()
        assert results.weights[bad].max() < 0.5
