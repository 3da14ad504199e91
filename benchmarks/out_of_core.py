"""Fit Parquet files larger than memory on a LocalCluster, and compare with the fit in memory.

    python benchmarks/out_of_core.py [--rows N] [--folder PATH] [PART ...]

The parts are agreement, scaling, restart and dask-glm. All but the first write N rows (by default
100,000,000, which take 9 GB) to a temporary folder, and run two workers of one thread and 1.5 GB.
dask-glm must be installed for its part, which times both fits on the same files.
"""

import argparse
import os
import resource
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import statsmodels.api as sm
from distributed import Client, LocalCluster, get_client
from scipy.special import expit

import robustmodels as rm

FILE_ROWS = 1_000_000
COLUMNS = [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
SLOPE = 0.2
# dask-glm's fastest solver, and its default, which is too slow for more than a part of the rows.
SOLVERS = {"newton": 1, "admm": 10}
F = sm.families
# Each response from its predictor and the rows in error, with its family.
RESPONSES = {
    "linear, errors at 10 deviations": (
        lambda eta, bad, rng: eta + rng.normal(size=len(eta)) + 10 * bad,
        None,
    ),
    "linear, errors at 4 deviations": (
        lambda eta, bad, rng: eta + rng.normal(size=len(eta)) + 4 * bad,
        None,
    ),
    "linear, t(3) noise": (lambda eta, bad, rng: eta + rng.standard_t(3, len(eta)), None),
    "Poisson": (
        lambda eta, bad, rng: rng.poisson(np.exp(eta) * (1 + 4 * bad)) + 5.0 * bad,
        F.Poisson(),
    ),
    "Gamma, slipped decimals": (
        lambda eta, bad, rng: rng.gamma(3, np.exp(eta) / 3) * (1 + 9 * bad),
        F.Gamma(F.links.Log()),
    ),
    "logistic, flipped labels": (
        lambda eta, bad, rng: 1.0 * ((rng.random(len(eta)) < expit(5 * (eta - 1))) ^ bad),
        F.Binomial(),
    ),
}


def rows(count, seed, response="linear, errors at 10 deviations"):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(len(COLUMNS), count)).T, columns=COLUMNS)
    eta = 1 + SLOPE * frame.to_numpy().sum(axis=1)
    return frame.assign(y=RESPONSES[response][0](eta, rng.random(count) < 0.1, rng))


def write(folder, number):
    path = Path(folder, f"{number:05}.parquet")
    rows(FILE_ROWS, number).to_parquet(path, use_dictionary=False, compression=None)
    return str(path)


def timed(title, work):
    """Run some work. The workers' processor time is steadier than the clock on a busy machine.

    Returns its value, and the seconds by the clock and of the workers.
    """
    before, start = get_client().run(time.process_time), time.perf_counter()
    value, seconds = work(), time.perf_counter() - start
    after = get_client().run(time.process_time)
    spent = sum(now - before.get(worker, 0) for worker, now in after.items())
    load = os.getloadavg()[0]
    print(f"{title}: {seconds:.1f} s, workers {spent:.1f} s, load average {load:.1f}", flush=True)
    return value, np.array([seconds, spent])


def first(files, share):
    return files[: max(len(files) // share, 2)]


def fit(files):
    return rm.RobustModel.from_formula(FORMULA, dd.read_parquet(files)).fit()


@cache
def timed_fit(*files):
    return timed(f"{len(files) * FILE_ROWS:,} rows", partial(fit, list(files)))


def agreement(count):
    for name, (_, family) in RESPONSES.items():
        frame = rows(count, 0, name).sort_values("y", ignore_index=True)
        memory, lazy = (
            rm.RobustModel.from_formula(FORMULA, data, family=family).fit()
            for data in (frame, dd.from_pandas(frame, npartitions=20))
        )
        gap = np.abs((lazy.params - memory.params) / memory.bse).max()
        print(
            f"{name}: {lazy.passes} passes; coefficients within {gap:.3f} standard errors, and "
            f"those within {np.abs(lazy.bse / memory.bse - 1).max():.2%}",
            flush=True,
        )


def scaling(client, files):
    def gram(part):
        values = part[COLUMNS].to_numpy()
        return values.T @ values

    parts = dd.read_parquet(files).to_delayed()
    timed("one pass of X.T @ X", lambda: sum(dask.compute(*map(dask.delayed(gram), parts))))
    for some in (first(files, share) for share in (50, 10, 4, 1)):
        results = timed_fit(*some)[0]
        miss = np.abs((results.params - [1, *[SLOPE] * len(COLUMNS)]) / results.bse).max()
        print(f"    {results.passes} passes; within {miss:.1f} standard errors of the truth")
    peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
    print(f"peak memory of a worker: {max(peaks.values()):.2f} GB")


def restart(client, files):
    files, before = first(files, 10), set(client.nthreads())
    start, expected = time.perf_counter(), fit(files)
    timer = threading.Timer(
        (time.perf_counter() - start) / 2, client.restart_workers, [[min(before)]]
    )
    timer.start()
    title = f"{len(files) * FILE_ROWS:,} rows, restarting a worker"
    results = timed(title, partial(fit, files))[0]
    timer.join()
    assert set(client.nthreads()) != before
    is_same = results.params.equals(expected.params) and results.bse.equals(expected.bse)
    print(f"    identical coefficients and errors: {is_same}")


def peer(client, files):
    from dask_glm.estimators import LinearRegression

    def ordinary(solver, some):
        values = dd.read_parquet(some).to_dask_array([FILE_ROWS] * len(some))
        return LinearRegression(solver=solver).fit(values[:, :-1], values[:, -1])

    client.run(lambda: import_module("dask_glm.algorithms").__name__)
    for solver, share in SOLVERS.items():
        some = first(files, share)
        title = f"dask-glm, {solver}, {len(some) * FILE_ROWS:,} rows"
        model, theirs = timed(title, partial(ordinary, solver, some))
        print(f"    mean slope {np.mean(model.coef_):.4f}, intercept {model.intercept_:.4f}")
        clock, workers = theirs / timed_fit(*some)[1]
        print(
            f"    the robust fit is {clock:.2f} times as fast, {workers:.2f} by the workers' time"
        )


def main():
    parts = {"scaling": scaling, "restart": restart, "dask-glm": peer}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["agreement", *parts])
    parser.add_argument("--rows", type=lambda text: int(float(text)), default=100_000_000)
    parser.add_argument("--folder")
    options = parser.parse_args()
    if "agreement" in options.parts:
        agreement(min(options.rows, 10_000_000))
    if not (wanted := [parts[name] for name in options.parts if name != "agreement"]):
        return
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        with ProcessPoolExecutor(2) as pool:
            files = list(pool.map(partial(write, folder), range(options.rows // FILE_ROWS)))
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1.5GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
        )
        with cluster, Client(cluster) as client:
            fit(files[:2])  # The workers import the package.
            for part in wanted:
                part(client, files)


if __name__ == "__main__":
    main()
