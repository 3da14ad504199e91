"""Measure a user's likelihood, a beta regression, against maximum likelihood on its clean rows.

Usage: python benchmarks/likelihood.py [--repeats 200]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from scipy.special import ndtr
from scipy.stats import beta

import robustmodels as rm

TRUTH = np.array([-0.5, 0.6, 0.3, np.log(30)])
# Rows, the share that is spoiled, and the number of clusters.
CASES = [(50, 0, 0), (200, 0, 0), (1000, 0, 0), (200, 0.1, 0), (400, 0, 40), (400, 0.1, 40)]


def documented_class():
    """Run the first block of the manual's page, so that what is measured is what it shows."""
    page, names = Path(__file__).parents[1] / "docs" / "own-problem.md", {"__name__": "page"}
    exec(page.read_text(encoding="utf-8").split("```python")[1].split("```")[0], names)
    return names["Beta"]


Beta = documented_class()
shapes = Beta(None, None, None).shapes


def trial(n, share, clusters, seed):
    """Return the squared errors and the coverage of the robust fit, and then of the oracle."""
    rng, options = np.random.default_rng(seed), {}
    normals, bad = rng.normal(size=(n, 3)), int(share * n)
    if clusters:  # The noise and the first covariate have a correlation of 0.3 within a cluster.
        groups = np.arange(n) % clusters
        shared = rng.normal(size=(clusters, 2))[groups]
        normals[:, :2] = np.sqrt(0.7) * normals[:, :2] + np.sqrt(0.3) * shared
    X = np.c_[np.ones(n), normals[:, 1:]]
    y = beta.ppf(ndtr(normals[:, 0]), *shapes(TRUTH, X))
    y[:bad] = rng.uniform(0.97, 0.999, bad)
    rows = []
    for first, eps in [(0, 0.2), (bad, 0)]:
        if clusters:
            options = {"cov_type": "cluster", "cov_kwds": {"groups": groups[first:]}}
        fit = rm.RobustModel(Beta(y[first:], X[first:], np.zeros(4)), eps).fit(**options)
        low, high = fit.conf_int().T
        rows += [(fit.params - TRUTH) ** 2, (low < TRUTH) & (high > TRUTH)]
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats
    warnings.simplefilter("ignore")
    print("| rows | spoiled | clusters | efficiency | coverage | the oracle's coverage |")
    print("| --: | --: | --: | --: | --: | --: |")
    for n, share, clusters in CASES:
        trials = [trial(n, share, clusters, seed) for seed in range(repeats)]
        error, covers, least, oracle_covers = np.mean(trials, axis=0)
        cells = [
            f"{100 * values[:-1].mean():.1f} / {100 * values[-1]:.1f}"
            for values in (least / error, covers, oracle_covers)
        ]
        print(f"| {n:,} | {share:.0%} | {clusters or ''} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
