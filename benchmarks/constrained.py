"""Simulate the coverage of a constrained fit's intervals.

Run: python benchmarks/constrained.py
"""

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


def simulate(n, truth, correlation):
    noise = RNG.normal(size=(n, len(truth)))
    x = np.sqrt(1 - correlation) * noise + np.sqrt(correlation) * noise[:, :1]
    x[:, 0] = 1
    y = x @ truth + RNG.normal(size=n) + 30 * (np.arange(n) < n // 10)
    return sm.OLS(y, x)


def main():
    for name, (constraints, truth) in COVERAGE.items():
        models = (rm.Constrained(simulate(100, truth, 0.5), constraints) for _ in range(REPS))
        fits = [rm.RobustModel(model).fit() for model in models]
        low, high = np.array([results.conf_int() for results in fits]).transpose(2, 0, 1)
        covered = np.sum((low <= truth) & (truth <= high), axis=0) / np.isfinite(low).sum(axis=0)
        print(f"{name}: the printed 95% intervals cover {covered.round(2)}")


if __name__ == "__main__":
    main()
