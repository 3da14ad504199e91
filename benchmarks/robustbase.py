"""The simulation study's samples, fitted by R's robustbase at its defaults. Needs Rscript.

    python benchmarks/robustbase.py

Cells are as in simulation.py. R's failed fits are left out of its figures.
"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scenarios import draw
from simulation import CONTAMINATIONS, measure, oracle

REPEATS = 200
CALLS = {
    ("Gaussian", 300): "lmrob(y ~ X - 1)",
    ("Poisson", 300): "glmrob(y ~ X - 1, poisson)",
    ("Poisson, variance 5 × mean", 300): "glmrob(y ~ X - 1, poisson)",
    ("Gamma, log", 300): "glmrob(y ~ X - 1, Gamma('log'))",
    ("Trials, logit", 300): "glmrob(round(m * cbind(y, 1 - y)) ~ X - 1, binomial)",
    ("Labels, logit", 1000): "glmrob(y ~ X - 1, binomial)",
}
SCRIPT = """
suppressMessages(library(robustbase)); options(warn = -1); set.seed(0)
source <- file("samples", "rb")
for (i in 1:{repeats}) {{
    data <- matrix(readBin(source, "double", {n} * 6), {n}, byrow = TRUE)
    y <- data[, 1]; m <- data[, 2]; X <- data[, 3:6]
    cat(tryCatch({{fit <- {call}; c(coef(fit), sqrt(diag(vcov(fit))))}},
                 error = function(e) rep(NaN, 8)), "\\n")
}}"""


def measure_r(name, n, contamination):
    samples = [draw(name, n, contamination, seed) for seed in range(REPEATS)]
    with tempfile.TemporaryDirectory() as folder:
        np.vstack([np.c_[s.y, s.trials, s.X] for s in samples]).tofile(Path(folder, "samples"))
        Path(folder, "fit.R").write_text(SCRIPT.format(repeats=REPEATS, n=n, call=CALLS[name, n]))
        output = subprocess.check_output(["Rscript", "fit.R"], cwd=folder, text=True)
    rows = [
        (s.error(fit[:4]), s.error(oracle(s)), np.mean(np.abs(fit[:4] - s.truth) < 1.96 * fit[4:]))
        for s, fit in zip(samples, np.genfromtxt(output.splitlines()), strict=True)
        if np.isfinite(fit).all()
    ]
    error, oracle_error, covered = np.mean(rows, axis=0)
    return error / oracle_error, covered


def main():
    warnings.simplefilter("ignore")
    print("| response | n | fit | clean | 10% bad responses | 8% bad leverage |")
    print("| --- | --: | --- | --: | --: | --: |")
    for (name, n), call in CALLS.items():
        fits = {
            "ours": [measure(name, n, kind, REPEATS)[:2] for kind in CONTAMINATIONS],
            f"`{call.split('(')[0]}`": [measure_r(name, n, kind) for kind in CONTAMINATIONS],
        }
        for fit, results in fits.items():
            cells = (f"{error:.2f} ({covered:.0%})" for error, covered in results)
            print(f"| {name} | {n:,} | {fit} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
