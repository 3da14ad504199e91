"""Measure the checks: what they cost, how true the path is, and how often the notes speak.

Usage: python benchmarks/checking.py {cost,agreement,notes}
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import robustmodels as rm
from robustmodels.fitting.budgets import estimate_each

KINDS = ["linear", "counts", "binary"]
RUNS = 100


def simulate(kind, n, p, share, seed, level_only=False):
    """Return a model whose last column is a dummy; outliers fall anywhere, or at that level."""
    rng = np.random.default_rng(seed)
    exog = np.column_stack([np.ones(n), rng.normal(size=(n, p - 2)), rng.random(n) < 0.25])
    eta = exog.sum(axis=1) / np.sqrt(p)
    bad = rng.random(n) < (4 * share * exog[:, -1] if level_only else share)
    if kind == "linear":
        return sm.OLS(eta + rng.normal(size=n) + 8 * bad, exog, hasconst=True)
    if kind == "counts":
        return sm.Poisson(rng.poisson(np.exp(1 + eta / 2)) + 30 * bad, exog, check_rank=False)
    return sm.Logit(1.0 * ((rng.logistic(size=n) < 4 * eta) ^ bad), exog, check_rank=False)


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def cost():
    for n, p in [(200, 4), (100_000, 10)]:
        for kind in KINDS:
            for share in (0, 0.1, 0.25):
                model, times = rm.RobustModel(simulate(kind, n, p, share, 0), 0.3), []
                for _ in range(3):
                    start, results = time.process_time(), model.fit()
                    fit = time.process_time() - start
                    times.append([fit, seconds(results.eps_path), seconds(results.summary)])
                fit, path, summary = np.min(times, axis=0)
                row = {"n": n, "kind": kind, "outliers": share, "fit (s)": fit}
                yield row | {"path / fit": path / fit, "summary / fit": summary / fit}


def agreement():
    for n, p, runs in [(50, 4, 15), (500, 6, 9), (20_000, 10, 3)]:
        for kind in KINDS:
            gaps = []
            for seed in range(runs):
                results = rm.RobustModel(simulate(kind, n, p, 0.06 * (seed % 3), seed)).fit()
                path = results.eps_path()
                for eps, params in path.params.iterrows():
                    (apart,) = estimate_each(results.problem, results.settings, [eps])
                    gaps.append(((apart.params - params) / path.bse.loc[eps]).abs().max())
            row = {"n": n, "kind": kind, "rows": len(gaps), "median": np.nanmedian(gaps)}
            yield row | {"over 0.1 SE": np.mean(np.array(gaps) > 0.1), "most": np.nanmax(gaps)}


def notes():
    def rate(word, make):
        summaries = (rm.RobustModel(make(seed)).fit().summary() for seed in range(RUNS))
        return np.mean([any(word in note for note in summary.notes) for summary in summaries])

    for n in (50, 200, 2000):
        for kind in KINDS:
            make = partial(simulate, kind, n, 5)
            yield {
                "n": n,
                "kind": kind,
                "disagree, clean": rate("disagrees", partial(make, 0)),
                "bunch, random": rate("bunch", partial(make, 0.08)),
                "bunch, one level": rate("bunch", partial(make, 0.08, level_only=True)),
            }


if __name__ == "__main__":
    studies = {study.__name__: study for study in (cost, agreement, notes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    for complaint in (rm.BudgetWarning, rm.EstimabilityWarning):
        warnings.simplefilter("ignore", complaint)
    print(pd.DataFrame(studies[parser.parse_args().study]()).round(3).to_string(index=False))
