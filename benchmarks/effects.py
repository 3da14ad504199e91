"""Coverage of effects, means and pairwise differences, and the time that effects take.

    python benchmarks/effects.py coverage [NAME ...] [--repeats 100]
    python benchmarks/effects.py time [--rows 1000000]

The truth is the true model's average over the rows that were not spoiled. A pairwise cell is the
percentage of data sets in which all three of Tukey's intervals hold it at once.
"""

import argparse
import time
import tracemalloc
import warnings
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit, softmax

import robustmodels as rm

ROWS, SPOILED, LEVELS = 400, 0.1, ["a", "b", "c"]
FORMULA = "y ~ x * g + I(x**2)"
F = sm.families


def predictor(data):
    b, c = data.g == "b", data.g == "c"
    return (data.x * (0.6 - 0.3 * b) - 0.15 * data.x**2 + 0.4 * b - 0.3 * c).to_numpy()


def classes(eta):
    return softmax(np.outer(eta, [0, 3, -2]), axis=1)


def curve(data, level, slope, bend, slope_b, shift_b, shift_c):
    x, b, c = data["x"], data["g"] == "b", data["g"] == "c"
    return np.exp(level + x * (slope + slope_b * b) + bend * x**2 + shift_b * b + shift_c * c)


def nonlinear(data):
    columns = {"x": data.x.to_numpy(), "g": data.g.to_numpy(dtype="U1")}
    return rm.Nonlinear(curve, columns, data.y, [1, 0, 0, 0, 0, 0])


# The mean from the predictor; a response from its mean; a spoiled response; the model.
MODELS = {
    "linear": (
        lambda eta: eta,
        lambda rng, mean: rng.normal(mean, 0.5),
        lambda y: y + 5,
        lambda data: smf.ols(FORMULA, data),
    ),
    "Poisson": (
        lambda eta: np.exp(1.5 + eta),
        lambda rng, mean: rng.poisson(mean),
        lambda y: y + 60,
        lambda data: smf.poisson(FORMULA, data),
    ),
    "negative binomial": (
        lambda eta: np.exp(1.5 + eta),
        lambda rng, mean: rng.negative_binomial(5, 5 / (5 + mean)),
        lambda y: y + 150,
        lambda data: smf.negativebinomial(FORMULA, data),
    ),
    "curve": (
        lambda eta: np.exp(1.5 + eta),
        lambda rng, mean: rng.normal(mean, 1),
        lambda y: y + 10,
        nonlinear,
    ),
    "logit": (
        lambda eta: expit(5 * eta),
        lambda rng, mean: rng.binomial(1, mean),
        lambda y: 1 - y,
        lambda data: smf.logit(FORMULA, data),
    ),
    "MNLogit": (
        classes,
        lambda rng, mean: rng.multinomial(1, mean).argmax(axis=1),
        lambda y: (y + 1) % 3,
        lambda data: smf.mnlogit(FORMULA, data),
    ),
}


def holds(table, truth):
    truth = np.ravel(truth, "F")
    return ((table.conf_low <= truth) & (truth <= table.conf_high)).to_numpy()


def trial(name, errors, seed):
    """Return the coverage of the effects, the means, the pairs, and the ordinary fit's effects."""
    mean, respond, spoil, declare = MODELS[name]
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=ROWS), "g": rng.choice(LEVELS, ROWS)})
    data["y"] = respond(rng, mean(predictor(data)))
    bad = rng.random(ROWS) < SPOILED * (errors != "none")
    clean = data[~bad]
    if errors == "response":
        data["y"] = data.y.mask(bad, spoil(data.y))
    else:
        data["x"] = data.x.mask(bad, data.x + 15)

    def average(**columns):
        return mean(predictor(clean.assign(**columns))).mean(axis=0)

    means = [average(g=level) for level in LEVELS]
    pairs = [second - first for first, second in combinations(means, 2)]
    effects = [(average(x=clean.x + 1e-5) - average(x=clean.x - 1e-5)) / 2e-5, *pairs[:2]]
    results = rm.RobustModel(declare(data)).fit()
    together = holds(results.pairwise("g", adjust="tukey"), pairs).reshape(-1, 3).all(axis=1)
    return [
        holds(results.effects(), effects).mean(),
        holds(results.means("g"), means).mean(),
        together.mean(),
        holds(results.classical.effects(), effects).mean(),
    ]


def coverage(names, repeats):
    print("| model | errors in | effects | means | pairwise | effects at eps=0 |")
    print("| --- | --- | --: | --: | --: | --: |")
    for name in names:
        for errors in ("none", "response", "x"):
            shares = np.mean([trial(name, errors, seed) for seed in range(repeats)], axis=0)
            cells = " | ".join(f"{100 * share:.0f}" for share in shares)
            print(f"| {name} | {errors} | {cells} |", flush=True)


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def speed(n):
    """Time designs of about 20 columns, in seconds of CPU."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 20))).add_prefix("x")
    names, eta = list(data), 0.1 * data.sum(axis=1)
    data["g"] = rng.choice(list("abcd"), n)
    formulas = {
        "20 numbers": " + ".join(names),
        "spline, square, interaction": " + ".join(
            ["bs(x0, df=4) + x1 * g + I(x2**2)", *names[2:9]]
        ),
    }
    responses = {
        "linear": (F.Gaussian(), rng.normal(eta)),
        "Poisson": (F.Poisson(), rng.poisson(np.exp(eta))),
        "logit": (F.Binomial(), rng.binomial(1, expit(eta))),
    }
    print("| model | terms | fit | effects | fits | get_margeff | peak MB of effects |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    for name, (family, data["y"]) in responses.items():
        for terms, right in formulas.items():
            declare = partial(rm.RobustModel.from_formula, f"y ~ {right}", data, family=family)
            results, fit = timed(lambda declare=declare: declare().fit())
            effects, margeff = timed(results.effects)[1], timed(results.get_margeff)[1]
            tracemalloc.start()
            results.effects()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            cells = f"{fit:.2f} | {effects:.2f} | {effects / fit:.1f} | {margeff:.2f} | {peak:.0f}"
            print(f"| {name} | {terms} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "time"])
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.part == "time":
        speed(args.rows)
    else:
        coverage(args.names, args.repeats)


if __name__ == "__main__":
    main()
