"""Measure the default fits of Location, Covariance and PCA: python multivariate.py [errors|speed].

Set OMP_NUM_THREADS=1, since times are processor times.
"""

import sys
import time
import warnings
from collections.abc import Callable
from itertools import product

import numpy as np

import robustmodels as rm
from robustmodels.arrays import Array

RUNS = 100
SHARES = (0.05, 0.1, 0.2, 0.3)
SIZES = (1, 3, 10, 30, 100)
GRID_RUNS = 10


def student(rng: np.random.Generator, nobs: int, root: Array) -> Array:
    """Draw rows from a multivariate t with 1.5 degrees of freedom."""
    normal = rng.normal(size=(nobs, len(root))) @ root.T
    return normal / np.sqrt(rng.chisquare(1.5, (nobs, 1)) / 1.5)


def osama_pca(rng: np.random.Generator) -> list[float]:
    """Return 1 - |cos| for the default, classical and clean-rows fits."""
    data = rng.normal(size=(40, 1)) * [1, 2] + rng.normal(size=(40, 1)) * [0, 0.25]
    data[:8] = student(rng, 8, np.eye(2))
    fits = three_fits(lambda rows: rm.PCA(rows, 1, center=False), data, 8, 0.4)
    return [1 - abs(fit.components[0] @ [1, 2]) / np.sqrt(5) for fit in fits]


def osama_covariance(rng: np.random.Generator) -> list[float]:
    """Return the relative Frobenius errors."""
    truth = np.array([[1, 0.8], [0.8, 1]])
    data = rng.multivariate_normal([0, 0], truth, 50)
    data[:10] = student(rng, 10, np.linalg.cholesky(truth))
    fits = three_fits(rm.Covariance, data, 10, 0.3)
    return [np.linalg.norm(fit.covariance - truth) / np.linalg.norm(truth) for fit in fits]


def vainsencher_location(rng: np.random.Generator, share: float, size: float) -> list[float]:
    """Return log errors, with outliers ten times as wide and `size` away."""
    data, bad = rng.normal(size=(200, 10)) / np.sqrt(10), round(200 * share)
    data[:bad] = 10 * data[:bad] + size / np.sqrt(10)
    return [np.log10(np.linalg.norm(f.location)) for f in three_fits(rm.Location, data, bad, 0.4)]


def vainsencher_pca(rng: np.random.Generator, share: float, size: float) -> list[float]:
    """Return the log of the squared sines of the principal angles."""
    basis = np.linalg.qr(rng.normal(size=(10, 5)))[0].T
    scores, bad = rng.normal(size=(200, 4)), round(200 * share)
    data = scores @ basis[:4] + rng.normal(0, 0.01, (200, 10))
    data[:bad] += size * scores[:bad, :1] * basis[4]
    fits = three_fits(lambda rows: rm.PCA(rows, 4, center=False), data, bad, 0.4)
    return [np.log10(4 - np.sum((fit.components @ basis[:4].T) ** 2)) for fit in fits]


def three_fits(problem: Callable, data: Array, bad: int, eps: float) -> list:
    """Fit by default, classically, and classically to the rows after the first `bad`."""
    cases = [(data, eps), (data, 0), (data[bad:], 0)]
    return [rm.RobustModel(problem(rows), budget).fit() for rows, budget in cases]


def errors() -> None:
    """Print mean errors in the two papers' experiments."""
    print(f"{'':22}{'default':>10}{'classical':>10}{'clean rows':>12}")
    for experiment in (osama_pca, osama_covariance):
        means = np.mean([experiment(np.random.default_rng(run)) for run in range(RUNS)], axis=0)
        print(f"{experiment.__name__:22}{means[0]:10.4f}{means[1]:10.4f}{means[2]:12.4f}")
    for on_grid in (vainsencher_location, vainsencher_pca):
        grid = enumerate(product(SHARES, SIZES, range(GRID_RUNS)))
        logs = [on_grid(np.random.default_rng(run), share, size) for run, (share, size, _) in grid]
        extra = np.mean(logs, axis=0) - np.mean(logs, axis=0)[2]
        print(f"{on_grid.__name__:22}{extra[0]:10.4f}{extra[1]:10.4f}{extra[2]:12.4f}")


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """Return the least processor time of several runs."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def speed_data() -> tuple[Array, Array]:
    """Return tables of 10 and of 100 columns, each with 100,000 rows and 10% outliers."""
    rng = np.random.default_rng(0)
    narrow = rng.normal(size=(100_000, 10))
    narrow[::10] += 5
    wide = rng.normal(size=(100_000, 5)) @ rng.normal(size=(5, 100))
    wide += rng.normal(size=wide.shape)
    wide[::10] += rng.normal(0, 5, (10_000, 100))
    return narrow, wide


def speed() -> None:
    """Print times against scikit-learn's."""
    from sklearn.covariance import MinCovDet
    from sklearn.decomposition import PCA

    narrow, wide = speed_data()
    print(f"PCA               {seconds(lambda: rm.RobustModel(rm.PCA(wide, 5)).fit()):.3f} s")
    print(f"scikit-learn PCA  {seconds(lambda: PCA(5).fit(wide)):.3f} s")
    print(f"Covariance        {seconds(lambda: rm.RobustModel(rm.Covariance(narrow)).fit()):.3f} s")
    print(f"MinCovDet         {seconds(lambda: MinCovDet(random_state=0).fit(narrow), 1):.3f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", rm.BudgetWarning)
    for name in sys.argv[1:] or ["errors", "speed"]:
        {"errors": errors, "speed": speed}[name]()
