"""Rerun the experiments of Vainsencher, Mannor and Xu, "Ignoring Is a Bliss" (2017).

    python examples/quadratic_paper.py FOLDER [--repeats 20]

Prints the tables, and draws the figures into FOLDER. Needs matplotlib.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy.linalg import subspace_angles
from scipy.stats import gaussian_kde

import robustmodels as rm
from robustmodels import baselines

# The paper gives none of these.
ROWS, COLUMNS = 200, 10
SHARES = [0.05, 0.1, 0.2, 0.3]
# Each range is placed so that the classical fit suffers about as much as it does in the paper.
SIZES = {
    "location": [1, 3, 10, 30, 100],
    "regression": [0.3, 1, 3, 10, 30],
    "pca": [0.1, 0.3, 1, 3, 10],
}
BOUND = 0.4
# Outlier correction's threshold λ/2, in units of a clean row's true root mean square residual.
THRESHOLDS = [0.5, 1.5]


def direction(rng):
    vector = rng.normal(size=COLUMNS)
    return vector / np.linalg.norm(vector)


# Each experiment takes the size of every row's perturbation, zero for a clean row. It returns
# the model of any chosen rows, the error of a fit, and a clean row's root mean square residual.


def location(rng, sizes):
    spread = np.where(sizes > 0, 10, 1)[:, None] / np.sqrt(COLUMNS)
    points = spread * rng.normal(size=(ROWS, COLUMNS)) + np.outer(sizes, direction(rng))
    return lambda rows: rm.Location(points[rows]), lambda fit: np.linalg.norm(fit.location), 1.0


def regression(rng, sizes):
    truth, noise = direction(rng), 10**-0.5
    exog = rng.normal(0, COLUMNS**-0.5, (ROWS, COLUMNS))
    endog = exog @ truth + sizes * (exog @ direction(rng)) + rng.normal(0, noise, ROWS)
    return (
        lambda rows: sm.OLS(endog[rows], exog[rows]),
        lambda fit: np.linalg.norm(fit.params - truth),
        noise,
    )


def pca(rng, sizes):
    basis, scores = np.linalg.qr(rng.normal(size=(COLUMNS, 5)))[0], rng.normal(size=(ROWS, 4))
    # Without some noise, the fit to the clean rows would have no error to compare with.
    points = np.c_[scores, sizes * scores[:, 0]] @ basis.T + rng.normal(0, 0.01, (ROWS, COLUMNS))
    return (
        lambda rows: rm.PCA(points[rows], 4, center=False),
        lambda fit: np.sum(np.sin(subspace_angles(fit.components.T, basis[:, :4])) ** 2),
        0.01 * np.sqrt(COLUMNS - 4),
    )


def extra_errors(experiment, share, size, rng):
    """Return each method's log₁₀ error, less that of the classical fit to the clean rows."""
    bad = np.arange(ROWS) < share * ROWS
    model_of, error, residual = experiment(rng, size * bad)
    model = model_of(slice(None))
    paper = rm.RobustModel(model, weighting=rm.Quadratic("mean"))
    fits = {
        "classical": baselines.classical(model),
        **{
            f"correction {t}": baselines.outlier_correction(model, 2 * t * residual)
            for t in THRESHOLDS
        },
        "Huber": baselines.huber(model),
        "Sever": baselines.sever(model, BOUND),
        "literal": paper.fit(calibrate=False, start="classical"),
        "default": rm.RobustModel(model, eps=BOUND).fit(),
    }
    least = error(baselines.classical(model_of(~bad)))
    return {name: np.log10(error(fit) / least) for name, fit in fits.items()}


def over_the_grid(experiment, repeats):
    rng = np.random.default_rng(0)
    cells = list(itertools.product(SHARES, SIZES[experiment.__name__], range(repeats)))
    runs = [extra_errors(experiment, share, size, rng) for share, size, _ in cells]
    return pd.DataFrame(runs, pd.MultiIndex.from_tuples(cells, names=["share", "size", "repeat"]))


