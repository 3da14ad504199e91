"""Compare the test error of `RobustRegressor` with that of scikit-learn's robust regressors.

Run `python benchmarks/regressors.py [repeats]`. The excess error is the mean squared distance
from the true regression function on clean test rows, shown as a multiple of that of the same model
fitted to the clean rows alone. The second table wraps gradient boosting, on curved data.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import (
    HuberRegressor,
    LinearRegression,
    RANSACRegressor,
    TheilSenRegressor,
)

from robustmodels import BudgetWarning
from robustmodels.sklearn import RobustRegressor

NOBS, NCOLS, NTEST = 500, 5, 2000
SHARES = (0.1, 0.2)
LINEAR = {
    "least squares": LinearRegression(),
    "Huber": HuberRegressor(max_iter=1000),
    "RANSAC": RANSACRegressor(max_trials=1000, random_state=0),
    "Theil-Sen": TheilSenRegressor(random_state=0),
    "ours": RobustRegressor(),
}
BOOSTING = HistGradientBoostingRegressor(max_depth=3, max_iter=200, random_state=0)
FLEXIBLE = {
    "boosting": BOOSTING,
    "absolute error": clone(BOOSTING).set_params(loss="absolute_error"),
    "ours": RobustRegressor(BOOSTING),
}
# Each takes the rows to spoil, and returns their new covariates and responses. The noise has sd 1.
BAD_RESPONSES = {
    "shifted by 8": lambda X, y, rng: (X, y + 8),
    "wide noise": lambda X, y, rng: (X, y + rng.normal(0, 15, len(y))),
    "wrong units": lambda X, y, rng: (X, 100 * y),
    "coded as -99": lambda X, y, rng: (X, np.full(len(y), -99)),
}
KINDS = BAD_RESPONSES | {
    "responses shuffled": lambda X, y, rng: (X, rng.permutation(y)),
    "a second line": lambda X, y, rng: (X, y + 6 * X[:, 0] + 4),
    "covariate times 10": lambda X, y, rng: (X * np.r_[10, np.ones(NCOLS - 1)], y),
    "remote cluster": lambda X, y, rng: (4 + 0.3 * X, rng.normal(-10, 1, len(y))),
}


def linear(rng, nobs):
    X = rng.normal(size=(nobs, NCOLS))
    return X, 1 + X @ np.linspace(3, -1, NCOLS)


def curved(rng, nobs):
    X = rng.uniform(-2, 2, size=(nobs, NCOLS))
    return X, 3 * np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] * X[:, 3]


def excess_errors(models, truth, spoil, share, seed):
    rng = np.random.default_rng(seed)
    (X, y), (X_test, mean) = truth(rng, NOBS), truth(rng, NTEST)
    y, bad = y + rng.normal(size=NOBS), round(share * NOBS)
    if bad:
        X[:bad], y[:bad] = spoil(X[:bad], y[:bad], rng)
    fits = {name: clone(model).fit(X, y) for name, model in models.items()}
    fits["oracle"] = clone(next(iter(models.values()))).fit(X[bad:], y[bad:])
    return {name: np.mean((fit.predict(X_test) - mean) ** 2) for name, fit in fits.items()}


def table(models, truth, kinds, repeats):
    def row(spoil, share, repeats):
        trials = [excess_errors(models, truth, spoil, share, seed) for seed in range(repeats)]
        errors = pd.DataFrame(trials).mean()
        return errors.drop("oracle") / errors["oracle"]

    rows = {
        f"{kind}, {share:.0%}": row(spoil, share, repeats)
        for kind, spoil in kinds.items()
        for share in SHARES
    }
    result = pd.DataFrame(rows).T
    result.loc["geometric mean"] = np.exp(np.log(result).mean())
    result.loc["clean"] = row(None, 0, 3 * repeats)
    return result


def main(repeats=10):
    # Spoiling exactly eps of the rows passes the budget about half the time.
    warnings.simplefilter("ignore", BudgetWarning)
    result = table(LINEAR, linear, KINDS, repeats)
    print(result.to_string(float_format="{:.2f}".format))
    cases = result.iloc[:-2]
    ratios = cases["ours"] / cases[["Huber", "RANSAC", "Theil-Sen"]].min(axis=1)
    print(f"Ours over the best peer of each case: {np.exp(np.log(ratios).mean()):.2f}\n")
    result = table(FLEXIBLE, curved, BAD_RESPONSES, max(repeats // 5, 1))
    print(result.to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
