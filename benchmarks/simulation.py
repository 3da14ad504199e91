"""Efficiency, error under contamination and coverage, for every family and link.

    python benchmarks/simulation.py [NAME ...] [--repeats 200] [--sizes 300]

The oracle is statsmodels' fit to the clean rows alone. Each cell is the default fit's squared error
over the oracle's, and in brackets the percentage of 95% intervals that hold the true coefficient.
"""

import argparse
import warnings

import numpy as np
from scenarios import RESPONSES, draw

import robustmodels as rm

CONTAMINATIONS = ("none", "response", "leverage")
# From this size up, repeats are cut in proportion, to no fewer than the second number.
FULL_REPEAT_ROWS, LEAST_REPEATS = 1000, 40


def oracle(sample):
    model = sample.clean().model()
    if sample.response.model:
        start = np.append(sample.truth, [0.5] * model.k_extra)
        return model.fit(start_params=start, disp=0, maxiter=200).params
    return model.fit(start_params=sample.truth).params


def measure(name, n, contamination, repeats):
    """Return the error over the oracle's, the coverage, and the share of clean rows rejected."""
    rows = []
    for seed in range(repeats):
        sample = draw(name, n, contamination, seed)
        fit = rm.RobustModel(sample.model()).fit()
        low, high = np.asarray(fit.conf_int())[: len(sample.truth)].T
        covered = np.mean((low < sample.truth) & (sample.truth < high))
        accused = np.mean(fit.weights[~sample.bad] < 0.5)
        rows.append((sample.error(fit.params), sample.error(oracle(sample)), covered, accused))
    error, oracle_error, covered, accused = np.mean(rows, axis=0)
    return error / oracle_error, covered, accused


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RESPONSES))
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--sizes", type=int, nargs="+", default=[300])
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    print("| response | n | clean | clean rows rejected | 10% bad responses | 8% bad leverage |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name in args.names:
        for n in args.sizes:
            repeats = min(args.repeats, max(args.repeats * FULL_REPEAT_ROWS // n, LEAST_REPEATS))
            results = [measure(name, n, kind, repeats) for kind in CONTAMINATIONS]
            clean, *spoiled = (f"{error:.2f} ({covered:.0%})" for error, covered, _ in results)
            cells = [name, f"{n:,}", clean, f"{results[0][2]:.1%}", *spoiled]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
