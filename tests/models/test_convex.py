import pickle

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm

import robustmodels as rm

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
        (lambda b: (cp.abs(Y - X @ b), b, [b >= 1, b <= 0]), "infeasible"),
    ],
)
def test_bad_programs_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        rm.RobustModel(rm.Convex(*arguments(cp.Variable(2)))).fit()
