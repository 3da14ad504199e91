"""Coverage of intervals under sampling weights, on clean samples and with 5% gross errors.

    python benchmarks/survey.py [repeats]

Each sample is drawn from one population of 200,000, whose own ordinary fit is the truth. The chance
of being drawn depends on the response, so a fit without the weights is biased.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

import robustmodels as rm

FAMILIES = {
    "linear": sm.families.Gaussian(),
    "Poisson": sm.families.Poisson(),
    "logit": sm.families.Binomial(),
}
CLUSTERS, CLUSTER_ROWS = 20_000, 10


def population(name):
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(CLUSTERS), CLUSTER_ROWS)
    x, z = rng.normal(size=(2, len(cluster)))
    shared = rng.normal(0, 0.4, CLUSTERS)[cluster]
    eta = 0.5 + 0.6 * x - 0.3 * z + shared
    y = {
        "linear": eta + rng.gamma(4, 0.5, len(eta)),
        "Poisson": rng.poisson(np.exp(eta)),
        "logit": 1.0 * (rng.logistic(size=len(eta)) < eta),
    }[name]
    frame = pd.DataFrame({"y": 1.0 * y, "x": x, "z": z, "cluster": cluster})
    frame["stratum"] = pd.qcut(shared, 4, labels=False)
    frame["chance"] = np.exp(1.5 * frame.y.rank(pct=True) + rng.normal(0, 0.5, len(y)))
    return frame


def rows(frame, rng):
    drawn = frame.sample(500, replace=True, weights="chance", random_state=rng)
    return drawn.assign(w=1 / drawn.chance), {}


def clusters(frame, rng):
    homes = frame.stratum.to_numpy()[::CLUSTER_ROWS]
    sizes = np.array([6, 8, 12, 24])
    chosen = [rng.choice(np.flatnonzero(homes == h), k, replace=False) for h, k in enumerate(sizes)]
    drawn = frame[frame.cluster.isin(np.concatenate(chosen))]
    design = {"cov_type": "cluster", "cov_kwds": {"groups": "cluster", "strata": "stratum"}}
    return drawn.assign(w=1 / sizes[drawn.stratum]), design


def trial(frame, family, truth, draw, spoiled, seed):
    rng = np.random.default_rng(seed)
    sample, design = draw(frame, rng)
    sample = sample.reset_index(drop=True)
    if spoiled:
        column = "x" if isinstance(family, sm.families.Binomial) else "y"
        sample.loc[rng.random(len(sample)) < 0.05, column] = 999
    model = rm.RobustModel.from_formula("y ~ x + z", sample, family=family, sampling_weights="w")
    results = model.fit(**design)
    ends = [fit.conf_int().to_numpy().T for fit in (results, results.classical)]
    return [np.mean((low < truth) & (truth < high)) for low, high in ends]


def main(repeats=300):
    warnings.simplefilter("ignore")
    print("| model | sample | clean | clean, eps=0 | with errors | with errors, eps=0 |")
    print("| --- | --- | --: | --: | --: | --: |")
    for name, family in FAMILIES.items():
        frame = population(name)
        truth = sm.GLM.from_formula("y ~ x + z", frame, family=family).fit().params.to_numpy()
        for draw in (rows, clusters):
            shares = [
                np.mean([trial(frame, family, truth, draw, bad, s) for s in range(repeats)], axis=0)
                for bad in (False, True)
            ]
            cells = " | ".join(f"{100 * share:.0f}" for share in np.ravel(shares))
            print(f"| {name} | {draw.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
