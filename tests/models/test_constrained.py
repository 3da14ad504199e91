import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import robustmodels as rm

KINDS = {
    "signs": lambda b: [b[1:] >= 0],
    "simplex": lambda b: [b[1:] >= 0, cp.sum(b[1:]) == 1],
    "order": lambda b: [cp.diff(b[1:]) >= 0],
    "bounds": lambda b: [b >= -0.5, b <= 1.5],
    "l2": lambda b: [cp.norm(b[1:]) <= 1],
    "l1 and sign": lambda b: [cp.norm1(b[1:]) <= 2, b[2] >= -0.1],
}


def simulate(n=100, outliers=0, truth=(1, 2, -1, 0.5, 0), seed=0):
    rng = np.random.default_rng(seed)
    x = sm.add_constant(pd.DataFrame(rng.normal(size=(n, 4)), columns=list("pqrs")))
    return x, x @ truth + rng.normal(size=n) + 30 * (np.arange(n) < outliers)


def fit(model, constraints, eps=0.2):
    return rm.RobustModel(rm.Constrained(model, constraints), eps).fit()


def row_wise(loss, x, constraints):
    b = cp.Variable(x.shape[1])
    cp.Problem(cp.Minimize(cp.sum(loss(np.asarray(x) @ b))), constraints(b)).solve("CLARABEL")
    return b.value


@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_the_row_wise_program_on_the_clean_rows(kind):
    x, y = simulate(outliers=10)
    oracle = row_wise(lambda eta: cp.square(y.to_numpy()[10:] - eta), x[10:], KINDS[kind])
    np.testing.assert_allclose(
        fit(sm.OLS(y[10:], x[10:]), KINDS[kind], 0).params, oracle, atol=2e-4
    )
    results = fit(sm.OLS(y, x), KINDS[kind])
    np.testing.assert_allclose(results.params, oracle, atol=0.06)
    for constraint in KINDS[kind](cp.Constant(results.params.to_numpy())):
        assert np.max(constraint.violation()) < 1e-8


@pytest.mark.parametrize("kind", ["signs", "l2"])
def test_a_logistic_fit_obeys_them_too(kind):
    x, y = simulate(300)
    y = 1.0 * (y.to_numpy() + np.random.default_rng(1).logistic(size=300) > 1)
    oracle = row_wise(lambda eta: cp.logistic(eta) - cp.multiply(y, eta), x, KINDS[kind])
    np.testing.assert_allclose(fit(sm.Logit(y, x), KINDS[kind], 0).params, oracle, atol=5e-4)
    assert KINDS[kind](cp.Constant(fit(sm.Logit(y, x), KINDS[kind]).params.to_numpy()))[0].value()


@pytest.mark.parametrize("kind", KINDS)
def test_gross_outliers_leave_the_fit_alone(kind):
    x, y = simulate(outliers=10)
    gross = fit(sm.OLS(y + 1e12 * (np.arange(100) < 10), x), KINDS[kind])
    np.testing.assert_allclose(gross.params, fit(sm.OLS(y, x), KINDS[kind]).params, atol=0.06)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_signs_are_free_of_units(unit):
    (x, y), units = simulate(outliers=10), np.array([1, 1, unit, 1, 1])
    scaled = fit(sm.OLS(y, x * units), KINDS["signs"]).params * units
    np.testing.assert_allclose(scaled, fit(sm.OLS(y, x), KINDS["signs"]).params, atol=1e-6)


@pytest.mark.parametrize("origin", [1e4, 1.6e9])
@pytest.mark.parametrize(
    "constraints",
    [
        lambda b: b[0] >= -2,
        lambda b: b[0] >= 2,
        lambda b: cp.abs(b[0]) <= 4,
        lambda b: cp.norm(b[:2]) <= 1,
    ],
    ids=["loose", "tight", "loose curve", "tight curve"],
)
def test_a_coefficient_far_from_zero_is_constrained_as_one_near_it(constraints, origin):
    (x, y), shift = simulate(outliers=10), origin * np.eye(5)[0]
    near = fit(sm.OLS(y, x), constraints)
    far = fit(sm.OLS(y + origin, x), lambda b: constraints(b - shift))
    np.testing.assert_allclose(far.params - shift, near.params, atol=2e-3)
    np.testing.assert_allclose(far.bse, near.bse, rtol=0.01)


def test_a_cone_that_ecos_lacks_goes_to_clarabel():
    def nuclear(b):
        return [cp.normNuc(cp.reshape(b[1:], (2, 2), order="F")) <= 1]

    x, y = simulate()
    oracle = row_wise(lambda eta: cp.square(y.to_numpy() - eta), x, nuclear)
    np.testing.assert_allclose(fit(sm.OLS(y, x), nuclear, 0).params, oracle, atol=2e-4)


