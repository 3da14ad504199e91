"""What a weight means, for every problem. Each entry builds its problem on the rows given."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm

import robustmodels as rm
from robustmodels.models.declare import problem_for

N = 60
ALL = np.arange(N)
RNG = np.random.default_rng(0)
X = sm.add_constant(RNG.normal(size=(N, 2)))
WIDE = np.c_[X, RNG.normal(size=(N, 80))]
MEAN = np.exp(X @ [1, 0.4, -0.3])
REAL, POSITIVE = MEAN + RNG.normal(size=N), RNG.gamma(5, MEAN / 5)
COUNTS, BINARY = RNG.poisson(RNG.gamma(2, MEAN)), RNG.binomial(1, MEAN / (3 + MEAN))
SUCCESSES, CLASSES = RNG.binomial(8, MEAN / (3 + MEAN)), RNG.integers(0, 3, N)
POINTS = RNG.normal(size=(N, 4)) * [4, 2, 1, 0.5]
LOG = sm.families.links.Log()

GLMS = {
    "gaussian": (REAL, sm.families.Gaussian),
    "poisson": (COUNTS, sm.families.Poisson),
    "binary": (BINARY, sm.families.Binomial),
    "trials": (np.c_[SUCCESSES, 8 - SUCCESSES], sm.families.Binomial),
    "gamma": (POSITIVE, partial(sm.families.Gamma, LOG)),
    "inverse gaussian": (POSITIVE, partial(sm.families.InverseGaussian, LOG)),
    "negative binomial": (COUNTS, partial(sm.families.NegativeBinomial, alpha=0.5)),
    "tweedie": (POSITIVE * BINARY, partial(sm.families.Tweedie, var_power=1.5)),
}


def glm(name, rows, x=X):
    response, family = GLMS[name]
    return sm.GLM(response[rows], x[rows], family=family())


def regression(name, backend, rows):
    return problem_for(glm(name, rows), backend)


def convex(rows):
    b = cp.Variable(3)
    return rm.Convex(cp.huber(REAL[rows] - X[rows] @ b), b, [b[1] <= 1], 0.1 * cp.sum_squares(b))


PROBLEMS = {
    f"{name}, {backend}": partial(regression, name, backend)
    for name in GLMS
    for backend in ("auto", "statsmodels")
} | {
    "NegativeBinomial": lambda rows: sm.NegativeBinomial(COUNTS[rows], X[rows]),
    "MNLogit": lambda rows: sm.MNLogit(CLASSES[rows], X[rows]),
    "Location": lambda rows: rm.Location(POINTS[rows]),
    "Covariance": lambda rows: rm.Covariance(POINTS[rows]),
    "PCA": lambda rows: rm.PCA(POINTS[rows], 2),
    "ridge": lambda rows: rm.Penalized(glm("binary", rows), 0.1),
    "wide ridge": lambda rows: rm.Penalized(glm("gaussian", rows, WIDE), 0.1),
    "wide lasso": lambda rows: rm.Penalized(glm("poisson", rows, WIDE), 0.3, 1),
    "signs": lambda rows: rm.Constrained(glm("poisson", rows), lambda b: b >= 0),
    "norm": lambda rows: rm.Constrained(glm("gaussian", rows), lambda b: cp.norm(b) <= 2),
    "Convex": convex,
    "Nonlinear": lambda rows: rm.Nonlinear(
        lambda x, a, k: a * np.exp(k * x), X[rows, 1], REAL[rows], [1, 0]
    ),
}

pytestmark = pytest.mark.parametrize("name", PROBLEMS)


def build(name, rows=ALL):
    return problem_for(PROBLEMS[name](rows))


def assert_weights_mean_copies(name, copies):
    """Compare losses, since parameters such as principal axes are not unique."""
    rows = np.repeat(ALL, copies)
    weighted, repeated = build(name), build(name, rows)
    ours = weighted.loss(weighted.solve(copies / copies.mean(), None))[rows]
    theirs = repeated.loss(repeated.solve(np.ones(len(rows)), None))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_weight_one_is_no_weighting(name):
    problem = build(name)
    weighted = problem.loss(problem.solve(np.ones(N), None))
    if name == "Covariance":  # Its classical fit divides by n - 1, and so is no minimiser.
        spread, centred = np.cov(POINTS.T, ddof=0), POINTS - POINTS.mean(axis=0)
        plain = np.vecdot(centred @ np.linalg.inv(spread), centred) + np.linalg.slogdet(spread)[1]
    else:
        plain = problem.loss(rm.RobustModel(problem, eps=0).fit().fit_.params)
    np.testing.assert_allclose(weighted, plain, rtol=1e-6, atol=1e-5)  # A conic solver's accuracy.


def test_weight_zero_is_deletion(name):
    assert_weights_mean_copies(name, 1 * (ALL % 5 > 0))


def test_weight_two_is_duplication(name):
    assert_weights_mean_copies(name, 1 + (ALL % 3 == 0))


@pytest.mark.parametrize("rough", [False, True])
def test_a_solve_never_raises_the_weighted_loss(name, rough):
    problem, rng = build(name), np.random.default_rng(1)
    params = problem.solve(np.ones(N), None)
    problem = problem.rough() if rough else problem
    for weights in rng.dirichlet(np.ones(N), 3) * N:
        before = weights @ problem.loss(params)
        params = problem.solve(weights, params)
        assert weights @ problem.loss(params) < before
