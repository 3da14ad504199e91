"""Robust curve fits on a few dozen rows, beside scipy's. Run: python benchmarks/nonlinear.py [reps]

The error is the mean squared distance from the true curve, over that of least squares on the
clean rows alone. scipy's robust losses are given the true noise level, times the usual 95%
efficiency constant, as their f_scale; a user would have to guess it.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import robustmodels as rm

F_SCALES = {"linear": 1.0, "soft_l1": 1.287, "cauchy": 2.385}


def dose_response(dose, bottom, top, log_ec50, hill):
    return bottom + (top - bottom) / (1 + 10 ** (hill * (log_ec50 - np.log10(dose))))


def michaelis_menten(substrate, vmax, km):
    return vmax * substrate / (km + substrate)


def absorption(time, size, uptake, clearance):
    return size * (np.exp(-clearance * time) - np.exp(-uptake * time))


# The curve, x, the true parameters, the start and the noise.
CURVES = [
    (dose_response, np.repeat(np.logspace(-9, -4, 10), 3), [5, 100, -6.5, 1], [0, 80, -7, 1.5], 4),
    (michaelis_menten, np.repeat(np.geomspace(0.02, 2, 8), 3), [200, 0.1], [100, 0.5], 8),
    (absorption, np.geomspace(0.1, 24, 36), [10, 1.5, 0.15], [5, 1, 0.3], 0.25),
]
# The share of rows moved by 6 to 15 standard deviations, and the directions they may take.
CONTAMINATION = {"clean": (0, [1]), "10% both ways": (0.1, [-1, 1]), "17% upward": (0.17, [1])}


def scipy_fit(f, x, y, start, loss="linear", noise=1.0):
    scale = F_SCALES[loss] * noise
    fit = least_squares(lambda p: f(x, *p) - y, start, loss=loss, f_scale=scale, x_scale="jac")
    return fit.x


def trial(rng, f, x, truth, start, noise, share, signs):
    mean = f(x, *truth)
    y = mean + noise * rng.normal(size=len(x))
    bad = rng.permutation(len(x)) < round(share * len(x))
    y[bad] += noise * rng.uniform(6, 15, bad.sum()) * rng.choice(signs, bad.sum())
    curve = rm.Nonlinear(f, x, y, start)
    results = rm.RobustModel(curve).fit()
    fits = {"oracle": scipy_fit(f, x[~bad], y[~bad], start), "ours": results.params}
    fits["family"] = rm.RobustModel(curve, tails="family").fit().params
    fits["curve_fit"] = scipy_fit(f, x, y, start)
    fits["soft_l1"] = scipy_fit(f, x, y, start, "soft_l1", noise)
    # The Cauchy loss is not convex, and from a rough start it often stays in a poor optimum.
    fits["cauchy"] = scipy_fit(f, x, y, fits["soft_l1"], "cauchy", noise)
    low, high = results.conf_int().T
    band = results.get_prediction().summary_frame()
    return {name: np.mean((f(x, *params) - mean) ** 2) for name, params in fits.items()} | {
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "band": np.mean((band["mean_ci_lower"] <= mean) & (mean <= band["mean_ci_upper"])),
    }


def main(reps):
    rng, table = np.random.default_rng(0), {}
    for curve in CURVES:
        for name, contamination in CONTAMINATION.items():
            row = pd.DataFrame([trial(rng, *curve, *contamination) for _ in range(reps)]).mean()
            row[["ours", "family", "curve_fit", "soft_l1", "cauchy"]] /= row["oracle"]
            table[curve[0].__name__, name] = row.drop("oracle")
    print(pd.DataFrame(table).T.round(2).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers overflow on their way, and a few fits complain.
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
