import pickle

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm

import robustmodels as rm
from robustmodels.backends.conic import minimise

RNG = np.random.default_rng(0)
X = sm.add_constant(RNG.normal(size=100))
Y = X @ [1, 2] + 0.3 * RNG.normal(size=100)


def test_eps_zero_is_quantile_regression():
    b = cp.Variable(2)
    loss = cp.maximum(0.75 * (Y - X @ b), -0.25 * (Y - X @ b))
    params = rm.RobustModel(rm.Convex(loss, b), eps=0).fit().params
    np.testing.assert_allclose(params, sm.QuantReg(Y, X).fit(0.75).params, atol=1e-3)


def test_a_hinge_withstands_mislabelled_leverage_and_leaves_the_variable_alone():
    x, labels = X.copy(), np.sign(X[:, 1])
    x[:10, 1], labels[:10] = 20, -1
    b = cp.Variable(2, value=np.array([7.0, 7.0]))
    problem = rm.Convex(cp.pos(1 - cp.multiply(labels, x @ b)), b, penalty=0.01 * cp.square(b[1]))
    results = pickle.loads(pickle.dumps(rm.RobustModel(problem).fit()))
    assert np.mean(np.sign(x @ results.params)[10:] == labels[10:]) > 0.9
    assert results.classical.params[1] < 0
    assert b.value.tolist() == [7, 7]


@pytest.mark.parametrize("loss", [cp.abs, cp.square, lambda r: 2 * cp.huber(r) / 3 + cp.pos(r)])
def test_gross_outliers_do_not_defeat_the_solver(loss):
    b, y = cp.Variable(2), Y + 1e12 * (np.arange(100) < 10)
    params = rm.RobustModel(rm.Convex(loss(y - X @ b), b)).fit().params
    np.testing.assert_allclose(params, [1, 2], atol=0.35)


def test_constraints_and_the_variables_attributes_hold():
    b = cp.Variable(2, nonneg=True)
    problem = rm.Convex(cp.square(Y - 5 - X @ b), b, [b[1] <= 1])
    np.testing.assert_allclose(problem.solve(np.ones(100)), [0, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda b: (cp.sum_squares(Y - X @ b), b), "one value per row"),
        (lambda b: (-cp.abs(Y - X @ b), b), "not convex"),
        (lambda b: (cp.abs(Y - X @ b), cp.Variable(2)), "other variable"),
        (lambda b: (cp.abs(np.zeros(20_001) - b[0]), b), "at most 20,000"),
        (lambda _: (cp.abs(Y - (b := cp.Variable(integer=True))), b), "real and continuous"),
        (lambda _: (cp.abs(Y - (b := cp.Variable(complex=True))), b), "real and continuous"),
        (lambda b: (cp.abs(Y - X @ b), b, [b >= 1, b <= 0]), "infeasible"),
    ],
)
def test_bad_programs_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        rm.RobustModel(rm.Convex(*arguments(cp.Variable(2)))).fit()


@pytest.mark.parametrize("shift", [20, 1e3, 1e9])
@pytest.mark.parametrize("kind", ["nuclear norm", "PSD", "diag", "constraint"])
def test_matrix_problems_give_cvxpy_s_fit_to_the_clean_rows(kind, shift):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    y = x * [1, 2, 3] + 0.1 * rng.normal(size=(60, 3))
    y[:5] += shift
    b = cp.Variable((3, 3), **({kind: True} if kind in ("PSD", "diag") else {}))
    penalty = 0.01 * cp.normNuc(b) if kind == "nuclear norm" else 0
    constraints = [b >> 0] if kind == "constraint" else []
    problem = rm.Convex(cp.sum(cp.square(y - x @ b), axis=1), b, constraints, penalty)
    params = rm.RobustModel(problem).fit().params
    cost = cp.sum_squares(y[5:] - x[5:] @ b) / 55 + penalty
    cp.Problem(cp.Minimize(cost), constraints).solve("CLARABEL")
    np.testing.assert_allclose(params, b.value @ np.eye(3), atol=0.05)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.uint8])
def test_narrow_data_gives_the_fit_of_float64(dtype):
    def fit(x, y):
        b = cp.Variable()
        return rm.RobustModel(rm.Convex(cp.square(y - b * cp.square(x) / 100), b)).fit().params

    x = np.arange(20.0, 80)
    y = np.round(x**2 / 100 + 3 * np.sin(x))
    assert fit(x.astype(dtype), y.astype(dtype)) == pytest.approx(fit(x, y), rel=1e-9)


@pytest.mark.parametrize("loss", [cp.abs, cp.square, cp.huber])
def test_a_parameter_far_from_zero_is_fitted_as_one_near_it(loss):
    b, y = cp.Variable(2), Y + 20 * (np.arange(100) < 10)
    near, far = (rm.RobustModel(rm.Convex(loss(y + at - X @ b), b)).fit() for at in (0, 1.6e9))
    np.testing.assert_allclose(far.params - [1.6e9, 0], near.params, atol=0.01)


def test_a_large_answer_from_clarabel_is_corrected(monkeypatch):
    def by_clarabel(cost, constraints, solver, subject):
        minimise(cost, constraints, "CLARABEL", subject)

    monkeypatch.setattr("robustmodels.models.convex.minimise", by_clarabel)
    b, ones = cp.Variable(4), np.ones(80)
    for rng in map(np.random.default_rng, range(5)):
        x = np.c_[ones, rng.normal(size=(80, 3))]
        y = x @ [1, 2, 3, 4] + rng.normal(size=80)
        near, far = (rm.Convex(cp.huber(x @ b - (y + at)), b).solve(ones) for at in (0, 1e9))
        np.testing.assert_allclose(far - [1e9, 0, 0, 0], near, atol=0.01)
