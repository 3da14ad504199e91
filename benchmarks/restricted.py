"""Time penalised and constrained fits, and simulate the coverage of the latter's intervals.

Run: python benchmarks/restricted.py
"""

import time

import cvxpy as cp
import numpy as np
import statsmodels.api as sm

import robustmodels as rm

REPS = 300
RNG = np.random.default_rng(0)
# The constraints and the true coefficients. A standard error is about 0.13.
COVERAGE = {
    "signs, truth inside": (lambda b: b[1:] >= 0, [1, 1, 1, 1, 1]),
    "signs, truth near the bounds": (lambda b: b[1:] >= 0, [1, 1, 0.1, 0.1, 1]),
    "signs, truth on the bounds": (lambda b: b[1:] >= 0, [1, 1, 0, 0, 1]),
    "order, with a tie": (lambda b: cp.diff(b[1:]) >= 0, [1, 0, 1, 1, 2]),
    "sum to one": (lambda b: cp.sum(b[1:]) == 1, [1, 0.1, 0.2, 0.3, 0.4]),
}


def simulate(n, truth, correlation=0.0):
    noise = RNG.normal(size=(n, len(truth)))
    x = np.sqrt(1 - correlation) * noise + np.sqrt(correlation) * noise[:, :1]
    x[:, 0] = 1
    y = x @ truth + RNG.normal(size=n) + 30 * (np.arange(n) < n // 10)
    return sm.OLS(y, x)


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def fit(problem, *arguments):
    return rm.RobustModel(problem(*arguments)).fit()


def row_wise(model, constraints):
    b = cp.Variable(model.exog.shape[1])
    cost = cp.sum_squares(model.endog - model.exog @ b)
    cp.Problem(cp.Minimize(cost), [constraints(b)]).solve()


def main():
    for n, p in [(100, 2000), (100_000, 50)]:
        model = simulate(n, np.r_[1, 2, -2, 1.5, np.zeros(p - 4)])
        for name, l1_ratio in [("ridge", 0), ("lasso", 1)]:
            print(f"{name}, {n} x {p}: {seconds(fit, rm.Penalized, model, 0.2, l1_ratio):.2f} s")

    model = simulate(100_000, np.linspace(-1, 1, 20))
    for name, constraints in [("signs", lambda b: b >= 0), ("norm", lambda b: cp.norm(b) <= 2)]:
        ours, once = (
            seconds(fit, rm.Constrained, model, constraints),
            seconds(row_wise, model, constraints),
        )
        print(
            f"{name}, 100000 x 20: {ours:.2f} s; one row-wise cvxpy solve {once:.1f} s", flush=True
        )

    for name, (constraints, truth) in COVERAGE.items():
        fits = [fit(rm.Constrained, simulate(100, truth, 0.5), constraints) for _ in range(REPS)]
        low, high = np.array([results.conf_int() for results in fits]).transpose(2, 0, 1)
        covered = np.sum((low <= truth) & (truth <= high), axis=0) / np.isfinite(low).sum(axis=0)
        print(f"{name}: the printed 95% intervals cover {covered.round(2)}")


if __name__ == "__main__":
    main()