def test_the_summary_marks_what_has_no_standard_error():
    x, y = simulate()
    results = fit(sm.OLS(y, x), lambda b: [b[["p", "q"]] >= 0, b["s"] == 0.25])
    assert results.active_constraints == ["q >= 0"]
    assert results.params[["q", "s"]].tolist() == [0, 0.25]
    assert results.bse.isna().tolist() == [False, False, True, False, True]
    assert all(mark in str(results.summary()) for mark in ("q (active)", "s (fixed)"))


def test_an_equality_gives_the_errors_of_the_reduced_model():
    x, y = simulate()
    results = fit(sm.OLS(y, x), lambda b: b["r"] == b["s"], 0)
    reduced = sm.OLS(y, x.assign(r=x.r + x.s).drop(columns="s")).fit()
    np.testing.assert_allclose(results.params[:4], reduced.params)
    np.testing.assert_allclose(results.bse[:4], reduced.bse)


def test_a_constraint_can_identify_aliased_columns():
    level = np.arange(60) % 3
    x, y = np.c_[np.ones(60), np.eye(3)[level]], level + np.sin(np.arange(60))
    means = np.bincount(level, y) / 20
    results = fit(sm.OLS(y, x), lambda b: cp.sum(b[1:]) == 0, 0)
    np.testing.assert_allclose(results.params, [means.mean(), *(means - means.mean())])
    with pytest.warns(rm.EstimabilityWarning, match="x1"):
        fit(sm.OLS(y, x), lambda b: b[0] <= 100, 0)


def test_intervals_cover_with_the_truth_on_a_boundary():
    truth, hits = np.array([1, 2, 0, 0.5, 0]), []
    for seed in range(40):
        x, y = simulate(100, 10, truth, seed)
        low, high = fit(sm.OLS(y, x), KINDS["signs"]).conf_int().to_numpy().T
        hits += list(((low <= truth) & (truth <= high))[~np.isnan(low)])
    assert np.mean(hits) > 0.9


def test_threads_and_pickles_give_the_same_fit():
    x, y = simulate(outliers=10)
    model = rm.RobustModel(rm.Constrained(sm.OLS(y, x), KINDS["l2"]))
    results = model.fit()
    with ThreadPoolExecutor(3) as pool:
        for params in pool.map(lambda _: model.fit().params, range(3)):
            np.testing.assert_allclose(params, results.params)
    loaded = pickle.loads(pickle.dumps(results))
    np.testing.assert_allclose(loaded.classical.params, results.classical.params)


@pytest.mark.parametrize(
    ("constraints", "error", "message"),
    [
        (lambda b: [b[1] >= 1, b[1] <= 0], ValueError, "infeasible"),
        (lambda b: [b[1] >= 2, cp.norm(b) <= 1], ValueError, "infeasible"),
        (lambda b: [cp.norm(b) >= 1], ValueError, "not convex"),
        (lambda b: [b["age"] >= 0], ValueError, "named 'age'"),
        (lambda b: [b[9] >= 0], ValueError, "5 columns"),
        (lambda b: [b[1] >= cp.Variable()], ValueError, "no other variable"),
        (lambda b: [b[1]], TypeError, "cvxpy constraints"),
        ([], TypeError, "function"),
    ],
)
def test_bad_constraints_are_named(constraints, error, message):
    x, y = simulate()
    with pytest.raises(error, match=message):
        rm.Constrained(sm.OLS(y, x), constraints)


@pytest.mark.parametrize("unit", [1e5, 1e7])
def test_a_ball_far_inside_the_free_fit_is_met_at_the_optimum(unit):
    x = sm.add_constant(np.random.default_rng(0).normal(size=(80, 3)))
    y = unit * x @ [1, 2, 3, 4]
    problem = rm.Constrained(sm.OLS(y, x), lambda b: [cp.sum_squares(b[1:]) <= 1])
    # So far out the loss is all but linear, and is least in the direction of steepest descent.
    pull = (y - y.mean()) @ x[:, 1:]
    slopes = rm.RobustModel(problem, eps=0).fit().params[1:]
    np.testing.assert_allclose(slopes, pull / np.linalg.norm(pull), atol=1e-3)


def test_a_projection_from_very_far_away_still_obeys_the_constraints():
    x = sm.add_constant(np.random.default_rng(0).normal(size=(80, 3)))
    model = sm.OLS(x @ [1, 2, 3, 4] + 1e12 * (np.arange(80) < 8), x)
    problem = rm.Constrained(model, lambda b: [b[1:] >= 0, cp.sum(b[1:]) == 1])
    slopes = rm.RobustModel(problem, eps=0).fit().params[1:]
    assert slopes.min() >= 0
    assert slopes.sum() == pytest.approx(1)