def draw_grid(title, runs):
    """Draw the paper's figure 4, 5 or 6."""
    figure = Figure(figsize=(11, 2.3), layout="constrained")
    means = runs.groupby(level=[0, 1]).mean()
    panels = figure.subplots(1, means.shape[1], sharey=True)
    for axes, (name, errors) in zip(panels, means.items(), strict=True):
        shades = {"cmap": "Greys", "vmin": 0, "vmax": means.max(axis=None)}
        image = axes.imshow(errors.unstack(), origin="lower", aspect="auto", **shades)
        axes.set_xticks(range(len(SIZES[title])), SIZES[title], size="small")
        axes.set_yticks(range(len(SHARES)), SHARES)
        axes.set_title(f"{name}\n{errors.mean():.3f}", size="medium")
    panels[0].set_ylabel("share of outliers")
    figure.supxlabel(f"{title}: size of the outliers", size="medium")
    figure.colorbar(image, ax=panels, label="extra log₁₀ error", pad=0.01)
    return figure


def draw_illustration():
    """Draw the paper's figures 1 to 3: one reweighting step, from the mode and from the mean."""
    rng = np.random.default_rng(0)
    points = np.append(rng.normal(size=170), rng.normal(20, 2, 30))
    beta, line = points.var(), np.linspace(-5, 27, 300)
    figure = Figure(figsize=(9, 7), layout="constrained")
    (data, ranked), (reflected, projected), (weighted, adjusted) = figure.subplots(3, 2)

    def density(weights):
        kernel = gaussian_kde(points, weights=weights)
        kernel.set_bandwidth(0.5 / np.sqrt(np.cov(points, aweights=weights)))
        return kernel(line)

    data.plot(line, density(None), "k")
    for name, model, mark in [("mode", 0.0, "C0+"), ("mean", points.mean(), "C1x")]:
        losses, colour = (points - model) ** 2, mark[:2]
        weights, order = rm.Quadratic(beta).weights(losses), np.argsort(losses)
        data.plot(model, 0, mark, markersize=10, label=name)
        ranked.semilogy(losses[order], colour)
        reflected.plot(-losses[order] / (2 * beta), colour)
        projected.plot(weights[order], colour)
        weighted.plot(points, weights, mark, markersize=4)
        adjusted.plot(line, density(weights), colour)
        adjusted.plot(np.average(points, weights=weights), 0, mark, markersize=10)
    data.legend(frameon=False)
    data.set(title="1: the data's density, and two models", xlabel="x")
    ranked.set(title="1: their sorted losses", xlabel="rank")
    reflected.set(title="2: -loss / (2β)", xlabel="rank")
    projected.set(title="2: its projection on the simplex", xlabel="rank")
    weighted.set(title="3: the weights", xlabel="x")
    adjusted.set(title="3: the weighted density, and the next models", xlabel="x")
    return figure


def generalisation_gaps(repeats):
    """Run section 4's example: how far two samples differ in the loss of the model at zero."""
    rng, beta = np.random.default_rng(0), 10.0

    def risks(n):
        losses = (rng.normal(size=n) + 1e5 * (rng.random(n) < 0.01)) ** 2
        weights = rm.Quadratic(beta).weights(losses)
        return np.array([losses.mean(), np.mean(weights * losses + beta * (weights - 1) ** 2)])

    gaps = {
        n: np.mean([np.abs(risks(n) - risks(n)) for _ in range(10 * repeats)], axis=0)
        for n in [100, 1000, 10_000, 100_000]
    }
    return pd.DataFrame(gaps, ["mean loss", "reweighted loss"])


def draw_gaps(gaps):
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.loglog(gaps.T, "o-", label=gaps.index)
    axes.set(xlabel="rows", ylabel="gap between two samples", title="1% of the rows lie at 10⁵")
    axes.legend(frameon=False)
    return figure


def main(folder, repeats):
    grids = {task.__name__: over_the_grid(task, repeats) for task in (location, regression, pca)}
    by_repeat = pd.concat({name: runs.groupby("repeat").mean() for name, runs in grids.items()})
    gaps = generalisation_gaps(repeats)
    tables = {
        "Extra error, averaged over the grid": by_repeat.groupby(level=0, sort=False).mean().T,
        "Standard errors": by_repeat.groupby(level=0, sort=False).sem().T,
        "Mean gap between two samples, by rows": gaps,
    }
    for title, table in tables.items():
        print(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format, na_rep='-')}")

    figures = {name: draw_grid(name, runs) for name, runs in grids.items()}
    figures |= {"illustration": draw_illustration(), "generalisation": draw_gaps(gaps)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"quadratic_{name}.png", dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to put the figures")
    parser.add_argument("--repeats", type=int, default=20, help="runs in each cell of a grid")
    # Every fit is scored, whatever it complains of.
    for complaint in (rm.BudgetWarning, rm.ConvergenceWarning):
        warnings.simplefilter("ignore", complaint)
    main(**vars(parser.parse_args()))
