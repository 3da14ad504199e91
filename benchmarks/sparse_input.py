"""Fit one-hot encoded data without making it dense.

    python benchmarks/sparse_input.py memory [MODEL ...]
    python benchmarks/sparse_input.py speed [MODEL ...]

`memory` fits 1,000,000 rows and 2,000 columns, each model in a process of its own, and reports
that process's peak resident size: Python, the table, its encoding and the fit. `speed` times
100,000 rows and 200 columns, beside their dense form and scikit-learn's ordinary fit.

Five columns are numeric, and the rest encode five factors with many rare levels. One response in
twenty is wrong, and one row in a hundred has -999 in a numeric column.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

from robustmodels import EstimabilityWarning
from robustmodels.sklearn import RobustClassifier, RobustRegressor

MODELS = {
    "linear": (RobustRegressor(), LinearRegression()),
    "ridge": (RobustRegressor(alpha=1e-5), Ridge()),
    "lasso": (RobustRegressor(alpha=1e-3, l1_ratio=1), Lasso(1e-3)),
    "logistic": (RobustClassifier(), LogisticRegression(max_iter=1000)),
    "multiclass": (RobustClassifier(), LogisticRegression(max_iter=1000)),
}
SLOPES = np.array([2, -2, 1, -1, 0.5])


def sample(nrows, ncols, name):
    """Return the encoded columns, the response, and which rows are spoilt."""
    rng = np.random.default_rng(0)
    numbers, factors = rng.normal(size=(nrows, 5)), []
    mean = numbers @ SLOPES
    for levels in (ncols * 3 // 4 - 17, ncols // 5, ncols // 20, 10, 2):
        shares = 1 / np.arange(1, levels + 1)
        factors.append(rng.choice(levels, nrows, p=shares / shares.sum()))
        mean += rng.normal(0, 0.5, levels)[factors[-1]]
    wrong, coded = rng.random(nrows) < 0.05, rng.random(nrows) < 0.01
    numbers[coded, 0] = -999
    if name == "logistic":
        y = (mean + rng.logistic(size=nrows) > 0) ^ wrong
    elif name == "multiclass":
        y = (np.outer(mean, [1, 0, -1]) + rng.gumbel(size=(nrows, 3))).argmax(axis=1)
        y = (y + wrong * rng.integers(1, 3, nrows)) % 3
    else:
        y = mean + rng.normal(size=nrows) + 15 * wrong
    encoder = make_column_transformer(
        ("passthrough", slice(5)), (OneHotEncoder(), slice(5, None)), sparse_threshold=1
    )
    return encoder.fit_transform(np.column_stack([numbers, *factors])), y, wrong | coded


def seconds(model, X, y):
    start = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", EstimabilityWarning)  # Each factor's last level is aliased.
        model.fit(X, y)
    return time.process_time() - start


def measure(name):
    model = MODELS[name][0]
    X, y, spoilt = sample(1_000_000, 2000, name)
    spent = seconds(model, X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    rejected, error = ~model.inlier_mask_, np.abs(model.coef_.ravel()[:5] - SLOPES).max()
    return (
        f"{name:10} {X.shape}  peak {peak / 1e9:.2f} GB  {spent:.0f} CPU-seconds  "
        f"rejects {rejected[spoilt].mean():.2%} of spoilt rows and {rejected[~spoilt].mean():.2%} "
        f"of clean ones  largest error of a slope {error:.3f}"
    )


def memory(name):
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(measure, name).result()


def speed(name):
    ours, theirs = MODELS[name]
    X, y, _ = sample(100_000, 200, name)
    sparse, dense, plain = seconds(ours, X, y), seconds(ours, X.toarray(), y), seconds(theirs, X, y)
    return f"{name:10} sparse {sparse:.2f} s  dense {dense:.2f} s  scikit-learn {plain:.2f} s"


if __name__ == "__main__":
    part, *names = sys.argv[1:] or ["memory"]
    for name in names or MODELS:
        print({"memory": memory, "speed": speed}[part](name), flush=True)
